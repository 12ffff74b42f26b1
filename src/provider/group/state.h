/* What the files of this folder share. Their functions give -FI_EAGAIN until they have finished. */
#ifndef PROVIDER_GROUP_STATE_H
#define PROVIDER_GROUP_STATE_H

#include "base/pool.h"
#include "provider/group/group.h"

enum {
	GROUP_VERSION = 1 /* of the greeting, and of all messages that follow it */
};

/* What a member tells each of the others as it joins. */
struct greeting {
	uint64_t version;
	uint64_t members; /* a hash of them in their order */
	uint64_t host;
	uint64_t id; /* the sender's name for the group, which tags its later messages */
};

/* One message to or from a member. */
struct transfer {
	struct proxy proxy; /* first, and its context is the group */
	bool is_posted;
	atomic_int status;
	size_t len;
};

struct member {
	fi_addr_t addr;
	struct greeting greeting;
	struct transfer out, in;
	bool is_told; /* that we have left: out is the message that says so */
};

/* How far a call by messages has come. Zeroed, it has not begun. */
struct message_state {
	unsigned part, step;
	size_t at;
	bool is_under_way; /* the chunk from there on */
	char *to;
	struct coll_steps steps;
};

struct area_state {
	enum {
		AREA_SETTLED,
		AREA_SPREADS_COOKIE,
		AREA_ATTACHES,
		AREA_VOTES
	} stage;
	struct coll_team *team;
	bool is_running; /* a call has started in the team */
	uint8_t vote;
	unsigned polls; /* of the team, before a call gives -FI_EAGAIN */
	uint64_t work, due, cookie, attached_ns;
};

struct call {
	STAILQ_ENTRY(call) node;
	struct coll_call call;
	struct coll_atomic_op op;
	bool has_begun;
	uint64_t flags;
	void *context;
	void *copy; /* of an injected input */
};

/* What an unfinished group needs, beside the ends of its transfers. */
enum need {
	NEEDS_NOTHING,
	NEEDS_POLLS, /* or, while the program sleeps, wake-ups and ticks */
	NEEDS_SPIN,  /* polls for a moment, even then */
};

struct group {
	struct groups *groups;
	unsigned size, me;
	int error; /* that has ended it */
	bool is_greeting, has_left, is_closed, is_busy;
	enum need need;
	atomic_bool has_news; /* a transfer has ended; written under the engine's lock */
	LIST_ENTRY(group) busy_node;
	STAILQ_HEAD(, call) calls;
	struct fid_mc *joiner; /* until it has heard how the join ended */
	uint64_t greeting_tag;
	struct greeting greeting;
	struct area_state area;
	struct message_state messages;
	char *held,
		*theirs; /* the only buffers that the engine gets, so that a close need not wait */
	size_t room;     /* in each */
	struct member members[];
};

struct groups {
	struct engine_task task;
	struct engine *engine;
	enum engine_copy copy;
	atomic_bool has_news, needs_polls; /* of some group */
	atomic_uint joins;                 /* that are under way */

	/* Under the fabric's lock. While there are joins, reading the queue drives the engine. */
	struct eq *eq;
	struct eq_source source;
	bool is_source;

	struct clt_lock lock; /* covers the rest, and the groups */
	LIST_HEAD(, group) busy;
	struct clt_table by_id; /* also those that are closed, until all their members have left */
	uint64_t last_id;
	struct group *stalled_join; /* has yet to post a greeting, which later ones must not pass */
	struct clt_pool calls;
	size_t room; /* for more calls */
};

/* The bytes that a call has for each member. */
static inline size_t piece_len(const struct coll_call *call)
{
	return call->send.len;
}

/* From messages.c. The first goes on until every member has answered, also after an error. */
int messages_greet(struct group *group);
int messages_run(struct group *group, const struct coll_call *call);
int messages_leave(struct group *group);

/* From area.c. The first is called once as each call begins. */
void area_note_call(struct group *group, const struct coll_call *call);
int area_run(struct group *group, const struct coll_call *call);
void area_release(struct group *group);

#endif
