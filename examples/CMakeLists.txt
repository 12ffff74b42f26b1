add_executable(uring_copy uring_copy.c)
target_link_libraries(uring_copy PRIVATE cleat-uring PkgConfig::uring)

add_library(example_loopback STATIC loopback.c)
target_include_directories(example_loopback INTERFACE .)
target_link_libraries(example_loopback PUBLIC PkgConfig::verbs)
add_executable(verbs_write verbs_write.c)
target_link_libraries(verbs_write PRIVATE cleat-verbs example_loopback)

add_executable(cuda_copy cuda_copy.c)
target_link_libraries(cuda_copy PRIVATE cleat-cuda ${CMAKE_DL_LIBS})

if(TARGET cleat-fi)
	add_executable(echo_service echo_service.c)
	target_include_directories(echo_service PRIVATE ${PROJECT_SOURCE_DIR}/include)
	target_link_libraries(echo_service PRIVATE PkgConfig::libfabric)
endif()

add_executable(halo halo.c)
target_link_libraries(halo PRIVATE client_mpi m)
target_compile_options(halo PRIVATE -O3)
