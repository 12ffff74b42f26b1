/* A member's private view of its team. */
#ifndef COLL_TEAM_H
#define COLL_TEAM_H

#include "coll/area.h"
#include "coll/crowd.h"
#include "link/swap.h"
#include "shared/export.h"
#include "shared/import.h"

enum {
	CHUNK = PAIR_BLOCK_SIZE, /* the most in each message of a long piece */
};

/* Shared memory has only the low bits of each count. */
struct outbox {
	struct slot *slots;
	uint64_t posted, taken;
	uint32_t mask;
};

struct inbox {
	const struct slot *slots;
	_Atomic uint32_t *ack;
	uint32_t mask, taken;
	struct place peeked;
};

/* A member's own entry has its ring to everyone as the outbox. */
struct peer {
	struct outbox out;
	struct inbox in[LANES];
	const char *staging;
	const struct acks *acks; /* of our messages */
	const char *message;     /* one that has arrived, and waits for the other operands */
	/* In the present call, we have sent it an RTS, or we have declined one of its. */
	bool is_owed, is_lacking;
};

/* Staging is used as a ring, in which each message keeps its bytes until it has been taken. */
struct staged_message {
	uint64_t start, number;
	uint32_t to;
};

/* Those of a team of two, which change hands as link/swap.h explains. */
struct blocks {
	uint64_t owned;
	char *bytes[PAIR_BLOCKS];
};

struct staging_ring {
	char *bytes;
	uint64_t head, tail; /* positions, which do not wrap */
	struct staged_message *messages;
	uint32_t mask, first, next;
};

/* Goes through a side's pieces, one member after another. */
struct cursor {
	unsigned turn, end, peer;
	bool is_open;
	size_t at, chunk;
	struct buffer piece;
};

struct move_state {
	struct cursor send, receive, own;
	struct buffer own_target;
	bool has_rts;     /* ours or another's, which may leave pieces to send again */
	bool sends_again; /* those that were declined */
	int error;
};

struct reduce_state {
	size_t tile; /* elements in a message */
	size_t rounds, round, send_round;
	unsigned owners, send_turn, turn, phase;
};

struct tree_state {
	const struct coll_step *step, *end;
	const char *held;
	size_t len;
	bool has_sent;
	bool is_written; /* what is held lies in the next message */
};

struct halving_state {
	const struct coll_step *step, *end;
	unsigned first, places; /* whose pieces the member still adds up */
	char *held;             /* their sums so far, at their offsets */
	bool has_sent;
};

struct coll_team {
	unsigned size, me;
	/* Where messages to everyone go. Between two members, that is the pair's own ring. */
	unsigned everyone;
	enum lane everyone_lane;
	bool is_crowded, was_truncated;
	bool is_large; /* it has many members, with a core each */
	bool has_news; /* a message or an ack, since sleepers were last woken */
	enum engine_copy copy;
	size_t rts_floor; /* the shortest piece that may have an RTS */
	int error;        /* that has broken the team */
	uint64_t finished;
	struct member_head *head;
	struct peer *peers;
	char *scratch; /* COLL_ELEMENT_LIMIT bytes for each level of the tree, and two more */

	const struct coll_call *call;
	int (*advance)(struct coll_team *team);
	union {
		struct move_state move;
		struct reduce_state reduce;
		struct tree_state tree;
		struct halving_state halving;
	};
	struct staging_ring staging;
	struct blocks blocks;
	struct stage_tuners tuners;
	struct place claimed;
	struct coll_steps allreduce_steps, reduce_steps;

	uint64_t cookie, checked_ns;
	struct crowd crowd;
	char *area;
	struct area_layout layout;
	unsigned generation; /* the service's, which tells a parent's team */
	bool is_exported;
	struct export export;
	struct clt_import import;
	struct clt_liveness liveness;
};

static inline char *part_of(const struct coll_team *team, unsigned member)
{
	return team->area + member * team->layout.part_size;
}

static inline struct member_head *head_of(const struct coll_team *team, unsigned member)
{
	return (struct member_head *)part_of(team, member);
}

/* Whether a member has gone without finishing the present call. It may be a few milliseconds late.
 */
bool team_has_lost_member(struct coll_team *team);

/* Copies from a member's own memory. False if that cannot be done, or the member has gone. */
bool team_read_member(const struct coll_team *team, unsigned member, char *to, struct rts rts);

#endif
