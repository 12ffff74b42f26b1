set(hosts ${PROJECT_SOURCE_DIR}/scripts/hosts)

# cleat_hosts_test(NAME COMMAND...): runs on hosts that are network namespaces.
function(cleat_hosts_test name)
	add_test(NAME ${name} COMMAND ${hosts} env -u FI_CLEAT_INNER
		FI_PROVIDER_PATH=$<TARGET_FILE_DIR:cleat-fi> ${ARGN})
	set_tests_properties(${name} PROPERTIES LABELS hosts SKIP_RETURN_CODE 77)
endfunction()

add_executable(test_remote accesses.c failures.c main.c messages.c names.c)
target_link_libraries(test_remote PRIVATE harness)
cleat_hosts_test(remote FI_PROVIDER=cleat $<TARGET_FILE:test_remote>)

cleat_test(inner_verbs SOURCES verbs.c LIBRARIES harness test_ways LABELS guest)
cleat_test(fabric_monitor SOURCES monitor.c LIBRARIES harness test_ways cleat-fabric LABELS guest)

# Two hosts with two ranks each. With no btl but self, only Cleat leads to another rank.
function(cleat_hosts_mpi_test program)
	cleat_hosts_test(hosts_mpi_${program} ${CMAKE_CURRENT_SOURCE_DIR}/both-links 4
		${CLEAT_MPIEXEC} -n 4 --host 10.77.0.1:2,10.77.0.2:2 --allow-run-as-root
		--bind-to none --mca plm_rsh_agent ${PROJECT_SOURCE_DIR}/scripts/on-host
		--mca mpi_yield_when_idle 1 --mca btl self
		--mca pml cm --mca mtl ofi --mca mtl_ofi_provider_include cleat
		$<TARGET_FILE:mpi_${program}>)
	set_tests_properties(hosts_mpi_${program} PROPERTIES PROCESSORS 4)
endfunction()

if(TARGET mpi_matching)
	cleat_hosts_mpi_test(matching)
	cleat_hosts_mpi_test(collectives)
	cleat_hosts_mpi_test(sends)
endif()
