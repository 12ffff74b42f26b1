set(hosts ${PROJECT_SOURCE_DIR}/scripts/hosts)

# cleat_hosts_test(NAME COMMAND...): runs on hosts that are network namespaces.
function(cleat_hosts_test name)
	add_test(NAME ${name} COMMAND ${hosts} env -u FI_CLEAT_INNER
		FI_PROVIDER_PATH=$<TARGET_FILE_DIR:cleat-fi> ${ARGN})
	set_tests_properties(${name} PROPERTIES LABELS hosts SKIP_RETURN_CODE 77)
endfunction()

add_executable(test_remote accesses.c collectives.c delays.c descriptors.c failures.c faults.c
	forger.c main.c messages.c names.c networks.c objects.c pauses.c strangers.c
	${PROJECT_SOURCE_DIR}/src/link/ofi/secret.c ${PROJECT_SOURCE_DIR}/src/link/sockaddr.c)
target_link_libraries(test_remote PRIVATE harness cleat)
cleat_hosts_test(remote FI_PROVIDER=cleat $<TARGET_FILE:test_remote>)
cleat_hosts_test(remote_rxm env -u FI_PROVIDER $<TARGET_FILE:test_remote> a_restart*
	tcp$<SEMICOLON>ofi_rxm)
set_tests_properties(remote PROPERTIES COST 100)
cleat_hosts_test(faults_full FI_PROVIDER=cleat CLEAT_TEST_FAULTS=1000 $<TARGET_FILE:test_remote> faults*)
cleat_hosts_test(faults_rxm env -u FI_PROVIDER FI_OFI_RXM_SAR_LIMIT=0 CLEAT_TEST_FAULTS=40
	$<TARGET_FILE:test_remote> faults_between* tcp$<SEMICOLON>ofi_rxm)
set_tests_properties(faults_full faults_rxm PROPERTIES LABELS "hosts;slow")

add_library(stand-in MODULE stand_in/presence.c stand_in/provider.c stand_in/transfers.c
	${PROJECT_SOURCE_DIR}/src/link/sockaddr.c)
set_target_properties(stand-in PROPERTIES OUTPUT_NAME stand-in-fi
	LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/stand_in)
