/* Messages from and to device memory. */
#include "cuda/hmem.h"
#include "support/scalable.h"

#define SLICE (32 * CLT_KIB)

enum {
	BURST = 40
};

/* A pool's memory differs only in how it is exported, which short messages never are. */
static void for_each_case(void (*step)(struct endpoint *self, enum kind from, enum kind to,
				       size_t len, uint64_t tag),
			  struct endpoint *self)
{
	uint64_t tag = 0;

	for (size_t i = 0; i < LENGTHS; i++)
		for (enum kind from = 0; from < KINDS; from++)
			for (enum kind to = 0; to < KINDS; to++)
				if ((from != IN_POOL && to != IN_POOL) || i % 5 == 1)
					step(self, from, to, lengths[i], ++tag);
}

static void send_case(struct endpoint *self, enum kind from, enum kind to, size_t len, uint64_t tag)
{
	char *memory = message_in(from, len, tag);

	send_from(self, memory, len, tag);
	forget(memory);
}

static void receive_case(struct endpoint *self, enum kind from, enum kind to, size_t len,
			 uint64_t tag)
{
	receive_in(self, to, len, tag);
}

static void send_cases(struct endpoint *self, struct process *parent)
{
	for_each_case(send_case, self);
	await_cue(parent);
}

static void every_pair_of_memories_at_every_length(void **state)
{
	struct process *child;
	unsigned opens = stand_in_count().opens;

	for_each_case(receive_case, start_peer(send_cases, &child));
	assert_int_equal(stand_in_count().opens > opens, !other_host);
	cue(child);
	child_finish(child);
}

/* The receive is posted first for odd tags, and finds its message waiting for even ones. */
static void send_to_self(struct endpoint *self, enum kind from, enum kind to, size_t len,
			 uint64_t tag)
{
	char *message = message_in(from, len, tag), *blank = blank_in(to, len);

	if (tag % 2)
		POST(try_receive(self, FI_ADDR_UNSPEC, blank, len, tag, 0, FI_COMPLETION));
	POST(try_send(self, message, len, tag, FI_COMPLETION));
	progress();
	if (!(tag % 2))
		POST(try_receive(self, FI_ADDR_UNSPEC, blank, len, tag, 0, FI_COMPLETION));
	expect_done(self->rx, blank);
	expect_in(blank, len, tag);
	expect_done(self->tx, message);
	forget(message);
	forget(blank);
}

static void an_endpoint_sends_to_itself(void **state)
{
	struct endpoint *self = endpoint_open(&with_hmem);

	endpoint_insert(self, &self->name);
	for_each_case(send_to_self, self);
}

static void open_linked_pair(struct endpoint **a, struct endpoint **b)
{
	open_pair(&with_hmem, a, b);
	transfer(*a, *b, 1, 0);
}

static void vectors_mix_host_and_device_memory(void **state)
{
	const size_t part = LONG, len = 3 * part;
	char *from[] = { blank_in(ON_HOST, part), blank_in(ON_DEVICE, 2 * part) };
	char *to[] = { blank_in(ON_DEVICE, 2 * part), blank_in(ON_HOST, part) };
	char *bytes = payload_new(len, 1), *got = blank_new(len);
	struct endpoint *a, *b;

	open_pair(&with_hmem, &a, &b);
	memory_copy(from[0], bytes, part);
	memory_copy(from[1], bytes + part, 2 * part);
	POST(fi_recvv(b->ep, (struct iovec[]){ { to[0], 2 * part }, { to[1], part } }, NULL, 2,
		      FI_ADDR_UNSPEC, to));
	POST(fi_sendv(a->ep, (struct iovec[]){ { from[0], part }, { from[1], 2 * part } }, NULL, 2,
		      a->peer, from));
	expect_done(b->rx, to);
	memory_copy(got, to[0], 2 * part);
	memory_copy(got + 2 * part, to[1], part);
	expect_payload(got, len, 1);
}

