#include "provider/group/state.h"

/* fi_collective(3) has no call end before every member has made it, so the others add a barrier. */
static bool waits_for_all(const struct coll_call *call)
{
	return call->kind == COLL_BARRIER || (piece_len(call) && call->root == COLL_EVERYONE);
}

static int run_call(struct group *group, struct call *call)
{
	int status;

	if (!call->has_begun)
		area_note_call(group, &call->call);
	call->has_begun = true;
	status = area_run(group, &call->call);
	if (status || waits_for_all(&call->call))
		return status;
	call->call = (struct coll_call){ .kind = COLL_BARRIER };
	return area_run(group, &call->call);
}

static void complete(struct groups *groups, struct call *call, int status)
{
	const struct completion result = {
		.entry = { .op_context = call->context, .flags = FI_COLLECTIVE | FI_SEND },
		.source = FI_ADDR_NOTAVAIL,
		.error = -status,
	};

	engine_task_report(groups->engine, &result, call->flags);
	free(call->copy);
	clt_pool_put(&groups->calls, call);
	groups->room++;
}

static void run_calls(struct group *group)
{
	struct call *call;

	while ((call = STAILQ_FIRST(&group->calls))) {
		int status = group->error ? group->error : run_call(group, call);

		if (status == -FI_EAGAIN)
			return;
		group->error = status;
		STAILQ_REMOVE_HEAD(&group->calls, node);
		complete(group->groups, call, status);
	}
}

static void end_join(struct group *group)
{
	group->joiner = NULL;
	group->groups->joins--;
}

static void run_join(struct group *group)
{
	struct groups *groups = group->groups;

	if (group->is_greeting) {
		group->is_greeting = messages_greet(group);
		if (group->need || groups->stalled_join == group)
			groups->stalled_join = group->need ? group : NULL;
	}
	if (!group->joiner || (group->is_greeting && !group->error))
		return;
	if (eq_post_join(groups->eq, &group->joiner->fid, -group->error))
		group->need = NEEDS_POLLS;
	else
		end_join(group);
}

static void free_group(struct group *group)
{
	area_release(group);
	free(group->held);
	free(group->theirs);
	free(group);
}

/* Gives whether the group has more to do. */
static bool advance(struct group *group)
{
	group->need = NEEDS_NOTHING;
	if (clt_unlikely(group->is_greeting || group->joiner))
		run_join(group);
	run_calls(group);
	if (clt_unlikely(group->error) && !group->is_greeting && !group->has_left) {
		area_release(group);
		group->has_left = !messages_leave(group);
	}
	return group->joiner || !STAILQ_EMPTY(&group->calls) || (group->error && !group->has_left);
}

/* Gives what the group needs, which may be gone afterwards. */
static enum need attend(struct group *group, bool will_sleep)
{
	struct groups *groups = group->groups;
	bool is_busy = advance(group);

	clt_assert(clt_lock_is_held(&groups->lock));
	if (will_sleep && group->area.is_running) {
		coll_ask_for_wake_up(group->area.team);
		is_busy = advance(group);
	}
	if (is_busy && !group->is_busy)
		LIST_INSERT_HEAD(&groups->busy, group, busy_node);
	else if (group->is_busy && !is_busy)
		LIST_REMOVE(group, busy_node);
	group->is_busy = is_busy;
	if (is_busy || !group->is_closed)
		return group->need;
	engine_task_await_finishes(groups->engine);
	clt_table_remove(&groups->by_id, group->greeting.id);
	free_group(group);
	return NEEDS_NOTHING;
}

/* A sleeper has to hear of what no bell will announce. */
static void attend_for_program(struct group *group)
{
	struct groups *groups = group->groups;

	if (attend(group, false)) {
		atomic_store_explicit(&groups->needs_polls, true, memory_order_relaxed);
		engine_wake(groups->engine);
	}
}

static bool take_news(atomic_bool *has_news)
{
	return atomic_load_explicit(has_news, memory_order_relaxed) &&
	       atomic_exchange(has_news, false);
}

static bool run_task(struct engine_task *task, bool will_sleep)
{
	struct groups *groups = CLT_CONTAINER(task, struct groups, task);
	enum need most = NEEDS_NOTHING;
	struct group *group, *next;

	if (!take_news(&groups->has_news) && !will_sleep &&
	    !atomic_load_explicit(&groups->needs_polls, memory_order_relaxed))
		return true;
	clt_lock(&groups->lock);
	LIST_FOREACH_SAFE (group, &groups->busy, busy_node, next) {
		if (take_news(&group->has_news) || group->need) {
			enum need need = attend(group, will_sleep);

			most = clt_max(most, need);
		}
	}
	atomic_store_explicit(&groups->needs_polls, most, memory_order_relaxed);
	clt_unlock(&groups->lock);
	if (most && will_sleep)
		engine_wake_at_tick(groups->engine);
	return most != NEEDS_SPIN && !groups->has_news;
}

