/* From the engine's ring into a packet. */
#include "link/ofi/state.h"

#include <cleat/cache.h>

enum {
	/* Credit is asked for well before the engine can run out of staging, or ends zero copy. */
	WEIGHT_BEFORE_ASKING = 1024 * CLT_KIB,
	STAGED_WEIGHT = 16,
	MOST_RECORDS_SIZE = 60 * CLT_KIB, /* more would only keep the receiver waiting */
	FEWEST_REST_BLOCKS = 11,          /* copying fewer costs less than a second send */
	FEWEST_IN_A_STREAM = 16,          /* there the copy overlaps the next message */
};

/* A packet being filled. Zero-copy payloads that are adjacent in memory make one run. */
struct packer {
	struct peer *peer;
	struct packet *packet;
	size_t records_size, tail_size, room;
	size_t run_count, most_runs;
	struct iovec run[INNER_IOV_LIMIT - 1];
};

static size_t iov_limit(const struct ofi *ofi)
{
	return clt_min(ofi->inner.info->tx_attr->iov_limit, INNER_IOV_LIMIT);
}

static bool peek(const struct peer *peer, const struct ring_cursor *cursor, struct frame_head *head)
{
	const struct frame *frame = cursor_slot(peer, NEAR, cursor);

	*head = frame_head_unpack(atomic_load_explicit(&frame->head, memory_order_acquire));
	return head->stamp == frame_stamp(cursor->sequence);
}

bool pack_has_frames(const struct peer *peer)
{
	struct frame_head head;

	return !peer->in.closed && !peer->out.closed && peek(peer, &peer->out.ring, &head);
}

static bool owes_answer(const struct peer *peer)
{
	union credit credit = side_credit(peer, NEAR);

	return peer->in.asks & LINK_ASK_ARRIVAL || credit.pressure != peer->out.told.pressure ||
	       (peer->in.asks & LINK_ASK_CREDIT && credit.bits != peer->out.told.bits);
}

static bool may_close(const struct peer *peer)
{
	return peer->out.closing && TAILQ_EMPTY(&peer->out.bulk_sends) && !pack_has_frames(peer);
}

bool pack_has_pending(const struct peer *peer)
{
	if (peer->state == PEER_ENDED)
		return false;
	return peer->out.due != PACKET_FRAMES ||
	       (peer->state == PEER_OPEN && !peer->out.closed &&
		(pack_has_frames(peer) || peer->out.asks || owes_answer(peer) || may_close(peer)));
}

static bool add_to_tail(struct packer *packer, char *bytes, size_t len)
{
	struct iovec *last = packer->run_count ? &packer->run[packer->run_count - 1] : NULL;

	if (last && (char *)last->iov_base + last->iov_len == bytes)
		last->iov_len += len;
	else if (packer->run_count < packer->most_runs)
		packer->run[packer->run_count++] = (struct iovec){ bytes, len };
	else
		return false;
	packer->tail_size += len;
	return true;
}

static const char *staged_payload(const struct peer *peer, uint64_t offset)
{
	return offset < SPARE_SIZE ? peer->shm->from[NEAR].spare + offset
				   : (const char *)peer->iface->staging.segment + offset;
}

static bool add_frame(struct packer *packer, struct frame_head head)
{
	struct peer *peer = packer->peer;
	const struct frame *frame = cursor_slot(peer, NEAR, &peer->out.ring);
	bool is_inline = head.len <= frame_room(head.words);
	uint64_t place = is_inline ? 0 : frame->word[FRAME_WORDS - 1];
	size_t header_size = (1 + head.words) * sizeof(uint64_t);
	size_t padded = clt_align_up(head.len, sizeof(uint64_t));
	char *record = packer->packet->body + packer->records_size;

	if (packer->records_size + packer->tail_size + header_size + padded > packer->room ||
	    packer->records_size > MOST_RECORDS_SIZE)
		return false;
	if (place & LINK_BY_ADDRESS &&
	    !add_to_tail(packer, (char *)(place & ~LINK_BY_ADDRESS), head.len))
		return false;
	head.stamp = place & LINK_BY_ADDRESS ? RECORD_IN_TAIL : 0;
	memcpy(record, &(uint64_t){ frame_head_pack(head) }, sizeof(uint64_t));
	memcpy(record + sizeof(uint64_t), frame->word, header_size - sizeof(uint64_t));
	packer->records_size += header_size;
	if (place & LINK_BY_ADDRESS) {
		peer->out.weight += head.len;
	} else if (head.len) {
		memset(record + header_size + padded - sizeof(uint64_t), 0, sizeof(uint64_t));
		memcpy(record + header_size,
		       is_inline ? (const char *)&frame->word[head.words]
				 : staged_payload(peer, place),
		       head.len);
		packer->records_size += padded;
		peer->out.weight += is_inline ? 0 : STAGED_WEIGHT * (size_t)head.len;
	}
	cursor_step(&peer->out.ring, head.kind);
	return true;
}

