#include "engine/progress.h"

#include "base/log.h"
#include "engine/core/order.h"
#include "engine/core/peer_map.h"
#include "engine/core/queue.h"
#include "engine/msg/backlog.h"
#include "engine/msg/receive.h"
#include "engine/msg/send.h"
#include "engine/peer/connect.h"
#include "engine/peer/departure.h"
#include "engine/peer/failure.h"
#include "engine/rma/direct.h"
#include "engine/rma/initiator.h"
#include "engine/rma/target.h"
#include "engine/rndv/device.h"
#include "engine/rndv/net.h"
#include "engine/rndv/rndv.h"
#include "engine/rndv/shared.h"
#include "engine/route.h"
#include "engine/validate.h"

enum {
	FRAMES_PER_ROUND = 64,
	STALLED_ROUNDS = 256 /* some microseconds */
};

static int dispatch(struct channel *channel, const struct arrival *arrival)
{
	switch (arrival->head.kind) {
	case FRAME_GROW:
		return link_follow(&channel->link, arrival->head.flags) ? FRAME_TAKEN : -EPROTO;
	case FRAME_MESSAGE:
		return arrive_message(channel, arrival);
	case FRAME_FIRST:
		return arrive_first(channel, arrival);
	case FRAME_MORE:
		return arrive_more(channel, arrival);
	case FRAME_RTS:
		return arrive_rts(channel, arrival);
	case FRAME_CTS:
		return rndv_on_cts(channel, arrival);
	case FRAME_DATA:
		return rndv_on_data(channel, arrival);
	case FRAME_EXPORT:
		return rndv_device_on_export(channel, arrival);
	case FRAME_BULK_CTS:
		return rndv_net_on_cts(channel, arrival);
	case FRAME_DECLINE:
		return rndv_net_on_decline(channel, arrival);
	case FRAME_FIN:
		return rndv_on_fin(channel, arrival);
	case FRAME_SHARE:
		return share_on_request(channel, arrival);
	case FRAME_PLACED:
		return share_on_placed(channel, arrival);
	case FRAME_RESULT:
		return rma_on_result(channel, arrival);
	case FRAME_REFUSAL:
		return rma_on_refusal(channel, arrival);
	case FRAME_WRITE ... FRAME_TOUCHED:
		return rma_target_on_frame(channel, arrival);
	case FRAME_QUERY:
		return order_on_query(channel, arrival);
	case FRAME_ANSWER:
		return order_on_answer(channel, arrival);
	case FRAME_WAKE:
		return FRAME_TAKEN;
	default:
		return -ENOSYS;
	}
}

static const char *fault_of(const struct link *link, const struct arrival *arrival, int verdict)
{
	if (verdict == -ENOSYS)
		return "its kind is unknown";
	if (arrival->head.kind == FRAME_GROW)
		return "there is no such ring";
	if (arrival->head.words > FRAME_WORDS)
		return "its header is too long";
	if (!link_arrival_payload(link, arrival, arrival->head.words))
		return "its payload lies outside the shared memory";
	return "its fields do not suit its kind, each other or earlier frames";
}

/* After an error the channel is gone. */
static CLT_NOINLINE int handle_next_frame(struct channel *channel)
{
	struct arrival arrival;
	int verdict;

	verdict = link_peek(&channel->link, &arrival) ? dispatch(channel, &arrival) : -EPROTO;
	if (verdict < 0) {
		clt_warn("malformed frame from a peer: kind %u, %u words, %u bytes: %s",
			 arrival.head.kind, arrival.head.words, arrival.head.len,
			 fault_of(&channel->link, &arrival, verdict));
		channel_abort(channel, FI_EIO, "it sent a malformed frame");
		channel_end(channel, FI_EIO);
	}
	return verdict;
}

enum drained {
	DRAINED_ALL,
	DRAINED_SOME,
	DRAINED_TO_DEATH
};

/* Before each drain, as the thread may be another. Its own link has only a context's replies. */
static void find_way_back(struct link *link)
{
	channel_of(link)->way_back = link->tx.burst ? &link->tx : &context_writer;
}

