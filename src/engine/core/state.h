/* The engine's state, under its lock. Each folder declares its own part, in its state.h. */
#ifndef ENGINE_CORE_STATE_H
#define ENGINE_CORE_STATE_H

#include "base/pool.h"
#include "engine/core/op.h"
#include "engine/core/wire.h"
#include "engine/data/stage.h"
#include "engine/msg/state.h"
#include "engine/peer/state.h"
#include "engine/rma/state.h"
#include "engine/rndv/state.h"
#include "engine/wait/state.h"
#include "inspect/status.h"
#include "link/iface.h"

#define STATE_BIT(state) (1U << (state))
#define CHANNEL_OPENING STATE_BIT(OP_STATES)
#define CHANNEL_HELD STATE_BIT(OP_STATES + 1)     /* until a long RMA operation ends */
#define CHANNEL_RTS_OUT STATE_BIT(OP_STATES + 2)  /* RMA could pass a rendezvous */
#define CHANNEL_IN_DOUBT STATE_BIT(OP_STATES + 3) /* see link_is_in_doubt */
#define CHANNEL_ONE_WAY STATE_BIT(OP_STATES + 4)  /* see context_writer */
#define CHANNEL_HMEM STATE_BIT(OP_STATES + 5)     /* any buffer may be device memory */

/* With any of these, a new operation takes the slow path. */
#define CHANNEL_BLOCKS                                                                             \
	(CHANNEL_OPENING | CHANNEL_HELD | CHANNEL_IN_DOUBT | CHANNEL_HMEM | STATE_BIT(OP_QUEUED))

/* The states that need polling, and not just a frame or a bell. */
#define POLLED_STATES                                                                              \
	((CHANNEL_OPENING - 1) & ~(STATE_BIT(OP_UNCONFIRMED) | STATE_BIT(OP_RTS_SENT)))

/* What order.c knows of how far the peer has come. */
struct order {
	uint64_t clear_at; /* the engine's count of sends when the ring was last found clear */
	uint32_t after_rts, after_revoked; /* sequence numbers, of our last RTS and revoked read */
	bool peer_is_absent;               /* it may not have reached that read */
	bool queried;                      /* another QUERY would bring nothing new */
	bool awaits_credit; /* an operation could go on without the peer once that has come */
	bool answer_owed;   /* to the peer's QUERY about matches */
	enum {
		MATCHES_UNASKED,
		MATCHES_ASKED,
		MATCHES_OUTDATED, /* asked for an operation that was cancelled */
		MATCHES_DONE
	} matches; /* our QUERY, for the fenced operation at the head of the queue */
};

/* The engine's side of one link. Two peers that connect at the same moment have two. */
struct channel {
	struct link link; /* first: the iface allocates both as one */
	unsigned states;  /* a bit for each list that is not empty, and the CHANNEL_ bits */
	bool busy, closed, has_overflowed;
	struct engine *engine;
	struct link_writer
		*way_back;        /* carries our sends to the peer: this link's, or the other's */
	uint64_t source, key, id; /* of the peer's address */
	fi_addr_t addr;
	uint64_t addr_version;
	int abort_error; /* positive, once this end has decided to end it */
	const char *cause;
	size_t queued;
	union credit credit_seen;
	struct channel_msg msg;
	struct op_list ops[OP_STATES];
	struct order order;
	struct channel_rma rma;
	struct peer_map *peer_map;   /* the last one used */
	struct peer_maps *peer_maps; /* NULL until the peer is found to have shared regions */
	struct channel_rndv rndv;
	struct stage_tuners tuners;
	LIST_ENTRY(channel) node, busy_node;
	struct departure departure;
};

/* A cache of the address vector. */
struct route {
	fi_addr_t addr;
	uint64_t version, source;
	struct channel *channel; /* may be NULL */
};

enum {
	ROUTE_COUNT = 512
};

struct engine {
	struct clt_lock lock;
	bool completed;  /* a receive has, in this round of progress */
	bool matched;    /* a receive has, since the last round, and may complete in this one */
	bool unattended; /* there has been no round since engine_take_over */
	bool is_closing;
	bool has_pending; /* some operation waits for a peer, or to be reported */
	enum pressure pressure;
	uint64_t counted; /* the COUNTED_EVENTS that have a counter */
	struct engine_binding binding;
	const _Atomic uint64_t *av_version;
	uint64_t linked_version; /* the one that route_link_ahead last saw */
	struct clt_pool ops;
	LIST_HEAD(, channel) busy, channels;
	struct op_list unreported; /* their completion queue could not grow */
	struct engine_stats stats;
	struct engine_tunables tunables;
	size_t queue_size, queued; /* the second over all channels */
	bool ordered;
	bool is_parting;                 /* from the regions; under their lock */
	LIST_ENTRY(engine) regions_node; /* likewise */
	struct clt_table channel_by_key; /* the one that carries our sends to each peer */
	struct clt_table op_by_ticket;
	uint64_t last_ticket;
	uint64_t crowd_look_ns; /* when is_crowded is next brought up to date */
	bool is_crowded;        /* a neighbour shares our core */
	struct engine *srx; /* has the queues and the receives; this one, unless they are shared */
	struct match_queues queues;
	struct iface iface;
	struct route routes[ROUTE_COUNT];
	struct clt_status status;
	uint64_t busy_frames;     /* changes when any is written or read on a busy channel */
	unsigned stalled_rounds;  /* since busy_frames did */
	uint64_t polled_activity; /* at the last engine_note_poller */
	struct standby standby;
	struct peer_failure failure;
	struct departures departures;
	uint32_t backlog_ticks;      /* the iface's, when the backlog was last looked at */
	LIST_HEAD(, engine) members; /* those whose srx it is, with itself last */
	LIST_ENTRY(engine) member_node;
	void (*complete)(const struct completion *completion);
	struct completions for_callback; /* under the engine's lock, and not its own */
	uint64_t own_key;                /* of its name */
	pid_t pid;
	bool has_rank;
	uint32_t rank;
	size_t rounds_until_check; /* see validate.h */
	bool hmem;
	struct clt_pool device_buffers; /* an srx has those of its receives */
	struct device_ipc *device_ipc;
};

/*
 * A scalable endpoint's links carry messages one way, so none of them shows a ping-pong, in which a
 * reader prepares for its answer. The thread shows it: this is a copy of the writer that it last
 * began a burst on, with the burst counted across contexts. It is only ever used to prefetch, so it
 * may be stale. Between far cores, latency is half as long again without it.
 */
extern CLT_THREAD_LOCAL struct link_writer context_writer;

static inline struct channel *channel_of(struct link *link)
{
	return CLT_CONTAINER(link, struct channel, link);
}

static inline uint64_t av_version(const struct engine *engine)
{
	return atomic_load_explicit(engine->av_version, memory_order_acquire);
}

/* What a frame's handler did with it. A negative errno value ends the channel. */
enum {
	FRAME_TAKEN,
	FRAME_LEFT
};

#endif
