/*
 * The engine behind an endpoint: matching, protocols and completions, over any link. This header
 * is the only one that its clients include. Flags and error numbers are libfabric's.
 */
#ifndef ENGINE_ENGINE_H
#define ENGINE_ENGINE_H

#include "engine/core/completion_queue.h"
#include "engine/core/counter.h"
#include "engine/data/buffer.h"
#include "engine/data/stage.h"
#include "engine/device/device.h"
#include "engine/rma/atomic.h"
#include "engine/rma/mr.h"
#include "link/address.h"
#include "link/net_config.h"

#define ENGINE_INJECT_LIMIT ((size_t)4096)
#define ENGINE_LINK_AHEAD_LIMIT ((size_t)256)
#define ENGINE_EAGER_LIMIT (256 * CLT_KIB) /* the most that eager_size may be */
#define ENGINE_ZCOPY_LIMIT (2 * CLT_MIB)   /* and remote_eager_size */

/* How large messages move. */
enum engine_copy {
	ENGINE_COPY_AUTO,   /* whichever of the two is measured to be faster */
	ENGINE_COPY_STAGED, /* through shared memory, with both sides copying */
	ENGINE_COPY_DIRECT, /* the receiver reads the sender's memory, where it may */
};

struct engine_tunables {
	size_t eager_size; /* longer messages wait for their receive; >= ENGINE_INJECT_LIMIT */
	size_t remote_eager_size; /* the same between hosts */
	size_t unexpected_size;   /* memory for messages that no receive has matched */
	size_t backlog_limit;     /* the most that they, or sends that wait for room, may take */
	size_t link_ahead;        /* up to this many addresses, neighbours link unasked */
	enum engine_copy copy;
	/* Eager sends of up to these lengths may wait for room, but never for their receive. */
	size_t buffered_size, remote_buffered_size;
};

extern const struct engine_tunables engine_default_tunables;

enum {
	DEFAULT_HOST_TIMEOUT_S = 60,
	DEFAULT_SPIN_US = 100,
	LONGEST_SPIN_US = 10000000
};

struct settings {
	struct engine_tunables tunables;
	struct net_config remote;
	uint64_t key; /* for programs that give no authorization key */
	size_t spin_us;
	bool print_stats;
};

/* Gives the text of the FI_CLEAT_* variable with that name, or NULL. */
typedef const char *setting_source(const char *variable);

void engine_read_settings(setting_source *source, struct settings *settings);

/* False if the user has switched other hosts off. */
bool engine_may_reach_hosts(setting_source *source);

/* How the engine reads an address vector. The calls may come from any thread. */
struct av_ops {
	/* Changes, with release order, after every insertion or removal. Never 0. */
	const _Atomic uint64_t *version;
	/* Returns 0 or -FI_EINVAL. */
	int (*lookup)(struct av_ops *av_ops, fi_addr_t addr, struct address *address);
	/* Finds an entry with the same address_source(), or returns FI_ADDR_NOTAVAIL. */
	fi_addr_t (*reverse)(struct av_ops *av_ops, const struct address *address);
	/* These two are NULL unless it is an address vector. */
	/* Names the oldest entry with that source, unlike any earlier one. 0 if there is none. */
	uint64_t (*entry)(struct av_ops *av_ops, uint64_t source);
	fi_addr_t (*end)(struct av_ops *av_ops); /* no entry from this one on is in use */
};

/* For an owner whose peers have no fi_addr_t. */
fi_addr_t av_no_reverse(struct av_ops *av_ops, const struct address *address);

struct rma_op;
struct engine;

struct engine_config {
	struct address name; /* host and token are filled in; so is an id of 0 */
	bool port_id;      /* fill in the id with a free port number, for socket address formats */
	bool has_token;    /* keep the name's, which it shares with other contexts */
	bool locked;       /* calls may come from several threads at once */
	bool ordered;      /* nothing overtakes a long RMA operation to the same peer */
	bool hmem;         /* the buffers of sends and RMA operations may be device memory */
	uint64_t key;      /* a hash of the authorization key; peers must have the same */
	size_t queue_size; /* RMA operations that may be under way to one peer; others wait */
	struct engine_tunables tunables;
	struct net_config remote;
	bool has_rank; /* in its MPI job, for cleat ls */
	uint32_t rank;
	/*
	 * If set, engine_poll gives every completion to this, and the binding needs no queues. The
	 * completion is valid until the callback returns or calls the engine.
	 */
	void (*complete)(const struct completion *completion);
};

