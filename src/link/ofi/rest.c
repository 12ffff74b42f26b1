/*
 * Long eager messages over tcp, with no round trip and almost no copy.
 *
 * A packet has a message's first frame, and counts the whole blocks that follow it. Those are
 * its rest, which is sent right behind it as a bulk transfer. While that is on its way, the engine
 * matches the message and says where the rest goes. If the engine is away or has no place for it,
 * it goes into a sink, so that the connection is never held up. Its frames are written afterwards,
 * and point at wherever it went.
 */
#include "link/ofi/state.h"

enum {
	PUMPS_BEFORE_SINK = 8 /* the engine may have earlier frames to read */
};

/* Only the two ends know a link's number. */
static uint64_t key_of(const struct ofi *ofi, uint64_t number, uint32_t sequence)
{
	return bulk_key(ofi, clt_mix(number + sequence));
}

/* tcp registers nothing, so it can borrow any buffer. */
static struct inner_op *create(struct peer *peer, enum inner_op_kind kind, uint64_t key,
			       struct iovec bytes)
{
	struct inner_op *op = clt_pool_get(&peer->ofi->bulk_ops);

	clt_assert(!peer->ofi->inner.registers);
	if (!op)
		return NULL;
	*op = (struct inner_op){ .kind = kind, .peer = peer, .len = bytes.iov_len, .key = key };
	if (bytes.iov_base)
		inner_op_borrow(op, bytes, 0);
	return op;
}

struct inner_op *rest_prepare_send(struct peer *peer, uint32_t sequence, struct iovec bytes)
{
	return create(peer, INNER_REST_SEND, key_of(peer->ofi, peer->out.number, sequence), bytes);
}

void rest_await(struct peer *peer, const struct packet_head *head)
{
	peer->in.rest = (struct rest){ .len = (size_t)head->rest_blocks * BLOCK_SIZE,
				       .key = key_of(peer->ofi, head->number, head->sequence),
				       .kind = head->rest_kind,
				       .flags = head->flags,
				       .pumps_left = PUMPS_BEFORE_SINK };
	LIST_INSERT_HEAD(&peer->ofi->unplaced, peer, in.rest.node);
}

/* After a shortage, the next pump tries again. */
static void post(struct peer *peer, void *place)
{
	struct rest *rest = &peer->in.rest;
	struct inner_op *op =
		create(peer, INNER_BULK_RECV, rest->key, (struct iovec){ place, rest->len });

	if (op && bulk_start_recv(op)) {
		rest->op = op;
		LIST_REMOVE(peer, in.rest.node);
	}
}

void ofi_receive_in_place(struct link *link, void *place, size_t most)
{
	struct peer *peer = link->transport;

	clt_lock(&peer->ofi->lock);
	if (rest_is_unplaced(peer) && peer->in.ring.sequence == link->rx.consumed + 1)
		post(peer, peer->in.rest.len <= most ? place : NULL);
	clt_unlock(&peer->ofi->lock);
}

bool rests_age(struct ofi *ofi)
{
	struct peer *peer, *next;
	bool is_waiting = false;

	LIST_FOREACH_SAFE (peer, &ofi->unplaced, in.rest.node, next) {
		if (peer->in.rest.pumps_left && --peer->in.rest.pumps_left)
			is_waiting = true;
		else
			post(peer, NULL);
	}
	return is_waiting;
}

void rest_give_up(struct peer *peer)
{
	if (rest_is_unplaced(peer)) {
		LIST_REMOVE(peer, in.rest.node);
		peer->in.rest.len = 0;
	}
}
