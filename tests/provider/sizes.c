/* Messages of every length, and receives that are too short for them. */
#include <sys/mman.h>
#include <unistd.h>

#include "provider/suite.h"

/* Both buffers start at odd addresses. */
static void check_length(struct endpoint *a, struct endpoint *b, size_t len, size_t room,
			 bool unexpected)
{
	size_t kept = clt_min(len, room), skew = 1 + len % 7;
	char *out = blank_new(len + 3) + 3, *in = blank_new(room + skew) + skew;
	struct fi_cq_err_entry entry;

	payload_fill(out, len, len);
	POST(try_send(a, out, len, len, FI_REMOTE_CQ_DATA));
	if (unexpected)
		await_arrival(a, b);
	POST(try_receive(b, b->peer, in, room, len, 0, 0));
	expect_done(a->tx, out);
	blank_fill(out, len);

	entry = expect_error(b->rx, in, len > room ? FI_ETRUNC : 0).entry;
	assert_int_equal(entry.flags, FI_RECV | FI_TAGGED | FI_REMOTE_CQ_DATA);
	assert_int_equal(entry.len, kept);
	assert_int_equal(entry.olen, len - kept);
	assert_int_equal(entry.tag, len);
	assert_int_equal(entry.data, ~len);
	expect_blank(in - skew, skew);
	expect_payload(in, kept, len);
	expect_blank(in + kept, room - kept + GUARD);
	free_buffers();
}

static void check_both_orders(struct endpoint *a, struct endpoint *b, size_t len, size_t room)
{
	check_length(a, b, len, room, false);
	check_length(a, b, len, room, true);
}

static void every_short_length_arrives(void **state)
{
	struct endpoint *a, *b;

	open_pair(NULL, &a, &b);
	for (size_t len = 0; len <= INJECT_LIMIT + 130; len++)
		check_both_orders(a, b, len, len);
}

/* A threshold is a round number, less at most a header. */
static void check_round_lengths(size_t first, size_t last)
{
	static const int offsets[] = { -65, -64, -63, -24, -1, 0, 1 };
	struct endpoint *a, *b;

	open_pair(NULL, &a, &b);
	for (size_t round = first; round <= last; round *= 2)
		for (size_t i = 0; i < CLT_COUNT(offsets); i++)
			check_both_orders(a, b, round + offsets[i], round + offsets[i]);
	check_both_orders(a, b, 5 * last + 12345, 6 * last);
}

static void check_default_thresholds(void)
{
	check_round_lengths(8 * CLT_KIB, 512 * CLT_KIB);
}

static void lengths_around_each_threshold_arrive(void **state)
{
	for_each_copy_mode(check_default_thresholds);
}

static void check_eager_size(const char *setting, size_t limit)
{
	struct endpoint *a, *b;
	struct stats stats;

	setenv("FI_CLEAT_EAGER_SIZE", setting, 1);
	check_round_lengths(limit / 2, limit);
	setenv("FI_CLEAT_STATS", "on", 1);
	open_pair(NULL, &a, &b);
	transfer(a, b, limit, 1);
	transfer(a, b, limit + 1, 2);
	stats = endpoint_close_with_stats(a);
	assert_int_equal(stat_of(&stats, "sent"), 2);
	assert_int_equal(stat_of(&stats, "offered"), 1);
	stats = endpoint_close_with_stats(b);
	assert_int_equal(stat_of(&stats, "received"), 2);
	clean_up(NULL);
}

static void the_eager_size_is_a_setting(void **state)
{
	check_eager_size("4096", INJECT_LIMIT);
	check_eager_size("256 KiB", 256 * CLT_KIB);
}

static void check_truncation(void)
{
	struct endpoint *a, *b;

	open_pair(NULL, &a, &b);
	for (size_t path = 0; path < PATHS; path++) {
		size_t len = path_lengths[path];

		check_both_orders(a, b, len, 0);
		check_both_orders(a, b, len, 1);
		check_both_orders(a, b, len, len / 2);
		check_both_orders(a, b, len, len - 1);
		check_both_orders(a, b, len, len);
	}
}

static void a_short_receive_is_filled_and_reports_the_rest(void **state)
{
	for_each_copy_mode(check_truncation);
}

/*
 * A huge buffer in little memory: its first and last windows are its own, and all between them
 * are the same pages. The last lies past 4 GiB, so an offset cut to 32 bits lands in the first.
 */
#define WINDOW (4 * CLT_MIB)
#define LAST_WINDOW ((size_t)1 << 32)
#define HUGE_LEN (LAST_WINDOW + WINDOW)

static const size_t distinct_windows[] = { 0, WINDOW, LAST_WINDOW };

static char *map_huge(void)
{
	const int access = PROT_READ | PROT_WRITE;
	char *buf =
		mmap(NULL, HUGE_LEN, access, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	int fd = memfd_create("window", 0);

	assert_ptr_not_equal(buf, MAP_FAILED);
	assert_ok(ftruncate(fd, WINDOW));
	for (char *at = buf + WINDOW; at < buf + LAST_WINDOW; at += WINDOW)
		assert_ptr_equal(
			mmap(at, WINDOW, access, MAP_SHARED | MAP_FIXED | MAP_POPULATE, fd, 0), at);
	close(fd);
	return buf;
}

static void a_message_past_4_gib_arrives(void **state)
{
	static const char *const modes[] = { "staged", "direct" };
	char *out, *in;

	/* A sanitizer's shadow of the buffers would be real memory. */
	if (SANITIZED)
		skip();
	out = map_huge();
	in = map_huge();
	for (size_t mode = 0; mode < CLT_COUNT(modes); mode++) {
		struct endpoint *a, *b;

		setenv("FI_CLEAT_COPY", modes[mode], 1);
		open_pair(NULL, &a, &b);
		for (size_t i = 0; i < CLT_COUNT(distinct_windows); i++)
			payload_fill(out + distinct_windows[i], WINDOW, 10 * mode + i);
		POST(try_send(a, out, HUGE_LEN, 1, 0));
		POST(try_receive(b, b->peer, in, HUGE_LEN, 1, 0, 0));
		assert_int_equal(expect_done(b->rx, in).entry.len, HUGE_LEN);
		expect_done(a->tx, out);
		for (size_t i = 0; i < CLT_COUNT(distinct_windows); i++)
			expect_payload(in + distinct_windows[i], WINDOW, 10 * mode + i);
	}
	munmap(out, HUGE_LEN);
	munmap(in, HUGE_LEN);
}

int size_tests(void)
{
	const struct CMUnitTest tests[] = {
		TEST(every_short_length_arrives),
		TEST(lengths_around_each_threshold_arrive),
		TEST(the_eager_size_is_a_setting),
		TEST(a_short_receive_is_filled_and_reports_the_rest),
		TEST(a_message_past_4_gib_arrives),
	};

	return cmocka_run_group_tests_name("sizes", tests, NULL, NULL);
}