static void managed_memory_and_a_range_of_two_mappings(void **state)
{
	const size_t mapping = 2 * CLT_MIB;
	uintptr_t managed, range;
	struct endpoint *a, *b;

	assert_ok(cuMemAllocManaged(&managed, LONG + GUARD, 1));
	assert_ok(cuMemAddressReserve(&range, 2 * mapping, 0, 0, 0));
	assert_ok(cuMemMap(range, mapping, 0, 0, 0) || cuMemMap(range + mapping, mapping, 0, 0, 0));
	open_linked_pair(&a, &b);
	for (uint64_t tag = 0; tag < 4; tag++) {
		size_t len = tag < 2 ? STAGED : LONG;
		char *ends[] = { (char *)managed, (char *)range + mapping - len / 2 };
		char *from = ends[tag % 2], *to = ends[!(tag % 2)];

		memory_copy(to, blank_new(len), len + GUARD);
		refill(from, len, tag);
		POST(try_receive(b, FI_ADDR_UNSPEC, to, len, tag, 0, FI_COMPLETION));
		send_from(a, from, len, tag);
		expect_done(b->rx, to);
		expect_in(to, len, tag);
	}
	assert_ok(cuMemFree_v2(managed) || cuMemUnmap(range, 2 * mapping));
}

static void injects_and_truncation(void **state)
{
	char *from = message_in(ON_DEVICE, LONG, 1), *to = blank_in(ON_DEVICE, LONG / 2);
	struct endpoint *a, *b;

	open_linked_pair(&a, &b);
	POST(fi_tinject(a->ep, from, STAGED, a->peer, 1));
	refill(from, LONG, 2);
	receive_in(b, ON_DEVICE, STAGED, 1);
	POST(try_receive(b, FI_ADDR_UNSPEC, to, LONG / 2, 2, 0, FI_COMPLETION));
	send_from(a, from, LONG, 2);
	expect_error(b->rx, to, FI_ETRUNC);
	expect_in(to, LONG / 2, 2);
}

static void a_multi_receive_buffer_is_released_after_its_bytes(void **state)
{
	char *from = message_in(ON_DEVICE, LONG, 1), *to = blank_in(ON_DEVICE, STAGED + LONG);
	struct iovec room = { to, STAGED + LONG };
	struct endpoint *a, *b;
	char first[STAGED];

	open_linked_pair(&a, &b);
	POST(fi_recvmsg(b->ep, &(struct fi_msg){ &room, NULL, 1, FI_ADDR_UNSPEC, .context = to },
			FI_MULTI_RECV | FI_COMPLETION));
	POST(fi_send(a->ep, from, STAGED, NULL, a->peer, NULL));
	POST(fi_send(a->ep, from, LONG, NULL, a->peer, NULL));
	assert_false(expect_done(b->rx, to).entry.flags & FI_MULTI_RECV);
	memory_copy(first, to, STAGED);
	expect_payload(first, STAGED, 1);
	assert_true(expect_done(b->rx, to).entry.flags & FI_MULTI_RECV);
	expect_in(to + STAGED, LONG, 1);
}

static struct endpoint *sender;
static bool was_early;

static void look_for_completion(void)
{
	was_early = poll_event(sender->tx, &(struct event){ 0 });
}

static void delivery_means_that_the_bytes_are_in_device_memory(void **state)
{
	char *from = message_in(ON_HOST, STAGED, 1), *to = blank_in(ON_DEVICE, STAGED);
	const uint64_t levels[] = { FI_DELIVERY_COMPLETE, FI_MATCH_COMPLETE };
	struct endpoint *b;

	open_linked_pair(&sender, &b);
	for (size_t i = 0; i < CLT_COUNT(levels); i++) {
		was_early = true;
		stand_in_before_wait(look_for_completion);
		POST(try_receive(b, FI_ADDR_UNSPEC, to, STAGED, 1, 0, FI_COMPLETION));
		POST(try_send(sender, from, STAGED, 1, FI_COMPLETION | levels[i]));
		expect_done(b->rx, to);
		assert_false(was_early);
		expect_done(sender->tx, from);
	}
}

static void a_burst_takes_few_calls_and_few_waits(void **state)
{
	const size_t stride = STAGED + GUARD;
	char *from = blank_in(ON_DEVICE, BURST * stride), *to = blank_in(ON_DEVICE, BURST * stride);
	struct stand_in_totals before;
	struct endpoint *a, *b;

	open_linked_pair(&a, &b);
	for (size_t i = 0; i < BURST; i++) {
		refill(from + i * stride, STAGED, i);
		POST(try_receive(b, FI_ADDR_UNSPEC, to + i * stride, STAGED, 1, 0, FI_COMPLETION));
	}
	before = stand_in_count();
	for (size_t i = 0; i < BURST; i++)
		POST(try_send(a, from + i * stride, STAGED, 1, FI_COMPLETION));
	for (size_t i = 0; i < BURST; i++) {
		expect_done(b->rx, to + i * stride);
		expect_in(to + i * stride, STAGED, i);
	}
	assert_in_range(stand_in_count().issues - before.issues, 1, 8);
	assert_in_range(stand_in_count().waits - before.waits, 1, 8);
}