/*
 * Runs are copied after all if the inner provider takes only one buffer, if they cannot be
 * registered or kept so, or if the link is closing.
 */
static void attach_tail(struct packer *packer)
{
	struct packet *packet = packer->packet;
	struct inner_op *op = &packet->op;
	struct iovec *own = &op->iov[0];
	struct ofi *ofi = packer->peer->ofi;
	bool may_borrow = iov_limit(ofi) > 1 && !packer->peer->out.closing &&
			  !inner_prefers_copy(&ofi->inner);
	size_t zcopy = 0;

	packet->head.tail_padding = -own->iov_len % CLT_CACHE_LINE;
	memset((char *)own->iov_base + own->iov_len, 0, packet->head.tail_padding);
	own->iov_len += packet->head.tail_padding;
	op->len = own->iov_len + packer->tail_size;
	while (may_borrow && zcopy < packer->run_count &&
	       inner_op_borrow(op, packer->run[zcopy], CLEAT_READ))
		zcopy++;
	if (zcopy == packer->run_count)
		return;
	inner_op_give_back(op);
	op->count = 1;
	for (size_t i = 0; i < packer->run_count; i++) {
		memcpy((char *)own->iov_base + own->iov_len, packer->run[i].iov_base,
		       packer->run[i].iov_len);
		own->iov_len += packer->run[i].iov_len;
	}
}

/* Where the payload is, if the frame is a whole zero-copy block of that kind and no more. */
static char *bare_block(const struct peer *peer, const struct ring_cursor *cursor, unsigned kind)
{
	struct frame_head head;
	uint64_t place;

	if (!peek(peer, cursor, &head) || head.kind != kind || head.flags || head.words ||
	    head.len != BLOCK_SIZE)
		return NULL;
	place = cursor_slot(peer, NEAR, cursor)->word[FRAME_WORDS - 1];
	return place & LINK_BY_ADDRESS ? (char *)(place & ~LINK_BY_ADDRESS) : NULL;
}

/* Takes the next frames, if their payloads are adjacent and worth a transfer of their own. */
static struct inner_op *take_rest(struct peer *peer, struct packet_head *head, unsigned kind)
{
	struct ring_cursor cursor = peer->out.ring;
	bool is_alone = cursor.sequence - side_credit(peer, FAR).consumed == 1;
	char *start = bare_block(peer, &cursor, kind);
	struct inner_op *rest = NULL;
	size_t blocks = 0;

	for (; start && blocks < MOST_REST_BLOCKS &&
	       bare_block(peer, &cursor, kind) == start + blocks * BLOCK_SIZE;
	     blocks++)
		cursor.sequence++;
	if (blocks >= (is_alone ? FEWEST_REST_BLOCKS : FEWEST_IN_A_STREAM))
		rest = rest_prepare_send(peer, head->sequence,
					 (struct iovec){ start, blocks * BLOCK_SIZE });
	if (!rest)
		return NULL;
	head->rest_blocks = blocks;
	head->rest_kind = kind;
	peer->out.ring = cursor;
	peer->out.weight += rest->len;
	rest->until = cursor.sequence;
	rest->is_awaited = true;
	return rest;
}

