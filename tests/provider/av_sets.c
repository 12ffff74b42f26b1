/* Address vector sets, what the provider says of collectives, and the calls that it refuses. */
#include "provider/suite.h"
#include "support/group.h"

enum {
	MEMBERS = 5
};

static const struct options collective = { .caps = FI_COLLECTIVE };
static struct endpoint *members[MEMBERS];

/* They share a vector, so that one set serves them all. */
static void open_members(void)
{
	for (unsigned i = 0; i < MEMBERS; i++) {
		members[i] = endpoint_open(&(struct options){ .caps = FI_COLLECTIVE,
							      .beside = i ? members[0] : NULL });
		endpoint_insert(members[i], &members[i]->name);
	}
}

static int try_set(struct fi_av_set_attr attr, struct fid_av_set **set)
{
	return fi_av_set(members[0]->av, &attr, set, NULL);
}

static struct fid_av_set *set_of(const char *digits)
{
	struct fid_av_set *set;

	assert_ok(try_set((struct fi_av_set_attr){ .start_addr = FI_ADDR_NOTAVAIL,
						   .end_addr = FI_ADDR_NOTAVAIL },
			  &set));
	while (*digits)
		assert_ok(fi_av_set_insert(set, (fi_addr_t)(*digits++ - '0')));
	return set;
}

static int try_join(struct endpoint *self, fi_addr_t parent, struct fid_av_set *set, uint64_t flags)
{
	return fi_join_collective(self->ep, parent, set, flags, self->groups, self->groups);
}

/* An allgather shows who is in the set, and in which order. It closes the set. */
static void expect_set(struct fid_av_set *set, const char *digits)
{
	char gathered[MEMBERS][MEMBERS + 1] = { "" };
	fi_addr_t addr;

	assert_ok(fi_av_set_addr(set, &addr));
	for (unsigned i = 0; i < MEMBERS; i++)
		assert_int_equal(try_join(members[i], addr, set, 0),
				 strchr(digits, (int)('0' + i)) ? 0 : -FI_EINVAL);
	for (const char *digit = digits; *digit; digit++) {
		struct endpoint *self = members[*digit - '0'];

		assert_ok(group_await_join(self, 0));
		assert_ok(fi_allgather(self->ep, digit, 1, NULL, gathered[*digit - '0'], NULL,
				       fi_mc_addr(self->groups[0]), FI_INT8, 0, NULL));
	}
	for (const char *digit = digits; *digit; digit++) {
		expect_done(members[*digit - '0']->tx, NULL);
		assert_string_equal(gathered[*digit - '0'], digits);
		group_close(members[*digit - '0'], 0);
	}
	assert_ok(fi_close(&set->fid));
}

static void expect_combined(int (*combine)(struct fid_av_set *, const struct fid_av_set *),
			    const char *left, const char *right, const char *result)
{
	struct fid_av_set *set = set_of(left), *other = right ? set_of(right) : set;

	assert_ok(combine(set, other));
	if (right)
		assert_ok(fi_close(&other->fid));
	expect_set(set, result);
}

static void sets_keep_their_order(void **state)
{
	struct fid_av_set *set;
	fi_addr_t hole = 3;

	open_members();
	expect_combined(fi_av_set_union, "30", "401", "3041");
	expect_combined(fi_av_set_intersect, "4210", "034", "40");
	expect_combined(fi_av_set_diff, "4210", "23", "410");
	expect_combined(fi_av_set_union, "21", NULL, "21");
	expect_combined(fi_av_set_diff, "21", NULL, "");
	set = set_of("3102");
	assert_ok(fi_av_set_remove(set, 1));
	assert_ok(fi_av_set_insert(set, 1));
	expect_set(set, "3021");
	assert_ok(try_set((struct fi_av_set_attr){ .count = 2,
						   .start_addr = 1,
						   .end_addr = 4,
						   .stride = 2,
						   .flags = FI_ALLGATHER_SET },
			  &set));
	expect_set(set, "13");
	assert_ok(fi_av_remove(members[0]->av, &hole, 1, 0));
	assert_ok(try_set((struct fi_av_set_attr){ .flags = FI_UNIVERSE }, &set));
	expect_set(set, "0124");
	assert_ok(try_set(
		(struct fi_av_set_attr){ .start_addr = 2, .end_addr = UINT64_MAX - 1, .stride = 1 },
		&set));
	expect_set(set, "24");
	assert_ok(try_set(
		(struct fi_av_set_attr){ .start_addr = 1, .end_addr = 4, .stride = UINT64_MAX },
		&set));
	expect_set(set, "1");
}

