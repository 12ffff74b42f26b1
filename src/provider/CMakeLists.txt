target_sources(cleat-fi PRIVATE
	alias.c atomics.c av.c cntr.c connection.c courtesy.c cq.c domain.c driver.c endpoint.c eq.c
	exchange.c extension.c fabric.c format.c info.c message.c mpich.c mr.c named_av.c object.c
	options.c passive.c poll_set.c provider.c relay.c request.c resolve.c rma.c roster.c
	scalable.c services.c sets.c sharing.c triggers.c unsupported.c wait.c)
