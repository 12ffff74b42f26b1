/* From a packet into the engine's ring. Nothing in a packet is trusted. */
#include "link/ofi/state.h"

#include "base/log.h"

enum {
	MOST_EARLY = 1024,
	/* A shorter packet that must be kept is copied, so that it does not tie up a buffer. */
	LONGEST_COPIED = 8 * CLT_KIB,
};

/* A packet being read. */
struct unpacker {
	struct peer *peer;
	struct packet *packet;
	size_t at, tail_at, end; /* offsets in its body */
	bool kept;               /* a frame points into it */
};

static bool refuse(struct peer *peer, const char *cause)
{
	clt_warn("malformed packet from a peer: %s", cause);
	peer_fail(peer, EPROTO, "it sent a malformed packet");
	return false;
}

static struct packet *shrink(struct ofi *ofi, struct packet *packet)
{
	struct packet *copy =
		packet->is_copy || packet->op.len > LONGEST_COPIED ? NULL : packet_copy(packet);

	if (!copy)
		return packet;
	inner_op_free(ofi, &packet->op);
	return copy;
}

void unpack_release(struct peer *peer)
{
	uint32_t consumed = side_credit(peer, NEAR).consumed;
	struct inner_op *op;

	while ((op = TAILQ_FIRST(&peer->in.unread)) && sequence_reached(consumed, op->until)) {
		TAILQ_REMOVE(&peer->in.unread, op, node);
		inner_op_free(peer->ofi, op);
	}
}

/* The ring mirrors the sender's, so a sender that keeps to its credit always finds room. */
static bool has_slot(const struct peer *peer)
{
	const struct ring_cursor *ring = &peer->in.ring;

	return clt_min(ring->sequence - side_credit(peer, NEAR).consumed,
		       ring->sequence - ring->level_start) < RING_SLOTS(ring->level);
}

static bool take(size_t *at, size_t len, size_t end)
{
	*at += len;
	return *at <= end;
}

/* Steps past the next record. Returns where its payload starts, or SIZE_MAX. */
static size_t read_record(struct unpacker *unpacker, struct frame_head *head)
{
	size_t records_size = unpacker->packet->head.records_size, *at = &unpacker->at, start;
	uint64_t bits;

	memcpy(&bits, unpacker->packet->body + *at, sizeof(bits));
	*head = frame_head_unpack(bits);
	if (head->words > FRAME_WORDS || head->len > BLOCK_SIZE ||
	    (head->words == FRAME_WORDS && head->len) ||
	    !take(at, (1 + head->words) * sizeof(uint64_t), records_size))
		return SIZE_MAX;
	if (head->stamp == RECORD_IN_TAIL) {
		start = unpacker->tail_at;
		return take(&unpacker->tail_at, head->len, unpacker->end) ? start : SIZE_MAX;
	}
	start = *at;
	return take(at, clt_align_up(head->len, sizeof(uint64_t)), records_size) ? start : SIZE_MAX;
}

/* An engine that keeps up is spared the copy. It comes before any frame points into the packet. */
static void keep_packet(struct unpacker *unpacker)
{
	if (!unpacker->kept && !TAILQ_EMPTY(&unpacker->peer->in.unread))
		unpacker->packet = shrink(unpacker->peer->ofi, unpacker->packet);
	unpacker->kept = true;
}

static bool may_publish(struct peer *peer, unsigned kind)
{
	return (has_slot(peer) && (kind != FRAME_GROW || peer->in.ring.level + 1 < RING_LEVELS)) ||
	       refuse(peer, "it overruns the ring");
}

static void publish(struct peer *peer, struct frame *frame, struct frame_head head)
{
	head.stamp = frame_stamp(peer->in.ring.sequence);
	atomic_store_explicit(&frame->head, frame_head_pack(head), memory_order_release);
	cursor_step(&peer->in.ring, head.kind);
	peer->iface->net_counts.frames++;
}

