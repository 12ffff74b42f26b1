# Only the fuzz preset builds these: see scripts/fuzz. The others name them for clang-tidy.
add_library(fuzz_common OBJECT EXCLUDE_FROM_ALL fuzz.c ../survival/impostor.c)
target_link_libraries(fuzz_common PUBLIC harness cleat)

add_library(mock-fi SHARED EXCLUDE_FROM_ALL mock.c)
target_link_libraries(mock-fi PRIVATE harness)
set_target_properties(mock-fi PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/mock)

add_custom_target(fuzzers)
foreach(name handshake frames remote addresses settings)
	if(CLEAT_SANITIZE MATCHES fuzzer-no-link)
		add_executable(fuzz_${name} ${name}.c)
		target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer -rdynamic)
	else()
		add_library(fuzz_${name} OBJECT EXCLUDE_FROM_ALL ${name}.c)
	endif()
	target_link_libraries(fuzz_${name} PRIVATE fuzz_common)
	add_dependencies(fuzzers fuzz_${name})
endforeach()

target_sources(fuzz_remote PRIVATE ${PROJECT_SOURCE_DIR}/src/link/ofi/secret.c)
target_link_libraries(fuzz_remote PRIVATE mock-fi)
target_compile_definitions(fuzz_remote PRIVATE MOCK_DIRECTORY="$<TARGET_FILE_DIR:mock-fi>")
