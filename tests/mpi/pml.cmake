# Programs under cleat run, for an Open MPI that has Cleat's components.
add_dependencies(mpi_tests cleat-command cleat-openmpi)
cleat_mpi_programs(batch communicators datatypes deaths habits requests spawn)

set(run $<TARGET_FILE:cleat-command> run -- ${CLEAT_MPIEXEC} ${launch})
set(two_hosts --mca plm_rsh_agent ${PROJECT_SOURCE_DIR}/scripts/on-host
	--host 10.77.0.1:8,10.77.0.2:8)

# cleat_pml_test(NAME RANKS TARGET [ARGUMENT...])
function(cleat_pml_test name ranks target)
	cleat_client_test(pml_${name}_${ranks} mpi ${ranks}
		${run} -n ${ranks} $<TARGET_FILE:${target}> ${ARGN})
endfunction()

# The same, with the ranks dealt to two hosts in turn.
function(cleat_hosts_test name ranks target)
	cleat_client_test(pml_hosts_${name}_${ranks} mpi ${ranks} --remote
		${run} ${two_hosts} --map-by node -n ${ranks} $<TARGET_FILE:${target}> ${ARGN})
endfunction()

foreach(program cancels datatypes floods habits requests sends threads)
	cleat_pml_test(${program} 2 mpi_${program})
	cleat_hosts_test(${program} 2 mpi_${program})
endforeach()
foreach(program communicators matching)
	cleat_pml_test(${program} 3 mpi_${program})
	cleat_hosts_test(${program} 3 mpi_${program})
endforeach()
set_property(TEST pml_floods_2 pml_hosts_floods_2 pml_habits_2 pml_hosts_habits_2
	APPEND PROPERTY ENVIRONMENT FI_CLEAT_UNEXPECTED_SIZE=1M)

# A rank that yields polls all of Open MPI in each turn, and never rests the engine beside a window.
function(cleat_polling_test name target)
	cleat_client_test(pml_${name}_2 mpi 2 ${run} -n 2 env OMPI_MCA_mpi_yield_when_idle=0
		$<TARGET_FILE:${target}> ${ARGN})
endfunction()

cleat_polling_test(short_waits mpi_habits short_waits_move_a_collective)
cleat_polling_test(polling_requests mpi_requests)
cleat_polling_test(polling_threads mpi_threads)

# Each kind runs in every round of tests. Most run between hosts only among the slow ones.
set_property(TEST pml_cancels_2 pml_sends_2 pml_hosts_cancels_2 pml_hosts_communicators_3
	pml_hosts_datatypes_2 pml_hosts_floods_2 pml_hosts_matching_3 pml_hosts_sends_2
	pml_hosts_threads_2 APPEND PROPERTY LABELS slow)
foreach(program communicators datatypes floods)
	cleat_pml_test(${program}_full 2 mpi_${program})
	set_property(TEST pml_${program}_full_2 APPEND PROPERTY ENVIRONMENT CLEAT_TEST_FULL=1)
	set_property(TEST pml_${program}_full_2 APPEND PROPERTY LABELS slow)
endforeach()

# coll/cleat. A communicator gets its area in the midst of the mix, or with "early" at its first call.
cleat_mpi_programs(collectives_areas collectives_deaths collectives_mixed)
cleat_pml_test(collectives_areas 2 mpi_collectives_areas)
cleat_pml_test(collectives_areas 3 mpi_collectives_areas)
cleat_pml_test(collectives_areas_early 3 mpi_collectives_areas)
cleat_pml_test(collectives_mixed 5 mpi_collectives_mixed)
cleat_hosts_test(collectives_mixed 5 mpi_collectives_mixed)
set_property(TEST pml_collectives_areas_early_3 APPEND PROPERTY
	ENVIRONMENT OMPI_MCA_coll_cleat_calls_before_area=0)
# Open MPI 5.0.7's coll/han gets an allgather of this mix wrong, with or without Cleat.
set_property(TEST pml_hosts_collectives_mixed_5 APPEND PROPERTY ENVIRONMENT OMPI_MCA_coll=^han)
foreach(ranks 2 3)
	cleat_pml_test(collectives_areas_full ${ranks} mpi_collectives_areas)
	set_property(TEST pml_collectives_areas_full_${ranks} APPEND PROPERTY LABELS slow)
	set_property(TEST pml_collectives_areas_full_${ranks} APPEND PROPERTY
		ENVIRONMENT CLEAT_TEST_FULL=1)
endforeach()
# From 16 ranks, the short all-to-alls before the area go by Bruck's algorithm.
cleat_pml_test(collectives_mixed 17 mpi_collectives_mixed)
set_property(TEST pml_collectives_mixed_17 APPEND PROPERTY LABELS slow)
foreach(ranks 2 3 12)
	cleat_pml_test(collectives_early_full ${ranks} mpi_collectives_mixed)
	set_property(TEST pml_collectives_early_full_${ranks} APPEND PROPERTY LABELS slow)
	set_property(TEST pml_collectives_early_full_${ranks} APPEND PROPERTY
		ENVIRONMENT OMPI_MCA_coll_cleat_calls_before_area=0 CLEAT_TEST_FULL=1)
endforeach()

cleat_pml_test(collectives_direct_full 4 mpi_collectives_mixed)
set_property(TEST pml_collectives_direct_full_4 APPEND PROPERTY LABELS slow)
set_property(TEST pml_collectives_direct_full_4 APPEND PROPERTY
	ENVIRONMENT OMPI_MCA_coll_cleat_calls_before_area=0 FI_CLEAT_COPY=direct CLEAT_TEST_FULL=1)

