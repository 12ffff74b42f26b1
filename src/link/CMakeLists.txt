target_sources(cleat-fi PRIVATE address.c link.c port.c staging.c
	local/handshake.c local/local.c local/peer.c)
