target_sources(cleat_engine PRIVATE
	address.c iface.c link.c restart.c sockaddr.c staging.c swap.c validate.c writers.c
	ofi/bulk.c ofi/descriptors.c ofi/devices.c ofi/exit.c ofi/handshake.c ofi/inner.c
	ofi/kallsyms.c
	ofi/libfabric.c ofi/link.c ofi/memory.c ofi/net_thread.c ofi/ofi.c ofi/pack.c ofi/peer.c
	ofi/rest.c ofi/secret.c ofi/sockets.c ofi/traffic.c ofi/unpack.c ofi/watch.c
	shm/handshake.c shm/peer.c shm/shm.c)

# Each version of a symbol takes other structures. The default one is that of the headers.
execute_process(COMMAND ${CMAKE_NM} -D --with-symbol-versions ${libfabric_LINK_LIBRARIES}
	OUTPUT_VARIABLE symbols ERROR_QUIET)
string(REGEX MATCHALL "fi_(getinfo|dupinfo|freeinfo|fabric|version|strerror)@@[A-Z0-9_.]+"
	symbols "${symbols}")
list(JOIN symbols " " symbols)
set_source_files_properties(ofi/libfabric.c TARGET_DIRECTORY cleat_engine
	PROPERTIES COMPILE_DEFINITIONS "LIBFABRIC_SYMBOLS=\"${symbols}\"")
