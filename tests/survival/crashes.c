/* Seeded runs in which a peer is killed at a random moment. CLEAT_TEST_SEED picks one run. */
#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/sys.h"
#include "survival/suite.h"

enum {
	MOST_MESSAGES = 2000,
	MOST_OPERATIONS = 2 * MOST_MESSAGES,
	WINDOW = 6,
	REGION_LEN = LARGE,
	SUM_AT = (2 * REGION_LEN + 7) / 8 * 8, /* after a part to read and a part to write */
	HANDSHAKE_CALLS = 24,
	LIMIT_NS = 100000000,
};

enum moment {
	IN_HANDSHAKE,
	IN_RING_WRITE,
	IN_LARGE_TRANSFER,
	IN_RMA,
	IN_ATOMIC,
	ASLEEP,
	WITH_CHILD_ALIVE,
	MOMENTS
};

enum kind {
	SEND,
	WRITE,
	READ,
	ADD,
	RECEIVE
};

/* What both ends do at each moment, in turn. The victim is killed within so many microseconds. */
static const struct scene {
	size_t longest, messages, within_us;
	unsigned kinds;
} scenes[MOMENTS] = {
	[IN_HANDSHAKE] = { SMALL, 4, 300, 1 << SEND },
	[IN_RING_WRITE] = { 200, MOST_MESSAGES, 1000, 1 << SEND },
	[IN_LARGE_TRANSFER] = { CLT_MIB, 12, 3000, 1 << SEND },
	[IN_RMA] = { REGION_LEN, 40, 3000, 1 << WRITE | 1 << READ },
	[IN_ATOMIC] = { TINY, MOST_MESSAGES, 1000, 1 << ADD },
	[ASLEEP] = { 2 * MEDIUM, 6, 5000, 1 << SEND | 1 << READ },
	[WITH_CHILD_ALIVE] = { 2 * MEDIUM, 60, 2000,
			       1 << SEND | 1 << WRITE | 1 << READ | 1 << ADD },
};

struct operation {
	enum kind kind;
	size_t len;
	uint64_t tag, started_at;
	char *buf;
	bool ended, succeeded;
};

/* One end's view of a run. */
struct party {
	struct endpoint *self;
	char *region;
	uint64_t seed;
	size_t started, posted, pending[2]; /* on the queue for sends, and on that for receives */
	size_t count;
	struct operation operations[MOST_OPERATIONS];
};

/* The victim writes this as it goes. */
static struct ledger {
	_Atomic uint64_t dies_at, adds_begun, adds_done, longest_write;
	atomic_bool completed[MOST_MESSAGES];
} * ledger;

static struct {
	uint64_t seed;
	const struct scene *scene;
	unsigned port;        /* the victim's, in runs where it is named by one */
	bool by_port, shares; /* its long buffers and its region lie in shared regions */
	uint64_t slowest_ns;  /* to end an operation, from the death or from its start */
} run;

static atomic_long calls_left;
static struct party party;

static size_t length_of(uint64_t tag)
{
	return 1 + clt_mix(run.seed * MOST_MESSAGES + tag) % run.scene->longest;
}

static enum kind kind_of(uint64_t tag)
{
	uint64_t seed = clt_mix(run.seed) + tag * 64;
	enum kind kind;

	do
		kind = draw(&seed, RECEIVE);
	while (!(run.scene->kinds >> kind & 1));
	return kind;
}

static char *buffer_new(size_t len)
{
	return run.shares && len > MEDIUM ? shared_new(len) : blank_new(len);
}

static void party_open(struct endpoint *self)
{
	party.self = self;
	party.seed = run.seed;
	party.started = party.posted = party.count = party.pending[0] = party.pending[1] = 0;
	party.region = buffer_new(SUM_AT + sizeof(uint64_t));
	payload_fill(party.region, REGION_LEN, KEY);
	memset(party.region + SUM_AT, 0, sizeof(uint64_t));
}

static struct fid_mr *party_register(void)
{
	return region_open(party.self, party.region, SUM_AT + sizeof(uint64_t), ANY_ACCESS, KEY);
}