static void bad_sets_and_joins_are_refused(void **state)
{
	struct endpoint *stranger = endpoint_open(&collective), *self;
	struct fid_av_set *set, *foreign;
	struct fid_ep *bare;
	struct fid_mc *mc;

	open_members();
	self = members[0];
	assert_int_equal(fi_av_set(self->av, NULL, &set, NULL), -FI_EINVAL);
	assert_int_equal(
		try_set((struct fi_av_set_attr){ .start_addr = 0, .end_addr = 3, .stride = 0 },
			&set),
		-FI_EINVAL);
	assert_int_equal(
		try_set((struct fi_av_set_attr){ .start_addr = 3, .end_addr = 1, .stride = 1 },
			&set),
		-FI_EINVAL);
	assert_int_equal(try_set(
				 (struct fi_av_set_attr){
					 .count = 3, .start_addr = 0, .end_addr = 3, .stride = 1 },
				 &set),
			 -FI_EINVAL);
	assert_int_equal(try_set((struct fi_av_set_attr){ .flags = FI_SEND }, &set), -FI_EBADFLAGS);
	assert_int_equal(try_set((struct fi_av_set_attr){ .comm_key_size = 8 }, &set), -FI_ENOSYS);
	set = set_of("01");
	assert_int_equal(fi_av_set_insert(set, 1), -FI_EINVAL);
	assert_int_equal(fi_av_set_insert(set, MEMBERS), -FI_EINVAL);
	assert_int_equal(fi_av_set_remove(set, 2), -FI_EINVAL);
	assert_ok(fi_av_set(stranger->av, &(struct fi_av_set_attr){ .flags = FI_UNIVERSE },
			    &foreign, NULL));
	assert_int_equal(fi_av_set_union(set, foreign), -FI_EINVAL);
	assert_int_equal(try_join(self, FI_ADDR_NOTAVAIL, foreign, 0), -FI_EINVAL);
	assert_ok(fi_close(&foreign->fid));
	assert_int_equal(try_join(self, FI_ADDR_NOTAVAIL, NULL, 0), -FI_EINVAL);
	assert_int_equal(try_join(self, FI_ADDR_NOTAVAIL, set, FI_INJECT), -FI_EBADFLAGS);

	assert_ok(fi_endpoint(self->domain, self->info, &bare, NULL));
	assert_int_equal(fi_join_collective(bare, FI_ADDR_NOTAVAIL, set, 0, &mc, NULL),
			 -FI_EOPBADSTATE);
	assert_int_equal(fi_barrier(bare, 0, NULL), -FI_EOPBADSTATE);
	assert_ok(fi_ep_bind(bare, &self->av->fid, 0));
	assert_ok(fi_ep_bind(bare, &self->tx->fid, FI_TRANSMIT | FI_RECV));
	assert_ok(fi_enable(bare));
	assert_int_equal(fi_join_collective(bare, FI_ADDR_NOTAVAIL, set, 0, &mc, NULL), -FI_ENOEQ);
	assert_ok(fi_close(&bare->fid));

	assert_ok(fi_av_set_insert(set, endpoint_insert(self, &members[1]->name)));
	assert_int_equal(try_join(self, FI_ADDR_NOTAVAIL, set, 0), -FI_EINVAL);
	assert_ok(fi_close(&set->fid));
}

