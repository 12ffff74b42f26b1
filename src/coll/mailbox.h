/*
 * Messages between members, which every collective is made of. Each ring has one writer and keeps
 * its order, and members make their calls in the same order, so nothing needs matching. A reader
 * uses a message where it lies, and a message to everyone is written once.
 */
#ifndef COLL_MAILBOX_H
#define COLL_MAILBOX_H

#include <rdma/fi_errno.h>

#include "coll/team.h"

struct message {
	const char *bytes;
	size_t len;
	enum message_kind kind;
};

/* Reads the acks, and then gives whether the ring has a free slot. */
CLT_NOINLINE bool mailbox_has_slot(struct coll_team *team, unsigned to);

/* Reads the acks, and then gives whether every message has been taken. */
bool mailbox_is_drained(struct coll_team *team, unsigned to);

/* Gives NULL while staging has no room. */
CLT_NOINLINE char *mailbox_stage(struct coll_team *team, unsigned to, size_t len);

/* Gives NULL if no message can be there. */
CLT_NOINLINE const char *mailbox_find(const struct coll_team *team, unsigned from,
				      struct place place);

CLT_INLINE struct slot *next_slot(const struct outbox *out)
{
	return &out->slots[out->posted & out->mask];
}

/* Where to write a message of up to a quarter of staging, or NULL. mailbox_post must follow. */
CLT_INLINE char *mailbox_claim(struct coll_team *team, unsigned to, size_t len)
{
	const struct outbox *out = &team->peers[to].out;

	clt_assert(len <= STAGING_SIZE / 4);
	if (clt_unlikely(out->posted - out->taken > out->mask) && !mailbox_has_slot(team, to))
		return NULL;
	return clt_likely(len <= SLOT_BYTES) ? next_slot(out)->bytes : mailbox_stage(team, to, len);
}

CLT_INLINE void mailbox_post(struct coll_team *team, unsigned to, size_t len,
			     enum message_kind kind)
{
	struct peer *peer = &team->peers[to];
	struct slot *slot = next_slot(&peer->out);
	uint64_t posted = peer->out.posted + 1;
	union slot_head head = { { (uint16_t)posted, (uint8_t)clt_min(len, ELSEWHERE), kind,
				   peer->in[LANE_PAIR].taken } };

	if (len > SLOT_BYTES)
		slot->place = team->claimed;
	atomic_store_explicit(&slot->head, head.word, memory_order_release);
	peer->out.posted = posted;
	team->has_news = true;
}

/* Fills the room that has just been claimed. */
CLT_INLINE void mailbox_write(struct coll_team *team, char *room, const char *bytes, size_t len)
{
	if (len < STAGE_MEASURED_SIZE)
		copy_in(room, bytes, len);
	else
		stage_at(&team->tuners, team->claimed.is_block, room, &BUFFER_AT(bytes, len), 0,
			 len);
}

CLT_INLINE void mailbox_read(struct coll_team *team, char *to, const char *bytes, size_t len)
{
	if (len < STAGE_MEASURED_SIZE)
		copy_out(to, bytes, len);
	else
		unstage(&team->tuners, &BUFFER_AT(to, len), 0, bytes, len);
}

/* One whole message from contiguous memory. False if there is no room yet. */
CLT_INLINE bool mailbox_send(struct coll_team *team, unsigned to, const void *bytes, size_t len)
{
	char *room = mailbox_claim(team, to, len);

	if (!room)
		return false;
	mailbox_write(team, room, bytes, len);
	mailbox_post(team, to, len, MESSAGE_LAST);
	return true;
}

/* A count that is older than ours changes nothing. */
CLT_INLINE void outbox_note_taken(struct outbox *out, uint32_t taken)
{
	uint32_t news = taken - (uint32_t)out->taken;

	if (news <= out->posted - out->taken)
		out->taken += news;
}

CLT_INLINE bool needs_both_lines(size_t len)
{
	return len > SLOT_BYTES - CLT_CACHE_LINE && len <= SLOT_BYTES;
}

/* Fetches the lines for an answer like the message that has come, while the call takes that in. */
CLT_INLINE void prepare_answer(const struct outbox *out, size_t len)
{
	__builtin_prefetch(next_slot(out), 1);
	if (needs_both_lines(len))
		__builtin_prefetch((char *)next_slot(out) + CLT_CACHE_LINE, 1);
}

/*
 * Looks at the next message: 0, -FI_EAGAIN or -EPROTO. The length that the caller expects only
 * tells which lines to fetch together with the first.
 */
CLT_INLINE int mailbox_peek(struct coll_team *team, unsigned from, enum lane lane, size_t expected,
			    struct message *message)
{
	struct peer *peer = &team->peers[from];
	struct inbox *in = &peer->in[lane];
	const struct slot *slot = &in->slots[in->taken & in->mask];
	union slot_head head;

	if (needs_both_lines(expected))
		__builtin_prefetch((const char *)slot + CLT_CACHE_LINE);
	head.word = atomic_load_explicit(&slot->head, memory_order_acquire);
	if (head.number != (uint16_t)(in->taken + 1))
		return -FI_EAGAIN;
	if (team->size == 2)
		prepare_answer(&peer->out, head.len);
	*message = (struct message){ slot->bytes, head.len, head.kind };
	if (lane == LANE_PAIR)
		outbox_note_taken(&peer->out, head.taken);
	if (clt_likely(head.len <= SLOT_BYTES))
		return 0;
	if (head.kind == MESSAGE_HAS_MORE)
		__builtin_prefetch(&in->slots[(in->taken + 1) & in->mask]);
	in->peeked = *(const volatile struct place *)&slot->place;
	message->len = in->peeked.len;
	message->bytes = mailbox_find(team, from, in->peeked);
	return message->bytes ? 0 : -EPROTO;
}

/* The same, for a message whose length all members know. */
CLT_INLINE int mailbox_expect(struct coll_team *team, unsigned from, enum lane lane, size_t len,
			      const char **bytes)
{
	struct message message;
	int status = mailbox_peek(team, from, lane, len, &message);

	if (status)
		return status;
	*bytes = message.bytes;
	return message.len == len ? 0 : -EPROTO;
}

CLT_INLINE void mailbox_ack(struct coll_team *team, const struct inbox *in)
{
	atomic_store_explicit(in->ack, in->taken, memory_order_release);
	team->has_news = true;
}

/*
 * Frees the message. A writer whose ring is full polls the ack, and would take the line from us for
 * every slot, so slots are given back a quarter of the ring at a time.
 */
CLT_INLINE void mailbox_take(struct coll_team *team, unsigned from, enum lane lane, size_t len)
{
	struct inbox *in = &team->peers[from].in[lane];
	bool is_staged = len > SLOT_BYTES && !in->peeked.is_block;

	if (len > SLOT_BYTES && !is_staged)
		swap_give(&team->blocks.owned, in->peeked.index);
	if (!(++in->taken & in->mask / 4) || is_staged)
		mailbox_ack(team, in);
}

/* Frees an RTS, whose sender waits to hear of it. */
static inline void mailbox_answer(struct coll_team *team, unsigned from, bool declines)
{
	struct inbox *in = &team->peers[from].in[LANE_PAIR];

	if (declines)
		atomic_store_explicit(&CLT_CONTAINER(in->ack, struct acks, taken)->has_declined,
				      true, memory_order_relaxed);
	in->taken++;
	mailbox_ack(team, in);
}

#endif
