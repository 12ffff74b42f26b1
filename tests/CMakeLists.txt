pkg_check_modules(cmocka REQUIRED IMPORTED_TARGET cmocka)

# cleat_test(NAME SOURCES file... [LIBRARIES lib...] [LABELS label...] [ENVIRONMENT name=value...])
# Tests with the label "slow" are left out of scripts/test's default run.
function(cleat_test name)
	cmake_parse_arguments(ARG "" "" "SOURCES;LIBRARIES;LABELS;ENVIRONMENT" ${ARGN})
	add_executable(test_${name} ${ARG_SOURCES})
	target_include_directories(test_${name} PRIVATE
		${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/tests)
	target_link_libraries(test_${name} PRIVATE
		PkgConfig::cmocka Threads::Threads ${ARG_LIBRARIES})
	add_test(NAME ${name} COMMAND test_${name})
	set_tests_properties(${name} PROPERTIES
		LABELS "${ARG_LABELS}" ENVIRONMENT "FI_CLEAT_INNER=off;${ARG_ENVIRONMENT}" SKIP_RETURN_CODE 77)
endfunction()

add_subdirectory(base)
add_subdirectory(shared)
add_subdirectory(backends)
add_subdirectory(events)
add_subdirectory(notifier)
add_subdirectory(cache)
add_subdirectory(cuda)
add_subdirectory(engine)

# What follows needs programs and libraries that a cross build lacks.
if(CMAKE_CROSSCOMPILING)
	return()
endif()
if(NOT CLEAT_SANITIZE)
	add_subdirectory(coexist)
endif()
add_subdirectory(mpi)
if(TARGET cleat-fi)
	add_subdirectory(command)
	if(NOT CLEAT_SANITIZE AND NOT CLEAT_CLIENT_PREFIX)
		add_subdirectory(package)
	endif()
	add_subdirectory(support)
	add_subdirectory(provider)
	add_subdirectory(remote)
	add_subdirectory(survival)
	add_subdirectory(fuzz)
endif()
