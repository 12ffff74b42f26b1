target_sources(cleat_objects PRIVATE
	arch_${CMAKE_SYSTEM_PROCESSOR}.c calls.c grace.c handlers.c hooks.c lifetime.c mappings.c
	monitor.c owned.c process.c ranges.c reader.c sources.c spans.c uffd.c)
