/* The engine's state, shared by its files. The engine's lock covers all of it. */
#ifndef ENGINE_CORE_STATE_H
#define ENGINE_CORE_STATE_H

#include "base/pool.h"
#include "engine/core/op.h"
#include "engine/core/wire.h"
#include "engine/data/tuner.h"
#include "engine/msg/unexpected.h"
#include "engine/peer/departure.h"
#include "engine/peer/failure.h"
#include "engine/rma/mr.h"
#include "engine/wait/standby.h"
#include "inspect/status.h"
#include "link/iface.h"

#define STATE_BIT(state) (1U << (state))
#define CHANNEL_OPENING STATE_BIT(OP_STATES)
#define CHANNEL_HELD STATE_BIT(OP_STATES + 1)     /* until a long access ends, for order's sake */
#define CHANNEL_ONE_WAY STATE_BIT(OP_STATES + 2)  /* see last_writer */
#define CHANNEL_RTS_OUT STATE_BIT(OP_STATES + 3)  /* an access could pass an offered message */
#define CHANNEL_IN_DOUBT STATE_BIT(OP_STATES + 4) /* see link_is_in_doubt */

/* With any of these, a new operation takes the slow path. */
#define CHANNEL_BLOCKS (CHANNEL_OPENING | CHANNEL_HELD | CHANNEL_IN_DOUBT | STATE_BIT(OP_QUEUED))

/* The states that need polling, and not just a frame or a bell. */
#define POLLED_STATES                                                                              \
	((CHANNEL_OPENING - 1) & ~(STATE_BIT(OP_UNCONFIRMED) | STATE_BIT(OP_RTS_SENT)))

/* A copy of a notice on the peer's board. */
struct cached_mr {
	uint64_t key;
	struct mr_ref mr_ref;
	struct extent extent;
};

/* The engine's side of one link. Two peers that connect at the same moment have two. */
struct channel {
	struct link link; /* first: the port allocates both as one */
	unsigned states;  /* a bit for each list that is not empty, and the CHANNEL_ bits */
	bool busy, closed, has_overflowed;
	struct engine *engine;
	struct link_writer *way_back; /* carries our sends: this link, its twin, or last_writer */
	uint64_t source, key, id;     /* of the peer's address */
	fi_addr_t addr;
	uint64_t addr_version;
	size_t stored_bytes; /* its unexpected messages, which keep a closed channel allocated */
	size_t extra_bytes;  /* that it may store past the endpoint's budget: see backlog.h */
	uint32_t stalled_ticks;
	int abort_error; /* positive, once this end has decided to end it */
	const char *cause;
	size_t queued;
	union credit credit_seen;
	uint32_t bulk_received; /* of link.landed, those that have been acted on */

	/* The message between its FIRST and its last MORE. It goes to one of op and message. */
	struct {
		struct op *op;
		struct message *message;
		size_t at, len;
		bool in_parts;
	} arriving;

	struct {
		bool heard;   /* DATA has come since the last look */
		bool absent;  /* none has come since we last had to read directly */
		bool crossed; /* an offer of ours was out during the last transfer to us */
		unsigned fragments;
		uint64_t last_read; /* a word of the last direct read */
		uint64_t heard_at, staging_since, copying_since;
		size_t read_size;
	} sender;

	struct op_list ops[OP_STATES];

	struct {
		size_t count, pieces_owed; /* of ours that have started and not finished */
		size_t written_bytes;      /* by the parts of the peer's unfinished write */
		uint64_t written_region;   /* its serial, or 0 if the first part was refused */
		size_t result_bytes;       /* of the result that the peer's next frame asks for */
		uint64_t clear_at;         /* the engine's count of sends: see order.h */
		/* The sequence numbers after our last offer, and after our last withdrawn read. */
		uint32_t offered, unheard;
		bool absent;        /* the peer may not have reached that read */
		bool queried;       /* another QUERY would bring nothing new */
		bool awaits_credit; /* one could go on without the peer once that has come */
		uint16_t refusals;  /* read so far */
	} accesses;
	struct {
		enum {
			MATCHES_UNASKED,
			MATCHES_ASKED,
			MATCHES_OUTDATED, /* asked for an operation that was cancelled */
			MATCHES_DONE
		} ours; /* for the fenced operation at the head of the queue */
		bool answer_owed;
	} matches;
	struct cached_mr cached_mr;  /* the last one used */
	struct peer_map *peer_map;   /* likewise */
	struct peer_maps *peer_maps; /* NULL until the peer is found to have shared regions */

	struct tuner past_caches[2];      /* for short and long fragments */
	struct tuner copy_from_map[3];    /* by size */
	struct tuner read_directly[2][3]; /* with a spare core and without, by size */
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

/* What receives and messages meet in. The arrays are indexed by "is tagged". */
struct match_queues {
	struct match_queue posted[2], unexpected[2], claimed;
	struct store store;
	size_t min_multi_recv;
};

struct engine {
	struct clt_lock lock;
	bool completed;  /* a receive has, in this round of progress */
	bool unattended; /* there has been no round since engine_take_over */
	bool is_closing;
	bool has_pending; /* some operation waits for a peer, or to be reported */
	enum pressure pressure;
	uint64_t counted; /* the COUNTED_EVENTS that have a counter */
	struct engine_binding binding;
	const _Atomic uint64_t *av_version;
	uint64_t linked_version; /* the one that channel_link_ahead last saw */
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
	struct peer_failure search;
	struct departures departures;
	uint32_t backlog_ticks;      /* the port's, when the backlog was last looked at */
	LIST_HEAD(, engine) members; /* those that it is home to, with itself last */
	LIST_ENTRY(engine) member_node;
};

/*
 * A scalable endpoint's links carry messages one way, so none of them shows a dialogue, in which a
 * reader prepares for its answer. The thread shows it: this is a copy of the writer that it last
 * began a burst on, with the burst counted across contexts. It is only ever used to prefetch, so it
 * may be stale, and contexts still share nothing.
 */
extern CLT_THREAD_LOCAL struct link_writer last_writer;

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