# On one host, Open MPI's own components serve windows unless osc/cleat is named.
cleat_mpi_programs(accesses)
cleat_pml_test(own_windows 3 mpi_windows created_windows)
cleat_pml_test(own_targets 2 mpi_accesses a_target_serves_from_any_call)
cleat_pml_test(accesses 3 mpi_accesses)
cleat_polling_test(polling_accesses mpi_accesses)
set_property(TEST pml_accesses_3 pml_polling_accesses_2 APPEND PROPERTY
	ENVIRONMENT OMPI_MCA_osc=cleat,sm)
set_property(TEST pml_own_targets_2 pml_accesses_3 APPEND PROPERTY
	ENVIRONMENT OMPI_MCA_coll_cleat_calls_before_area=0)
cleat_hosts_test(windows 2 mpi_windows all_windows)
cleat_hosts_test(windows 4 mpi_windows all_windows)
cleat_hosts_test(accesses 2 mpi_accesses)
cleat_hosts_test(windows_without_btls 4 mpi_windows created_windows)
set_property(TEST pml_hosts_windows_without_btls_4 APPEND PROPERTY
	ENVIRONMENT OMPI_MCA_btl=^tcp,ofi,uct,openib)
set_property(TEST pml_hosts_windows_4 pml_hosts_windows_without_btls_4 pml_hosts_accesses_2
	APPEND PROPERTY LABELS slow)

# Device buffers, on the stand-in for NVIDIA's driver. The last rank has no driver.
cleat_mpi_programs(devices)
target_link_libraries(mpi_devices PRIVATE cuda_stand_in)
add_executable(mpi_devices_without devices.c)
target_compile_definitions(mpi_devices_without PRIVATE WITHOUT_CUDA)
target_link_libraries(mpi_devices_without PRIVATE mpi_harness)
add_dependencies(mpi_devices mpi_devices_without)
set(ranks -n 3 ${CMAKE_CURRENT_LIST_DIR}/by-rank $<TARGET_FILE:mpi_devices>
	$<TARGET_FILE:mpi_devices> $<TARGET_FILE:mpi_devices_without>)
if(EXISTS ${prefix}/lib/openmpi/mca_accelerator_cuda.so)
	list(PREPEND ranks --mca opal_cuda_support 1)
else()
	list(PREPEND ranks --mca osc cleat)
endif()
cleat_client_test(pml_devices_3 mpi 3 ${run} ${ranks})
cleat_client_test(pml_hosts_devices_3 mpi 3 --remote ${run} ${two_hosts} --map-by node ${ranks})
set_property(TEST pml_hosts_devices_3 APPEND PROPERTY LABELS slow)

cleat_client_test(pml_spawn mpi 5 ${run} -n 2 $<TARGET_FILE:mpi_spawn>)

# The parent starts on one host, so it has no network until it meets its children on the other.
# Between hosts, Open MPI 5.0 gives no transport the addresses of a second child.
set(spawn_away --remote ${run} ${two_hosts} -n 2 $<TARGET_FILE:mpi_spawn> 10.77.0.2)
if(openmpi_version VERSION_GREATER_EQUAL 5)
	cleat_client_test(pml_hosts_spawn mpi 4 ${spawn_away} alone)
	cleat_mpi_programs(sessions)
	cleat_pml_test(sessions 2 mpi_sessions)
	cleat_hosts_test(sessions 2 mpi_sessions)
	set(survive --runtime-options recoverable,error-nonzero-status=false)
else()
	cleat_client_test(pml_hosts_spawn mpi 5 ${spawn_away})
	set(survive --enable-recovery)
endif()
set(survive ${survive} PARENT_SCOPE)

foreach(name deaths collectives_deaths collectives_deaths_full)
	string(REPLACE _full "" program ${name})
	add_test(NAME pml_${name} COMMAND ${run} ${survive} -n 3 $<TARGET_FILE:mpi_${program}>)
	set_tests_properties(pml_${name} PROPERTIES LABELS mpi PROCESSORS 3
		PASS_REGULAR_EXPRESSION "the others went on" FAIL_REGULAR_EXPRESSION "not true")
endforeach()
set_tests_properties(pml_collectives_deaths_full PROPERTIES LABELS "mpi;slow"
	ENVIRONMENT CLEAT_TEST_FULL=1)

if(CMAKE_CROSSCOMPILING)
	set_property(TEST mpi_sends_2 pml_collectives_areas_3 pml_datatypes_2 pml_hosts_requests_2
		pml_hosts_windows_2 pml_sends_2 APPEND PROPERTY LABELS aarch64)
	return()
endif()

# The wrapper knows where the modules are, so CMake need not look for a Fortran compiler.
get_filename_component(folder ${CLEAT_MPIEXEC} DIRECTORY)
find_program(mpifort NAMES mpifort.openmpi mpifort PATHS ${folder} NO_DEFAULT_PATH NO_CACHE)
execute_process(COMMAND ${mpifort} --version RESULT_VARIABLE lacks_fortran OUTPUT_QUIET ERROR_QUIET)
if(NOT lacks_fortran)
	set(program ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/mpi_fortran)
	add_custom_command(OUTPUT ${program} DEPENDS fortran.f90
		COMMAND ${mpifort} -o ${program} ${CMAKE_CURRENT_SOURCE_DIR}/fortran.f90)
	add_custom_target(mpi_fortran_program ALL DEPENDS ${program})
	add_dependencies(mpi_tests mpi_fortran_program)
	cleat_client_test(pml_fortran_2 mpi 2 ${run} -n 2 ${program})
endif()
