fi_cleat(7) "Cleat"

# NAME

fi_cleat - the cleat libfabric provider

# OVERVIEW

The provider moves data through shared memory between the processes of a host,
and through another provider (cxi, efa, verbs or tcp) between hosts. One binary
serves libfabric 1.17 to 2.6. The provider, its fabric and its domain are all
named _cleat_.

libfabric ranks it last, so a program must ask for it by name, or run under
*cleat run*; see *cleat*(1). Open MPI's ofi components get it only if their
provider_include list names it.

# SUPPORTED FEATURES

Endpoints
	FI_EP_RDM, FI_EP_MSG and FI_EP_DGRAM; passive and scalable endpoints, shared
	transmit and receive contexts, and aliases.

Capabilities
	FI_MSG, FI_TAGGED, FI_RMA and FI_ATOMIC on every endpoint type; FI_MULTI_RECV,
	FI_DIRECTED_RECV, FI_SOURCE, FI_SOURCE_ERR, FI_RMA_EVENT, FI_FENCE, FI_TRIGGER,
	FI_NAMED_RX_CTX, FI_SHARED_AV, FI_LOCAL_COMM and FI_REMOTE_COMM. A program that
	asks for FI_LOCAL_COMM without FI_REMOTE_COMM opens no network port.

Collectives
	With FI_COLLECTIVE, address vector sets and every call of *fi_collective*(3),
	among up to 1,024 endpoints on any hosts. These may not be connected or
	scalable, nor share a receive context. A count is for each member, and a root
	is its address in the vector. A call completes on the transmit queue and the
	FI_SEND counter, after all members have made it. When a member dies or closes,
	the others' calls fail with FI_ECONNRESET.

Modes
	None is needed, and no mr_mode bit. Local buffers need no registration.
	Regions take 8-byte keys of the program's choosing, and offsets;
	FI_MR_BASIC gives random keys and virtual addresses.

Addresses
	A native address of 64 bytes, socket addresses, and FI_ADDR_STR. Both
	FI_AV_MAP and FI_AV_TABLE. A sender need not be in the receiver's vector.

Ordering
	FI_ORDER_SAS, RAS, WAS and the atomic orders always. The others come on
	request, and make what follows a long RMA operation wait for it.

Threading and progress
	Every threading level; FI_THREAD_DOMAIN takes no lock. Data progress is manual
	unless FI_PROGRESS_AUTO is asked for, which starts a thread.

Waiting
	Queues and counters sleep with FI_WAIT_UNSPEC, FI_WAIT_FD, FI_WAIT_POLLFD,
	FI_WAIT_MUTEX_COND and FI_WAIT_SET, and yield with FI_WAIT_YIELD. Poll sets and
	fi_trywait work.

Sizes
	Injects of 4 KiB, 4 iovecs, one remote iovec, 64 tag bits, 8 bytes of CQ data,
	1 KiB of connection data, and 256 contexts of each kind in a scalable endpoint.

# FAILURES

Messages arrive in order, with none missing, until an operation reports an error.
FI_ECONNRESET, FI_ECONNREFUSED and FI_ESHUTDOWN mean that the peer has died or
closed. After a broken link, as with FI_ETIMEDOUT or FI_ECONNABORTED, the pair
stays failed until both ends remove the address from their vectors and insert it
again. One line on standard error names the peer and the cause. A peer that is
only paused is waited for, in some cases by *fi_close*(3) too; see
_/usr/share/doc/cleat/reliability.md_.

# EXTENSIONS

*fi_open_ops*() with FI_CLEAT_OPS, from _<rdma/fi_ext_cleat.h>_, gives calls to
read and set a domain's tunables, to read statistics, to flush the registration
cache, and to register, withdraw, resolve and list named services. A service is
an endpoint under a name, for one user on one host. Its name also serves as the
service of *fi_getinfo*(3) and *fi_av_insertsvc*(3).

# SECURITY

On a host, only processes of the same user with the same authorization key
connect. Between hosts, a peer must hold the random token in the native address,
or the key. Socket addresses have no token, so they reach other hosts only with
a key. Traffic is not encrypted.

# LIMITATIONS

FI_MULTICAST and FABRIC_DIRECT builds are not supported. FI_HMEM is only for
FI_HMEM_CUDA, does not go with FI_COLLECTIVE, and has not run on a GPU.
What is refused is named in the log, at FI_LOG_LEVEL=warn. A forked child cannot
use its parent's endpoints.

# RUNTIME PARAMETERS

*fi_info -g CLEAT* lists them all with their defaults. Sizes may be typed as 64k
or 1.5 MiB, and times as 30s or 50 us. A bad value is named on standard error.

*FI_CLEAT_INNER*, *FI_CLEAT_INTERFACE*
	The provider and the interface for other hosts. FI_CLEAT_INNER=off opens no
	network port.

*FI_CLEAT_KEY*
	The authorization key, for programs that give none.

*FI_CLEAT_HOST_TIMEOUT*, *FI_CLEAT_TIMEOUT*
	The silence after which a peer on another host is lost: its host's, and its
	own. By default a peer that is only paused is not lost.

*FI_CLEAT_EAGER_SIZE*, *FI_CLEAT_REMOTE_EAGER_SIZE*
	Longer messages wait at the sender for their receive.

*FI_CLEAT_UNEXPECTED_SIZE*
	An endpoint's memory for messages that come before their receive.

*FI_CLEAT_BACKLOG_LIMIT*
	The hard limit on those, and on operations that wait for room.

*FI_CLEAT_COPY*
	How large messages move on a host: auto, staged or direct.

*FI_CLEAT_SPIN_US*
	How long a blocking call polls before it sleeps.

*FI_CLEAT_LINK_AHEAD*
	With no more addresses than this, peers on a host link before their first message.

*FI_CLEAT_SOCKET_DIR*
	A folder for local sockets, which lets processes in separate network namespaces
	share memory.

*FI_CLEAT_STATS*
	Prints an endpoint's counts when it closes.

# SEE ALSO

*cleat*(1), *fabric*(7), *fi_provider*(7), _/usr/share/doc/cleat_
