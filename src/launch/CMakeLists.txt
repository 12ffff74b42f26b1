# What cleat run and cleat env put into a job's processes. Neither needs an MPI to be built.
function(cleat_launch_module target source file folder)
	add_library(${target} MODULE ${source})
	target_include_directories(${target} PRIVATE ..)
	target_link_libraries(${target} PRIVATE ${CMAKE_DL_LIBS} ${ARGN})
	set_target_properties(${target} PROPERTIES C_VISIBILITY_PRESET hidden PREFIX ""
		OUTPUT_NAME ${file} LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/${folder})
	# Open MPI keeps the address of a variable in the hook, and libfabric of a function in the other.
	target_link_options(${target} PRIVATE LINKER:-z,nodelete)
	install(TARGETS ${target} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/${folder})
endfunction()

cleat_launch_module(cleat-rank rank.c libcleat-rank-fi cleat/libfabric PkgConfig::libfabric)
target_sources(cleat-rank PRIVATE ../link/ofi/kallsyms.c)
cleat_launch_module(cleat-hook hook.c mca_hook_cleat cleat/openmpi)