/* In a process that has pinned nothing yet. */
static void send_slices(struct endpoint *self, struct process *parent)
{
	char *from = blank_in(ON_DEVICE, BURST * SLICE);

	for (size_t i = 0; i < BURST; i++)
		refill(from + i * SLICE, SLICE, i);
	send_from(self, from, SLICE, 0);
	await_cue(parent);
	for (size_t i = 1; i < BURST; i++)
		POST(try_send(self, from + i * SLICE, SLICE, i, FI_COMPLETION));
	await_cue(parent);
}

static void a_burst_from_one_array_may_outgrow_a_pinned_block(void **state)
{
	struct process *child;
	struct endpoint *self = start_peer(send_slices, &child);

	receive_in(self, ON_HOST, SLICE, 0);
	cue(child);
	for (size_t i = 1; i < BURST; i++)
		receive_in(self, ON_HOST, SLICE, i);
	cue(child);
	child_finish(child);
}

static void sends_that_wait_for_their_receives_pin_little(void **state)
{
	const size_t len = 32 * CLT_KIB, count = 300;
	char *from = message_in(ON_DEVICE, len, 1);
	struct endpoint *a, *b;
	unsigned pins;

	open_linked_pair(&a, &b);
	send_from(a, from, len, 1);
	pins = stand_in_pinned_count();
	for (size_t i = 0; i < count; i++)
		POST(try_send(a, from, len, 1, FI_COMPLETION | FI_MATCH_COMPLETE));
	assert_in_range(stand_in_pinned_count() - pins, 0, 2);
	for (size_t i = 0; i <= count; i++)
		receive_in(b, ON_HOST, len, 1);
}

static void staged_copies_are_long(void **state)
{
	const size_t chunks = LONGEST / (512 * CLT_KIB) + 1;
	char *from = message_in(ON_DEVICE, LONGEST, 1);
	size_t pageable_bytes, copies;
	struct endpoint *a, *b;

	setenv("FI_CLEAT_COPY", "staged", 1);
	open_linked_pair(&a, &b);
	POST(try_send(a, from, LONGEST, 1, FI_COMPLETION));
	copies = stand_in_count().copies;
	pageable_bytes = stand_in_pageable_bytes();
	receive_in(b, ON_DEVICE, LONGEST, 1);
	/* Here the two ends share a stream, so the sender's waits also cut the receiver's chunks.
	 */
	assert_in_range(stand_in_count().copies - copies, 2 * chunks, 3 * chunks);
	/* Only the test's own: it has made the buffer blank, and has checked it. */
	assert_int_equal(stand_in_pageable_bytes() - pageable_bytes, 2 * (LONGEST + GUARD));
}

/* The last of that many pieces has the bytes. */
static void send_after_early_return(enum kind kind, size_t pieces)
{
	char *second = blank_in(kind, STAGED), *got = blank_in(ON_HOST, 1 + STAGED);
	const struct iovec iov[] = { { blank_in(kind, 1), 1 }, { second, STAGED } };
	struct endpoint *a, *b;

	open_linked_pair(&a, &b);
	for (uint64_t seed = 1; seed <= 2; seed++) {
		char *first = message_in(ON_DEVICE, STAGED, seed);

		assert_ok(cuMemcpyDtoD_v2((uintptr_t)second, (uintptr_t)first, STAGED));
		POST(fi_sendv(a->ep, iov + 2 - pieces, NULL, pieces, a->peer, second));
		POST(fi_recv(b->ep, got + 2 - pieces, STAGED + pieces - 1, NULL, FI_ADDR_UNSPEC,
			     got));
		expect_done(b->rx, got);
		expect_done(a->tx, second);
		expect_in(got + 1, STAGED, seed);
	}
}

/* Each case starts with a context that has no flag. */
static void a_send_follows_a_copy_that_returned_early(void **state)
{
	for (int i = 0; i < 3; i++) {
		assert_ok(cuDevicePrimaryCtxReset_v2(0));
		send_after_early_return(i == 1 ? IN_POOL : ON_DEVICE, 1 + (i == 2));
		clean_up(state);
	}
}

