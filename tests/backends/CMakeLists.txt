add_library(test_ring STATIC ring.c)
target_include_directories(test_ring PUBLIC
	.. ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(test_ring PUBLIC ${uring_LDFLAGS} Threads::Threads)

add_library(test_ways STATIC ../coexist/ways.c)
target_include_directories(test_ways PUBLIC .. ${PROJECT_SOURCE_DIR}/src)

cleat_test(uring SOURCES uring.c LIBRARIES test_ring cleat-uring LABELS guest)
cleat_test(verbs SOURCES verbs.c LIBRARIES test_ways cleat-verbs example_loopback LABELS guest)
cleat_test(verbs_fork SOURCES verbs_fork.c LIBRARIES test_space cleat-verbs PkgConfig::verbs)
set_target_properties(test_verbs_fork PROPERTIES ENABLE_EXPORTS ON)
if(TARGET cleat-fabric)
	cleat_test(fabric SOURCES fabric.c LIBRARIES test_space cleat-fabric)
	target_include_directories(test_fabric PRIVATE ${fabric_INCLUDE_DIRS})
	set_target_properties(test_fabric PROPERTIES ENABLE_EXPORTS ON)
endif()

add_test(NAME uring_copy COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/copy.sh $<TARGET_FILE:uring_copy>)
add_test(NAME verbs_write COMMAND sh -c [[
	test -n "$CLEAT_TEST_VERBS_DEVICE" || exit 77
	exec "$0" "$CLEAT_TEST_VERBS_DEVICE"]] $<TARGET_FILE:verbs_write>)
set_tests_properties(uring_copy verbs_write PROPERTIES LABELS guest SKIP_RETURN_CODE 77)