static ssize_t try_start(struct operation *op)
{
	static const uint64_t one = 1, levels[] = { 0, 0, FI_DELIVERY_COMPLETE, FI_MATCH_COMPLETE };
	struct endpoint *self = party.self;
	struct iovec iov = { op->buf, op->len };
	struct fi_msg_tagged msg = { &iov, NULL, 1, self->peer, op->tag, .context = op };

	switch (op->kind) {
	case SEND: /* between hosts, only FI_TRANSMIT_COMPLETE says that a message has left */
		return fi_tsendmsg(self->ep, &msg,
				   levels[draw(&party.seed, CLT_COUNT(levels))] |
					   (peers_are_remote() ? FI_TRANSMIT_COMPLETE : 0));
	case WRITE:
		return fi_write(self->ep, op->buf, op->len, NULL, self->peer, REGION_LEN, KEY, op);
	case READ:
		return fi_read(self->ep, op->buf, op->len, NULL, self->peer, 0, KEY, op);
	case ADD:
		return fi_fetch_atomic(self->ep, &one, 1, NULL, op->buf, NULL, self->peer, SUM_AT,
				       KEY, FI_UINT64, FI_SUM, op);
	default:
		return fi_trecvmsg(self->ep, &msg, 0);
	}
}

static void start(enum kind kind, uint64_t tag)
{
	struct operation *op = &party.operations[party.count++];

	*op = (struct operation){ kind, kind == ADD ? sizeof(uint64_t) : length_of(tag),
				  .tag = tag };
	op->buf = buffer_new(op->len);
	if (kind == SEND || kind == WRITE)
		payload_fill(op->buf, op->len, kind == SEND ? tag : KEY);
	op->started_at = clt_now_ns();
	POST(try_start(op));
	party.pending[kind == RECEIVE]++;
}

static void post_receives(size_t window)
{
	for (; party.posted < run.scene->messages && party.pending[1] < window; party.posted++)
		if (kind_of(party.posted) == SEND)
			start(RECEIVE, party.posted);
}

/* The buffer is blanked, so that a later write to it shows. */
static struct operation *finish(const struct event *event)
{
	struct operation *op = event->entry.op_context;
	uint64_t now = clt_now_ns(), since = clt_max(op->started_at, ledger->dies_at);

	if (ledger->dies_at && now > since)
		run.slowest_ns = clt_max(run.slowest_ns, now - since);
	assert_false(op->ended);
	op->ended = true;
	op->succeeded = !event->entry.err;
	party.pending[op->kind == RECEIVE]--;
	if (op->succeeded && op->kind == RECEIVE)
		assert_int_equal(event->entry.len, op->len);
	if (op->succeeded && (op->kind == RECEIVE || op->kind == READ))
		expect_payload(op->buf, op->len, op->kind == READ ? KEY : op->tag);
	blank_fill(op->buf, op->len);
	return op;
}

/* Keeps both windows full. Gives an operation that has ended, or NULL. */
static struct operation *take_turn(bool sleeps)
{
	struct event event;

	post_receives(WINDOW);
	if (party.started < run.scene->messages && party.pending[0] < WINDOW) {
		start(kind_of(party.started), party.started);
		party.started++;
	} else if (sleeps && party.pending[0] + party.pending[1]) {
		event = sleep_until_event(party.pending[0] ? party.self->tx : party.self->rx);
		return finish(&event);
	}
	return poll_event(party.self->tx, &event) || poll_event(party.self->rx, &event)
		       ? finish(&event)
		       : NULL;
}

static int die_at_a_call(const char *call)
{
	if (!calls_left--) {
		ledger->dies_at = clt_now_ns();
		kill(getpid(), SIGKILL);
	}
	return 0;
}

static void set_time_of_death(void)
{
	struct sigevent kills = { .sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL };
	uint64_t seed = ~run.seed, at = clt_now_ns() + draw(&seed, run.scene->within_us * 1000);
	struct itimerspec when = { .it_value = { (time_t)(at / 1000000000), at % 1000000000 } };
	timer_t timer;

	ledger->dies_at = at;
	assert_ok(timer_create(CLOCK_MONOTONIC, &kills, &timer));
	assert_ok(timer_settime(timer, TIMER_ABSTIME, &when, NULL));
	calls_left = (long)draw(&seed, HANDSHAKE_CALLS);
	if (run.scene == &scenes[IN_HANDSHAKE])
		clt_fault_hook = die_at_a_call;
}

/* It stays until the survivor closes the victim's socket. */
static void leave_a_child(const struct process *parent)
{
	if (fork() == 0) {
		poll(&(struct pollfd){ .fd = parent->socket, .events = POLLRDHUP }, 1, -1);
		_exit(0);
	}
}

