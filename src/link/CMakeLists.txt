target_sources(cleat-fi PRIVATE address.c link.c port.c staging.c
	local/handshake.c local/local.c local/peer.c local/restart.c local/writers.c
	remote/bulk.c remote/descriptors.c remote/exit.c remote/handshake.c remote/inner.c remote/keeper.c remote/link.c remote/memory.c
	remote/pack.c remote/peer.c remote/remote.c remote/secret.c remote/sockets.c remote/traffic.c
	remote/unpack.c remote/watch.c)
