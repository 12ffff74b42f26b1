# The engine, and the libfabric provider over it. Each folder adds its own sources.
pkg_check_modules(libfabric REQUIRED IMPORTED_TARGET GLOBAL libfabric>=1.17)

# link/ and engine/. They take libfabric's headers, but do not link it.
add_library(cleat_engine OBJECT backends/cuda/driver.c backends/verbs_fork.c)
target_include_directories(cleat_engine PUBLIC . ${libfabric_INCLUDE_DIRS})
target_link_libraries(cleat_engine PUBLIC cleat Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(cleat_engine INTERFACE
	"$<$<CONFIG:Release,RelWithDebInfo>:${CMAKE_C_COMPILE_OPTIONS_IPO}>")
# Merging a structure's fields into one wide load stalls on the stores that have just written them.
target_compile_options(cleat_engine PUBLIC -fno-tree-slp-vectorize -fno-plt)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
	# Processors that lack PREFETCHW run it as a no-op.
	target_compile_options(cleat_engine PUBLIC -mprfchw -mcx16)
endif()
if(CLEAT_SANITIZE MATCHES "thread")
	# Its fences are for other processes, which the sanitizer does not see anyway.
	target_compile_options(cleat_engine PUBLIC $<$<C_COMPILER_ID:GNU>:-Wno-tsan>)
endif()

add_library(cleat-fi MODULE link/ofi/linked.c)
target_link_libraries(cleat-fi PRIVATE cleat_engine PkgConfig::libfabric)
# nodelete: a program may exit with endpoints open, and the service thread runs their callbacks.
target_link_options(cleat-fi PRIVATE LINKER:-z,nodelete LINKER:-z,now)
set_target_properties(cleat_engine cleat-fi PROPERTIES
	C_VISIBILITY_PRESET hidden
	INTERPROCEDURAL_OPTIMIZATION_RELEASE ON
	INTERPROCEDURAL_OPTIMIZATION_RELWITHDEBINFO ON)
set_target_properties(cleat-fi PROPERTIES
	LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/libfabric
	INSTALL_RPATH "$ORIGIN/.."
	BUILD_WITH_INSTALL_RPATH ON)
install(TARGETS cleat-fi LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/libfabric)

add_subdirectory(link)
add_subdirectory(engine)
add_subdirectory(coll)
add_subdirectory(provider)
add_subdirectory(launch)
add_subdirectory(ompi)