struct engine_binding {
	struct av_ops *av_ops;
	struct completions *tx, *rx;             /* either may be NULL */
	struct counter *counters[COUNTER_KINDS]; /* by counter_kind(); any may be NULL */
	struct regions *regions;
	uint64_t rights; /* FI_REMOTE_READ and FI_REMOTE_WRITE, as far as peers have them */
	struct engine_task *task; /* may be NULL */
	bool report_source;
	bool one_way; /* a scalable endpoint's context, which only sends or only receives */
	/* The end of a peer's last link is an error in rx, with no flags, and its source as tag. */
	bool report_departures;
	/* Takes the requests with FI_TRIGGER, which then say FI_SEND or FI_RECV. May be NULL. */
	ssize_t (*postpone)(void *owner, struct engine *engine, const struct rma_op *rma_op);
	void *owner;
};

/* Flags of our own, in the bits that libfabric leaves to providers. core/op.h has two more. */
#define ENGINE_BY_PROXY ((uint64_t)1 << 60)            /* the request's context is a struct proxy */
#define ENGINE_NAME_UNKNOWN_SOURCE ((uint64_t)1 << 61) /* FI_SOURCE_ERR, for a receive */

/* The operation counts on this counter, and is reported otherwise only with FI_COMPLETION. */
struct proxy {
	void *context;
	struct counter *counter; /* may be NULL */
	/* If set, it gets the result in their place. It runs under the engine's lock. */
	void (*finish)(struct proxy *proxy, const struct completion *result);
};

/*
 * One send or receive, checked by the caller. flags holds FI_MSG or
 * FI_TAGGED, and FI_COMPLETION if success is to be reported.
 *
 * Sends add FI_INJECT, FI_REMOTE_CQ_DATA, FI_FENCE, and FI_DELIVERY_COMPLETE or FI_MATCH_COMPLETE.
 * Receives add FI_MULTI_RECV (with one iovec), FI_PEEK, FI_CLAIM and FI_DISCARD; their addr is
 * FI_ADDR_UNSPEC to take any sender. They add FI_HMEM if their buffer may be device memory.
 * Untagged requests have tag and ignore 0.
 */
struct request {
	struct buffer buffer;
	fi_addr_t addr;
	uint64_t tag, ignore, data, flags;
	void *context;
};

#define ENGINE_RMA_FLAGS (FI_RMA | FI_ATOMIC | FI_READ | FI_WRITE)

/*
 * One RMA or atomic operation, checked by the caller. The request's flags hold FI_RMA or FI_ATOMIC,
 * FI_READ (also for an atomic that fetches) or FI_WRITE, and those of a send. An atomic's buffer
 * has its target's length and iovecs for any results, and its inputs are copied during the call.
 */
struct rma_op {
	struct request request;
	uint64_t key, offset;
	struct atomic atomic;
};

#define ENGINE_STATS(X)                                                                            \
	X(sent) /* messages */                                                                     \
	X(received)                                                                                \
	X(unexpected)   /* messages that came before their receive */                              \
	X(queued)       /* sends that waited for room */                                           \
	X(offered)      /* sends that waited for their receive */                                  \
	X(staged_bytes) /* of rendezvous, received through shared memory */                        \
	X(direct_bytes) /* of rendezvous, read from the sender's memory */                         \
	X(mapped_bytes) /* that this end copied to or from a peer's shared regions */              \
	X(device_bytes) /* that this end copied from device to device */                           \
	X(accesses)     /* RMA and atomic operations started */                                    \
	X(served)       /* those of peers that this end knows to have succeeded */                 \
	X(refused)                                                                                 \
	X(links)             /* connections made or accepted */                                    \
	X(remote_links)      /* those with other hosts */                                          \
	X(remote_packets)    /* received from other hosts */                                       \
	X(remote_frames)     /* in those packets */                                                \
	X(in_place_bytes)    /* of their eager messages, received with no copy */                  \
	X(registration_hits) /* in the cache of the inner provider's registrations */              \
	X(registration_misses)                                                                     \
	X(lost_links) /* connections that ended other than by the peer's close */

struct engine_stats {
#define ENGINE_STAT_FIELD(name) uint64_t name;
	ENGINE_STATS(ENGINE_STAT_FIELD)
#undef ENGINE_STAT_FIELD
};

/* Takes the name at once: -FI_EADDRINUSE if another endpoint has it. */
int engine_open(const struct engine_config *config, struct engine **opened);
const struct address *engine_name(const struct engine *engine);

