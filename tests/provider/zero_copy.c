/* Accesses and messages whose memory lies in shared regions. */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cleat/events.h>

#include "base/sys.h"
#include "events/arch.h"
#include "provider/one_sided.h"
#include "support/syscalls.h"

static void lend_and_sleep(struct process *parent)
{
	struct endpoint *self = open_towards(parent, &one_sided);
	char *target = shared_new(LARGE);

	region_open(self, target, LARGE, ANY_ACCESS, KEY);
	self->paused = true;
	cue(parent);
	await_cue(parent);
	expect_payload(target, LARGE, PATHS - 1);
}

/* With cross-process reads refused, only the mapping can serve. */
static void access_a_stopped_target(struct process *parent)
{
	struct process *child = child_start(lend_and_sleep);
	struct endpoint *self = open_towards(child, &one_sided);
	char *in = blank_new(LARGE);
	uint64_t old, zero = 0;

	refuse_syscall(SYS_process_vm_readv, EPERM);
	await_cue(child);
	assert_ok(write_and_wait(self, &zero, sizeof(zero), 0, KEY));
	child_stop(child);
	for (uint64_t i = 0; i < 2000; i++) {
		assert_ok(fetch_and_wait(self, FI_SUM, 1, &old, 0, KEY));
		assert_int_equal(old, i);
	}
	for (size_t path = 0; path < PATHS; path++) {
		size_t len = path_lengths[path];

		assert_ok(write_and_wait(self, payload_new(len, path), len, 0, KEY));
		assert_ok(read_and_wait(self, in, len, 0, KEY));
		expect_payload(in, len, path);
	}
	child_resume(child);
	cue(child);
	child_finish(child);
}

static void accesses_need_no_help_from_the_target(void **state)
{
	child_finish(child_start(access_a_stopped_target));
}

static void one_registration_serves_every_user_of_the_pages(void **state)
{
	struct cleat_shared *first = shared_open(LARGE), *second;
	struct endpoint *a, *b;

	assert_ok(cleat_shared_attach(cleat_shared_cookie(first), -1, &second));
	open_pair(&one_sided, &a, &b);
	region_open(b, cleat_shared_base(second), LARGE, ANY_ACCESS, KEY);
	b->paused = true;
	assert_ok(write_and_wait(a, payload_new(LARGE, 1), LARGE, 0, KEY));
	expect_payload(cleat_shared_base(first), LARGE, 1);
	cleat_shared_release(first);
	cleat_shared_release(second);
}

enum {
	SPAN = 64 * 1024,
	ANONYMOUS = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED,
	WRITABLE = PROT_READ | PROT_WRITE,
};

enum way {
	RELEASED,
	UNMAPPED,
	MAPPED_OVER,
	MOVED,
	MAPPED_OVER_INLINE,
	WAYS
};

/* Leaves private pages at the region's address, unless another thread has taken that meanwhile. */
static bool replace_pages(struct cleat_shared **region, enum way way)
{
	char *base = cleat_shared_base(*region), *elsewhere, *mapped;
	int flags = ANONYMOUS;

	if (way == MAPPED_OVER_INLINE) {
		assert_int_equal(RAW_SYSCALL(SYS_mmap, (long)base, SPAN, WRITABLE, ANONYMOUS, -1),
				 (long)base);
		return true;
	}
	if (way == RELEASED) {
		cleat_shared_release(*region);
		*region = NULL;
	} else if (way == UNMAPPED) {
		assert_ok(munmap(base, SPAN));
	} else if (way == MOVED) {
		elsewhere = mmap(NULL, SPAN, WRITABLE, ANONYMOUS & ~MAP_FIXED, -1, 0);
		assert_ptr_equal(mremap(base, SPAN, SPAN, MREMAP_MAYMOVE | MREMAP_FIXED, elsewhere),
				 elsewhere);
		assert_ok(munmap(elsewhere, SPAN));
	}
	if (way != MAPPED_OVER)
		flags = (ANONYMOUS & ~MAP_FIXED) | MAP_FIXED_NOREPLACE;
	mapped = mmap(base, SPAN, WRITABLE, flags, -1, 0);
	if (mapped == MAP_FAILED && errno == EEXIST)
		return false;
	assert_ptr_equal(mapped, base);
	return true;
}

