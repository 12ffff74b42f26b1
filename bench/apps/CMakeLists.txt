# Built only for scripts/bench-apps. Debian's FFTW goes with Debian's Open MPI.
add_executable(cleat-bench-fft EXCLUDE_FROM_ALL fft.c)
target_link_libraries(cleat-bench-fft PRIVATE bench_common client_mpi fftw3_mpi fftw3 m)