/* For a frame that is probably an answer, and will be answered in kind. */
CLT_INLINE void prepare_dialogue(struct link *link, const struct link_writer *way_back,
				 const struct arrival *arrival)
{
	size_t len = arrival->head.len;

	if (clt_unlikely(len > MOST_EXPECTED)) {
		link_fetch_payload(link, arrival);
		if (link_is_swap_offset(link, arrival_word(arrival, FRAME_WORDS - 1)))
			len = 0; /* the answer will take that block */
	}
	link_prepare_answer(way_back, len);
	link_expect_another(link, arrival);
}

CLT_INLINE void leave_long_payload(struct link *link, const struct arrival *arrival)
{
	swap_note_read(link, arrival_word(arrival, FRAME_WORDS - 1));
	/* The writer may be waiting for this block. */
	if (arrival->head.len > SHORT_FRAGMENT && !link_is_remote(link))
		link_give_credit(link);
}

CLT_INLINE enum drained drain(struct engine *engine, struct channel *channel)
{
	struct link_writer *way_back = channel->way_back;
	struct link *link = &channel->link;
	enum drained drained = DRAINED_ALL;
	struct arrival arrival;
	bool in_dialogue = link_is_in_dialogue(way_back);
	unsigned count;

	for (count = 0; link_peek(link, &arrival); count++) {
		int verdict = FRAME_TAKEN;
		bool is_plain = false;

		/* Staged frames come more slowly, so reading ahead would only rob their writer. */
		if (count && arrival.head.len <= frame_room(MESSAGE_WORDS)) {
			link_read_ahead(link, READ_AHEAD_SLOTS);
		} else if (!count && in_dialogue) {
			prepare_dialogue(link, way_back, &arrival);
		}
		if (count == FRAMES_PER_ROUND)
			verdict = FRAME_LEFT;
		else if (clt_likely(arrive_plainly(engine, engine->srx, channel, &arrival, false)))
			is_plain = true;
		else
			verdict = handle_next_frame(channel);
		if (clt_unlikely(verdict < 0))
			return DRAINED_TO_DEATH;
		if (clt_unlikely(verdict == FRAME_LEFT)) {
			drained = DRAINED_SOME;
			break;
		}
		link_consume(link);
		way_back->burst = 0;
		if (clt_unlikely(arrival.head.len > MOST_EXPECTED))
			leave_long_payload(link, &arrival);
		/* The peer has likely claimed the next slot, so a look would be a miss. */
		if (in_dialogue && engine->completed && link->hot) {
			link_give_credit(link);
			return DRAINED_SOME;
		}
		if (is_plain && arrival.head.len <= frame_room(MESSAGE_WORDS))
			count += arrive_in_burst(channel, FRAMES_PER_ROUND - 1 - count);
	}
	if (count)
		link_give_credit(link);
	return drained;
}

/* The end is read first, so that every frame sent before it is drained. */
static void attend(struct link *link)
{
	struct channel *channel = channel_of(link);
	int end = channel_end_of(channel);
	enum drained drained = DRAINED_ALL;

	if (channel->engine->binding.one_way)
		find_way_back(link);
	order_answer_matches(channel);
	if (channel->peer_maps)
		peer_maps_sweep(channel);
	if (channel->states & CHANNEL_OPENING)
		channel_confirm(channel);
	if (!(channel->states & CHANNEL_OPENING))
		drained = drain(channel->engine, channel);
	if (drained == DRAINED_SOME && (end || !link->hot))
		iface_ring(link);
	if (drained == DRAINED_ALL && end) {
		send_note_deliveries(channel);
		rndv_net_advance(channel);
		channel_end(channel, end);
	}
}

static CLT_NOINLINE void answer_bells(struct engine *engine)
{
	iface_answer(&engine->iface, channel_adopt, attend);
	if (!LIST_EMPTY(&engine->failure.list))
		peer_failure_run(engine);
	if (engine->departures.any_untold)
		departures_tell_wildcards(engine);
	if (engine->pressure == PRESSURE_STOP)
		backlog_review(engine);
}

