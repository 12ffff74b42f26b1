# What other projects find Cleat by: pkg-config files and a CMake package. Both find the prefix from
# where they lie, so an installed tree can be moved.
include(CMakePackageConfigHelpers)

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME core)
set(CLEAT_PACKAGE_DIR ${CMAKE_INSTALL_LIBDIR}/cmake/cleat)

# From the folder of the programs to that of the libraries.
file(RELATIVE_PATH CLEAT_BIN_TO_LIB ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})

# cleat_install_library(TARGET DESCRIPTION): cleat-NAME becomes cleat::NAME and cleat-NAME.pc.
function(cleat_install_library target description)
	string(REGEX REPLACE "^cleat-" "" name ${target})
	add_library(cleat::${name} ALIAS ${target})
	set_target_properties(${target} PROPERTIES EXPORT_NAME ${name})
	install(TARGETS ${target} EXPORT cleat)

	if(NOT target STREQUAL cleat)
		set(requires "cleat = ${PROJECT_VERSION}")
	endif()
	file(RELATIVE_PATH pc_to_include
		${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
	configure_file(${PROJECT_SOURCE_DIR}/cmake/library.pc.in ${target}.pc @ONLY)
	install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${target}.pc
		DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()

write_basic_package_version_file(${PROJECT_BINARY_DIR}/cleatConfigVersion.cmake
	COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/cleatConfigVersion.cmake DESTINATION ${CLEAT_PACKAGE_DIR})
install(EXPORT cleat NAMESPACE cleat:: FILE cleatConfig.cmake DESTINATION ${CLEAT_PACKAGE_DIR})
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE TYPE DOC RENAME copyright)