static struct endpoint *open_victim(void)
{
	return run.by_port ? open_on_port(run.port) : endpoint_open(&everything);
}

static void be_victim(struct process *parent)
{
	struct name name;

	party_open(open_victim());
	party_register();
	tell(parent, &party.self->name, sizeof(name));
	hear(parent, &name, sizeof(name));
	endpoint_insert(party.self, &name);
	/* A port that has never answered counts as one that has yet to start. */
	if (run.by_port || run.scene != &scenes[IN_HANDSHAKE])
		send_and_wait(party.self, 0, MARKER_TAG);
	/* Between hosts, a child keeps the inner provider's sockets until FI_CLEAT_TIMEOUT. */
	if (run.scene == &scenes[WITH_CHILD_ALIVE] && !peers_are_remote())
		leave_a_child(parent);
	set_time_of_death();
	for (;;) {
		struct operation *op;

		ledger->adds_begun = party.started + 1;
		op = take_turn(run.scene == &scenes[ASLEEP]);
		if (!op && run.scene == &scenes[ASLEEP] && party.started == run.scene->messages &&
		    !party.pending[0] && !party.pending[1])
			sleep_until_event(party.self->rx);
		if (!op)
			continue;
		assert_true(op->succeeded);
		ledger->completed[op->tag] |= op->kind == SEND;
		ledger->adds_done += op->kind == ADD;
		if (op->kind == WRITE && op->len > ledger->longest_write)
			ledger->longest_write = op->len;
	}
}

static bool has_died(const struct process *victim)
{
	siginfo_t info = { 0 };

	assert_ok(waitid(P_PID, victim->pid, &info, WEXITED | WNOHANG | WNOWAIT));
	if (info.si_pid && info.si_status != SIGKILL)
		fail_msg("run %ju: the victim ended with status %d", (uintmax_t)run.seed,
			 info.si_status);
	return info.si_pid;
}

static void outlive(const struct process *victim)
{
	struct patience patience = { 0 };
	bool sleeps = run.scene == &scenes[ASLEEP];

	while (!has_died(victim))
		for (int turn = 0; turn < 20; turn++)
			if (!take_turn(sleeps))
				keep_waiting(&patience, "the victim to die");
	/* All that the victim may have sent is now asked for, and nothing new is sent. */
	party.started = run.scene->messages;
	post_receives(SIZE_MAX);
	while (party.pending[0] + party.pending[1])
		if (!take_turn(sleeps))
			keep_waiting(&patience, "operations to end");
}

static size_t check_outcome(void)
{
	size_t failures = 0;
	uint64_t sum;

	for (const struct operation *op = party.operations; op < party.operations + party.count;
	     op++) {
		if (op->kind == RECEIVE && ledger->completed[op->tag] && !op->succeeded)
			fail_msg("run %ju lost message %ju", (uintmax_t)run.seed,
				 (uintmax_t)op->tag);
		expect_blank(op->buf, op->len + GUARD);
		failures += !op->succeeded;
	}
	memcpy(&sum, party.region + SUM_AT, sizeof(sum));
	assert_in_range(sum, ledger->adds_done, ledger->adds_begun);
	expect_payload(party.region, REGION_LEN, KEY);
	expect_payload(party.region + REGION_LEN, ledger->longest_write, KEY);
	return failures;
}

static void restart(struct process *parent)
{
	struct endpoint *self = open_victim();
	struct name name;

	tell(parent, &self->name, sizeof(name));
	hear(parent, &name, sizeof(name));
	endpoint_insert(self, &name);
	receive_and_check(self, SMALL, MARKER_TAG + 1);
	expect_done(self->tx, post_send(self, SMALL, MARKER_TAG + 2, FI_DELIVERY_COMPLETE));
}

static struct process *meet(struct endpoint *self, void (*body)(struct process *parent))
{
	struct process *child = peer_start(body);
	struct name name;

	hear(child, &name, sizeof(name));
	endpoint_insert(self, &name);
	tell(child, &self->name, sizeof(name));
	return child;
}

/* Whether no operation has told of the death. */
static bool all_succeeded(void)
{
	for (size_t i = 0; i < party.count; i++)
		if (!party.operations[i].succeeded)
			return false;
	return true;
}

