/* Rings and staging with no transport or engine, in states that a job takes long to reach. */
#include <errno.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "link/validate.h"
#include "support/test.h"

enum {
	KIND = FRAME_GROW + 1,
	STAMPS = 1 << 15 /* after so many frames a stamp comes again */
};

/* The writer is the iface's. */
static struct pair {
	struct link writer, reader;
} first, second;

static struct iface iface;

static struct memory {
	struct segment segment;
	struct link_shm shm[2];
} * memory;

static void tell_reader(struct link *link)
{
	link->rx.own->closed = 1;
}

static void open_pair(struct pair *pair, struct link_shm *shm)
{
	static const struct link_ops ops = { .close = tell_reader };

	*pair = (struct pair){ .writer = { .iface = &iface, .ops = &ops, .open = true },
			       .reader.rx.segment = (const char *)&memory->segment };
	pair->writer.caps = pair->reader.caps = LINK_SHARES_MEMORY;
	link_init(&pair->writer, shm, 0);
	link_init(&pair->reader, shm, 1);
	LIST_INSERT_HEAD(&iface.by_bell[0], &pair->writer, node);
}

static int set_up(void **state)
{
	memory = mmap(NULL, sizeof(*memory), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		      0);
	assert_ptr_not_equal(memory, MAP_FAILED);
	memset(&iface, 0, sizeof(iface));
	staging_init(&iface.staging, &memory->segment);
	open_pair(&first, &memory->shm[0]);
	open_pair(&second, &memory->shm[1]);
	return 0;
}

static int tear_down(void **state)
{
	iface_validate(&iface);
	return munmap(memory, sizeof(*memory));
}

static bool try_write(struct pair *pair, char byte, size_t len)
{
	if (!link_reserve(&pair->writer, 1, len > frame_room(0) ? len : 0))
		return false;
	memset(link_payload(&pair->writer, 0, len), byte, len);
	link_publish(&pair->writer, KIND, 0, 0, len);
	return true;
}

/* Gives the number of frames, which must all begin with the byte. */
static size_t read_all(struct pair *pair, char byte)
{
	struct link *link = &pair->reader;
	struct arrival arrival;
	size_t count = 0;

	for (; link_peek(link, &arrival); link_consume(link)) {
		if (arrival.head.kind == FRAME_GROW) {
			assert_true(link_follow(link, arrival.head.flags));
			continue;
		}
		assert_memory_equal(link_arrival_payload(link, &arrival, 0), &byte, 1);
		count++;
	}
	link_give_credit(link);
	return count;
}

/* Until the iface has no more room to give. */
static size_t fill(struct pair *pair, char byte, size_t len)
{
	size_t count = 0;

	while (try_write(pair, byte, len))
		count++;
	return count;
}

static void a_link_that_shrinks_gives_no_old_frame_again(void **state)
{
	/* A burst leaves the first ring in its first lap, with frame 0 still in it. */
	size_t count = fill(&first, 'a', 1);

	assert_int_equal(read_all(&first, 'a'), count);
	/* The frame that announces the move is the last before the first frame's stamp returns. */
	while (first.writer.tx.sequence < STAMPS - 1) {
		assert_true(try_write(&first, 'a', 1));
		assert_int_equal(read_all(&first, 'a'), 1);
	}
	assert_true(first.writer.tx.level > 1);
	iface.ring_bytes += SIZE_MAX / 2; /* as if other links had spent the budget */
	for (int look = 0; look < 2; look++) {
		iface.next_shrink_ns = 0;
		fill(&second, 'b', 1);
	}
	iface.ring_bytes -= SIZE_MAX / 2;
	assert_int_equal(first.writer.tx.level, 0);
	assert_int_equal(first.writer.tx.sequence, STAMPS);
	assert_int_equal(read_all(&first, 'a'), 0);
	assert_true(try_write(&first, 'c', 1));
	assert_int_equal(read_all(&first, 'c'), 1);
}

static void a_closed_link_gives_its_rings_back_to_the_budget(void **state)
{
	fill(&first, 'a', 1);
	assert_true(iface.ring_bytes > 0);
	iface_close_link(&first.writer);
	assert_int_equal(iface.ring_bytes, 0);
}

static void blocks_that_a_peer_may_still_read_go_to_no_other_link(void **state)
{
	size_t count = fill(&first, 'a', BLOCK_SIZE);

	iface_close_link(&first.writer);
	assert_true(fill(&second, 'b', BLOCK_SIZE) > 0);
	assert_int_equal(read_all(&first, 'a'), count);
	assert_true(count > 0);
}

static void the_unread_blocks_of_a_peer_that_has_gone_are_free_again(void **state)
{
	fill(&first, 'a', BLOCK_SIZE);
	assert_true(iface.staging.free_count < BLOCK_COUNT);
	first.writer.lost = ECONNRESET;
	iface_close_link(&first.writer);
	assert_int_equal(iface.staging.free_count, BLOCK_COUNT);
}

static void the_validator_catches_a_leaked_block(void **state)
{
	char line[256] = "";
	int output[2], status;
	pid_t child;

	if (!CLT_CHECKS)
		skip();
	fill(&first, 'a', BLOCK_SIZE);
	iface_validate(&iface);
	assert_int_equal(pipe(output), 0);
	child = fork();
	if (!child) {
		setrlimit(RLIMIT_CORE, &(struct rlimit){ 0 });
		dup2(output[1], STDERR_FILENO);
		STAILQ_REMOVE_HEAD(&first.writer.tx.staging.blocks, node);
		first.writer.tx.staging.held--;
		iface_validate(&iface);
		_exit(0);
	}
	close(output[1]);
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT);
	assert_true(read(output[0], line, sizeof(line) - 1) > 0);
	assert_non_null(strstr(line, "retired == BLOCK_COUNT"));
	close(output[0]);
}

#define TEST(function) cmocka_unit_test_setup_teardown(function, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_link_that_shrinks_gives_no_old_frame_again),
		TEST(a_closed_link_gives_its_rings_back_to_the_budget),
		TEST(blocks_that_a_peer_may_still_read_go_to_no_other_link),
		TEST(the_unread_blocks_of_a_peer_that_has_gone_are_free_again),
		TEST(the_validator_catches_a_leaked_block),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
