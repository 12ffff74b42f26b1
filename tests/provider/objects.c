/* Opening, binding and closing. */
#include <rdma/fi_collective.h>

#include "provider/suite.h"

static void an_object_in_use_refuses_to_close_and_still_works(void **state)
{
	struct endpoint *a, *b;
	char *in;

	open_pair(NULL, &a, &b);
	in = post_receive(b, LARGE, 1);
	assert_int_equal(fi_close(&b->fabric->fid), -FI_EBUSY);
	assert_int_equal(fi_close(&b->domain->fid), -FI_EBUSY);
	assert_int_equal(fi_close(&b->av->fid), -FI_EBUSY);
	assert_int_equal(fi_close(&b->tx->fid), -FI_EBUSY);
	assert_int_equal(fi_close(&b->rx->fid), -FI_EBUSY);
	send_and_wait(a, LARGE, 1);
	expect_message(b, in, LARGE, 1);
	transfer(b, a, TINY, 2);

	assert_ok(fi_close(&b->ep->fid));
	b->ep = NULL;
	assert_int_equal(fi_close(&b->domain->fid), -FI_EBUSY);
	assert_int_equal(fi_close(&b->fabric->fid), -FI_EBUSY);
}

static void an_endpoint_works_only_once_bound_and_enabled(void **state)
{
	struct endpoint *owner = endpoint_open(NULL);
	struct fid_ep *ep;

	endpoint_insert(owner, &owner->name);
	assert_ok(fi_endpoint(owner->domain, owner->info, &ep, NULL));
	assert_int_equal(fi_inject(ep, "", 1, owner->peer), -FI_EOPBADSTATE);
	assert_int_equal(fi_trecv(ep, NULL, 0, NULL, FI_ADDR_UNSPEC, 0, 0, NULL), -FI_EOPBADSTATE);
	assert_ok(fi_ep_bind(ep, &owner->rx->fid, FI_TRANSMIT | FI_RECV));
	assert_true(fi_ep_bind(ep, &owner->tx->fid, FI_TRANSMIT) < 0);
	assert_true(fi_ep_bind(ep, &owner->domain->fid, 0) < 0);
	assert_int_equal(fi_enable(ep), -FI_ENOAV);
	progress();
	assert_ok(fi_ep_bind(ep, &owner->av->fid, 0));
	assert_ok(fi_enable(ep));
	assert_true(fi_ep_bind(ep, &owner->av->fid, 0) < 0);
	assert_ok(fi_close(&ep->fid));
}

static void an_endpoint_needs_a_completion_queue(void **state)
{
	struct endpoint *owner = endpoint_open(NULL);
	struct fid_ep *ep;

	assert_ok(fi_endpoint(owner->domain, owner->info, &ep, NULL));
	assert_ok(fi_ep_bind(ep, &owner->av->fid, 0));
	assert_int_equal(fi_enable(ep), -FI_ENOCQ);
	assert_ok(fi_close(&ep->fid));
}

static void endpoints_share_a_queue_and_an_address_vector(void **state)
{
	struct endpoint *a = endpoint_open(NULL), b = *a;

	assert_ok(fi_endpoint(a->domain, a->info, &b.ep, NULL));
	assert_ok(fi_ep_bind(b.ep, &a->av->fid, 0));
	assert_ok(fi_ep_bind(b.ep, &a->rx->fid, FI_TRANSMIT | FI_RECV));
	assert_ok(fi_enable(b.ep));
	assert_ok(fi_getname(&b.ep->fid, b.name.bytes, &b.name.len));
	b.peer = endpoint_insert(a, &a->name);
	endpoint_insert(a, &b.name);

	for (size_t path = 0; path < PATHS; path++) {
		size_t len = path_lengths[path];
		char *in = post_receive_from(a, a->peer, len, path, 0);

		transfer(a, &b, len, path);
		post_send(&b, len, path, 0);
		expect_many_done(a->rx, 2);
		expect_payload(in, len, path);
	}
	assert_ok(fi_close(&b.ep->fid));
	expect_nothing(a->rx);
}

static void closing_drops_unfinished_operations_silently(void **state)
{
	struct endpoint *a, *b;
	char *in, *claim = blank_new(1);

	open_pair(NULL, &a, &b);
	for (size_t path = 0; path < PATHS; path++) {
		post_send(a, path_lengths[path], 1, FI_MATCH_COMPLETE);
		post_send(b, path_lengths[path], 1, FI_MATCH_COMPLETE);
	}
	await_arrival(a, b);
	assert_ok(try_receive(b, b->peer, claim, 0, 1, 0, FI_PEEK | FI_CLAIM));
	expect_done(b->rx, claim);
	in = post_receive(b, SMALL, 2);
	a->paused = true;
	post_send(a, SMALL, 2, FI_MATCH_COMPLETE);

	assert_ok(fi_close(&b->ep->fid));
	b->ep = NULL;
	expect_nothing(b->tx);
	expect_nothing(b->rx);
	expect_blank(in, SMALL);

	/* The other side learns that its sends will never be matched. */
	for (size_t i = 0; i < PATHS + 1; i++)
		assert_int_not_equal(await_event(a->tx).entry.err, 0);
}

static void unsupported_calls_say_so(void **state)
{
	struct endpoint *self = endpoint_open(NULL);
	struct fi_av_set_attr set_attr = { 0 };
	struct fid_av_set *set;
	struct fid_mc *group;
	struct fid_cq *cq;
	size_t value, len = sizeof(value);

	assert_int_equal(fi_join(self->ep, self->name.bytes, 0, &group, NULL), -FI_ENOSYS);
	assert_int_equal(fi_barrier(self->ep, 0, NULL), -FI_ENOSYS);
	assert_int_equal(fi_av_set(self->av, &set_attr, &set, NULL), -FI_ENOSYS);
	assert_int_equal(fi_control(&self->ep->fid, 9999, NULL), -FI_ENOSYS);
	assert_int_equal(fi_getopt(&self->ep->fid, FI_OPT_ENDPOINT, 9999, &value, &len),
			 -FI_ENOPROTOOPT);
	assert_true(fi_cq_open(self->domain, &(struct fi_cq_attr){ .format = 99 }, &cq, NULL) < 0);
}

int object_tests(void)
{
	const struct CMUnitTest tests[] = {
		TEST(an_object_in_use_refuses_to_close_and_still_works),
		TEST(an_endpoint_works_only_once_bound_and_enabled),
		TEST(an_endpoint_needs_a_completion_queue),
		TEST(endpoints_share_a_queue_and_an_address_vector),
		TEST(closing_drops_unfinished_operations_silently),
		TEST(unsupported_calls_say_so),
	};

	return cmocka_run_group_tests_name("objects", tests, NULL, NULL);
}