static void a_buffer_that_was_taken_back_and_freed_is_not_copied(void **state)
{
	char *from = message_in(ON_DEVICE, LONG, 1), *to = blank_in(ON_DEVICE, LONG);
	struct endpoint *a, *b;

	open_linked_pair(&a, &b);
	POST(try_send(a, from, LONG, 1, FI_COMPLETION));
	progress();
	POST(try_receive(b, FI_ADDR_UNSPEC, to, LONG, 1, 0, FI_COMPLETION));
	b->paused = true;
	progress(); /* answers the CTS */
	endpoint_close(a);
	forget(from);
	b->paused = false;
	assert_int_not_equal(await_event(b->rx).entry.err, 0);
	open_pair(&with_hmem, &a, &b);
	POST(try_send(a, message_in(ON_HOST, STAGED, 2), STAGED, 2, FI_COMPLETION));
	receive_in(b, ON_DEVICE, STAGED, 2);
}

static void no_context_need_be_current_and_no_capture_breaks(void **state)
{
	char *from, *to = blank_in(ON_DEVICE, LONG);
	struct endpoint *a, *b;
	void *stream;

	use_device(1);
	from = message_in(ON_DEVICE, LONG, 1);
	open_linked_pair(&a, &b);
	assert_ok(cuStreamCreate(&stream, 0));
	assert_ok(cuStreamBeginCapture_v2(stream, 0));
	assert_ok(cuCtxSetCurrent(NULL));
	send_from(a, from, STAGED, 1);
	receive_in(b, ON_HOST, STAGED, 1);
	POST(try_receive(b, FI_ADDR_UNSPEC, to, LONG, 1, 0, FI_COMPLETION));
	send_from(a, from, LONG, 1);
	expect_done(b->rx, to);
	assert_ok(cuStreamEndCapture(stream, NULL));
	use_device(0);
	expect_in(to, LONG, 1);
}

static void a_send_past_its_allocation_is_refused(void **state)
{
	char *from = message_in(ON_DEVICE, STAGED, 1);
	struct endpoint *a, *b;

	open_linked_pair(&a, &b);
	assert_int_equal(try_send(a, from, STAGED + GUARD + 1, 1, FI_COMPLETION), -FI_EFAULT);
	send_from(a, from, STAGED, 1);
	receive_in(b, ON_DEVICE, STAGED, 1);
}

static void fail_and_reset(struct endpoint *self, struct process *parent)
{
	char *memory = message_in(ON_DEVICE, LONG, 1);
	struct endpoint *other = endpoint_open(&with_hmem);

	send_from(self, memory, STAGED, 1);
	stand_in_fault();
	POST(try_receive(self, FI_ADDR_UNSPEC, memory, STAGED, 2, 0, FI_COMPLETION));
	expect_error(self->rx, memory, FI_EIO);
	POST(try_send(self, memory, STAGED, 3, FI_COMPLETION));
	expect_error(self->tx, memory, FI_EIO);
	assert_ok(cuDevicePrimaryCtxReset_v2(0));
	endpoint_insert(other, &other->name);
	send_from(other, message_in(ON_DEVICE, STAGED, 4), STAGED, 4);
	receive_in(other, ON_DEVICE, STAGED, 4);
	await_cue(parent);
}

static void a_failed_copy_fails_both_ends_and_a_reset_mends_it(void **state)
{
	struct process *child;
	struct endpoint *self = start_peer(fail_and_reset, &child);
	char *never;

	receive_in(self, ON_HOST, STAGED, 1);
	never = post_receive_from(self, self->peer, STAGED, 3, 0);
	send_and_wait(self, STAGED, 2);
	assert_int_not_equal(await_event(self->rx).entry.err, 0);
	expect_blank(never, STAGED);
	cue(child);
	child_finish(child);
}

static void pass_both_lengths(struct endpoint *from, struct endpoint *to, struct fid_ep *receiver)
{
	for (size_t len = STAGED; len <= LONG; len += LONG - STAGED) {
		char *message = message_in(ON_DEVICE, len, len), *blank = blank_in(ON_DEVICE, len);

		POST(fi_trecv(receiver, blank, len, NULL, FI_ADDR_UNSPEC, 1, 0, blank));
		send_from(from, message, len, 1);
		expect_done(to->rx, blank);
		expect_in(blank, len, len);
		forget(message);
		forget(blank);
	}
}

