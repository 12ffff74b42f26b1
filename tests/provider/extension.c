/* Tunables and statistics, through rdma/fi_ext_cleat.h. */
#include "provider/suite.h"

static void a_tunable_holds_for_later_endpoints_and_shows_in_the_statistics(void **state)
{
	struct endpoint *before, *after, *peer = endpoint_open(NULL);
	struct fi_cleat_ops *ops = extension_of(peer);
	uint64_t value;

	setenv("FI_CLEAT_EAGER_SIZE", "128k", 1);
	before = endpoint_open(NULL);
	assert_ok(ops->get_tunable(before->domain, FI_CLEAT_EAGER_SIZE, &value));
	assert_int_equal(value, 128 * CLT_KIB);
	assert_ok(ops->set_tunable(before->domain, FI_CLEAT_EAGER_SIZE, INJECT_LIMIT));
	after = endpoint_open(&(struct options){ .beside = before });
	after->peer = endpoint_insert(before, &peer->name);
	transfer(before, peer, MEDIUM, 1);
	transfer(after, peer, MEDIUM, 1);
	assert_int_equal(read_stat(before, &before->ep->fid, "offered"), 0);
	assert_int_equal(read_stat(after, &after->ep->fid, "offered"), 1);
	assert_int_equal(read_stat(after, &after->domain->fid, "sent"), 2);
	assert_ok(ops->flush_cache(before->domain));
}

static void each_tunable_reads_back_and_has_a_range(void **state)
{
	struct endpoint *self = endpoint_open(NULL);
	struct fi_cleat_ops *ops = extension_of(self);
	const uint64_t values[] = { 5000, 77, FI_CLEAT_COPY_DIRECT, 3 };
	uint64_t value;
	void *unknown;

	for (unsigned i = 0; i < CLT_COUNT(values); i++) {
		assert_ok(ops->set_tunable(self->domain, i, values[i]));
		assert_int_equal(ops->set_tunable(self->domain, i, UINT64_MAX), -FI_EINVAL);
	}
	for (unsigned i = 0; i < CLT_COUNT(values); i++) {
		assert_ok(ops->get_tunable(self->domain, i, &value));
		assert_int_equal(value, values[i]);
	}
	assert_int_equal(ops->set_tunable(self->domain, 99, 0), -FI_ENOPROTOOPT);
	assert_int_equal(ops->get_tunable(NULL, FI_CLEAT_COPY, &value), -FI_EINVAL);
	assert_int_equal(ops->read_stats(&self->av->fid, NULL, 0), -FI_EINVAL);
	assert_int_equal(fi_open_ops(&self->domain->fid, "other", 0, &unknown, NULL), -FI_ENOSYS);
}

static uint64_t links_of_a_silent_pair(void)
{
	struct endpoint *a, *b;
	uint64_t links;

	open_pair(NULL, &a, &b);
	progress();
	links = read_stat(a, &a->ep->fid, "links") + read_stat(b, &b->ep->fid, "links");
	transfer(a, b, TINY, 1);
	transfer(b, a, TINY, 1);
	return links;
}

static void a_small_job_links_before_its_first_message(void **state)
{
	assert_in_range(links_of_a_silent_pair(), 1, 2);
	link_on_first_use(state);
	assert_int_equal(links_of_a_silent_pair(), 0);
}

int extension_tests(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_tunable_holds_for_later_endpoints_and_shows_in_the_statistics),
		TEST(each_tunable_reads_back_and_has_a_range),
		TEST(a_small_job_links_before_its_first_message),
	};

	return cmocka_run_group_tests_name("extension", tests, NULL, NULL);
}