void progress_bells(struct engine *engine)
{
	if (clt_unlikely(iface_rang(&engine->iface)))
		answer_bells(engine);
}

static bool advance(struct channel *channel)
{
	unsigned holds;
	bool fenced, at_limit, more;

	/* Each step reads the credit afresh if it needs to, so all have seen at least this one. */
	channel->credit_seen = channel->link.tx.credit;
	if (channel->states & STATE_BIT(OP_UNDELIVERED))
		send_note_deliveries(channel);
	if (link_is_remote(&channel->link))
		rndv_net_advance(channel);
	queue_start(channel);
	holds = channel->states & (CHANNEL_HELD | STATE_BIT(OP_ASKED));
	fenced = queue_is_fenced(channel);
	at_limit = rma_is_at_limit(channel);
	/* Push first, so that the peer has work while we read. */
	more = rndv_advance_sends(channel);
	more |= rndv_advance_receives(channel);
	more |= direct_take_over(channel);
	/* What was queued behind an RMA operation that has just ended can start now. */
	return more || holds & ~channel->states || (fenced && !queue_is_fenced(channel)) ||
	       (at_limit && !rma_is_at_limit(channel));
}

static CLT_NOINLINE bool advance_busy(struct engine *engine)
{
	uint64_t frames = engine->op_by_ticket.count;
	struct channel *channel, *next;
	bool more = false;

	LIST_FOREACH_SAFE (channel, &engine->busy, busy_node, next) {
		more |= advance(channel);
		frames += channel->link.tx.sequence + channel->link.rx.consumed;
		if (!(channel->states & POLLED_STATES)) {
			LIST_REMOVE(channel, busy_node);
			channel->busy = false;
		}
	}
	report_again(engine);
	more |= !TAILQ_EMPTY(&engine->unreported);
	engine->has_pending = more || !LIST_EMPTY(&engine->busy) || engine->op_by_ticket.count;
	if (engine->busy_frames != frames)
		engine->stalled_rounds = 0;
	else if (clt_unlikely(!(++engine->stalled_rounds % STALLED_ROUNDS)))
		channels_note_stall(engine);
	engine->busy_frames = frames;
	return more;
}

/* Starts the cache misses of all hot links at once. */
static CLT_NOINLINE void look_over(const struct iface *iface, unsigned hot_count)
{
	struct arrival arrival;

	for (unsigned i = 0; i < hot_count; i++)
		link_read_ahead(iface->hot[i], 0);
	for (unsigned i = 0; i < hot_count; i++)
		if (link_peek(iface->hot[i], &arrival) && arrival.head.words <= FRAME_WORDS)
			__builtin_prefetch(
				link_arrival_payload(iface->hot[i], &arrival, arrival.head.words));
}

CLT_INLINE bool run_round(struct engine *engine)
{
	struct iface *iface = &engine->iface;
	unsigned hot_count;

	engine->completed = false;
	engine->unattended = false;
	progress_bells(engine);
	hot_count = atomic_load_explicit(&iface->hot_count, memory_order_relaxed);
	/* It may make links hot, but those wait for the next round. */
	if (!hot_count && clt_unlikely(engine->linked_version != av_version(engine)))
		route_link_ahead(engine);
	if (hot_count > 2)
		look_over(iface, hot_count);
	/* Backwards, since a link that ends gives its place to the last. */
	for (unsigned i = hot_count; i--;) {
		struct channel *channel = channel_of(iface->hot[i]);
		bool awaits_answer = hot_count == 1 && channel->way_back->burst;

		if (awaits_answer)
			link_poll_expected(&channel->link);
		drain(engine, channel);
		if (awaits_answer && !engine->completed)
			link_pause_polling(&channel->link);
	}
	engine->matched = false;
	return clt_unlikely(engine->has_pending) && advance_busy(engine);
}

static CLT_NOINLINE bool run_round_across_hosts(struct engine *engine)
{
	bool more;

	iface_begin_round(&engine->iface);
	more = run_round(engine);
	iface_end_round(&engine->iface);
	return more;
}