static bool find_member(const struct group *group, fi_addr_t addr, unsigned *member)
{
	for (*member = 0; *member < group->size; ++*member)
		if (group->members[*member].addr == addr)
			return true;
	return false;
}

static void set_side(struct coll_side *side, const void *base, size_t len, bool has_piece_for_each)
{
	side->base = (char *)base;
	side->len = len;
	side->stride = has_piece_for_each ? (ptrdiff_t)len : 0;
	side->piece = NULL;
}

static size_t side_len(const struct group *group, const struct coll_side *side)
{
	return side->stride ? side->len * group->size : side->len;
}

static bool overlaps(const struct group *group, const struct coll_side *a,
		     const struct coll_side *b)
{
	return (uintptr_t)a->base - (uintptr_t)b->base < side_len(group, b) ||
	       (uintptr_t)b->base - (uintptr_t)a->base < side_len(group, a);
}

static int take_copy(struct call *call, size_t len)
{
	if (len > ENGINE_INJECT_LIMIT)
		return object_refuse(-FI_EMSGSIZE, "the input is too long for FI_INJECT");
	call->copy = clt_alloc_raw(len);
	if (!call->copy)
		return -FI_ENOMEM;
	call->call.send.base = memcpy(call->copy, call->call.send.base, len);
	return 0;
}

static int describe(const struct group *group, const struct collective *given, struct call *self)
{
	enum coll_kind kind = given->kind;
	struct coll_call *call = &self->call;
	size_t len = given->count * given->size, me = group->me;
	bool spreads = kind == COLL_BROADCAST || kind == COLL_SCATTER;
	bool collects = kind == COLL_REDUCE || kind == COLL_GATHER;
	bool has_input, has_result;

	/* By fields, since filling whole structures would take a fifth of a short call's time. */
	call->kind = kind;
	call->root = COLL_EVERYONE;
	call->in_place = false;
	set_side(&call->send, given->input, len,
		 kind == COLL_REDUCE_SCATTER || kind == COLL_SCATTER || kind == COLL_ALLTOALL);
	set_side(&call->receive, given->result, len, kind == COLL_GATHER || kind >= COLL_ALLGATHER);
	call->op = &self->op.op;
	call->count = given->count;
	call->starts = NULL;
	coll_atomic_op_set(&self->op, given->op, given->type, given->size);
	self->has_begun = false;
	self->flags = given->flags & FI_COMPLETION;
	self->context = given->context;
	self->copy = NULL;
	if ((spreads || collects) && !find_member(group, given->root, &call->root))
		return object_refuse(-FI_EINVAL, "the root is not a member of the group");
	has_input = len && (!spreads || call->root == me);
	has_result = len && (!collects || call->root == me);
	if ((has_input && !given->input) || (has_result && !given->result))
		return object_refuse(-FI_EINVAL, "a buffer that this member needs is NULL");
	if (has_input && given->flags & FI_INJECT)
		return take_copy(self, side_len(group, &call->send));
	if (!has_input || !has_result)
		return 0;
	call->in_place = call->send.base + me * call->send.stride ==
			 call->receive.base + me * call->receive.stride;
	if (!call->in_place && overlaps(group, &call->send, &call->receive) &&
	    !(kind == COLL_REDUCE_SCATTER && given->input == given->result))
		return object_refuse(-FI_EINVAL,
				     "the input overlaps the result, but is not in place");
	return 0;
}

static int enqueue(struct groups *groups, const struct collective *collective)
{
	struct group *group = clt_table_get(&groups->by_id, collective->group);
	struct call *call;
	int error;

	if (!group || group->is_closed || !group->size)
		return object_refuse(-FI_EINVAL,
				     "the address is not that of a group with this endpoint in it");
	if (group->joiner)
		return object_refuse(-FI_EOPBADSTATE, "the group's join has not completed");
	if (!groups->room)
		return -FI_EAGAIN;
	call = clt_pool_get(&groups->calls);
	if (!call)
		return -FI_ENOMEM;
	error = describe(group, collective, call);
	if (error) {
		clt_pool_put(&groups->calls, call);
		return error;
	}
	groups->room--;
	STAILQ_INSERT_TAIL(&group->calls, call, node);
	if (call == STAILQ_FIRST(&group->calls))
		attend_for_program(group);
	return 0;
}

ssize_t groups_post(struct groups *groups, const struct collective *collective)
{
	int error;

	clt_lock(&groups->lock);
	error = enqueue(groups, collective);
	clt_unlock(&groups->lock);
	if (clt_unlikely(error == -FI_EAGAIN))
		engine_progress(groups->engine);
	return error;
}

void groups_leave(struct groups *groups, fi_addr_t addr)
{
	struct group *group;

	if (engine_is_inherited(groups->engine))
		return;
	clt_lock(&groups->lock);
	group = clt_table_get(&groups->by_id, addr);
	if (group->joiner)
		end_join(group);
	group->is_closed = true;
	group->error = -FI_ECANCELED;
	attend_for_program(group);
	clt_unlock(&groups->lock);
}