static void sets_in_different_orders_fail_the_join(void **state)
{
	open_members();
	for (unsigned i = 0; i < 2; i++) {
		struct fid_av_set *set = set_of(i ? "10" : "01");

		assert_ok(try_join(members[i], FI_ADDR_NOTAVAIL, set, 0));
		assert_ok(fi_close(&set->fid));
	}
	assert_int_equal(group_await_join(members[0], 0), FI_EINVAL);
	assert_int_equal(group_await_join(members[1], 0), FI_EINVAL);
}

static void an_outsider_may_take_part_in_forming_a_subgroup(void **state)
{
	struct fid_av_set *set;

	open_members();
	for (unsigned i = 0; i < MEMBERS; i++)
		group_start_join(members[i], 1);
	set = set_of("12");
	for (unsigned i = 0; i < MEMBERS; i++) {
		assert_ok(group_await_join(members[i], 1));
		assert_ok(try_join(members[i], fi_mc_addr(members[i]->groups[1]), set, 0));
	}
	assert_ok(fi_close(&set->fid));
	for (unsigned i = 0; i < MEMBERS; i++) {
		assert_ok(group_await_join(members[i], 0));
		assert_int_equal(
			fi_barrier(members[i]->ep, fi_mc_addr(members[i]->groups[0]), NULL),
			i == 1 || i == 2 ? 0 : -FI_EINVAL);
	}
	expect_done(members[1]->tx, NULL);
}

static void bad_calls_are_refused(void **state)
{
	struct endpoint *a = endpoint_open(&collective), *b = endpoint_open(&collective);
	static double x[INJECT_LIMIT];
	fi_addr_t group;

	for (unsigned i = 0; i < 4; i++)
		endpoint_insert(i % 2 ? b : a, i / 2 ? &b->name : &a->name);
	group_start_join(a, 0);
	group = fi_mc_addr(a->groups[0]);
	assert_int_equal(fi_barrier(a->ep, group, NULL), -FI_EOPBADSTATE);
	group_start_join(b, 0);
	assert_ok(group_await_join(a, 0));
	assert_int_equal(fi_barrier(a->ep, 1, NULL), -FI_EINVAL);
	assert_int_equal(fi_barrier(a->ep, FI_ADDR_NOTAVAIL, NULL), -FI_EINVAL);
	assert_int_equal(fi_barrier2(a->ep, group, FI_FENCE, NULL), -FI_EBADFLAGS);
	/* This input overlaps the result, but is not the member's own piece of it. */
	assert_int_equal(
		fi_allgather(a->ep, (char *)x + 1, 2, NULL, x, NULL, group, FI_UINT8, 0, NULL),
		-FI_EINVAL);
	assert_int_equal(fi_broadcast(a->ep, x, 1, NULL, group, 2, FI_DOUBLE, 0, NULL), -FI_EINVAL);
	assert_int_equal(fi_broadcast(a->ep, NULL, 1, NULL, group, 1, FI_DOUBLE, 0, NULL),
			 -FI_EINVAL);
	assert_int_equal(fi_broadcast(a->ep, x, 1, NULL, group, 0, FI_VOID, 0, NULL),
			 -FI_EOPNOTSUPP);
	assert_int_equal(fi_broadcast(a->ep, x, SIZE_MAX / 4, NULL, group, 0, FI_DOUBLE, 0, NULL),
			 -FI_EMSGSIZE);
	assert_int_equal(
		fi_broadcast(a->ep, x, CLT_COUNT(x), NULL, group, 0, FI_DOUBLE, FI_INJECT, NULL),
		-FI_EMSGSIZE);
	assert_int_equal(
		fi_allreduce(a->ep, x, 1, NULL, x, NULL, group, FI_DOUBLE, FI_BOR, 0, NULL),
		-FI_EOPNOTSUPP);
	assert_int_equal(fi_close(&a->ep->fid), -FI_EBUSY);
	expect_nothing(a->tx);
	group_close(a, 0);
	assert_int_equal(fi_barrier(a->ep, group, NULL), -FI_EINVAL);
}

