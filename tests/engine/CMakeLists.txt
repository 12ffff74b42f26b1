# Parts of the engine, each compiled into its test without the provider.
set(engine ${PROJECT_SOURCE_DIR}/src/engine)

cleat_test(match LIBRARIES cleat SOURCES match.c ${engine}/msg/match.c)
cleat_test(tuner SOURCES tuner.c ${engine}/data/tuner.c)

# Only x86-64 has stores that pass the caches.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64 AND TARGET cleat-fi)
	cleat_test(stage LIBRARIES harness SOURCES stage.c ${engine}/data/buffer.c ${engine}/data/tuner.c)
endif()

if(TARGET cleat_engine)
	cleat_test(atomic SOURCES atomic.c LIBRARIES cleat_engine)
	cleat_test(shortcuts SOURCES shortcuts.c LIBRARIES cleat_engine)
	cleat_test(strided SOURCES strided.c LIBRARIES cleat_engine)
endif()