/* For one that was opened without. This adds to its name, if any network is found. */
int engine_open_network(struct engine *engine, const struct net_config *config);

/* As config.locked, from now on. No call may be under way. */
void engine_start_locking(struct engine *engine);

/* True in a forked child, which may only close it. */
bool engine_is_inherited(const struct engine *engine);

/* Before it is bound: its messages meet the receives of the other engine, which outlives it. */
void engine_join_srx(struct engine *engine, struct engine *srx);

/* Before any of the calls that follow engine_close. Again only while it has never had a link. */
void engine_bind(struct engine *engine, const struct engine_binding *binding);

/* Drops unfinished operations without completions. Completed sends still arrive. */
void engine_close(struct engine *engine);

ssize_t engine_send(struct engine *engine, const struct request *request);
ssize_t engine_receive(struct engine *engine, const struct request *request);
ssize_t engine_rma(struct engine *engine, const struct rma_op *rma_op);

/* Sends a short message whole, with no completion, or gives false having done nothing. */
bool engine_try_send(struct engine *engine, const struct request *request);

/* The same for a send of any length to the engine itself, if it can fill a posted receive. */
bool engine_try_send_to_self(struct engine *engine, const struct request *request);

/*
 * A receive with FI_PEEK that makes no progress and gives its result at once, or -FI_ENOMSG. With
 * FI_DISCARD, it leaves the report of a broken link to a later receive.
 */
int engine_peek(struct engine *engine, const struct request *request, struct completion *result);

/* Links with the peer, unless it has a link. Gives 0 or the error that a send would fail with. */
int engine_reach(struct engine *engine, fi_addr_t addr);

/*
 * Spares the first message to a neighbour its handshake. Both ends call this, and one connects.
 * -FI_EAGAIN is worth another try. What fails is left to the first message.
 */
int engine_link_ahead(struct engine *engine, fi_addr_t addr);

/* Cancels a receive that has not matched or a send that has not left, or gives -FI_ENOENT. */
int engine_cancel(struct engine *engine, void *context);

/* Whether a receive from any source, with that context, has matched and still lacks bytes. */
bool engine_is_filling_wildcard(struct engine *engine, const void *context);

/* Ends every link, and cancels every operation. Completed sends still arrive. */
void engine_disconnect(struct engine *engine);

/* Reports a postponed request as failed, with that positive error number. */
void engine_fail(struct engine *engine, const struct request *request, int error);

/* Sends at once what is held for other hosts, in case more of a burst should follow. */
void engine_flush(struct engine *engine);

/* Does the work that is ready and never waits. */
void engine_progress(struct engine *engine);

/* Runs the callback for what has completed, with no lock held, so it may post. Gives how often. */
size_t engine_deliver(struct engine *engine);

/* Both of those. */
size_t engine_poll(struct engine *engine);

/*
 * Prepares to sleep. After it returns 0, the descriptor turns readable when engine_progress has
 * work. -FI_EAGAIN means that it has some now. Calling it again clears the descriptor.
 * It makes progress itself, so look at the completion queues after it.
 */
int engine_arm(struct engine *engine);
int engine_wait_fd(const struct engine *engine);

enum {
	ENGINE_STANDBY = 1,
	ENGINE_LOOK_NS = 500000
};

/*
 * The same for a progress thread, unless the program polls: then it gives ENGINE_STANDBY. The
 * thread then ignores the descriptor, and calls again after ENGINE_LOOK_NS, or when a peer wakes
 * the socket that has its number.
 */
int engine_take_over(struct engine *engine, uint64_t progress_thread);
bool engine_is_on_standby(const struct engine *engine);

/* Gives that socket's descriptor, or a negative errno value. */
int engine_open_standby_socket(uint64_t progress_thread);

/* A multi-receive buffer with less room than this is released. Applies to later posts. */
void engine_set_min_multi_recv(struct engine *engine, size_t len);
void engine_read_stats(struct engine *engine, struct engine_stats *stats);
void engine_print_stats(struct engine *engine); /* as FI_CLEAT_STATS asks */

/* Notes the caller's core. Gives a number that changes when anything moves, read with no lock. */
uint64_t engine_note_poller(struct engine *engine);

/* Whether a peer was last polled on that same core. */
bool engine_shares_core(struct engine *engine);

/* Drops the registrations with the inner provider that no transfer is using. */
void engine_flush_cache(struct engine *engine);

/* Clients need these too. They build on what stands above. */
#include "engine/task.h"
#include "engine/wait/progress_set.h"
#include "engine/wait/yield_policy.h"

#endif
