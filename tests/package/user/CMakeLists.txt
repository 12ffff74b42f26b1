# Another project, which uses libcleat: from a git URL if it is given one, or else as installed.
cmake_minimum_required(VERSION 3.21)
project(user C)

if(CLEAT_URL)
	include(FetchContent)
	FetchContent_Declare(cleat GIT_REPOSITORY ${CLEAT_URL} GIT_TAG ${CLEAT_COMMIT})
	FetchContent_MakeAvailable(cleat)
else()
	find_package(cleat 0.1 REQUIRED)
endif()

add_executable(uring_copy ${EXAMPLES}/uring_copy.c)
target_link_libraries(uring_copy PRIVATE cleat::cleat cleat::uring uring)
