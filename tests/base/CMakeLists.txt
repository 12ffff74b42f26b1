cleat_test(settings SOURCES settings.c LIBRARIES cleat)
cleat_test(socket SOURCES socket.c LIBRARIES cleat)

cleat_test(assert_on SOURCES assert.c)
cleat_test(assert_off SOURCES assert.c)
target_compile_definitions(test_assert_on PRIVATE WITH_CHECKS=1)
target_compile_definitions(test_assert_off PRIVATE WITH_CHECKS=0)
