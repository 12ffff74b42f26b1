add_library(test_counted STATIC counted.c)
target_link_libraries(test_counted PUBLIC test_space)

cleat_test(cache SOURCES cache.c LIBRARIES test_counted LABELS guest)
cleat_test(hazards SOURCES hazards.c LIBRARIES test_counted LABELS guest)
cleat_test(host SOURCES host.c LIBRARIES test_counted LABELS guest)
cleat_test(reaper SOURCES reaper.c LIBRARIES test_counted LABELS guest)
cleat_test(model SOURCES model.c seeded.c LIBRARIES test_space LABELS guest)
cleat_test(stale SOURCES stale.c replace.c LIBRARIES test_space test_ring cleat-uring LABELS guest)
cleat_test(races SOURCES races.c LIBRARIES test_space test_ring cleat-uring LABELS guest)
cleat_test(second_libc SOURCES second_libc.c LIBRARIES test_counted LABELS guest)

# Not linked with the library, so that dlclose would unload it.
cleat_test(unload SOURCES unload.c ENVIRONMENT LIBCLEAT=${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/libcleat.so)
target_include_directories(test_unload PRIVATE ${PROJECT_SOURCE_DIR}/include)
add_dependencies(test_unload cleat test_plugin)

# The same for someone's plug-in that has the static library inside.
add_library(test_plugin MODULE plugin.c)
target_link_libraries(test_plugin PRIVATE cleat_static)
add_test(NAME unload_plugin COMMAND test_unload)
set_tests_properties(unload_plugin PROPERTIES ENVIRONMENT LIBCLEAT=$<TARGET_FILE:test_plugin>)

foreach(name hooks notifier hazards host model races)
	add_test(NAME ${name}_full COMMAND test_${name})
	set_tests_properties(${name}_full PROPERTIES LABELS slow ENVIRONMENT CLEAT_TEST_FULL=1)
endforeach()

if(CLEAT_SANITIZE MATCHES fuzzer-no-link)
	add_executable(fuzz_cache model.c fuzz.c)
	target_link_libraries(fuzz_cache PRIVATE test_space)
	target_link_options(fuzz_cache PRIVATE -fsanitize=fuzzer)
endif()
