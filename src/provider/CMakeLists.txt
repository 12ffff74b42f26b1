target_sources(cleat-fi PRIVATE
	av.c cntr.c cq.c domain.c endpoint.c eq.c fabric.c format.c info.c message.c mr.c object.c
	options.c provider.c resolve.c roster.c unsupported.c
	atomics.c request.c rma.c)
