/* A peer that breaks the protocol is cut off, the log says why, and others are still served. */
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "engine/core/wire.h"
#include "survival/impostor.h"
#include "survival/suite.h"

static void expect_others_to_be_served(struct endpoint *self)
{
	struct endpoint *other = endpoint_open(NULL);

	endpoint_insert(other, &self->name);
	transfer(other, self, MEDIUM, 9);
	close_endpoints();
}

static void raise_version(struct impostor *impostor)
{
	impostor->hello.version++;
}

static void change_magic(struct impostor *impostor)
{
	impostor->hello.magic++;
}

static void change_key(struct impostor *impostor)
{
	impostor->hello.key++;
}

static void cut_short(struct impostor *impostor)
{
	impostor->hello_len--;
}

static void send_no_memory(struct impostor *impostor)
{
	impostor->fd_count = 0;
}

static void replace_segment(struct impostor *impostor, int seals)
{
	int *fd = &impostor->fds[SEGMENT_FD];

	close(*fd);
	*fd = memfd_create("impostor", MFD_ALLOW_SEALING);
	assert_ok(ftruncate(*fd, sizeof(struct segment)));
	assert_ok(fcntl(*fd, F_ADD_SEALS, seals));
}

static void send_unsealed_memory(struct impostor *impostor)
{
	replace_segment(impostor, 0);
}

static void send_unwritable_memory(struct impostor *impostor)
{
	replace_segment(impostor, F_SEAL_SHRINK | F_SEAL_WRITE);
}

static void a_bad_hello_is_refused_with_its_cause(void **state)
{
	static const struct {
		void (*spoil)(struct impostor *impostor);
		const char *cause;
	} cases[] = {
		{ raise_version, "layout version" },     { change_magic, "not Cleat's" },
		{ change_key, "authorization key" },     { cut_short, "malformed" },
		{ send_no_memory, "memory is missing" }, { send_unsealed_memory, "unsealed" },
		{ send_unwritable_memory, "read-only" },
	};

	for (size_t i = 0; i < 2 * CLT_COUNT(cases); i++) {
		struct endpoint *self = endpoint_open(NULL);
		struct impostor impostor;

		impostor_open(&impostor, self);
		cases[i / 2].spoil(&impostor);
		if (i % 2) {
			assert_int_not_equal(impostor_call(&impostor, self), 0);
		} else {
			post_send(self, TINY, 1, 0);
			impostor_answer(&impostor);
			assert_int_not_equal(await_event(self->tx).entry.err, 0);
		}
		expect_logged(cases[i / 2].cause);
		impostor_close(&impostor);
		expect_others_to_be_served(self);
	}
}

static void a_malformed_frame_ends_the_link_with_its_cause(void **state)
{
	static const struct {
		struct frame_head head;
		uint64_t words[FRAME_WORDS];
		const char *cause;
	} cases[] = {
		{ { .kind = 200 }, { 0 }, "kind is unknown" },
		{ { .kind = FRAME_GROW, .flags = RING_LEVELS + 1 }, { 0 }, "no such ring" },
		{ { .kind = FRAME_MESSAGE, .words = MESSAGE_WORDS, .len = 100 },
		  { [FRAME_WORDS - 1] = sizeof(struct segment) - 99 },
		  "outside the shared memory" },
		{ { .kind = FRAME_MESSAGE, .words = 9 }, { 0 }, "header is too long" },
		{ { .kind = FRAME_MORE, .len = 8 }, { 0 }, "earlier frames" },
		{ { .kind = FRAME_FIN, .words = REPLY_WORDS }, { 77 }, "earlier frames" },
		{ { .kind = FRAME_FIRST, .words = FIRST_WORDS }, { 1, 0, SIZE_MAX }, "its fields" },
	};
	const struct frame_head good = { .kind = FRAME_MESSAGE, .flags = FRAME_TAGGED, .words = 2 };

	for (size_t i = 0; i < CLT_COUNT(cases); i++) {
		struct endpoint *self = endpoint_open(&everything);
		struct impostor impostor;
		char *before, *after;

		impostor_open(&impostor, self);
		assert_ok(impostor_call(&impostor, self));
		before = post_receive_from(self, self->peer, 0, 1, 0);
		after = post_receive_from(self, self->peer, 0, 1, 0);
		impostor_put(&impostor, good, (const uint64_t[FRAME_WORDS]){ 1 });
		impostor_put(&impostor, cases[i].head, cases[i].words);
		impostor_put(&impostor, good, (const uint64_t[FRAME_WORDS]){ 1 });
		expect_message(self, before, 0, 1);
		expect_error(self->rx, after, FI_EIO);
		expect_logged(cases[i].cause);
		assert_true(impostor.connection->side[1].closed);
		impostor_close(&impostor);
		expect_others_to_be_served(self);
	}
}

int bad_byte_tests(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_bad_hello_is_refused_with_its_cause),
		TEST(a_malformed_frame_ends_the_link_with_its_cause),
	};

	return cmocka_run_group_tests_name("bad bytes", tests, NULL, NULL);
}
