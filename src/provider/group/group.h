/*
 * An endpoint's collective groups. Each runs its calls one after another, as a task of the
 * endpoint's engine: by messages, or in shared memory once that has shown itself worth making.
 */
#ifndef PROVIDER_GROUP_GROUP_H
#define PROVIDER_GROUP_GROUP_H

#include "coll/coll.h"
#include "provider/av/av_set.h"
#include "provider/completion/eq.h"

struct groups;

/* One call, as the program gave it. */
struct collective {
	enum coll_kind kind;
	fi_addr_t group, root;
	const void *input;
	void *result;
	size_t count, size; /* elements for each member, and bytes in each */
	unsigned op, type;
	uint64_t flags;
	void *context;
};

/* The task is for the engine's binding. At most a queue's size of calls wait at a time. */
int groups_open(struct engine *engine, const struct engine_config *config, struct groups **opened,
		struct engine_task **task);

/* After groups_leave for each. It closes the engine too, which may be using their buffers. */
void groups_close(struct groups *groups);

/*
 * Starts to join the set's members, gives mc the group's address, and tells the queue of the end.
 * An endpoint that is not in the set is refused, or else gets a group with no members.
 */
int groups_join(struct groups *groups, const struct av_set *set, bool must_be_member, struct eq *eq,
		struct fid_mc *mc);

/* Cancels the group's calls, and uses their buffers no more. */
void groups_leave(struct groups *groups, fi_addr_t addr);

ssize_t groups_post(struct groups *groups, const struct collective *collective);

#endif
