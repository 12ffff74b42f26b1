cleat_test(coll SOURCES calls.c members.c LIBRARIES cleat_engine)
add_test(NAME coll_full COMMAND test_coll)
set_tests_properties(coll_full PROPERTIES LABELS slow ENVIRONMENT CLEAT_TEST_FULL=1)

set(counted coll/coll.c coll/crowd.c coll/halving.c coll/mailbox.c coll/move.c coll/reduce.c
	coll/steps.c coll/team.c coll/tree.c engine/data/buffer.c)
list(TRANSFORM counted PREPEND ${PROJECT_SOURCE_DIR}/src/)
cleat_test(coll_counts SOURCES counts.c members.c ${counted} LIBRARIES cleat LABELS slow)
target_include_directories(test_coll_counts PRIVATE
	$<TARGET_PROPERTY:cleat_engine,INTERFACE_INCLUDE_DIRECTORIES>)
target_compile_options(test_coll_counts PRIVATE -include coll/counted.h)
