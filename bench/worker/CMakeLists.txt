add_library(bench_worker STATIC device.c payload.c trip.c worker.c)
target_link_libraries(bench_worker PUBLIC bench_common cleat ${CMAKE_DL_LIBS})
target_compile_options(bench_worker PRIVATE -O3)

function(bench_worker name library)
	add_executable(cleat-bench-${name} ${ARGN})
	target_link_libraries(cleat-bench-${name} PRIVATE bench_worker ${library})
	add_dependencies(cleat-bench cleat-bench-${name})
	set_target_properties(cleat-bench-${name} PROPERTIES
		INSTALL_RPATH $ORIGIN/${CLEAT_BIN_TO_LIB} INSTALL_RPATH_USE_LINK_PATH ON)
	install(TARGETS cleat-bench-${name} DESTINATION libexec COMPONENT bench)
endfunction()

# A prefix with MPICH need not have the other libraries' headers.
if(NOT CLEAT_MPICH)
	bench_worker(fabric client_fabric fabric.c)
	bench_worker(ucx client_ucx ucx.c)
endif()
bench_worker(bare Threads::Threads bare.c)
set(mpi_sources mpi.c mpi_collectives.c mpi_datatypes.c mpi_fan_in.c)
bench_worker(mpi client_mpi ${mpi_sources})

if(BENCH_INTEL_PREFIX)
	add_library(bench_intel INTERFACE)
	target_include_directories(bench_intel SYSTEM INTERFACE ${BENCH_INTEL_HEADERS})
	target_link_libraries(bench_intel INTERFACE ${BENCH_INTEL_PREFIX}/lib/libmpi.so)
	bench_worker(intel bench_intel ${mpi_sources})
endif()