target_include_directories(stand-in PRIVATE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(stand-in PRIVATE PkgConfig::libfabric cleat)
add_dependencies(test_remote stand-in)

set(networks cxi efa verbs)
set(with_stand_in FI_PROVIDER_PATH=$<TARGET_FILE_DIR:cleat-fi>:$<TARGET_FILE_DIR:stand-in>)
foreach(network ${networks})
	cleat_hosts_test(stand_in_${network} ${with_stand_in} FI_PROVIDER=cleat
		CLEAT_TEST_NETWORK=${network} $<TARGET_FILE:test_remote> * ${network})
	set_tests_properties(stand_in_${network} PROPERTIES LABELS "hosts;slow")
endforeach()

set(roce ${CMAKE_CURRENT_SOURCE_DIR}/roce)
cleat_hosts_test(roce ${roce} env FI_PROVIDER=cleat,verbs$<SEMICOLON>cleat
	$<TARGET_FILE:test_remote> * verbs)
set_tests_properties(roce PROPERTIES LABELS "roce;slow")

cleat_hosts_test(hosts_doctor unshare --mount sh -c
	"mount -t tmpfs none /sys/class && mkdir -p /sys/class/infiniband/unusable && $0 doctor"
	$<TARGET_FILE:cleat-command>)
set_tests_properties(hosts_doctor PROPERTIES LABELS "hosts;slow"
	PASS_REGULAR_EXPRESSION "tcp on eth0, as libfabric offers nothing usable")

cleat_hosts_test(hosts_strided $<TARGET_FILE:test_strided> /run/netns/10.77.0.2)

cleat_test(packing SOURCES packing.c ${PROJECT_SOURCE_DIR}/src/link/ofi/pack.c
	LIBRARIES harness cleat)
cleat_test(inner_verbs SOURCES verbs.c LIBRARIES harness test_ways LABELS guest)
cleat_test(fabric_monitor SOURCES monitor.c LIBRARIES harness test_ways cleat-fabric LABELS guest)

if(NOT TARGET mpi_tests)
	return()
endif()

# Two hosts with two ranks each. Only Cleat leads to another rank: ../mpi sets two_sided and one_sided.
set(agent ${PROJECT_SOURCE_DIR}/scripts/on-host)
set(ranks 10.77.0.1:2,10.77.0.2:2)
if(CLEAT_MPICH)
	set(launch -hosts ${ranks} -localhost 10.77.0.1 -launcher rsh -launcher-exec ${agent}
		-genv FI_PROVIDER cleat -genv MPIR_CVAR_CH4_NETMOD ofi -genv MPIR_CVAR_NOLOCAL 1
		-genv MPIR_CVAR_ENABLE_HEAVY_YIELD 1)
else()
	set(launch --host ${ranks} --allow-run-as-root --bind-to none --mca plm_rsh_agent ${agent}
		--mca mpi_yield_when_idle 1)
endif()

# cleat_hosts_mpi_test(NAME LAUNCHER-OPTION... PROGRAM [ARGUMENT...])
function(cleat_hosts_mpi_test name)
	cleat_hosts_test(hosts_mpi_${name} ${CMAKE_CURRENT_SOURCE_DIR}/both-links 4
		${CLEAT_MPIEXEC} -n 4 ${launch} ${ARGN})
	set_tests_properties(hosts_mpi_${name} PROPERTIES PROCESSORS 4 LABELS "hosts;mpi")
endfunction()

foreach(program cancels collectives departures floods matching sends)
	cleat_hosts_mpi_test(${program} ${two_sided} $<TARGET_FILE:mpi_${program}>)
endforeach()
cleat_hosts_mpi_test(windows ${one_sided} $<TARGET_FILE:mpi_windows> created_windows)
cleat_hosts_mpi_test(floods_full ${two_sided} $<TARGET_FILE:mpi_floods>)

set_property(TEST hosts_mpi_sends PROPERTY ENVIRONMENT FI_CLEAT_REMOTE_EAGER_SIZE=256k)
set_property(TEST hosts_mpi_floods PROPERTY ENVIRONMENT FI_CLEAT_UNEXPECTED_SIZE=1M)
set_property(TEST hosts_mpi_floods_full PROPERTY ENVIRONMENT CLEAT_TEST_FULL=1)
set_property(TEST hosts_mpi_floods_full APPEND PROPERTY LABELS slow)
set_property(TEST hosts_mpi_departures PROPERTY ENVIRONMENT OMPI_MCA_async_mpi_finalize=1)

# cleat_network_mpi_tests(PREFIX LABELS COMMAND...): the command sets the network up.
function(cleat_network_mpi_tests prefix labels)
	set(run $<TARGET_FILE:cleat-command> run -- ${CLEAT_MPIEXEC} ${launch})
	foreach(program collectives sends)
		cleat_hosts_test(${prefix}_mpi_${program} ${ARGN} ${CMAKE_CURRENT_SOURCE_DIR}/both-links 4
			${run} -n 4 $<TARGET_FILE:mpi_${program}>)
		set_tests_properties(${prefix}_mpi_${program} PROPERTIES PROCESSORS 4 LABELS "${labels}")
	endforeach()
	# The rank that dies is alone on the second host.
	if(survive)
		cleat_hosts_test(${prefix}_mpi_deaths ${ARGN} FI_CLEAT_HOST_TIMEOUT=3
			${run} ${survive} -n 3 $<TARGET_FILE:mpi_deaths>)
		set_tests_properties(${prefix}_mpi_deaths PROPERTIES PROCESSORS 3 LABELS "${labels}"
			PASS_REGULAR_EXPRESSION "the others went on" FAIL_REGULAR_EXPRESSION "not true")
	endif()
endfunction()

foreach(network ${networks})
	cleat_network_mpi_tests(stand_in_${network} "hosts;mpi;slow" ${with_stand_in}
		CLEAT_TEST_NETWORK=${network} FI_CLEAT_INNER=${network})
endforeach()
cleat_network_mpi_tests(roce "roce;slow" ${roce} env FI_CLEAT_INNER=verbs)
