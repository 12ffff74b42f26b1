target_sources(cleat-fi PRIVATE
	domain.c fabric.c info.c mr.c object.c provider.c unsupported.c
	av/av.c av/format.c av/named_av.c av/resolve.c
	cm/cm_transport.c cm/connection.c cm/passive.c
	completion/cntr.c completion/cond_thread.c completion/cq.c completion/eq.c
	completion/mpich.c completion/poll_set.c completion/progress_thread.c completion/wait.c
	completion/wait_set.c
	ep/alias.c ep/endpoint.c ep/options.c ep/scalable.c ep/shared_context.c
	ext/extension.c ext/services.c
	xfer/atomics.c xfer/message.c xfer/request.c xfer/rma.c xfer/triggers.c)
