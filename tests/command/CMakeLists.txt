pkg_check_modules(jansson REQUIRED IMPORTED_TARGET jansson)

# The cleat command, as a user meets it. Each script takes the folder of the programs first.
function(cleat_command_test name)
	add_test(NAME command_${name}
		COMMAND ${ARGN} ${CMAKE_CURRENT_SOURCE_DIR}/${name} ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}
		${CLEAT_MPIEXEC})
	set_tests_properties(command_${name} PROPERTIES SKIP_RETURN_CODE 77)
endfunction()

cleat_test(command_ls SOURCES ls.c LIBRARIES harness PkgConfig::jansson
	ENVIRONMENT TSAN_OPTIONS=atexit_sleep_ms=0)
target_compile_definitions(test_command_ls PRIVATE COMMAND="$<TARGET_FILE:cleat-command>")
add_dependencies(test_command_ls cleat-command)
if(CLEAT_SANITIZE)
	return()
endif()
cleat_command_test(launch)
cleat_command_test(doctor)
cleat_command_test(bench)
cleat_command_test(mpi)
cleat_command_test(hosts ${PROJECT_SOURCE_DIR}/scripts/hosts)
cleat_command_test(networks ${PROJECT_SOURCE_DIR}/scripts/hosts)
cleat_command_test(fallbacks)
cleat_command_test(mixed ${PROJECT_SOURCE_DIR}/scripts/hosts)
add_test(NAME command_mixed_full COMMAND ${PROJECT_SOURCE_DIR}/scripts/hosts
	${CMAKE_CURRENT_SOURCE_DIR}/mixed ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} ${CLEAT_MPIEXEC})
set_tests_properties(command_mixed_full PROPERTIES SKIP_RETURN_CODE 77
	ENVIRONMENT CLEAT_TEST_FULL=1)
add_executable(private_mpi private_mpi.c)
target_link_libraries(private_mpi PRIVATE ${CMAKE_DL_LIBS})
add_dependencies(mpi_tests cleat-command private_mpi)
set_tests_properties(command_bench PROPERTIES RUN_SERIAL ON)
set_tests_properties(command_mpi command_hosts command_mixed PROPERTIES LABELS mpi)
set_tests_properties(command_fallbacks command_networks command_mixed_full
	PROPERTIES LABELS "mpi;slow")

if(TARGET bench_intel)
	get_target_property(harness mpi_harness SOURCES)
	list(TRANSFORM harness PREPEND ../mpi/)
	foreach(program sends windows)
		add_executable(intel_${program} ../mpi/${program}.c ${harness})
		target_include_directories(intel_${program} PRIVATE .. ${PROJECT_SOURCE_DIR}/src)
		target_link_libraries(intel_${program} PRIVATE bench_intel Threads::Threads)
	endforeach()
	set(CLEAT_MPIEXEC ${BENCH_INTEL_PREFIX}/bin/mpiexec)
	cleat_command_test(intel ${PROJECT_SOURCE_DIR}/scripts/hosts)
	set_tests_properties(command_intel PROPERTIES LABELS "mpi;slow")
endif()
