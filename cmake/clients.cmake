# The libraries that benchmarks, examples and MPI tests run on: the system's, or those of a prefix
# such as a conda environment. The provider is always built against the system's libfabric.
#
# Defines the targets client_fabric, client_mpi and client_ucx, the launcher CLEAT_MPIEXEC, and
# CLEAT_MPICH, which is set if the MPI is MPICH and not Open MPI.
set(CLEAT_CLIENT_PREFIX "" CACHE PATH "Prefix with the MPI, libfabric and UCX to run programs on")

function(cleat_client name package)
	add_library(client_${name} INTERFACE)
	if(CLEAT_CLIENT_PREFIX)
		target_include_directories(client_${name} SYSTEM INTERFACE
			${CLEAT_CLIENT_PREFIX}/include)
		target_link_directories(client_${name} INTERFACE ${CLEAT_CLIENT_PREFIX}/lib)
		target_link_libraries(client_${name} INTERFACE ${ARGN})
	else()
		pkg_check_modules(system_${name} REQUIRED IMPORTED_TARGET ${package})
		target_link_libraries(client_${name} INTERFACE PkgConfig::system_${name})
	endif()
endfunction()

cleat_client(fabric libfabric -lfabric)
cleat_client(mpi ompi-c -lmpi)
cleat_client(ucx ucx -lucp -lucs)

if(CLEAT_CLIENT_PREFIX)
	set(CLEAT_MPIEXEC ${CLEAT_CLIENT_PREFIX}/bin/mpirun)
	if(EXISTS ${CLEAT_CLIENT_PREFIX}/bin/mpichversion)
		set(CLEAT_MPICH ON)
	endif()
else()
	find_program(CLEAT_MPIEXEC NAMES mpirun.openmpi mpirun REQUIRED)
endif()
