add_executable(halo halo.c)
target_link_libraries(halo PRIVATE client_mpi m)
target_compile_options(halo PRIVATE -O3)
