/* The cache of IPC handles. Whoever waits for a mapping to close makes no call meanwhile. */
#include "cuda/hmem.h"

#include <poll.h>

enum order {
	SEND,
	REALLOCATE,
	FREE,
	CLOSE,
};

static void idle_until_order(struct process *parent, enum order *order)
{
	assert_int_equal(poll(&(struct pollfd){ .fd = parent->socket, .events = POLLIN }, 1, -1),
			 1);
	hear(parent, order, sizeof(*order));
}

/* Sends from inside its allocation, with the tags 1, 2 and so on. */
static void obey(struct endpoint *self, struct process *parent)
{
	char *memory = blank_in(ON_DEVICE, 2 * LONG), *before = memory;
	enum order order;

	for (uint64_t tag = 1;;) {
		idle_until_order(parent, &order);
		if (order == SEND) {
			refill(memory + tag, LONG, tag);
			send_from(self, memory + tag, LONG, tag);
			tag++;
		} else if (order == CLOSE) {
			endpoint_close(self);
		} else {
			forget(memory);
			memory = order == FREE ? before : blank_in(ON_DEVICE, 2 * LONG);
			assert_ptr_equal(memory, before);
		}
		tell(parent, &(unsigned){ stand_in_count().exports }, sizeof(unsigned));
	}
}

static struct {
	struct endpoint *self;
	struct process *child;
	uint64_t tag;
	unsigned opens_before;
} pair;

/* Gives how many handles the child has made. */
static unsigned give(enum order order)
{
	unsigned exports;

	tell(pair.child, &order, sizeof(order));
	if (order == SEND)
		receive_in(pair.self, ON_DEVICE, LONG, ++pair.tag);
	hear(pair.child, &exports, sizeof(exports));
	return exports;
}

static void start(void)
{
	pair.self = start_peer(obey, &pair.child);
	pair.tag = 0;
	pair.opens_before = stand_in_count().opens;
}

static unsigned opens(void)
{
	return stand_in_count().opens - pair.opens_before;
}

static void a_handle_is_made_and_opened_once(void **state)
{
	start();
	give(SEND);
	usleep(250000); /* both threads look twice */
	assert_int_equal(give(SEND), 1);
	assert_int_equal(opens(), 1);
	endpoint_close(pair.self);
	assert_int_equal(stand_in_count().mappings, 0);
}

static void a_new_allocation_at_the_old_address_is_mapped_anew(void **state)
{
	start();
	for (unsigned i = 1; i <= 5; i++) {
		give(SEND);
		assert_int_equal(opens(), i);
		give(REALLOCATE);
	}
}

static void expect_release_after(enum order order)
{
	start();
	give(SEND);
	assert_int_equal(stand_in_count().mappings, 1);
	pair.self->paused = true;
	give(order);
	assert_soon(!stand_in_count().mappings);
}

static void freed_memory_is_released(void **state)
{
	expect_release_after(FREE);
}

static void a_closed_endpoints_memory_is_released(void **state)
{
	expect_release_after(CLOSE);
}

static void a_dead_exporters_memory_is_released(void **state)
{
	start();
	give(SEND);
	child_kill(pair.child);
	assert_soon(!stand_in_count().mappings);
}

static void a_close_that_waits_for_a_kernel_delays_no_message(void **state)
{
	start();
	give(SEND);
	stand_in_begin_kernel();
	give(REALLOCATE);
	assert_soon(stand_in_kernel_waits());
	give(SEND);
	assert_int_equal(stand_in_count().mappings, 2);
	stand_in_end_kernel();
	assert_soon(stand_in_count().mappings == 1);
}

static void a_handle_that_does_not_open_is_staged_and_tried_again(void **state)
{
	start();
	stand_in_refuse_handles(true);
	give(SEND);
	give(SEND);
	assert_int_equal(opens(), 0);
	stand_in_refuse_handles(false);
	assert_soon((give(SEND), usleep(20000), opens()));
}

