# The stand-in answers to the names of both of NVIDIA's libraries.
set(stand_in_dir ${CMAKE_CURRENT_BINARY_DIR}/stand-in)
add_library(cuda_stand_in SHARED stand_in.c stand_in_clients.c stand_in_host.c stand_in_ipc.c
	stand_in_streams.c)
target_include_directories(cuda_stand_in PUBLIC .. ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(cuda_stand_in PRIVATE PkgConfig::uring Threads::Threads)
set_target_properties(cuda_stand_in PROPERTIES
	OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${stand_in_dir})
add_custom_command(TARGET cuda_stand_in POST_BUILD
	COMMAND ${CMAKE_COMMAND} -E create_symlink libcuda.so.1 ${stand_in_dir}/libcupti.so.13)

foreach(name host device copier)
	cleat_test(cuda_${name} SOURCES ${name}.c LIBRARIES cleat-cuda cuda_stand_in
		ENVIRONMENT LD_LIBRARY_PATH=${stand_in_dir})
endforeach()

target_sources(test_cuda_device PRIVATE declarations.c)
file(GLOB toolkits /usr/local/cuda*/include)
find_path(CLEAT_CUDA_HEADERS cupti.h PATHS ${toolkits} NO_DEFAULT_PATH)
if(CLEAT_CUDA_HEADERS)
	target_include_directories(test_cuda_device SYSTEM PRIVATE ${CLEAT_CUDA_HEADERS})
	target_compile_definitions(test_cuda_device PRIVATE HAVE_CUDA_HEADERS)
endif()

if(NOT CLEAT_SANITIZE)
	add_test(NAME cuda_copy COMMAND cuda_copy 4)
	set_tests_properties(cuda_copy PROPERTIES ENVIRONMENT LD_LIBRARY_PATH=${stand_in_dir}
		SKIP_REGULAR_EXPRESSION "cuInit gave CUDA error 100")
endif()

# Device buffers in the provider, on one host and between two.
if(TARGET cleat-fi AND NOT CMAKE_CROSSCOMPILING)
	cleat_test(hmem SOURCES hmem.c hmem_handles.c hmem_messages.c hmem_rma.c
		LIBRARIES harness cuda_stand_in)
	add_test(NAME hosts_hmem COMMAND ${PROJECT_SOURCE_DIR}/scripts/hosts env -u FI_CLEAT_INNER
		$<TARGET_FILE:test_hmem> * /run/netns/10.77.0.2)
	set_tests_properties(hosts_hmem PROPERTIES LABELS hosts SKIP_RETURN_CODE 77)
	# Checking every length takes a sanitizer several seconds.
	if(CLEAT_SANITIZE)
		set_property(TEST hmem hosts_hmem APPEND PROPERTY LABELS slow)
		add_test(NAME hmem_briefly COMMAND test_hmem "a_*")
		set_tests_properties(hmem_briefly PROPERTIES SKIP_RETURN_CODE 77)
	endif()
endif()

if(TARGET cleat-fi AND NOT CLEAT_SANITIZE AND NOT CMAKE_CROSSCOMPILING)
	add_test(NAME bench_device COMMAND cleat-bench --interface device --contenders cleat
		--sizes 8,100001 --rounds 1 --time 1)
	set_tests_properties(bench_device PROPERTIES RUN_SERIAL ON LABELS slow
		ENVIRONMENT LD_LIBRARY_PATH=${stand_in_dir}
		SKIP_REGULAR_EXPRESSION "two CPUs are needed;cleat is not available")
endif()
