cmake_minimum_required(VERSION 3.21)
project(cleat VERSION 0.1.0 LANGUAGES C)

option(CLEAT_PROVIDER "Build the libfabric provider" ${PROJECT_IS_TOP_LEVEL})
option(CLEAT_DEVELOP "Build the tests, examples and benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(CLEAT_WERROR "Treat compiler warnings as errors" OFF)
set(CLEAT_SANITIZE "" CACHE STRING "Value for -fsanitize=")

set(CMAKE_INSTALL_LIBDIR lib CACHE PATH "Libraries")
include(GNUInstallDirs)
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
include(cmake/flags.cmake)

# The build tree has the installed layout, so the same relative run paths serve both.
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

add_subdirectory(src)
if(CLEAT_DEVELOP)
	enable_testing()
	if(NOT CMAKE_CROSSCOMPILING)
		include(cmake/clients.cmake)
		add_subdirectory(bench)
	endif()
	add_subdirectory(examples)
	add_subdirectory(tests)
endif()
