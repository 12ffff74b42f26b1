/* What only an RDMA network brings. These run over soft-RoCE and the stand-ins. */
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "link/address.h"
#include "remote/stand_in/stand_in.h"
#include "remote/suite.h"
#include "support/syscalls.h"

enum {
	ONE_PACKET = 40000, /* which cxi sends only when the peer asks for it */
	REUSED = 64 * CLT_KIB,
	REUSES = 200,
	BEYOND_SEGMENTS = 128 * CLT_KIB + 1,
};

static void a_packet_that_waits_for_a_dead_peer_fails(void **state)
{
	struct process *victim, *other;
	struct endpoint *self;
	fi_addr_t bystander;
	char *buf;

	shorten_host_timeout();
	victim = child_on(AWAY, greet_and_idle);
	other = child_on(THIRD, stand_by);
	self = endpoint_open(NULL);
	bystander = meet(self, other);
	meet(self, victim);
	child_stop(victim);
	buf = post_send(self, ONE_PACKET, 1, FI_COMPLETION | FI_DELIVERY_COMPLETE);
	expect_nothing(self->tx);
	child_kill(victim);
	expect_loss(self->tx, buf, FI_ECONNRESET);
	/* By then the peer's address has left the inner provider. */
	for (int i = 0; i < 15; i++) {
		usleep(20000);
		progress();
	}
	check_bystander(self, other, bystander);
}

static void receive_in_part(struct process *parent)
{
	struct endpoint *self = open_towards(parent, NULL);
	char *buf = post_receive(self, STUCK, 1);

	greet(self);
	receive_and_check(self, 0, 2);
	expect_nothing(self->rx);
	cue(parent);
	idle_until_cue(parent);
	expect_loss(self->rx, buf, FI_ECONNRESET);
}

static void send_in_part(struct process *parent)
{
	struct endpoint *self = open_towards(parent, NULL);
	char *buf;

	greet(self);
	buf = post_send(self, STUCK, 1, FI_COMPLETION);
	POST(fi_tinject(self->ep, NULL, 0, self->peer, 2));
	idle_until_cue(parent);
	expect_nothing(self->tx);
	cue(parent);
	idle_until_cue(parent);
	expect_loss(self->tx, buf, FI_ECONNRESET);
}

/* The survivor closes its endpoint too. */
static void either_end_survives_a_death_in_mid_transfer(void **state)
{
	shorten_host_timeout();
	for (int victim = 0; victim < 2; victim++) {
		struct process *ends[2] = { child_on(HOME, send_in_part),
					    child_on(AWAY, receive_in_part) };

		swap_names(ends);
		await_cue(ends[1]);
		child_stop(ends[1]);
		cue(ends[0]);
		await_cue(ends[0]);
		child_kill(ends[victim]);
		if (victim == 0)
			child_resume(ends[1]);
		cue(ends[!victim]);
		child_finish(ends[!victim]);
	}
}

static void send_from_one_address(struct process *parent, int sharing)
{
	struct endpoint *self = open_towards(parent, NULL);
	char *buf = NULL;
	struct stats stats;

	greet(self);
	for (uint64_t tag = 0; tag < REUSES; tag++) {
		if (tag % (REUSES / 4) == 0)
			buf = mmap(buf, REUSED, PROT_READ | PROT_WRITE,
				   sharing | MAP_ANONYMOUS | (buf ? MAP_FIXED : 0), -1, 0);
		payload_fill(buf, REUSED, tag);
		POST(try_send(self, buf, REUSED, tag, FI_COMPLETION));
		expect_done(self->tx, buf);
	}
	await_cue(parent);
	stats = endpoint_close_with_stats(self);
	print_message("%d sends made %d registrations\n", REUSES,
		      (int)stat_of(&stats, "registration_misses"));
	fflush(stdout);
	assert_in_range(stat_of(&stats, "registration_misses"), !network_is("cxi"), 9);
	assert_int_equal(stat_of(&stats, "registration_hits"), 0);
}

static void send_without_userfaultfd(struct process *parent)
{
	refuse_syscall(SYS_userfaultfd, EPERM);
	send_from_one_address(parent, MAP_PRIVATE);
}

static void send_shared_memory(struct process *parent)
{
	send_from_one_address(parent, MAP_SHARED);
}

static void receive_from_one_address(size_t is_shared)
{
	struct process *child =
		child_on(AWAY, is_shared ? send_shared_memory : send_without_userfaultfd);
	struct endpoint *self = open_towards(child, NULL);

	greet(self);
	for (uint64_t tag = 0; tag < REUSES; tag++)
		receive_and_check(self, REUSED, tag);
	cue(child);
	child_finish(child);
	endpoint_close_with_stats(self);
}

static void a_buffer_that_cannot_be_retained_is_seldom_registered(void **state)
{
	setenv("FI_CLEAT_STATS", "on", 1);
	in_rounds(2, receive_from_one_address);
}

