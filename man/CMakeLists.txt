# The man pages. Each name in a page's NAME section gets a link to it.
find_program(CLEAT_SCDOC scdoc REQUIRED)
file(GLOB sources CONFIGURE_DEPENDS *.scd)

foreach(source ${sources})
	get_filename_component(page ${source} NAME_WLE)
	string(REGEX MATCH "[0-9]$" section ${page})
	set(folder ${PROJECT_BINARY_DIR}/share/man/man${section})
	file(MAKE_DIRECTORY ${folder})
	add_custom_command(OUTPUT ${folder}/${page} DEPENDS ${source}
		COMMAND ${CLEAT_SCDOC} < ${source} > ${folder}/${page})
	list(APPEND pages ${folder}/${page})

	set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${source})
	file(READ ${source} text)
	string(REGEX MATCH "# NAME[^-]*" names "${text}")
	string(REGEX MATCHALL "cleat_[a-z_]+" names "${names}")
	foreach(name ${names})
		if(NOT page STREQUAL "${name}.3")
			file(CREATE_LINK ${page} ${folder}/${name}.3 SYMBOLIC)
		endif()
	endforeach()
endforeach()

add_custom_target(man ALL DEPENDS ${pages})
install(DIRECTORY ${PROJECT_BINARY_DIR}/share/man/ TYPE MAN)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs/ TYPE DOC)

# The changelog is installed beside the pages that it links to.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/CHANGELOG.md)
file(READ ${PROJECT_SOURCE_DIR}/CHANGELOG.md changes)
string(REPLACE "](docs/" "](" changes "${changes}")
file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/CHANGELOG.md "${changes}")
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/CHANGELOG.md TYPE DOC)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/examples TYPE DOC FILES_MATCHING PATTERN *.[ch])
