/* A busy link is polled, so its peer is spared the doorbell. An impostor sees what is asked. */
#include "engine/core/wire.h"
#include "survival/impostor.h"
#include "survival/suite.h"

enum {
	MESSAGES = 1000,
	MOST_RINGS = 16 /* before a link goes hot */
};

static bool is_asked_to_ring(const struct impostor *impostor)
{
	return impostor->connection->side[1].wants & WANT_FRAME_BELL;
}

static unsigned count_rings(struct impostor *impostor, struct endpoint *self)
{
	const struct frame_head head = { .kind = FRAME_MESSAGE,
					 .flags = FRAME_TAGGED,
					 .words = MESSAGE_WORDS };
	unsigned rings = 0;

	for (uint64_t tag = 0; tag < MESSAGES; tag++) {
		rings += is_asked_to_ring(impostor);
		impostor_put(impostor, head, (const uint64_t[FRAME_WORDS]){ tag });
		receive_and_check(self, 0, tag);
	}
	return rings;
}

static void a_busy_link_goes_hot_until_its_reader_sleeps(void **state)
{
	struct impostor impostor;
	struct endpoint *self;

	stop_ticks();
	self = endpoint_open(&everything);
	impostor_open(&impostor, self);
	assert_ok(impostor_call(&impostor, self));
	for (int turn = 0; turn < 3; turn++) {
		assert_in_range(count_rings(&impostor, self), 1, MOST_RINGS);
		POST(fi_trywait(self->fabric, &(struct fid *){ &self->rx->fid }, 1));
		assert_true(is_asked_to_ring(&impostor));
	}
	impostor_close(&impostor);
}

int doorbell_tests(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_busy_link_goes_hot_until_its_reader_sleeps),
	};

	return cmocka_run_group_tests_name("doorbells", tests, NULL, NULL);
}
