cleat_test(provider LIBRARIES harness cleat m SOURCES
	addresses.c calls.c completions.c copies.c flow.c footprint.c hints.c main.c matching.c
	model.c multi_receive.c objects.c peers.c sizes.c threads.c
	atomics.c counters.c one_sided.c regions.c rma.c)