static void a_scalable_endpoint_and_a_shared_context(void **state)
{
	struct scalable scalable = scalable_open(&with_hmem);
	struct options options = { .caps = FI_HMEM, .beside = scalable.host };
	struct endpoint *member;
	struct fid_ep *srx;

	scalable_meet(&scalable, &scalable.name);
	pass_both_lengths(scalable.tx[1], scalable.rx[1], scalable.rx[1]->ep);
	assert_ok(fi_srx_context(scalable.host->domain, NULL, &srx, NULL));
	options.shared[0] = &srx->fid;
	member = endpoint_open(&options);
	endpoint_insert(scalable.host, &member->name);
	pass_both_lengths(scalable.host, member, srx);
	endpoint_close(member);
	assert_ok(fi_close(&srx->fid));
	scalable_close(&scalable);
}

static void pass_in_a_thread(size_t index)
{
	struct endpoint *a, *b;

	use_device(0);
	open_pair(&(struct options){ .caps = FI_HMEM, .progress = index ? FI_PROGRESS_AUTO : 0 },
		  &a, &b);
	for (int i = 0; i < 5; i++)
		pass_both_lengths(a, b, b->ep);
}

static void a_context_serves_several_threads(void **state)
{
	setenv("FI_CLEAT_COPY", "staged", 1);
	run_threads(2, pass_in_a_thread);
}

static void hints_and_options(void **state)
{
	struct endpoint *self = endpoint_open(&with_hmem);
	struct fi_info *hints = default_hints(), *info;
	const int cuda_api_permitted = FI_OPT_XPU_TRIGGER + 1;

	assert_true(self->info->caps & self->info->tx_attr->caps & self->info->rx_attr->caps &
		    FI_HMEM);
	assert_int_equal(self->info->domain_attr->mr_mode, 0);
	assert_false(endpoint_open(NULL)->info->caps & FI_HMEM);
	assert_int_equal(fi_setopt(&self->ep->fid, FI_OPT_ENDPOINT, cuda_api_permitted,
				   &(bool){ false }, sizeof(bool)),
			 -FI_EOPNOTSUPP);
	assert_ok(fi_setopt(&self->ep->fid, FI_OPT_ENDPOINT, FI_OPT_FI_HMEM_P2P,
			    &(int){ FI_HMEM_P2P_PREFERRED }, sizeof(int)));
	assert_int_equal(fi_setopt(&self->ep->fid, FI_OPT_ENDPOINT, FI_OPT_FI_HMEM_P2P,
				   &(int){ FI_HMEM_P2P_REQUIRED }, sizeof(int)),
			 -FI_EOPNOTSUPP);
	hints->caps |= FI_HMEM | FI_COLLECTIVE;
	assert_int_equal(fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &info), -FI_ENODATA);
	fi_freeinfo(hints);
}

int message_tests(void)
{
	const struct CMUnitTest with_peers[] = {
		TEST(every_pair_of_memories_at_every_length),
		TEST(a_burst_from_one_array_may_outgrow_a_pinned_block),
		TEST(a_failed_copy_fails_both_ends_and_a_reset_mends_it),
	};
	const struct CMUnitTest in_one_process[] = {
		TEST(an_endpoint_sends_to_itself),
		TEST(vectors_mix_host_and_device_memory),
		TEST(managed_memory_and_a_range_of_two_mappings),
		TEST(injects_and_truncation),
		TEST(a_multi_receive_buffer_is_released_after_its_bytes),
		TEST(delivery_means_that_the_bytes_are_in_device_memory),
		TEST(a_burst_takes_few_calls_and_few_waits),
		TEST(sends_that_wait_for_their_receives_pin_little),
		TEST(staged_copies_are_long),
		TEST(a_send_follows_a_copy_that_returned_early),
		TEST(a_buffer_that_was_taken_back_and_freed_is_not_copied),
		TEST(no_context_need_be_current_and_no_capture_breaks),
		TEST(a_send_past_its_allocation_is_refused),
		TEST(a_scalable_endpoint_and_a_shared_context),
		TEST(a_context_serves_several_threads),
		TEST(hints_and_options),
	};

	return cmocka_run_group_tests(with_peers, NULL, NULL) +
	       (other_host ? 0 : cmocka_run_group_tests(in_one_process, NULL, NULL));
}
