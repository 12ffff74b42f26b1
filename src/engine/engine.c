/* The life of an engine. */
#include <stdlib.h>
#include <unistd.h>

#include "base/sys.h"
#include "engine/core/queue.h"
#include "engine/core/stats.h"
#include "engine/device/ipc.h"
#include "engine/msg/match_queues.h"
#include "engine/peer/connect.h"
#include "engine/peer/departure.h"
#include "engine/peer/failure.h"
#include "engine/validate.h"

const struct engine_tunables engine_default_tunables = {
	.eager_size = 64 * CLT_KIB,
	.remote_eager_size = ENGINE_ZCOPY_LIMIT,
	.unexpected_size = 256 * CLT_MIB,
	.backlog_limit = 8192 * CLT_MIB,
	.link_ahead = 16,
	.copy = ENGINE_COPY_AUTO,
};

int engine_open(const struct engine_config *config, struct engine **opened)
{
	struct iface_config iface_config = { .transports = { &shm_transport, &ofi_transport },
					     .name = config->name,
					     .port_id = config->port_id,
					     .has_token = config->has_token,
					     .key = config->key,
					     .remote = config->remote,
					     .eager_size = config->tunables.eager_size,
					     .remote_eager_size =
						     config->tunables.remote_eager_size,
					     .link_size = sizeof(struct channel) };
	struct engine *engine = clt_alloc(sizeof(*engine));
	int error;

	if (!engine)
		return -FI_ENOMEM;
	error = config->complete ? completions_init(&engine->for_callback, false) : 0;
	if (!error)
		error = iface_open(&engine->iface, &iface_config);
	if (error) {
		completions_destroy(&engine->for_callback);
		free(engine);
		return error;
	}
	engine->complete = config->complete;
	engine->srx = engine;
	LIST_INSERT_HEAD(&engine->members, engine, member_node);
	engine->lock.needed = config->locked;
	engine->tunables = config->tunables;
	engine->ordered = config->ordered;
	engine->hmem = config->hmem;
	engine->own_key = address_key(engine_name(engine));
	engine->pid = getpid();
	engine->has_rank = config->has_rank;
	engine->rank = config->rank;
	engine->queue_size = config->queue_size;
	clt_pool_init(&engine->ops, sizeof(struct op));
	clt_pool_init(&engine->device_buffers, sizeof(struct device_buffer));
	TAILQ_INIT(&engine->unreported);
	match_queues_init(&engine->queues);
	engine->status.describe = stats_describe;
	clt_status_add(&engine->status);
	*opened = engine;
	return 0;
}

const struct address *engine_name(const struct engine *engine)
{
	return &engine->iface.config.name;
}

int engine_open_network(struct engine *engine, const struct net_config *config)
{
	int error;

	clt_lock(&engine->lock);
	error = iface_open_network(&engine->iface, &ofi_transport, config);
	clt_unlock(&engine->lock);
	return error;
}

void engine_start_locking(struct engine *engine)
{
	engine->lock.needed = true;
}

bool engine_is_inherited(const struct engine *engine)
{
	return iface_is_inherited(&engine->iface);
}

fi_addr_t av_no_reverse(struct av_ops *av_ops, const struct address *address)
{
	return FI_ADDR_NOTAVAIL;
}

void engine_join_srx(struct engine *engine, struct engine *srx)
{
	engine->srx = srx;
	clt_lock_share(&engine->lock, &srx->lock);
	clt_lock(&engine->lock);
	LIST_REMOVE(engine, member_node);
	LIST_INSERT_HEAD(&srx->members, engine, member_node);
	clt_unlock(&engine->lock);
}

static void discard_channels(struct engine *engine)
{
	struct channel *channel, *next;

	LIST_FOREACH_SAFE (channel, &engine->channels, node, next)
		channel_discard(channel);
}

void engine_bind(struct engine *engine, const struct engine_binding *binding)
{
	bool was_bound = engine->binding.av_ops;

	clt_lock(&engine->lock);
	engine->binding = *binding;
	if (engine->complete)
		engine->binding.tx = engine->binding.rx = &engine->for_callback;
	engine->av_version = binding->av_ops->version;
	for (unsigned kind = 0; kind < COUNTER_KINDS; kind++)
		if (binding->counters[kind])
			engine->counted |= FI_READ << kind;
	for (size_t i = 0; was_bound && i < ROUTE_COUNT; i++)
		engine->routes[i].version = 0;
	clt_unlock(&engine->lock);
	if (binding->rights)
		regions_join(binding->regions, engine);
}