static void queries_name_what_works(void **state)
{
	struct fid_domain *domain = endpoint_open(&collective)->domain;
	struct fi_collective_attr attr = { .op = FI_NOOP, .datatype = FI_VOID };

	assert_ok(fi_query_collective(domain, FI_BARRIER, &attr, 0));
	assert_int_equal(attr.max_members, 1024);
	for (int kind = FI_BROADCAST; kind <= FI_GATHER; kind++) {
		bool reduces =
			kind == FI_ALLREDUCE || kind == FI_REDUCE || kind == FI_REDUCE_SCATTER;

		attr = (struct fi_collective_attr){ .op = FI_MAX, .datatype = FI_LONG_DOUBLE };
		assert_ok(fi_query_collective(domain, kind, &attr, 0));
		assert_int_equal(attr.datatype_attr.size, sizeof(long double));
		assert_true(attr.datatype_attr.count > UINT32_MAX);
		attr.op = FI_NOOP;
		assert_int_equal(fi_query_collective(domain, kind, &attr, 0),
				 reduces ? -FI_EOPNOTSUPP : 0);
		attr = (struct fi_collective_attr){ .op = FI_SUM, .datatype = FI_VOID };
		assert_int_equal(fi_query_collective(domain, kind, &attr, 0), -FI_EOPNOTSUPP);
	}
	assert_int_equal(fi_query_collective(domain, FI_GATHER + 1, &attr, 0), -FI_EOPNOTSUPP);
	assert_int_equal(fi_query_collective(domain, FI_BARRIER, NULL, 0), -FI_EINVAL);
	assert_int_equal(fi_query_collective(endpoint_open(NULL)->domain, FI_BARRIER, &attr, 0),
			 -FI_ENOSYS);
}

/* Gives how many entries have collectives. */
static unsigned count_offers(uint64_t caps, enum fi_ep_type type, size_t rx_contexts)
{
	struct fi_info *hints = default_hints(), *infos = NULL;
	unsigned count = 0;

	hints->caps = caps;
	hints->ep_attr->type = type;
	hints->ep_attr->rx_ctx_cnt = rx_contexts;
	fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &infos);
	for (const struct fi_info *info = infos; info; info = info->next)
		count += !!((info->caps | info->tx_attr->caps | info->rx_attr->caps) &
			    FI_COLLECTIVE);
	fi_freeinfo(hints);
	fi_freeinfo(infos);
	return count;
}

static void collectives_are_offered_only_on_request(void **state)
{
	assert_int_equal(count_offers(0, FI_EP_UNSPEC, 0), 0);
	assert_int_equal(count_offers(FI_MSG | FI_ATOMIC, FI_EP_RDM, 0), 0);
	assert_int_equal(count_offers(FI_COLLECTIVE, FI_EP_UNSPEC, 0), 2);
	assert_int_equal(count_offers(FI_COLLECTIVE, FI_EP_MSG, 0), 0);
	assert_int_equal(count_offers(FI_COLLECTIVE, FI_EP_RDM, 2), 0);
	assert_int_equal(count_offers(FI_COLLECTIVE, FI_EP_RDM, FI_SHARED_CONTEXT), 0);
}

int av_set_tests(void)
{
	const struct CMUnitTest tests[] = {
		TEST(sets_keep_their_order),
		TEST(bad_sets_and_joins_are_refused),
		TEST(sets_in_different_orders_fail_the_join),
		TEST(an_outsider_may_take_part_in_forming_a_subgroup),
		TEST(bad_calls_are_refused),
		TEST(queries_name_what_works),
		TEST(collectives_are_offered_only_on_request),
	};

	return cmocka_run_group_tests_name("av_sets", tests, NULL, NULL);
}
