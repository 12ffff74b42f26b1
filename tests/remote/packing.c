/* The packer by itself, for orders of events that two threads seldom produce. */
#include <stdlib.h>

#include "engine/core/wire.h"
#include "link/ofi/state.h"
#include "support/test.h"

enum {
	PACKET_SIZE = 64 * CLT_KIB
};

bool inner_op_borrow(struct inner_op *op, struct iovec buffer, unsigned access)
{
	return true;
}

void inner_op_give_back(struct inner_op *op)
{
}

struct inner_op *rest_prepare_send(struct peer *peer, uint32_t sequence, struct iovec bytes)
{
	return NULL;
}

static bool next_is_awaited(struct peer *peer)
{
	struct packet *packet = aligned_alloc(CLT_CACHE_LINE, sizeof(*packet) + PACKET_SIZE);
	bool is_awaited;

	*packet = (struct packet){ .op.iov[0].iov_base = &packet->head };
	pack(peer, packet);
	is_awaited = packet->op.is_awaited;
	free(packet);
	return is_awaited;
}

static void put_zcopy(struct link *link, const char *bytes, size_t len)
{
	link_put_zcopy(link, MORE_WORDS, bytes, len);
	link_slot(link)->head = frame_head_pack((struct frame_head){
		frame_stamp(link->tx.sequence), FRAME_MORE, 0, MORE_WORDS, len });
	link->tx.sequence++;
}

/* The keeper may send an answer while the engine is between two frames. */
static void the_short_end_of_a_zero_copy_message_is_awaited(void **state)
{
	static struct link_shm shm;
	static char message[BLOCK_SIZE + 1];
	struct fi_tx_attr tx = { .iov_limit = INNER_IOV_LIMIT };
	struct fi_info info = { .tx_attr = &tx };
	struct ofi ofi = { .inner.info = &info, .packet_size = PACKET_SIZE };
	struct peer peer = { .ofi = &ofi, .shm = &shm };
	struct link link = { .caps = LINK_ZCOPY,
			     .tx = { .ring = shm.first_ring[NEAR], .mask = FIRST_RING_SLOTS - 1 } };

	put_zcopy(&link, message, BLOCK_SIZE);
	assert_true(next_is_awaited(&peer));
	next_is_awaited(&peer);
	put_zcopy(&link, message + BLOCK_SIZE, 1);
	assert_true(next_is_awaited(&peer));
	put_zcopy(&link, message, 1);
	assert_false(next_is_awaited(&peer));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_short_end_of_a_zero_copy_message_is_awaited),
	};

	return cmocka_run_group_tests_name("packing", tests, NULL, NULL);
}
