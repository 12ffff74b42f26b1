# Parts of the engine, each compiled into its test without the provider.
set(engine ${PROJECT_SOURCE_DIR}/src/engine)

cleat_test(match LIBRARIES cleat SOURCES match.c ${engine}/match.c)
cleat_test(tuner SOURCES tuner.c ${engine}/choice.c)

# Only x86-64 has stores that pass the caches.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64 AND TARGET cleat-fi)
	cleat_test(stage LIBRARIES harness SOURCES stage.c ${engine}/buffer.c ${engine}/choice.c)
endif()