static bool unpack_frame(struct unpacker *unpacker)
{
	struct peer *peer = unpacker->peer;
	struct frame *frame = cursor_slot(peer, FAR, &peer->in.ring);
	size_t words_at = unpacker->at + sizeof(uint64_t);
	struct frame_head head;
	size_t payload_at = read_record(unpacker, &head);

	if (payload_at == SIZE_MAX)
		return refuse(peer, "a frame does not fit it");
	if (!may_publish(peer, head.kind))
		return false;
	memcpy(frame->word, unpacker->packet->body + words_at, head.words * sizeof(uint64_t));
	if (head.len <= frame_room(head.words)) {
		memcpy(frame->word + head.words, unpacker->packet->body + payload_at, head.len);
	} else {
		keep_packet(unpacker);
		frame->word[FRAME_WORDS - 1] =
			(uintptr_t)(unpacker->packet->body + payload_at) | LINK_BY_ADDRESS;
	}
	publish(peer, frame, head);
	return true;
}

/* Takes the packet. */
static void unpack_frames(struct peer *peer, struct packet *packet)
{
	size_t records_size = packet->head.records_size;
	struct unpacker unpacker = { .peer = peer,
				     .packet = packet,
				     .tail_at = records_size + packet->head.tail_padding,
				     .end = packet->op.len - sizeof(packet->head) };

	if (records_size % sizeof(uint64_t) || unpacker.tail_at > unpacker.end)
		refuse(peer, "it is shorter than it says");
	else
		while (unpacker.at < records_size && unpack_frame(&unpacker))
			continue;
	peer_ring(peer, WANT_FRAME_BELL);
	peer->iface->net_counts.packets++;
	peer->active_at = peer->ofi->now;
	peer->ofi->idle_polls = 0;
	unpacker.packet->op.until = peer->in.ring.sequence;
	if (unpacker.kept)
		TAILQ_INSERT_TAIL(&peer->in.unread, &unpacker.packet->op, node);
	else
		inner_op_free(peer->ofi, &unpacker.packet->op);
}

static bool lies_between(uint32_t value, uint32_t first, uint32_t last)
{
	return value - first <= last - first;
}

static bool take_answers(struct peer *peer, const struct packet_head *head)
{
	union credit known = side_credit(peer, FAR);
	uint32_t sent = peer->out.ring.sequence;

	if (!lies_between(head->credit.consumed, known.consumed, sent) ||
	    !lies_between(head->arrived, peer->out.arrived, sent))
		return refuse(peer, "it answers for frames that were never sent");
	if (peer->link && head->arrived != peer->out.arrived) {
		atomic_store_explicit(&peer->link->arrived, head->arrived, memory_order_release);
		if (peer->out.arrival_awaited)
			iface_ring(peer->link);
	}
	peer->out.arrived = head->arrived;
	peer->out.arrival_awaited &= head->arrived != sent || pack_has_frames(peer);
	if (head->credit.bits != known.bits) {
		atomic_store_explicit(&peer->shm->side[FAR].credit, head->credit.bits,
				      memory_order_release);
		peer_ring(peer, WANT_CREDIT_BELL);
	}
	if (head->credit.consumed == sent)
		peer->out.weight = 0;
	return true;
}

static void take_flags(struct peer *peer, unsigned flags)
{
	peer->in.asks |= flags & (LINK_ASK_CREDIT | LINK_ASK_ARRIVAL);
	if (flags & LINK_ASK_CREDIT)
		peer->in.asked_until = peer->in.ring.sequence;
	if (flags & PACKET_LAST)
		peer_hear_last(peer);
	if (flags)
		traffic_queue(peer);
}

/* Takes the packet, which is the next in order. */
static void take_packet(struct peer *peer, struct packet *packet)
{
	struct packet_head head = packet->head;
	bool good;

	peer->in.sequence++;
	peer->in.bulk_sent = head.bulk_sent;
	if (peer->state == PEER_CALLING)
		good = handshake_finish(peer, packet) || refuse(peer, "it is not a welcome");
	else
		good = !peer->in.closed && take_answers(peer, &head);
	if (good && head.kind == PACKET_FRAMES && head.records_size && peer->link)
		unpack_frames(peer, packet);
	else
		inner_op_free(peer->ofi, &packet->op);
	if (head.rest_blocks > (takes_rests(peer->ofi) ? MOST_REST_BLOCKS : 0))
		refuse(peer, "its rest is too long");
	else if (good && head.rest_blocks)
		rest_await(peer, &head);
	else if (good)
		take_flags(peer, head.flags);
}