/* Members know each other by their names, since their vectors may differ. */
static int read_members(struct group *group, const struct av_set *set, struct clt_table *seen)
{
	uint64_t own = address_source(engine_name(group->groups->engine));
	struct av_ops *av_ops = &set->av->av_ops;

	for (unsigned i = 0; i < set->count; i++) {
		struct address address;
		uint64_t source;

		if (av_ops->lookup(av_ops, set->addrs[i], &address))
			return object_refuse(-FI_EINVAL, "a member is no longer in the vector");
		source = address_source(&address);
		if (clt_table_get(seen, source))
			return object_refuse(-FI_EINVAL, "the set has one endpoint twice");
		if (clt_table_set(seen, source, group))
			return -FI_ENOMEM;
		group->members[i].addr = set->addrs[i];
		group->greeting_tag += clt_mix(source);
		group->greeting.members = clt_mix(group->greeting.members + source);
		if (source == own) {
			group->me = i;
			group->size = (unsigned)set->count;
		}
	}
	return 0;
}

static int start_join(struct groups *groups, struct group *group, struct fid_mc *mc)
{
	if (groups->stalled_join)
		return -FI_EAGAIN;
	if (clt_table_set(&groups->by_id, groups->last_id + 1, group))
		return -FI_ENOMEM;
	mc->fi_addr = group->greeting.id = ++groups->last_id;
	group->joiner = mc;
	group->is_greeting = true;
	groups->joins++;
	attend_for_program(group);
	return 0;
}

static void stop_being_driven(struct groups *groups)
{
	if (!groups->is_source)
		return;
	progress_set_remove(&groups->eq->engines, groups->engine);
	LIST_REMOVE(&groups->source, node);
	groups->is_source = false;
}

/* A thread that went on sleeping on the engine would make its messages cost system calls. */
static void drive(struct eq_source *source)
{
	struct groups *groups = CLT_CONTAINER(source, struct groups, source);

	engine_progress(groups->engine);
	if (!groups->joins)
		stop_being_driven(groups);
}

static int be_driven_by(struct groups *groups, struct eq *eq)
{
	if (!groups->is_source)
		LIST_INSERT_HEAD(&eq->sources, &groups->source, node);
	groups->is_source = true;
	if (!groups->eq)
		groups->eq = eq;
	return progress_set_add(&eq->engines, groups->engine);
}

int groups_join(struct groups *groups, const struct av_set *set, bool must_be_member, struct eq *eq,
		struct fid_mc *mc)
{
	struct clt_table seen = { 0 };
	struct group *group;
	int error;

	clt_assert(clt_mutex_is_held(&eq->fabric->lock));
	if (set->count > COLL_MEMBER_LIMIT) {
		clt_warn("a group has at most %d members", COLL_MEMBER_LIMIT);
		return -FI_EINVAL;
	}
	group = clt_alloc(sizeof(*group) + set->count * sizeof(struct member));
	if (!group)
		return -FI_ENOMEM;
	group->groups = groups;
	group->greeting =
		(struct greeting){ .version = GROUP_VERSION, .host = address_this_host() };
	STAILQ_INIT(&group->calls);
	error = read_members(group, set, &seen);
	clt_table_clear(&seen);
	if (!error && !group->size && must_be_member)
		error = object_refuse(-FI_EINVAL, "the endpoint's own address is not in the set");
	if (!error)
		error = be_driven_by(groups, eq);
	if (!error) {
		clt_lock(&groups->lock);
		error = start_join(groups, group, mc);
		clt_unlock(&groups->lock);
	}
	if (error == -FI_EAGAIN)
		engine_progress(groups->engine);
	if (error)
		free(group);
	return error;
}

int groups_open(struct engine *engine, const struct engine_config *config, struct groups **opened,
		struct engine_task **task)
{
	struct groups *groups = clt_alloc(sizeof(*groups));

	if (!groups)
		return -FI_ENOMEM;
	groups->task.run = run_task;
	groups->engine = engine;
	groups->source.progress = drive;
	groups->lock.needed = true;
	/* No small number passes for a group, and nor does one of an earlier endpoint's. */
	groups->last_id = clt_now_ns();
	groups->room = config->queue_size;
	groups->copy = config->tunables.copy;
	clt_pool_init(&groups->calls, sizeof(struct call));
	*opened = groups;
	*task = &groups->task;
	return 0;
}

void groups_close(struct groups *groups)
{
	bool is_inherited = engine_is_inherited(groups->engine);
	struct group *group;

	if (groups->eq) {
		pthread_mutex_lock(&groups->eq->fabric->lock);
		stop_being_driven(groups);
		pthread_mutex_unlock(&groups->eq->fabric->lock);
	}
	engine_close(groups->engine);
	/* In a forked child, another thread may have been changing the rest. */
	if (is_inherited)
		return;
	for (size_t cursor = 0; (group = clt_table_next(&groups->by_id, &cursor));)
		free_group(group);
	clt_table_clear(&groups->by_id);
	clt_pool_destroy(&groups->calls);
	free(groups);
}