static bool try_replacement(struct endpoint *a, struct endpoint *b, enum way way)
{
	struct cleat_shared *region = shared_open(SPAN), *old;
	char *base = cleat_shared_base(region), *out = payload_new(TINY, 1);
	struct fid_mr *mr = region_open(b, base, SPAN, ANY_ACCESS, KEY);
	bool replaced;

	assert_ok(cleat_shared_attach(cleat_shared_cookie(region), -1, &old));
	b->paused = true;
	assert_ok(write_and_wait(a, payload_new(TINY, 2), TINY, 0, KEY));
	replaced = replace_pages(&region, way);
	if (replaced)
		post_write(a, out, TINY, 0, KEY);
	b->paused = false;
	if (replaced) {
		expect_done(a->tx, out);
		expect_payload(base, TINY, 1);
	}
	expect_payload(cleat_shared_base(old), TINY, 2);
	region_close(b, mr);
	cleat_shared_release(region);
	cleat_shared_release(old);
	if (replaced)
		assert_ok(munmap(base, SPAN));
	return replaced;
}

static void check_replacement(struct endpoint *a, struct endpoint *b, enum way way)
{
	for (int tries = 1; !try_replacement(a, b, way); tries++)
		assert_true(tries < 10);
}

static void no_key_leads_to_pages_that_have_left_its_address(void **state)
{
	struct cleat_events_report sight;
	struct endpoint *a, *b;

	shared_new(1);
	assert_ok(cleat_events_test(&sight));
	open_pair(&one_sided, &a, &b);
	for (enum way way = 0; way < MAPPED_OVER_INLINE; way++)
		check_replacement(a, b, way);
	if (!(sight.sources & CLEAT_SOURCE_KERNEL) || SANITIZED)
		return;
	/* The access races with the kernel's report. */
	for (int i = 0; i < 100; i++)
		check_replacement(a, b, MAPPED_OVER_INLINE);
}

static struct endpoint *writer;
static char *replaced, *written;

/* As a signal handler might, under the monitor's lock. The kernel reports nothing of SHM_REMAP. */
static int replace_and_write(const char *call)
{
	int id;

	if (strcmp(call, "QUERY_MAPPING") != 0)
		return 0;
	clt_fault_hook = NULL;
	id = shmget(IPC_PRIVATE, SPAN, 0600);
	assert_ptr_equal(shmat(id, replaced, SHM_REMAP), replaced);
	assert_ok(shmctl(id, IPC_RMID, NULL));
	post_write(writer, written, TINY, 0, KEY);
	return 0;
}

static void a_change_that_cannot_be_recorded_yet_keeps_peers_out(void **state)
{
	struct cleat_events_report sight;
	struct cleat_shared *other;
	struct endpoint *owner;

	replaced = shared_new(SPAN);
	assert_ok(cleat_events_test(&sight));
	if (!(sight.sources & CLEAT_SOURCE_HOOKS) || SANITIZED)
		skip();
	written = payload_new(TINY, 1);
	open_pair(&one_sided, &writer, &owner);
	region_open(owner, replaced, SPAN, ANY_ACCESS, KEY);
	assert_ok(write_and_wait(writer, payload_new(TINY, 2), TINY, 0, KEY));
	/* What is left of a region is looked up under the lock. */
	other = shared_open(SPAN);
	assert_ok(munmap(cleat_shared_base(other), SPAN));
	clt_fault_hook = replace_and_write;
	cleat_shared_release(other);
	expect_done(writer->tx, written);
	expect_payload(replaced, TINY, 1);
	assert_ok(shmdt(replaced));
}

static size_t shared_mappings(void)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	size_t count = 0;
	char line[512];

	while (fgets(line, sizeof(line), maps))
		count += strstr(line, "cleat-shared") || strstr(line, "cleat-exports");
	fclose(maps);
	return count;
}

static void an_idle_peer_lets_go_of_a_released_region(void **state)
{
	struct cleat_shared *regions[] = { shared_open(TINY), shared_open(TINY) };
	struct patience patience = { 0 };
	struct endpoint *a, *b;

	open_pair(&one_sided, &a, &b);
	for (size_t i = 0; i < 2; i++) {
		region_open(b, cleat_shared_base(regions[i]), TINY, ANY_ACCESS, i);
		assert_ok(write_and_wait(a, "", 1, 0, i));
	}
	/* Each end maps the ledger and what is left of the regions. */
	assert_int_equal(shared_mappings(), 6);
	cleat_shared_release(regions[0]);
	while (shared_mappings() != 4)
		keep_waiting(&patience, "a region to be unmapped");
	cleat_shared_release(regions[1]);
	while (shared_mappings())
		keep_waiting(&patience, "the ledger to be unmapped");
}

/* The receive finds its offer waiting. If helped, the sender then gets one turn. */
static void pass(struct endpoint *a, struct endpoint *b, char *out, char *in, size_t room,
		 bool helped)
{
	static uint64_t tag;

	payload_fill(out, LARGE, ++tag);
	blank_fill(in, LARGE);
	POST(try_send(a, out, LARGE, tag, 0));
	await_arrival(a, b);
	assert_ok(try_receive(b, FI_ADDR_UNSPEC, in, room, tag, 0, 0));
	if (helped)
		fi_cq_read(a->rx, NULL, 0);
	a->paused = true;
	expect_error(b->rx, in, room < LARGE ? FI_ETRUNC : 0);
	expect_payload(in, room, tag);
	/* A request that was withdrawn is still in the sender's ring. */
	blank_fill(in, room);
	a->paused = false;
	expect_done(a->tx, out);
	expect_blank(in, LARGE + GUARD);
}

