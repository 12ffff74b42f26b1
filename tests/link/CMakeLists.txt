set(link ${PROJECT_SOURCE_DIR}/src/link)
cleat_test(link SOURCES link.c ${link}/link.c ${link}/iface.c ${link}/staging.c LIBRARIES cleat)
# The test opens no transport, so the functions that would are left out.
target_compile_options(test_link PRIVATE -ffunction-sections)
target_link_options(test_link PRIVATE LINKER:--gc-sections)
target_include_directories(test_link PRIVATE ${libfabric_INCLUDE_DIRS})
