add_library(test_space STATIC space.c)
target_include_directories(test_space PUBLIC .. ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(test_space PUBLIC cleat PkgConfig::cmocka Threads::Threads)

cleat_test(ranges SOURCES ranges.c ../../src/events/ranges.c ../../src/events/spans.c)
cleat_test(events SOURCES events.c LIBRARIES test_space LABELS guest)
cleat_test(hooks SOURCES hooks.c LIBRARIES test_space LABELS guest)
