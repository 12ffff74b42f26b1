/* Closing under a peer that has stopped half way through a copy to or from a shared region. */
#include <dlfcn.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/sys.h"
#include "provider/one_sided.h"

enum {
	TRAP_AT = 64 * CLT_KIB, /* in the half of a message that its sender copies */
	OPERANDS = 512,
	LONG_WAIT = 6000, /* turns of a millisecond, which the test makes pass at once */
};

enum deed {
	SEND,
	LONG_WRITE,
	SHORT_WRITE,
	ADD,
	READ
};

static enum deed deed;
static bool has_rseq;
static char *trap;

static void stop_at_the_trap(int signal)
{
	raise(SIGSTOP);
	mprotect(trap, 1, PROT_READ | PROT_WRITE);
}

static int refuse_rseq(const char *call)
{
	return strcmp(call, "rseq") ? 0 : ENOSYS;
}

static void copy_into_the_trap(struct process *parent)
{
	struct endpoint *self = open_towards(parent, &one_sided);
	char *buf = shared_new(LARGE);

	payload_fill(buf, LARGE, 1);
	region_open(self, buf, 1, ANY_ACCESS, KEY);
	map_each_other(self, parent, false);
	if (!has_rseq)
		clt_fault_hook = refuse_rseq;
	trap = buf + TRAP_AT;
	sigaction(SIGSEGV, &(struct sigaction){ .sa_handler = stop_at_the_trap }, NULL);
	assert_ok(mprotect(trap, 1, PROT_NONE));
	cue(parent);
	if (deed == LONG_WRITE) {
		assert_int_equal(!write_and_wait(self, buf, LARGE, 0, KEY), !has_rseq);
	} else if (deed == SHORT_WRITE) {
		assert_ok(write_and_wait(self, trap - SMALL / 2, SMALL, 0, KEY));
	} else if (deed == ADD) {
		POST(fi_atomic(self->ep, trap - OPERANDS / 2 * sizeof(uint64_t), OPERANDS, NULL,
			       self->peer, 0, KEY, FI_UINT64, FI_SUM, buf));
		expect_done(self->tx, buf);
	} else if (deed == READ) {
		assert_int_equal(read_and_wait(self, buf, LARGE, 0, KEY), FI_EKEYREJECTED);
	} else {
		POST(try_send(self, buf, LARGE, 1, 0));
		await_event(self->tx);
	}
}

static struct process *child;
static struct endpoint *self;
static struct fid_mr *mr;
static char *memory;
static unsigned turns;
static int signal_at_last;

static int count_turns(const char *call)
{
	if (strcmp(call, "poll(NULL, 0, 1)") != 0 || turns == LONG_WAIT)
		return 0;
	if (++turns == LONG_WAIT)
		kill(child->pid, signal_at_last);
	return EINTR;
}

/* Our half would be all of the message, if we made progress before the sender had begun. */
static void receive_with_help(void)
{
	struct patience patience = { 0 };

	for (;; keep_waiting(&patience, "the offer")) {
		assert_ok(try_receive(self, FI_ADDR_UNSPEC, memory, 0, 1, 0, FI_PEEK));
		if (!await_event(self->rx).entry.err)
			break;
	}
	assert_ok(try_receive(self, FI_ADDR_UNSPEC, memory, LARGE, 1, 0, 0));
}

/* Returns with the child stopped in its copy. A close that waits long has it sent the signal. */
static void stop_child_in(enum deed its_deed, bool with_rseq)
{
	int status;

	deed = its_deed;
	has_rseq = with_rseq;
	link_on_first_use(NULL);
	child = child_start(copy_into_the_trap);
	self = open_towards(child, &one_sided);
	memory = shared_new(LARGE);
	mr = region_open(self, memory, LARGE, ANY_ACCESS, KEY);
	map_each_other(self, child, true);
	await_cue(child);
	if (deed == SEND)
		receive_with_help();
	assert_int_equal(waitpid(child->pid, &status, WUNTRACED), child->pid);
	assert_true(WIFSTOPPED(status));
	turns = 0;
	signal_at_last = SIGCONT;
	clt_fault_hook = count_turns;
}

static void expect_memory_to_stay_ours(void)
{
	blank_fill(memory, LARGE);
	child_resume(child);
	child_finish(child);
	expect_blank(memory, LARGE);
}

static void require_rseq(void)
{
	const unsigned *size = dlsym(RTLD_DEFAULT, "__rseq_size");

#ifndef __x86_64__
	size = NULL;
#endif
	if (!size || !*size)
		skip();
}

static void a_stopped_sender_neither_delays_a_close_nor_writes_after_it(void **state)
{
	require_rseq();
	require_direct_reads();
	stop_child_in(SEND, true);
	endpoint_close(self);
	expect_memory_to_stay_ours();
	assert_true(turns < LONG_WAIT);
}

static void a_stopped_long_write_neither_delays_a_close_nor_goes_on_after_it(void **state)
{
	require_rseq();
	require_direct_reads();
	stop_child_in(LONG_WRITE, true);
	region_close(self, mr);
	expect_memory_to_stay_ours();
	assert_true(turns < LONG_WAIT);
}

static void a_stopped_sender_finishes_a_message_that_is_still_wanted(void **state)
{
	stop_child_in(SEND, true);
	child_resume(child);
	expect_message(self, memory, LARGE, 1);
	child_finish(child);
}

static void a_stopped_sender_without_rseq_is_waited_for(void **state)
{
	stop_child_in(SEND, false);
	endpoint_close(self);
	expect_memory_to_stay_ours();
}

static void a_stopped_update_ends_before_its_region_closes(void **state)
{
	for (enum deed update = LONG_WRITE; update <= ADD; update++) {
		stop_child_in(update, update != LONG_WRITE);
		region_close(self, region_open(self, memory, LARGE, ANY_ACCESS, OTHER_KEY));
		assert_int_equal(turns, 0);
		region_close(self, mr);
		expect_memory_to_stay_ours();
		clean_up(NULL);
	}
}

/* The region could not find the writer afterwards. */
static void a_stopped_update_ends_before_its_endpoint_closes(void **state)
{
	stop_child_in(SHORT_WRITE, true);
	assert_ok(fi_close(&self->ep->fid));
	self->ep = NULL;
	region_close(self, mr);
	expect_memory_to_stay_ours();
}

static void a_stopped_writers_death_ends_the_wait(void **state)
{
	stop_child_in(ADD, true);
	signal_at_last = SIGKILL;
	region_close(self, mr);
	assert_int_equal(turns, LONG_WAIT);
}

static void a_stopped_read_fails_if_its_region_closes(void **state)
{
	stop_child_in(READ, true);
	region_close(self, mr);
	assert_int_equal(turns, 0);
	expect_memory_to_stay_ours();
}

int writer_tests(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_stopped_sender_neither_delays_a_close_nor_writes_after_it),
		TEST(a_stopped_long_write_neither_delays_a_close_nor_goes_on_after_it),
		TEST(a_stopped_sender_finishes_a_message_that_is_still_wanted),
		TEST(a_stopped_sender_without_rseq_is_waited_for),
		TEST(a_stopped_update_ends_before_its_region_closes),
		TEST(a_stopped_update_ends_before_its_endpoint_closes),
		TEST(a_stopped_writers_death_ends_the_wait),
		TEST(a_stopped_read_fails_if_its_region_closes),
	};

	return cmocka_run_group_tests_name("writers", tests, NULL, NULL);
}