/* A message does not wait for a region to be mapped, so a read at each end sees to that. */
static void messages_are_copied_once_by_whichever_ends_are_there(void **state)
{
	char *out = shared_new(LARGE), *in = shared_new(LARGE + 3) + 3;
	struct stats sender, receiver;
	struct endpoint *a, *b;

	setenv("FI_CLEAT_STATS", "on", 1);
	open_pair(&one_sided, &a, &b);
	region_open(a, out, 1, ANY_ACCESS, KEY);
	region_open(b, in, 1, ANY_ACCESS, KEY);
	assert_ok(read_and_wait(a, blank_new(1), 1, 0, KEY));
	assert_ok(read_and_wait(b, blank_new(1), 1, 0, KEY));
	pass(a, b, out, in, LARGE, true);
	pass(a, b, out, in, LARGE, false);
	pass(a, b, out, in, MEDIUM, true);
	pass(a, b, out, blank_new(LARGE), LARGE, true);
	sender = endpoint_close_with_stats(a);
	receiver = endpoint_close_with_stats(b);
	assert_int_equal(stat_of(&receiver, "staged_bytes") + stat_of(&receiver, "direct_bytes"),
			 0);
	assert_in_range(stat_of(&sender, "mapped_bytes"), (LARGE + MEDIUM) / 2,
			(LARGE + MEDIUM) / 2 + 512);
	assert_int_equal(stat_of(&sender, "mapped_bytes") + stat_of(&receiver, "mapped_bytes"),
			 3 * LARGE + MEDIUM + 2);
}

static struct process *receiver;
static char *guarded;

static void pause_in_the_copy(int signal)
{
	cue(receiver);
	usleep(100000);
	mprotect(guarded, LARGE, WRITABLE);
}

static void send_and_place_slowly(struct process *parent)
{
	struct endpoint *self = open_towards(parent, &one_sided);

	receiver = parent;
	guarded = shared_new(LARGE);
	payload_fill(guarded, LARGE, 1);
	region_open(self, guarded, 1, ANY_ACCESS, KEY);
	map_each_other(self, parent, false);
	sigaction(SIGSEGV, &(struct sigaction){ .sa_handler = pause_in_the_copy }, NULL);
	assert_ok(mprotect(guarded, LARGE, PROT_NONE));
	POST(try_send(self, guarded, LARGE, 1, 0));
	await_event(self->tx);
}

static void a_sender_places_nothing_once_the_receiver_has_closed(void **state)
{
	struct process *child = child_start(send_and_place_slowly);
	struct endpoint *self = open_towards(child, &one_sided);
	struct patience patience = { 0 };
	char *in = shared_new(LARGE);
	int context;

	region_open(self, in, 1, ANY_ACCESS, KEY);
	map_each_other(self, child, true);
	for (;; keep_waiting(&patience, "the offer")) {
		assert_ok(try_receive(self, FI_ADDR_UNSPEC, &context, 0, 1, 0, FI_PEEK));
		if (!await_event(self->rx).entry.err)
			break;
	}
	self->paused = true;
	assert_ok(try_receive(self, FI_ADDR_UNSPEC, in, LARGE, 1, 0, 0));
	await_cue(child);
	endpoint_close(self);
	blank_fill(in, LARGE);
	child_finish(child);
	expect_blank(in, LARGE);
}

enum {
	WINDOW = 8,
	WINDOWS = 20
};

static void exchange_shared(struct process *other)
{
	struct endpoint *self = open_towards(other, NULL);
	char *out = shared_new(WINDOW * LARGE), *in = shared_new(WINDOW * LARGE);

	for (uint64_t tag = 0; tag < WINDOW * WINDOWS; tag += WINDOW) {
		for (size_t i = 0; i < WINDOW; i++) {
			payload_fill(out + i * LARGE, LARGE, tag + i);
			POST(try_receive(self, FI_ADDR_UNSPEC, in + i * LARGE, LARGE, tag + i, 0,
					 0));
			POST(try_send(self, out + i * LARGE, LARGE, tag + i, 0));
		}
		expect_many_done(self->rx, WINDOW);
		for (size_t i = 0; i < WINDOW; i++)
			expect_payload(in + i * LARGE, LARGE, tag + i);
		expect_many_done(self->tx, WINDOW);
	}
	cue(other);
	await_cue(other);
}

static void streams_between_shared_regions_cross(void **state)
{
	struct process *child = child_start(exchange_shared);

	exchange_shared(child);
	child_finish(child);
}

