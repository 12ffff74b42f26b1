add_library(bench_worker STATIC payload.c worker.c)
target_link_libraries(bench_worker PUBLIC bench_common cleat)
target_compile_options(bench_worker PRIVATE -O3)

function(bench_worker name)
	add_executable(cleat-bench-${name} ${name}.c)
	target_link_libraries(cleat-bench-${name} PRIVATE bench_worker ${ARGN})
	add_dependencies(cleat-bench cleat-bench-${name})
	set_target_properties(cleat-bench-${name} PROPERTIES
		INSTALL_RPATH $ORIGIN/${CLEAT_BIN_TO_LIB} INSTALL_RPATH_USE_LINK_PATH ON)
	install(TARGETS cleat-bench-${name} DESTINATION libexec COMPONENT bench)
endfunction()

# A prefix with MPICH need not have the other libraries' headers.
if(NOT CLEAT_MPICH)
	bench_worker(fabric client_fabric)
	bench_worker(ucx client_ucx)
endif()
bench_worker(floor Threads::Threads)
bench_worker(mpi client_mpi)