/* Answers the CTS of a send or of a read, and takes its buffer back while the parent copies.
 */
static void answer_and_withdraw(struct endpoint *self, struct process *parent)
{
	char *memory = message_in(ON_DEVICE, LONG, 1);
	struct fid_mr *mr = region_open(self, memory, LONG, ANY_ACCESS, KEY);
	bool sends;

	send_from(self, memory, STAGED, 1);
	hear(parent, &sends, sizeof(sends));
	if (sends)
		POST(try_send(self, memory, LONG, 1, FI_COMPLETION));
	await_cue(parent);
	if (sends)
		endpoint_close(self);
	else
		region_close(self, mr);
	refill(memory, LONG, 2);
	cue(parent);
	await_cue(parent);
}

static void have_it_withdrawn(void)
{
	pair.self->paused = true;
	cue(pair.child);
	await_cue(pair.child);
	pair.self->paused = false;
}

static void expect_failure_once_withdrawn(bool sends)
{
	char *memory = blank_in(ON_DEVICE, LONG);
	struct endpoint *self = pair.self = start_peer(answer_and_withdraw, &pair.child);

	receive_in(self, ON_HOST, STAGED, 1);
	tell(pair.child, &sends, sizeof(sends));
	stand_in_before_wait(have_it_withdrawn);
	if (sends)
		POST(try_receive(self, FI_ADDR_UNSPEC, memory, LONG, 1, 0, FI_COMPLETION));
	else
		post_read(self, memory, LONG, 0, KEY);
	assert_int_not_equal(await_event(sends ? self->rx : self->tx).entry.err, 0);
}

static void a_send_whose_endpoint_closed_is_not_received(void **state)
{
	expect_failure_once_withdrawn(true);
}

static void a_region_that_closed_is_not_read(void **state)
{
	expect_failure_once_withdrawn(false);
}

static void land_slowly(void)
{
	usleep(100000); /* long enough for the reader, if it has the handle by now */
}

/* Meets the message and the read in one round of progress. */
static void receive_in_a_region(struct endpoint *self, struct process *parent)
{
	char *memory = blank_in(ON_DEVICE, LONG);
	enum order order;

	region_open(self, memory, LONG, ANY_ACCESS, KEY);
	receive_in(self, ON_HOST, STAGED, 1);
	POST(try_receive(self, FI_ADDR_UNSPEC, memory, STAGED, 2, 0, FI_COMPLETION));
	stand_in_before_wait(land_slowly);
	cue(parent);
	idle_until_order(parent, &order);
	await_cue(parent);
}

static void a_read_by_handle_follows_a_message_to_the_same_memory(void **state)
{
	char *message = message_in(ON_HOST, STAGED, 2), *result = blank_in(ON_DEVICE, LONG);
	unsigned opens_before = stand_in_count().opens;
	struct endpoint *self = start_peer(receive_in_a_region, &pair.child);

	send_and_wait(self, STAGED, 1);
	await_cue(pair.child);
	POST(fi_tinject(self->ep, message, STAGED, self->peer, 2));
	post_read(self, result, LONG, 0, KEY);
	tell(pair.child, &(enum order){ SEND }, sizeof(enum order));
	expect_done(self->tx, result);
	assert_int_equal(stand_in_count().opens, opens_before + 1);
	expect_in(result, STAGED, 2);
}

int handle_tests(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_handle_is_made_and_opened_once),
		TEST(a_new_allocation_at_the_old_address_is_mapped_anew),
		TEST(freed_memory_is_released),
		TEST(a_closed_endpoints_memory_is_released),
		TEST(a_dead_exporters_memory_is_released),
		TEST(a_close_that_waits_for_a_kernel_delays_no_message),
		TEST(a_handle_that_does_not_open_is_staged_and_tried_again),
		TEST(a_send_whose_endpoint_closed_is_not_received),
		TEST(a_region_that_closed_is_not_read),
		TEST(a_read_by_handle_follows_a_message_to_the_same_memory),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