/* If the victim left frames unread, the first send to its port then carries the error. */
static void talk_to_successor(struct endpoint *self)
{
	struct process *successor = meet(self, restart);
	int error;

	post_send(self, SMALL, MARKER_TAG + 1, FI_COMPLETION);
	error = await_event(self->tx).entry.err;
	if (error == FI_ECONNRESET && run.by_port && all_succeeded())
		send_and_wait(self, SMALL, MARKER_TAG + 1);
	else
		assert_ok(error);
	expect_message(self, post_receive_from(self, self->peer, SMALL, MARKER_TAG + 2, 0), SMALL,
		       MARKER_TAG + 2);
	child_finish(successor);
}

/* Its messages wait at the survivor while the victim dies. */
static void send_from(struct endpoint *bystander)
{
	for (size_t path = 0; path < PATHS; path++)
		post_send(bystander, path_lengths[path], MOST_MESSAGES + path, 0);
}

static void hear_from(struct endpoint *self, struct endpoint *bystander)
{
	for (size_t path = 0; path < PATHS; path++)
		receive_and_check(self, path_lengths[path], MOST_MESSAGES + path);
	expect_many_done(bystander->tx, PATHS);
}

/* Returns how many operations failed. */
static size_t run_once(struct endpoint *self, struct endpoint *bystander)
{
	struct process *victim;
	struct fid_mr *mr;
	size_t failures;

	memset(ledger, 0, sizeof(*ledger));
	send_from(bystander);
	party_open(self);
	mr = party_register();
	victim = meet(self, be_victim);
	if (run.by_port || run.scene != &scenes[IN_HANDSHAKE])
		receive_and_check(self, 0, MARKER_TAG);
	outlive(victim);
	hear_from(self, bystander);
	talk_to_successor(self);
	child_kill(victim);
	failures = check_outcome();
	region_close(self, mr);
	free_buffers();
	release_shared();
	return failures;
}

/* They have slept and shared once, since that opens descriptors which stay. */
static void open_survivors(struct endpoint *self[2], struct endpoint *bystander[2])
{
	struct endpoint *holder = open_on_port(0);
	struct fi_cq_tagged_entry entry;

	for (size_t by_port = 0; by_port < 2; by_port++) {
		self[by_port] = by_port ? open_on_port(0) : endpoint_open(&everything);
		bystander[by_port] = by_port ? open_on_port(0) : endpoint_open(&everything);
		endpoint_insert(bystander[by_port], &self[by_port]->name);
		transfer(bystander[by_port], self[by_port], TINY, 0);
		fi_cq_sread(self[by_port]->tx, &entry, 1, NULL, 1);
		fi_cq_sread(self[by_port]->rx, &entry, 1, NULL, 1);
	}
	shared_new(1);
	release_shared();
	run.port = port_of(holder);
	endpoint_close(holder);
}

static void a_peer_killed_at_any_moment_harms_no_one(void **state)
{
	const char *chosen = getenv("CLEAT_TEST_SEED");
	uint64_t first = chosen ? strtoull(chosen, NULL, 10) : 0;
	uint64_t runs = chosen ? 1 : is_full_run() ? 1000 : 3 * MOMENTS;
	struct endpoint *self[2], *bystander[2];
	struct footprint before;
	size_t failures = 0;

	ledger = mmap(NULL, sizeof(*ledger), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		      0);
	open_survivors(self, bystander);
	before = footprint_now();
	for (run.seed = first; run.seed < first + runs; run.seed++) {
		run.scene = &scenes[run.seed % MOMENTS];
		run.by_port = run.seed % 2 && !peers_are_remote();
		run.shares = run.seed % 3 == 0;
		failures += run_once(self[run.by_port], bystander[run.by_port]);
		if (!peers_are_remote())
			await_footprint(before);
	}
	await_footprint(before);
	munmap(ledger, sizeof(*ledger));
	print_message("%ju runs, %zu error completions; all ended within %.1f ms of the death\n",
		      (uintmax_t)runs, failures, (double)run.slowest_ns / 1e6);
	assert_true(chosen || failures > 0);
	/* The quick tests cannot count on a machine that is not overloaded. */
	if (is_full_run() && !SANITIZED && !peers_are_remote())
		assert_in_range(run.slowest_ns, 0, LIMIT_NS);
}

int crash_tests(void)
{
	const struct CMUnitTest tests[] = { TEST_UNLINKED(
		a_peer_killed_at_any_moment_harms_no_one) };

	return cmocka_run_group_tests_name("crashes", tests, NULL, NULL);
}