CLT_INLINE void prepare_context(struct iface *iface)
{
	for (unsigned i = iface->hot_count; i--;)
		find_way_back(iface->hot[i]);
	/* Contexts take a little longer to answer, so the line is left alone for longer. */
	if (iface->hot_count == 1 && context_writer.burst)
		link_pause_polling(iface->hot[0]);
}

bool progress(struct engine *engine)
{
	clt_assert(clt_lock_is_held(&engine->lock));
	if (CLT_CHECKS)
		validate_now_and_then(engine);
	if (clt_unlikely(engine->iface.remote_links | engine->binding.one_way)) {
		if (engine->binding.one_way)
			prepare_context(&engine->iface);
		if (engine->iface.remote_links)
			return run_round_across_hosts(engine);
	}
	return run_round(engine);
}

CLT_NOINLINE void engine_flush(struct engine *engine)
{
	clt_lock(&engine->lock);
	if (engine->iface.remote_links)
		IFACE_CALL(&engine->iface, flush);
	clt_unlock(&engine->lock);
}

void engine_progress(struct engine *engine)
{
	clt_lock(&engine->lock);
	progress(engine);
	clt_unlock(&engine->lock);
	if (clt_unlikely(engine->binding.task))
		engine->binding.task->run(engine->binding.task, false);
}

/* Once the lock is let go, another thread may overwrite the entry. Without threads it can stay. */
CLT_INLINE const struct completion *take_completion(struct engine *engine, struct completion *copy)
{
	struct completions *queue = &engine->for_callback;
	const struct completion *completion = NULL;

	clt_lock(&engine->lock);
	if (completions_count(queue)) {
		completion = completions_at(queue, 0);
		completions_drop(queue, 1);
		if (engine->lock.needed) {
			completion_copy(copy, completion);
			completion = copy;
		}
	}
	clt_unlock(&engine->lock);
	return completion;
}

static CLT_NOINLINE size_t deliver_some(struct engine *engine, size_t most)
{
	size_t count = 0;
	const struct completion *completion;
	struct completion copy;

	for (; count < most && (completion = take_completion(engine, &copy)); count++)
		engine->complete(completion);
	return count;
}

/* What the callbacks themselves complete waits for the next call. */
size_t engine_deliver(struct engine *engine)
{
	size_t most = completions_count(&engine->for_callback);

	return clt_unlikely(most) ? deliver_some(engine, most) : 0;
}

size_t engine_poll(struct engine *engine)
{
	engine_progress(engine);
	return engine_deliver(engine);
}

static void ask_for_bell(struct channel *channel)
{
	struct link *link = &channel->link;

	if (channel->states & POLLED_STATES & ~(STATE_BIT(OP_CTS_SENT) | STATE_BIT(OP_ASKED)) ||
	    (channel->rma.count && channel->order.awaits_credit))
		iface_await_credit(link, channel->credit_seen);
	/* With no credit to come, what waits to be written may have been short of memory. */
	if (channel->states & (STATE_BIT(OP_QUEUED) | STATE_BIT(OP_SENDING_DATA)) &&
	    channel->credit_seen.consumed == link->tx.sequence)
		iface_await_tick(link->iface);
}

int engine_arm(struct engine *engine)
{
	struct channel *channel;
	bool armed = false;

	clt_lock(&engine->lock);
	/* Credit that no step happens to read would count as news for ever. */
	LIST_FOREACH (channel, &engine->busy, busy_node)
		link_refresh(&channel->link);
	if (!progress(engine)) {
		LIST_FOREACH (channel, &engine->busy, busy_node)
			ask_for_bell(channel);
		if (engine->has_pending)
			channels_note_stall(engine);
		armed = iface_arm(&engine->iface);
	}
	clt_unlock(&engine->lock);
	if (engine->binding.task)
		armed &= engine->binding.task->run(engine->binding.task, armed);
	return armed ? 0 : -FI_EAGAIN;
}
