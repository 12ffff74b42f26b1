#include "engine/core/order.h"

#include "engine/core/channel.h"

/* Replies, TOUCHED frames and revoked reads may stay unread for as long as the peer computes. */
static bool may_be_passed(unsigned kind)
{
	switch (kind) {
	case FRAME_MESSAGE ... FRAME_RTS:
	case FRAME_WRITE:
	case FRAME_WRITE_PART:
	case FRAME_ATOMIC:
		return false;
	default:
		return true;
	}
}

/* Goes from ring to ring as the reader will. The stamps bound the walk if the credit is false. */
static bool may_pass_unread(struct link *link, uint32_t until)
{
	unsigned level;

	if (!link_still_unread(link, until))
		return true;
	level = link->tx.credit.level;
	for (uint32_t at = link->tx.credit.consumed; at != until; at++) {
		const struct frame *ring =
			link_shm_ring(link->shm, link->side, level % RING_LEVELS);
		struct frame_head head = frame_head_unpack(atomic_load_explicit(
			&ring[at % RING_SLOTS(level % RING_LEVELS)].head, memory_order_relaxed));

		if (head.stamp != frame_stamp(at) || !may_be_passed(head.kind))
			return false;
		if (head.kind == FRAME_GROW)
			level = head.flags ? head.flags - 1U : level + 1;
	}
	return true;
}

bool order_is_clear(struct channel *channel, uint32_t until)
{
	bool clear = order_is_known_clear(channel) || may_pass_unread(&channel->link, until);

	if (clear && until == channel->link.tx.sequence)
		channel->order.clear_at = channel->engine->stats.sent;
	channel->order.awaits_credit = !clear;
	return clear;
}

static bool has_fetched_all(struct channel *channel)
{
	struct link *link = &channel->link;

	if (!(channel->states & (STATE_BIT(OP_RTS_SENT) | STATE_BIT(OP_SENDING_DATA))))
		return true;
	if (!link_is_remote(link))
		return !link_still_unread(link, channel->order.after_rts) &&
		       !atomic_load(&link->tx.peer->fetching);
	if (!channel->order.queried)
		channel->order.queried =
			put_reply(link, FRAME_QUERY, 0, channel->order.after_rts, 0);
	return false;
}

bool order_follows_rndv(struct channel *channel)
{
	if (!has_fetched_all(channel))
		return false;
	channel->states &= ~CHANNEL_RTS_OUT;
	return true;
}

bool order_all_matched(struct channel *channel)
{
	if (channel->order.matches == MATCHES_UNASKED &&
	    put_reply(&channel->link, FRAME_QUERY, FRAME_ABOUT_MATCHES, 0, 0))
		channel->order.matches = MATCHES_ASKED;
	return channel->order.matches == MATCHES_DONE;
}

void order_answer_matches(struct channel *channel)
{
	if (!channel->order.answer_owed || channel->msg.stored_bytes || channel->closed)
		return;
	if (put_reply(&channel->link, FRAME_ANSWER, FRAME_ABOUT_MATCHES, 0, 0))
		channel->order.answer_owed = false;
	else
		iface_ring(&channel->link);
}

int order_on_query(struct channel *channel, const struct arrival *arrival)
{
	struct link *link = &channel->link;

	if (arrival->head.words != REPLY_WORDS)
		return -EPROTO;
	if (arrival->head.flags & FRAME_ABOUT_MATCHES) {
		channel->order.answer_owed = true;
		order_answer_matches(channel);
		return FRAME_TAKEN;
	}
	return put_reply(link, FRAME_ANSWER, 0, arrival_word(arrival, WORD_TICKET),
			 atomic_load(&link->rx.own->fetching))
		       ? FRAME_TAKEN
		       : FRAME_LEFT;
}

/* While the peer is fetching, a FIN is sure to come, and only then is it asked again. */
int order_on_answer(struct channel *channel, const struct arrival *arrival)
{
	if (arrival->head.words != REPLY_WORDS)
		return -EPROTO;
	if (arrival->head.flags & FRAME_ABOUT_MATCHES) {
		channel->order.matches =
			channel->order.matches == MATCHES_ASKED ? MATCHES_DONE : MATCHES_UNASKED;
		return FRAME_TAKEN;
	}
	if (arrival_word(arrival, WORD_FETCHING))
		return FRAME_TAKEN;
	channel->order.queried = false;
	if (arrival_word(arrival, WORD_TICKET) == channel->order.after_rts)
		channel->states &= ~CHANNEL_RTS_OUT;
	return FRAME_TAKEN;
}
