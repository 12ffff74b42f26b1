# cleat_backend(NAME PACKAGE): libcleat-NAME.so from NAME.c, where pkg-config finds the package.
function(cleat_backend name package)
	pkg_check_modules(${name} IMPORTED_TARGET GLOBAL ${package})
	if(NOT ${name}_FOUND)
		return()
	endif()
	add_library(cleat-${name} SHARED ${name}.c)
	target_include_directories(cleat-${name} PRIVATE ..)
	target_link_libraries(cleat-${name} PUBLIC cleat PRIVATE PkgConfig::${name})
	target_link_options(cleat-${name} PRIVATE
		LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/backend.map)
	set_target_properties(cleat-${name} PROPERTIES
		VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR} INSTALL_RPATH $ORIGIN)
	install(TARGETS cleat-${name} EXPORT cleat)
endfunction()

cleat_backend(fabric libfabric>=1.17)
cleat_backend(uring liburing>=2.2)
cleat_backend(verbs libibverbs)