enum {
	UPDATERS = 8,
	UPDATES = SANITIZED ? 100 : 400
};

static unsigned updater;

/* The low half counts additions. In the high half, each updater clears and sets a bit of its own.
 */
static void update_the_word(struct process *parent)
{
	struct endpoint *self = endpoint_open(&one_sided);
	uint64_t key = updater % 2 ? KEY : OTHER_KEY, one = 1, bit = (uint64_t)1 << (32 + updater);
	uint64_t old, guess, raised;
	struct name name;

	hear(parent, &name, sizeof(name));
	endpoint_insert(self, &name);
	assert_ok(fetch_and_wait(self, FI_BXOR, bit, &old, 0, key));
	cue(parent);
	await_cue(parent);
	for (int i = 0; i < UPDATES; i++) {
		POST(fi_inject_atomic(self->ep, &one, 1, self->peer, 0, key, FI_UINT64, FI_SUM));
		POST(fi_inject_atomic(self->ep, &bit, 1, self->peer, 0, key, FI_INT64, FI_BXOR));
		assert_ok(fetch_and_wait(self, FI_SUM, 1, &old, 0, key));
		assert_false(old & bit);
		/* A swap through frames may lose every race, so a failed one becomes an addition.
		 */
		guess = old + 1;
		raised = guess + 1;
		POST(fi_compare_atomic(self->ep, &raised, 1, NULL, &guess, NULL, &old, NULL,
				       self->peer, 0, key, FI_UINT64, FI_CSWAP, NULL));
		expect_done(self->tx, NULL);
		if (old != guess)
			assert_ok(fetch_and_wait(self, FI_SUM, 1, &old, 0, key));
		assert_ok(fetch_and_wait(self, FI_BOR, bit, &old, 0, key));
		assert_false(old & bit);
		/* Those with the mapping would otherwise finish before the others had begun. */
		if (i % 4 == 0)
			assert_ok(fetch_and_wait(self, FI_ATOMIC_READ, 0, &old, 0, OTHER_KEY));
	}
}

/* The second key's address is the program's own mapping of the same page, so it takes frames. */
static void eight_processes_on_both_paths_lose_no_update(void **state)
{
	int memfd = memfd_create("word", MFD_CLOEXEC | MFD_ALLOW_SEALING);
	struct process *children[UPDATERS];
	struct cleat_shared *region;
	struct endpoint *self;
	struct stats stats;
	uint64_t *word;

	for (updater = 0; updater < UPDATERS; updater++)
		children[updater] = child_start(update_the_word);
	setenv("FI_CLEAT_STATS", "on", 1);
	self = endpoint_open(&one_sided);
	assert_ok(ftruncate(memfd, sizeof(*word)));
	assert_ok(cleat_shared_adopt(memfd, &region));
	word = mmap(NULL, sizeof(*word), WRITABLE, MAP_SHARED, memfd, 0);
	region_open(self, cleat_shared_base(region), sizeof(*word), ANY_ACCESS, KEY);
	region_open(self, word, sizeof(*word), ANY_ACCESS, OTHER_KEY);
	for (size_t i = 0; i < UPDATERS; i++) {
		tell(children[i], &self->name, sizeof(self->name));
		await_cue(children[i]);
	}
	for (size_t i = 0; i < UPDATERS; i++)
		cue(children[i]);
	for (size_t i = 0; i < UPDATERS; i++)
		child_finish(children[i]);
	assert_int_equal(*word, (uint64_t)0xff << 32 | 3 * UPDATERS * UPDATES);
	stats = endpoint_close_with_stats(self);
	/* Half of the updaters sent all of their five or six operations a round, and half none. */
	assert_in_range(stat_of(&stats, "served"), UPDATES * (5 * 4 + 2),
			UPDATES * (6 * 4 + 2) + 4);
	cleat_shared_release(region);
	assert_ok(munmap(word, sizeof(*word)));
	close(memfd);
}

int zero_copy_tests(void)
{
	const struct CMUnitTest tests[] = {
		TEST(accesses_need_no_help_from_the_target),
		TEST(one_registration_serves_every_user_of_the_pages),
		TEST(no_key_leads_to_pages_that_have_left_its_address),
		TEST(a_change_that_cannot_be_recorded_yet_keeps_peers_out),
		TEST(an_idle_peer_lets_go_of_a_released_region),
		TEST(messages_are_copied_once_by_whichever_ends_are_there),
		TEST_UNLINKED(a_sender_places_nothing_once_the_receiver_has_closed),
		TEST(streams_between_shared_regions_cross),
		TEST(eight_processes_on_both_paths_lose_no_update),
	};

	return cmocka_run_group_tests_name("zero copy", tests, NULL, NULL);
}
