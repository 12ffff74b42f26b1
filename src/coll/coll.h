/*
 * Collectives among the processes of one host, through an area of shared memory. This header is
 * the only one that clients include. Error numbers are libfabric's.
 *
 * A team is formed in three steps, between which the client carries the news by its own means:
 *   1. Member 0 calls coll_create, and tells the others the cookie.
 *   2. Each of the others calls coll_attach, and then coll_await_area until that has finished.
 *   3. When every member is known to have succeeded, each calls coll_enable. If any has failed,
 *      each calls coll_close.
 *
 * All members then make the same calls in the same order, one at a time. A team has no lock, and
 * a call moves only while each member advances it.
 */
#ifndef COLL_COLL_H
#define COLL_COLL_H

#include "coll/steps.h"
#include "engine/engine.h"

enum {
	COLL_MEMBER_LIMIT = 1024,
	COLL_ELEMENT_LIMIT = 32768,
	COLL_ROUND_LIMIT = 262144,
	COLL_MANY_MEMBERS = 8,
	/* Among that many with a core each, a longer piece for one member is copied only once. */
	COLL_STAGED_LIMIT = 4096,
};

/* Whether a reduction may have elements of that size. An element for each member must fit in a
 * round. */
static inline bool coll_takes_element(unsigned members, size_t size)
{
	return size <= COLL_ELEMENT_LIMIT &&
	       clt_align_up(size, CLT_CACHE_LINE) * members <= COLL_ROUND_LIMIT;
}

enum coll_kind {
	COLL_BARRIER,
	COLL_REDUCE,
	COLL_ALLREDUCE,
	COLL_REDUCE_SCATTER,
	COLL_BROADCAST,
	COLL_GATHER,
	COLL_SCATTER,
	COLL_ALLGATHER,
	COLL_ALLTOALL,
};

/* An associative operation. Operands keep the order of their members, so it need not commute. */
struct coll_op {
	/* out = left op right, for each element. Out is either right itself, or overlaps neither.
	 */
	void (*combine)(const struct coll_op *op, const void *left, const void *right, void *out,
			size_t count);
	size_t size;         /* of an element; not 0 */
	bool works_in_place; /* out may be left too, and the bits are the same wherever it is */
};

struct coll_atomic_op {
	struct coll_op op;
	unsigned fi_op, fi_type;
};

/* The size of an element, or 0 if that operation of libfabric's is no reduction for that type. */
size_t coll_atomic_op_size(unsigned fi_op, unsigned fi_type);
void coll_atomic_op_set(struct coll_atomic_op *atomic, unsigned fi_op, unsigned fi_type,
			size_t size);

#define COLL_EVERYONE ((unsigned)-1)

/* What a member sends or receives: a piece for each member, or with a stride of 0 the same one. */
struct coll_side {
	char *base;
	size_t len;
	ptrdiff_t stride;
	/*
	 * If set, it stands in for the fields above. The piece is contiguous or has a packer, and
	 * serves until the next is asked for. The member's own piece serves beside the others. What
	 * goes to all the others at once is asked for as COLL_EVERYONE. False: memory is short.
	 */
	bool (*piece)(const struct coll_side *side, unsigned member, struct buffer *buffer);
};

/*
 * Only the two ends of a piece need to agree on its length. A reduction uses only each side's base.
 * Its input may be its output, and with COLL_REDUCE_SCATTER the output may be the input's start. A
 * root's broadcast uses send, and the others' receive.
 */
struct coll_call {
	enum coll_kind kind;
	unsigned root;
	/* The member's own piece is where it belongs. With COLL_ALLTOALL both sides are the same.
	 */
	bool in_place;
	struct coll_side send, receive;
	const struct coll_op *op;
	size_t count;         /* of elements; with COLL_REDUCE_SCATTER, for each member */
	const size_t *starts; /* or, if set, each member's first element, and then their total */
};

struct coll_team;

/* Neighbours are the job's processes on this host, or 0 if that is unknown. */
int coll_create(unsigned size, unsigned neighbours, struct coll_team **made);
uint64_t coll_cookie(const struct coll_team *team);
int coll_attach(uint64_t cookie, unsigned size, unsigned member, struct coll_team **made);
int coll_await_area(struct coll_team *team); /* 0, -FI_EAGAIN, or why it cannot be had */
void coll_enable(struct coll_team *team, enum engine_copy copy);

/* Every later call gives that error, and the other members see this one as gone. */
void coll_fail(struct coll_team *team, int error);

/* At any time. What this member has finished stays good for the others. Takes NULL too. */
void coll_close(struct coll_team *team);

/* Whether members outnumber their cores, or are many with one each. All get the same answers. */
bool coll_is_crowded(const struct coll_team *team);
bool coll_is_large(const struct coll_team *team);

/*
 * These never wait. They give -FI_EAGAIN while the call is unfinished, and it must then stay as it
 * is. -FI_ETRUNC: a piece was too long, and was cut. After any other error every call fails.
 * -FI_ECONNRESET: a member died, closed or failed before it had done its part.
 */
int coll_start(struct coll_team *team, const struct coll_call *call);
int coll_advance(struct coll_team *team);

/*
 * For a client whose members sleep. One asks, advances once more, and may then sleep, but no longer
 * than it may overlook a death. Each calls the second after every start and advance.
 */
void coll_ask_for_wake_up(struct coll_team *team);
void coll_wake_sleepers(struct coll_team *team, void (*wake)(void *context, unsigned member),
			void *context);

/*
 * The whole call. It calls idle now and then while it waits, and at once if another member needs
 * the core. A member that serves others from idle has it called at every poll.
 */
int coll_run(struct coll_team *team, const struct coll_call *call, void (*idle)(bool gives_way),
	     bool serves);

#endif
