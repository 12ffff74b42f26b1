target_sources(cleat-fi PRIVATE
	address.c iface.c link.c staging.c
	ofi/bulk.c ofi/descriptors.c ofi/exit.c ofi/handshake.c ofi/inner.c ofi/link.c ofi/memory.c
	ofi/net_thread.c ofi/ofi.c ofi/pack.c ofi/peer.c ofi/secret.c ofi/sockets.c ofi/traffic.c
	ofi/unpack.c ofi/watch.c
	shm/handshake.c shm/peer.c shm/restart.c shm/shm.c shm/writers.c)