static void send_beyond_segments(struct process *parent)
{
	unsetenv("FI_CLEAT_STATS");
	send_and_wait(open_towards(parent, NULL), BEYOND_SEGMENTS, 1);
}

static void a_message_that_ofi_rxm_would_not_copy_is_a_bulk_transfer(void **state)
{
	struct endpoint *self;
	struct process *child;
	struct stats stats;

	setenv("FI_CLEAT_STATS", "on", 1);
	child = child_on(AWAY, send_beyond_segments);
	self = open_towards(child, NULL);
	receive_and_check(self, BEYOND_SEGMENTS, 1);
	child_finish(child);
	stats = endpoint_close_with_stats(self);
	assert_int_equal(stat_of(&stats, "direct_bytes"), BEYOND_SEGMENTS);
}

/* For a child. It stays on its processor, and the devices that it sees are only those added. */
static void empty_sysfs(void)
{
	cpu_set_t here;

	CPU_ZERO(&here);
	CPU_SET(sched_getcpu(), &here);
	assert_ok(sched_setaffinity(0, sizeof(here), &here));
	assert_ok(unshare(CLONE_NEWNS));
	assert_ok(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
	assert_ok(mount("none", "/sys/class", "tmpfs", 0, NULL));
	unsetenv("FI_CLEAT_INNER");
}

static void add_device(const char *name, bool is_near, const char *port_state)
{
	char command[256];
	unsigned node;

	assert_ok(syscall(SYS_getcpu, NULL, &node, NULL));
	snprintf(command, sizeof(command),
		 "d=/sys/class/%s/%s; mkdir -p $d/device $d/ports/1 && "
		 "echo %u > $d/device/numa_node && echo '%s' > $d/ports/1/state",
		 network_is("cxi") ? "cxi" : "infiniband", name, node + !is_near, port_state);
	assert_ok(run_on(HOME, command));
}

static void expect_to_open_on(const char *device)
{
	const char *name = (const char *)endpoint_open(NULL)->name.bytes;

	assert_string_equal(name + offsetof(struct address, inner) + PLACE_SIZE, device);
}

static void open_on_four_devices(struct process *parent)
{
	static const char *const turns[] = { "left-rdm", "right-rdm", "left-rdm", "right-rdm" };

	empty_sysfs();
	add_device("far", false, "4: ACTIVE");
	add_device("down", true, "1: DOWN");
	add_device("left", true, "4: ACTIVE");
	add_device("right", true, "4: ACTIVE");
	setenv("CLEAT_TEST_DEVICES", "far-rdm down-rdm left-rdm right-rdm", 1);
	for (size_t i = 0; i < CLT_COUNT(turns); i++)
		expect_to_open_on(turns[i]);
	setenv("CLEAT_TEST_DEVICES", "far-rdm down-rdm", 1);
	expect_to_open_on("far-rdm");
}

static void endpoints_take_turns_on_the_nearest_devices(void **state)
{
	child_finish(child_on(HOME, open_on_four_devices));
}

static void open_beside_a_bad_device(struct process *parent)
{
	empty_sysfs();
	setenv("CLEAT_TEST_DEVICES", "", 1);
	output_capture();
	if (!network_is("cxi"))
		add_device("unplugged", true, "1: DOWN");
	endpoint_close(endpoint_open(NULL));
	assert_string_equal(output_release(), "");

	add_device("down", true, "4: ACTIVE");
	setenv("CLEAT_TEST_DEVICES", "down good", 1);
	output_capture();
	endpoint_close(endpoint_open(NULL));
	assert_string_equal(output_release(), "");

	setenv("CLEAT_TEST_DEVICES", "down", 1);
	output_capture();
	endpoint_close(endpoint_open(NULL));
	expect_one_line("through tcp", "on down: Network is down");

	setenv("CLEAT_TEST_DEVICES", "", 1);
	output_capture();
	endpoint_open(NULL);
	expect_one_line("through tcp", "libfabric offers");
}

static void tcp_is_taken_only_after_every_device_and_never_in_silence(void **state)
{
	child_finish(child_on(HOME, open_beside_a_bad_device));
}

int network_tests(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_packet_that_waits_for_a_dead_peer_fails),
		TEST(either_end_survives_a_death_in_mid_transfer),
		TEST(a_buffer_that_cannot_be_retained_is_seldom_registered),
		TEST_NEEDING(RXM, a_message_that_ofi_rxm_would_not_copy_is_a_bulk_transfer),
		TEST_NEEDING(LONG_NAMES, endpoints_take_turns_on_the_nearest_devices),
		TEST_NEEDING(MADE_UP, tcp_is_taken_only_after_every_device_and_never_in_silence),
	};

	return cmocka_run_group_tests_name("networks", tests, NULL, NULL);
}
