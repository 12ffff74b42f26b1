add_library(bench_common STATIC measure.c)
target_include_directories(bench_common PUBLIC .. ${PROJECT_SOURCE_DIR}/src)