static struct inner_op *add_frames(struct peer *peer, struct packet *packet)
{
	struct ofi *ofi = peer->ofi;
	struct packer packer = {
		.peer = peer,
		.packet = packet,
		.room = ofi->packet_size - sizeof(packet->head) - CLT_CACHE_LINE,
		.most_runs = clt_max(iov_limit(ofi) - 1, 1),
	};
	bool may_have_rest = takes_rests(ofi) && !peer->out.closing;
	struct inner_op *rest = NULL;
	struct frame_head head;

	while (!peer->in.closed && peek(peer, &peer->out.ring, &head)) {
		if (may_have_rest && packer.records_size &&
		    (rest = take_rest(peer, &packet->head, head.kind)))
			break;
		if (!add_frame(&packer, head))
			break;
		packet->op.until = peer->out.ring.sequence;
	}
	packet->head.records_size = packer.records_size;
	packet->op.len = packet->op.iov[0].iov_len += packer.records_size;
	/* The end of a zero-copy message may be short enough to travel in its frame. */
	packet->op.is_awaited = packer.tail_size || peer->out.after_tail;
	if (packer.tail_size)
		attach_tail(&packer);
	if (packer.records_size) {
		peer->out.after_tail = packer.tail_size;
		peer->active_at = ofi->now;
		ofi->idle_polls = 0;
	}
	return rest;
}

/*
 * A request for an answer covers all frames written before it, so it goes with the last. A peer
 * that has answered all earlier ones will probably reply, which a packet of credit would delay.
 */
static unsigned take_asks(struct peer *peer, bool was_answered)
{
	uint32_t sent = peer->out.ring.sequence;
	uint32_t unanswered =
		clt_min(sent - peer->out.asked_until, sent - side_credit(peer, FAR).consumed);
	unsigned asks = 0;

	if (!pack_has_frames(peer)) {
		asks = peer->out.asks;
		peer->out.asks = 0;
	}
	if (peer->out.weight >= WEIGHT_BEFORE_ASKING ||
	    (!was_answered &&
	     unanswered >= RING_SLOTS(clt_min(peer->out.ring.level, LAST_REQUEST_LEVEL)) / 4))
		asks |= LINK_ASK_CREDIT;
	if (asks & LINK_ASK_CREDIT) {
		peer->out.asked_until = sent;
		peer->out.weight = 0;
	}
	return asks;
}

static void add_answers(struct peer *peer, struct packet_head *head)
{
	head->credit = peer->out.told = side_credit(peer, NEAR);
	head->arrived = peer->in.ring.sequence;
	head->bulk_sent = peer->out.bulk_sent;
	peer->in.asks &= ~LINK_ASK_ARRIVAL;
	if (sequence_reached(head->credit.consumed, peer->in.asked_until))
		peer->in.asks = 0;
}

struct inner_op *pack(struct peer *peer, struct packet *packet)
{
	struct packet_head *head = &packet->head;
	struct inner_op *op = &packet->op, *rest = NULL;

	*head = (struct packet_head){ .version = PACKET_VERSION,
				      .kind = peer->out.due,
				      .sequence = peer->out.due == PACKET_HELLO
							  ? 0
							  : peer->out.sequence++ };
	op->kind = INNER_SEND;
	op->peer = peer;
	op->until = peer->out.ring.sequence;
	op->iov[0].iov_len = sizeof(*head);
	peer->out.sent_at = peer->ofi->now;
	if (head->kind == PACKET_FRAMES) {
		bool was_answered = side_credit(peer, FAR).consumed == peer->out.ring.sequence;

		rest = add_frames(peer, packet);
		peer->out.closed = may_close(peer);
		head->flags = take_asks(peer, was_answered) | (peer->out.closed ? PACKET_LAST : 0);
	} else {
		memcpy(packet->body, &peer->handshake, sizeof(peer->handshake));
		op->len = op->iov[0].iov_len += sizeof(peer->handshake);
		op->is_awaited = false;
		head->flags = peer->is_doubted ? LINK_ASK_ARRIVAL : 0;
		peer->out.due = PACKET_FRAMES;
		peer->out.closed |= head->kind == PACKET_REFUSAL;
	}
	if (peer->shm)
		add_answers(peer, head);
	return rest;
}
