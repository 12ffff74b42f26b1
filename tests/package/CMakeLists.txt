# What a user installs, and builds against.
function(cleat_package_test name)
	add_test(NAME package_${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${name}
		${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR})
	set_tests_properties(package_${name} PROPERTIES SKIP_RETURN_CODE 77 LABELS "${ARGN}")
endfunction()

cleat_package_test(interface)
cleat_package_test(from-deb)
cleat_package_test(from-git slow)