static void keep_early(struct peer *peer, struct packet *packet)
{
	struct inner_op *before = TAILQ_LAST(&peer->in.early, inner_op_list);

	packet = shrink(peer->ofi, packet);
	while (before && sequence_reached(packet_of(before)->head.sequence, packet->head.sequence))
		before = TAILQ_PREV(before, inner_op_list, node);
	if (before)
		TAILQ_INSERT_AFTER(&peer->in.early, before, &packet->op, node);
	else
		TAILQ_INSERT_HEAD(&peer->in.early, &packet->op, node);
	if (++peer->in.early_count > MOST_EARLY)
		peer_fail(peer, ECONNABORTED, "packets from it were lost");
}

/* After a bad packet the others could only be misread. After a gap they would hide it. */
static bool is_listened_to(const struct peer *peer)
{
	return peer->error != EPROTO && peer->state != PEER_ENDED && !peer->follows_gap;
}

static struct packet *next_early(struct peer *peer)
{
	struct inner_op *op = TAILQ_FIRST(&peer->in.early);

	if (!op || packet_of(op)->head.sequence != peer->in.sequence || peer->in.rest.len ||
	    !is_listened_to(peer))
		return NULL;
	TAILQ_REMOVE(&peer->in.early, op, node);
	peer->in.early_count--;
	peer->in.gap_ticks = 0;
	return packet_of(op);
}

static void take_early(struct peer *peer)
{
	for (struct packet *packet; (packet = next_early(peer));)
		take_packet(peer, packet);
}

static void publish_rest(struct peer *peer, const struct rest *rest)
{
	const struct frame_head head = { .kind = rest->kind, .len = BLOCK_SIZE };
	uintptr_t start = (uintptr_t)rest->op->iov[0].iov_base;

	for (size_t at = 0; at < rest->len && may_publish(peer, head.kind); at += BLOCK_SIZE) {
		struct frame *frame = cursor_slot(peer, FAR, &peer->in.ring);

		frame->word[FRAME_WORDS - 1] = (start + at) | LINK_BY_ADDRESS;
		publish(peer, frame, head);
	}
	peer_ring(peer, WANT_FRAME_BELL);
}

void unpack_rest(struct peer *peer)
{
	const struct rest rest = peer->in.rest;

	peer->in.rest = (struct rest){ 0 };
	if (peer->link && is_listened_to(peer))
		publish_rest(peer, &rest);
	rest.op->until = peer->in.ring.sequence;
	if (peer->link && rest.op->sink)
		TAILQ_INSERT_TAIL(&peer->in.unread, rest.op, node);
	else
		inner_op_free(peer->ofi, rest.op);
	if (is_listened_to(peer))
		take_flags(peer, rest.flags);
	take_early(peer);
}

/* A socket address has no version that its insertion could have refused. */
static void log_foreign(struct ofi *ofi, const struct packet *packet)
{
	clt_warn("dropped a packet that is not Cleat's, or of another version");
	if (packet->op.len <= sizeof(packet->head) || packet->head.kind != PACKET_HELLO ||
	    ofi->has_logged_version)
		return;
	ofi->has_logged_version = true;
	clt_gave_up("refused an endpoint on another host: it runs another version of Cleat");
}

void unpack(struct ofi *ofi, struct packet *packet)
{
	const struct packet_head *head = &packet->head;
	bool is_ours = packet->op.len >= sizeof(*head) && head->version == PACKET_VERSION;
	struct peer *peer = is_ours ? clt_table_get(&ofi->by_number, head->number) : NULL;

	if (!is_ours)
		log_foreign(ofi, packet);
	if (is_ours && !peer)
		handshake_answer(ofi, packet);
	if (peer)
		peer_hear(peer);
	if (!peer || !is_listened_to(peer)) {
		ofi->expects_strays |= is_ours && head->rest_blocks;
		inner_op_free(ofi, &packet->op);
	} else if (head->sequence != peer->in.sequence || peer->in.rest.len) {
		keep_early(peer, packet);
	} else {
		take_packet(peer, packet);
		take_early(peer);
	}
}
