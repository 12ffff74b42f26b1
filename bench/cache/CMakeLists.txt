# Link-time optimisation puts each cache's calls straight into the timed loops.
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION ON)

add_library(bench_cache OBJECT main.c scenarios.c)
target_link_libraries(bench_cache PUBLIC bench_common Threads::Threads)

add_executable(cleat-bench-cache cleat.c)
add_executable(cleat-bench-cache-none none.c)
add_executable(cleat-bench-cache-ucx ucx.c)
target_link_libraries(cleat-bench-cache PRIVATE bench_cache cleat)
target_link_libraries(cleat-bench-cache-none PRIVATE bench_cache)
target_link_libraries(cleat-bench-cache-ucx PRIVATE bench_cache client_ucx)
add_dependencies(cleat-bench-cache cleat-bench-cache-none cleat-bench-cache-ucx uring_copy)