void engine_close(struct engine *engine)
{
	/* Its shared memory is the parent's, and another thread may have been changing the rest. */
	if (iface_is_inherited(&engine->iface))
		return;
	clt_status_remove(&engine->status);
	if (engine->binding.rights)
		regions_part(engine->binding.regions, engine);
	clt_lock(&engine->lock); /* for the sake of a shared srx */
	if (CLT_CHECKS)
		validate(engine);
	if (engine->binding.tx || engine->counted & FI_SEND)
		channel_link_for_close(engine);
	engine->is_closing = true;
	engine->binding.tx = engine->binding.rx = NULL;
	engine->counted = 0;
	discard_channels(engine);
	unexpected_drop_all(engine);
	departures_destroy(engine);
	peer_failure_stop(engine);
	LIST_REMOVE(engine, member_node);
	clt_unlock(&engine->lock);
	match_queues_destroy(&engine->queues);
	ipc_close(engine->device_ipc);
	iface_close(&engine->iface);
	clt_table_clear(&engine->channel_by_key);
	clt_table_clear(&engine->op_by_ticket);
	clt_pool_destroy(&engine->ops);
	clt_pool_destroy(&engine->device_buffers);
	completions_destroy(&engine->for_callback);
	free(engine);
}

void engine_disconnect(struct engine *engine)
{
	struct match_entry *entry;

	if (engine_is_inherited(engine))
		return;
	clt_lock(&engine->lock);
	discard_channels(engine);
	for (size_t tagged = 0; tagged < 2; tagged++)
		while ((entry = TAILQ_FIRST(&engine->queues.posted[tagged].entries)))
			posted_fail(engine, op_of(entry), FI_ECANCELED);
	clt_unlock(&engine->lock);
}

static bool cancel_receive(struct engine *engine, const void *context)
{
	for (size_t tagged = 0; tagged < 2; tagged++) {
		struct match_entry *entry =
			match_find_context(&engine->queues.posted[tagged], context);

		if (entry) {
			posted_fail(engine, op_of(entry), FI_ECANCELED);
			return true;
		}
	}
	return false;
}

int engine_cancel(struct engine *engine, void *context)
{
	bool found;

	clt_lock(&engine->lock);
	found = cancel_receive(engine, context) || queue_cancel(engine, context);
	clt_unlock(&engine->lock);
	return found ? 0 : -FI_ENOENT;
}

static bool is_wildcard(const struct op *op, const void *context)
{
	return op && op->flags & OP_ANY_SOURCE && op->result.entry.op_context == context;
}

static bool fills_wildcard(const struct channel *channel, const void *context)
{
	const struct op *op;

	for (unsigned state = OP_ACCEPTED; state < OP_STATES; state++)
		TAILQ_FOREACH (op, &channel->ops[state], rndv.node)
			if (is_wildcard(op, context))
				return true;
	return is_wildcard(channel->msg.arriving.op, context);
}

bool engine_is_filling_wildcard(struct engine *engine, const void *context)
{
	const struct channel *channel;
	bool found = false;

	clt_lock(&engine->lock);
	LIST_FOREACH (channel, &engine->channels, node)
		found = found || fills_wildcard(channel, context);
	clt_unlock(&engine->lock);
	return found;
}

int engine_wait_fd(const struct engine *engine)
{
	return iface_wait_fd(&engine->iface);
}

uint64_t engine_note_poller(struct engine *engine)
{
	const struct engine_stats *stats = &engine->stats;
	uint64_t activity = clt_peek(&stats->sent) + clt_peek(&stats->received) +
			    clt_peek(&stats->accesses) + clt_peek(&stats->served) +
			    clt_peek(&engine->busy_frames);

	iface_show_core(&engine->iface);
	if (!clt_lock_try(&engine->lock))
		return activity;
	/* The program may be waiting for the answer to an RMA operation that it has injected. */
	if (activity == engine->polled_activity)
		channels_note_stall(engine);
	engine->polled_activity = activity;
	clt_unlock(&engine->lock);
	return activity;
}

bool engine_shares_core(struct engine *engine)
{
	bool shares;

	clt_lock(&engine->lock);
	shares = iface_shares_core(&engine->iface);
	clt_unlock(&engine->lock);
	return shares;
}

void engine_set_min_multi_recv(struct engine *engine, size_t len)
{
	clt_lock(&engine->lock);
	engine->queues.min_multi_recv = len;
	clt_unlock(&engine->lock);
}

void engine_flush_cache(struct engine *engine)
{
	iface_flush_cache(&engine->iface);
}
