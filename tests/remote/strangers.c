/* Peers that do not keep to the protocol, or have no right to speak. */
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "engine/core/wire.h"
#include "link/ofi/secret.h"
#include "link/sockaddr.h"
#include "remote/forger.h"
#include "support/access.h"
#include "support/footprint.h"

enum {
	UNTIL_RING_GROWS = 5 * FIRST_RING_SLOTS,
	IN_PARTS = 40000,
	KNOCKS = 20,
	DEATHS = 400,
};

/* A refusal would go to that address. */
static void call_from_family(const struct forger *forger, sa_family_t family)
{
	struct handshake_packet hello = {
		.head = { .version = PACKET_VERSION, .kind = PACKET_HELLO },
		.handshake.name = latest_name(forger),
	};

	memcpy(hello.handshake.name.inner, &family, sizeof(family));
	send_raw(forger, &hello, sizeof(hello));
}

/* The last packet is good, to show that the others failed only for want of the token. */
static void forge_without_token(struct process *parent)
{
	struct forger forger = open_forger(parent);

	for (size_t len = 0; len < 200; len += 7)
		send_raw(&forger, payload_new(len, len), len);
	call_from_family(&forger, AF_IB);
	call_from_family(&forger, AF_INET6);
	call_from_family(&forger, AF_UNSPEC);
	send_messages(&forger, messages(0, 1), 1);
	send_messages(&forger, messages(forger.target.id, 1), 1);
	assert_int_equal(call(&forger, 0), 0);
	assert_int_equal(call(&forger, ~forger.target.token), 0);
	cue(parent);
	await_cue(parent);
	send_messages(&forger, messages(call(&forger, forger.target.token), 1), 1);
	await_cue(parent);
}

static struct endpoint *open_target(struct process *child)
{
	struct endpoint *self;

	setenv("FI_CLEAT_INNER", "tcp", 1);
	setenv("FI_CLEAT_STATS", "on", 1);
	self = endpoint_open(&(struct options){ .caps = ONE_SIDED });
	tell(child, &self->name, sizeof(self->name));
	return self;
}

static void a_stranger_delivers_nothing(void **state)
{
	struct process *child = child_on(AWAY, forge_without_token);
	struct endpoint *self = open_target(child);
	char *buf = post_receive_from(self, FI_ADDR_UNSPEC, INLINE, 0, ANY_TAG);
	struct stats stats;

	await_cue(child);
	expect_nothing(self->rx);
	cue(child);
	expect_message(self, buf, 0, FORGED_TAG);
	cue(child);
	child_finish(child);
	stats = endpoint_close_with_stats(self);
	assert_int_equal(stat_of(&stats, "links"), 1);
	assert_int_equal(stat_of(&stats, "remote_frames"), 1);
}

static void insert_told(struct endpoint *self, struct process *child)
{
	struct name name;

	hear(child, &name, sizeof(name));
	endpoint_insert(self, &name);
}

static void take_a_peers_port(struct process *parent)
{
	struct forger forger = open_forger(parent);
	struct handshake_packet hello;

	tell_name(&forger, parent);
	receive_raw(&forger, &hello, sizeof(hello));
	assert_int_equal(hello.head.kind, PACKET_HELLO);
	assert_int_equal(call(&forger, hello.handshake.name.token), 0);
}

static void a_stranger_who_is_called_learns_no_token(void **state)
{
	struct process *child = child_on(AWAY, take_a_peers_port);
	struct endpoint *self = open_target(child);
	char *buf;

	insert_told(self, child);
	buf = post_send(self, INLINE, 1, FI_COMPLETION);
	child_finish(child);
	expect_error(self->tx, buf, FI_ECONNREFUSED);
}

static void pass_hello_on(struct process *parent)
{
	struct forger forger = open_forger(parent);
	struct handshake_packet hello;
	struct name name;

	tell(parent, &forger.raw->name, sizeof(name));
	hear(parent, &name, sizeof(name));
	endpoint_insert(forger.raw, &name);
	receive_raw(&forger, &hello, sizeof(hello));
	send_raw(&forger, &hello, sizeof(hello));
	await_cue(parent);
}

/* The other host has an endpoint with the same port number and key. */
static void a_hello_is_good_only_for_the_host_that_was_called(void **state)
{
	struct process *child = child_on(AWAY, pass_hello_on);
	struct fi_info *hints = default_hints(), *info;
	struct endpoint *self;
	struct name name;
	char service[8];

	setenv("FI_CLEAT_KEY", "one job", 1);
	self = open_target(child);
	hear(child, &name, sizeof(name));
	snprintf(service, sizeof(service), "%u", socket_port(name.bytes));
	hints->addr_format = FI_SOCKADDR_IN;
	assert_ok(fi_getinfo(API_VERSION, HOME, service, FI_SOURCE, hints, &info));
	tell(child, &endpoint_open(&(struct options){ .info = info })->name, sizeof(name));
	fi_freeinfo(info);
	fi_freeinfo(hints);
	assert_int_equal(fi_av_insertsvc(self->av, AWAY, service, &self->peer, 0, NULL), 1);
	assert_int_equal(send_surely(self), FI_ECONNREFUSED);
}

static void knock_when_cued(struct process *parent)
{
	struct address target;
	struct name name;

	hear(parent, &name, sizeof(name));
	memcpy(&target, name.bytes, sizeof(target));
	for (;;) {
		int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);

		idle_until_cue(parent);
		assert_ok(connect(fd, (struct sockaddr *)target.inner, target.inner_len));
		close(fd);
		cue(parent);
	}
}

/* With a link, the program's own thread drives the inner provider. It has had calls that failed. */
static void connections_that_say_nothing_are_not_kept(void **state)
{
	struct process *knocker = child_on(AWAY, knock_when_cued);
	struct process *peer = child_on(THIRD, greet_and_idle);
	struct endpoint *self = open_target(knocker);
	struct footprint before;

	meet(self, peer);
	before = footprint_now();
	for (size_t i = 0; i < KNOCKS; i++) {
		cue(knocker);
		await_cue(knocker);
		errno = EAGAIN;
		assert_ok(send_surely(self));
	}
	await_footprint(before);
}

/* The first connection is the inner provider's, and is never answered. */
static void listen_in_silence(struct process *parent)
{
	const struct sockaddr_in address = { .sin_family = AF_INET, .sin_port = htons(7473) };
	int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
	char byte;

	assert_ok(bind(fd, (const struct sockaddr *)&address, sizeof(address)));
	assert_ok(listen(fd, 2));
	cue(parent);
	while (recv(accept(fd, NULL, NULL), &byte, 1, 0) == 1)
		continue;
	assert_int_equal(errno, ECONNRESET);
}

static void a_probe_ends_with_a_reset(void **state)
{
	struct process *child = child_on(AWAY, listen_in_silence);
	struct endpoint *self;

	setenv("FI_CLEAT_KEY", "probe", 1);
	setenv("FI_CLEAT_TIMEOUT", "1", 1);
	setenv("FI_CLEAT_INNER", "tcp", 1);
	self = endpoint_open(NULL);
	assert_int_equal(fi_av_insertsvc(self->av, AWAY, "7473", &self->peer, 0, NULL), 1);
	await_cue(child);
	post_send(self, INLINE, 1, FI_COMPLETION);
	child_finish(child);
}

static uint32_t count_frames(const struct packet_head *packet)
{
	const uint64_t *word = (const uint64_t *)(packet + 1);
	uint32_t count = 0;

	for (size_t at = 0; at < packet->records_size / sizeof(*word); count++) {
		struct frame_head head = frame_head_unpack(word[at]);

		at += 1 + head.words + (head.len + sizeof(*word) - 1) / sizeof(*word);
	}
	return count;
}

/* A real peer's beats would also answer, but a tenth of a second late. */
static void answer_only_when_asked(struct process *parent)
{
	struct forger forger = open_forger(parent);
	struct packet_head answer = { .version = PACKET_VERSION,
				      .number = call(&forger, forger.target.token) };
	struct packet_head *packet = (struct packet_head *)blank_new(LENT);

	tell_name(&forger, parent);
	while (!answer.flags) {
		receive_raw(&forger, packet, LENT);
		answer.credit.consumed = answer.arrived += count_frames(packet);
		answer.flags = packet->flags & PACKET_LAST;
		answer.sequence += packet->flags != 0;
		if (packet->flags)
			send_raw(&forger, &answer, sizeof(answer));
	}
}

static void a_send_asks_for_its_answer_as_the_ring_grows(void **state)
{
	struct process *child = child_on(AWAY, answer_only_when_asked);
	struct endpoint *self = open_target(child);

	insert_told(self, child);
	for (size_t i = 0; i < UNTIL_RING_GROWS; i++)
		expect_done(self->tx,
			    post_send(self, INLINE, i, FI_COMPLETION | FI_TRANSMIT_COMPLETE));
	endpoint_close(self);
	child_finish(child);
}

static void a_write_asks_for_its_answer_with_its_last_part(void **state)
{
	struct process *child = child_on(AWAY, answer_only_when_asked);
	struct endpoint *self = open_target(child);

	insert_told(self, child);
	assert_ok(write_and_wait(self, payload_new(IN_PARTS, 1), IN_PARTS, 0, 1));
	endpoint_close(self);
	child_finish(child);
}

enum fault {
	TOO_MANY_WORDS,
	PAYLOAD_PAST_END,
	TAIL_PAST_END,
	RECORDS_PAST_END,
	CREDIT_NEVER_EARNED,
	UNKNOWN_FRAME,
	REST_TOO_LONG,
	OVERRUN,
	FAULTS
};

static void send_faulty(const struct forger *forger, enum fault fault)
{
	size_t count = fault == OVERRUN ? RING_OVERRUN : 1;
	struct frames_packet packet = messages(call(forger, forger->target.token), count);
	struct frame_head head = frame_head_unpack(packet.records[0].head);

	head.words = fault == TOO_MANY_WORDS ? FRAME_WORDS + 1 : head.words;
	head.len = fault == PAYLOAD_PAST_END || fault == TAIL_PAST_END ? 100 : 0;
	head.stamp = fault == TAIL_PAST_END ? RECORD_IN_TAIL : 0;
	head.kind = fault == UNKNOWN_FRAME ? UINT8_MAX : head.kind;
	packet.records[0].head = frame_head_pack(head);
	packet.head.records_size += fault == RECORDS_PAST_END ? 8 : 0;
	packet.head.credit.consumed = fault == CREDIT_NEVER_EARNED;
	packet.head.rest_blocks = fault == REST_TOO_LONG ? MOST_REST_BLOCKS + 1 : 0;
	send_messages(forger, packet, count);
}

/* An answer shows that all before its call has been read. */
static void forge_with_token(struct process *parent)
{
	struct forger forger = open_forger(parent);

	for (enum fault fault = 0; fault < FAULTS; fault++)
		send_faulty(&forger, fault);
	assert_int_equal(call(&forger, 0), 0);
}

static void greet_parent(struct process *parent)
{
	unsetenv("FI_CLEAT_STATS");
	greet(open_towards(parent, NULL));
}

static void a_malformed_packet_ends_only_its_own_link(void **state)
{
	struct process *forger = child_on(AWAY, forge_with_token), *honest;
	struct endpoint *self = open_target(forger);
	struct stats stats;

	/* Unread, the ring cannot make room for the frames that overrun it. */
	self->paused = true;
	honest = child_on(THIRD, greet_parent);
	child_finish(forger);
	self->paused = false;
	meet(self, honest);
	child_finish(honest);
	stats = endpoint_close_with_stats(self);
	assert_int_equal(stat_of(&stats, "lost_links"), FAULTS);
}

static void refuse(const struct forger *forger, uint64_t number, int error)
{
	struct handshake_packet refusal = {
		.head = { .version = PACKET_VERSION, .kind = PACKET_REFUSAL, .number = number },
		.handshake.refusal = error,
	};

	send_raw(forger, &refusal, sizeof(refusal));
}

static void repeat_hello(struct process *parent)
{
	struct forger forger = open_forger(parent);
	uint64_t number = call(&forger, forger.target.token);

	send_raw(&forger, &last_hello, sizeof(last_hello));
	send_messages(&forger, messages(number, 1), 1);
	await_cue(parent);
}

static void a_repeated_hello_makes_no_second_link(void **state)
{
	struct process *child = child_on(AWAY, repeat_hello);
	struct endpoint *self = open_target(child);
	struct stats stats;

	receive_and_check(self, 0, FORGED_TAG);
	cue(child);
	child_finish(child);
	stats = endpoint_close_with_stats(self);
	assert_int_equal(stat_of(&stats, "links"), 1);
}

static void call_in_two_versions(struct process *parent)
{
	struct forger forger = open_forger(parent);
	struct handshake_packet older = { .head = { .version = PACKET_VERSION - 1,
						    .kind = PACKET_HELLO } };

	await_cue(parent);
	send_raw(&forger, &older, sizeof(older));
	send_raw(&forger, &older, sizeof(older));
	send_messages(&forger, messages(call(&forger, forger.target.token), 1), 1);
	await_cue(parent);
}

static void a_caller_of_another_version_is_named_once(void **state)
{
	struct process *child = child_on(AWAY, call_in_two_versions);
	struct endpoint *self = open_target(child);

	output_capture();
	cue(child);
	receive_and_check(self, 0, FORGED_TAG);
	expect_one_line("another host", "another version of Cleat");
	cue(child);
	child_finish(child);
}

static void send_behind_a_stray(struct process *parent)
{
	struct forger forger = open_forger(parent);
	uint64_t number = call(&forger, forger.target.token);
	char *stray = blank_new(BULK);

	POST(fi_tsend(forger.raw->ep, stray, BULK, NULL, forger.raw->peer, FORGED_TAG, stray));
	expect_done(forger.raw->tx, stray);
	send_messages(&forger, messages(number, 1), 1);
	await_cue(parent);
}

/* As when the receive went with a lost link, and the pair's next link has the same connection. */
static void a_bulk_transfer_with_no_receive_holds_nothing_up(void **state)
{
	struct process *child = child_on(AWAY, send_behind_a_stray);

	receive_and_check(open_target(child), 0, FORGED_TAG);
	cue(child);
	child_finish(child);
}

/* It acts like a caller that had given up before its HELLO arrived. */
static void abandon_a_call(struct process *parent)
{
	struct forger forger = open_forger(parent);

	call(&forger, forger.target.token);
	assert_int_equal(last_answer.handshake.refusal, 0);
	tell_name(&forger, parent);
	await_cue(parent);
	refuse(&forger, last_answer.head.number, ECONNABORTED);
	await_cue(parent);
	call_again(&forger, forger.target.token);
	assert_int_equal(last_answer.head.kind, PACKET_WELCOME);
	assert_int_equal(last_answer.handshake.refusal, ECONNABORTED);
}

static void messages_lost_on_an_abandoned_call_fail_the_next_link(void **state)
{
	struct process *child = child_on(AWAY, abandon_a_call);
	struct endpoint *self = open_target(child);
	char *buf;

	insert_told(self, child);
	progress();
	send_and_wait(self, INLINE, 1);
	buf = post_send(self, INLINE, 2, FI_COMPLETION | FI_DELIVERY_COMPLETE);
	cue(child);
	expect_error(self->tx, buf, FI_ECONNABORTED);
	cue(child);
	child_finish(child);
}

/* Waits until a beat on that link is refused with that error. A live link does not answer. */
static void await_refusal(const struct forger *forger, uint64_t number, int error)
{
	struct handshake_packet *answer = &last_answer;
	struct handshake_packet beat = {
		.head = { .version = PACKET_VERSION, .kind = PACKET_BEAT, .number = number },
		.handshake.name = latest_name(forger),
	};

	for (struct patience patience = { 0 };; keep_waiting(&patience, "the refusal")) {
		send_raw(forger, &beat, sizeof(beat));
		say_hello(forger, 0);
		do {
			receive_raw(forger, answer, sizeof(*answer));
			if (answer->head.number == number && answer->handshake.refusal == error)
				return;
		} while (answer->head.number != last_hello.head.number);
	}
}

/* A peer's successor refuses with ECONNRESET. One link lasts, and so does the connection. */
static void die_many_times(struct process *parent)
{
	struct forger forger = open_forger(parent);
	uint64_t first;

	call(&forger, forger.target.token);
	first = call(&forger, forger.target.token);
	refuse(&forger, last_answer.head.number, ECONNRESET);
	await_refusal(&forger, first, ECONNABORTED);
	for (size_t i = 0; i < DEATHS; i++, calls++)
		refuse(&forger, say_hello(&forger, forger.target.token), ECONNRESET);
	await_refusal(&forger, first, ECONNRESET);
}

static void only_the_latest_deaths_are_remembered(void **state)
{
	struct process *child = child_on(AWAY, die_many_times);

	open_target(child);
	child_finish(child);
}

static void the_digest_is_siphash(void **state)
{
	const struct secret secret = { 0x0706050403020100, 0x0f0e0d0c0b0a0908 };

	assert_int_equal(secret_digest(secret, NULL, 0), 0x726fdb47dd0e0e31);
	assert_int_equal(secret_digest(secret, &secret.token, 1), 0x93f5f5799a932462);
}

int stranger_tests(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_stranger_delivers_nothing),
		TEST(a_stranger_who_is_called_learns_no_token),
		TEST(a_hello_is_good_only_for_the_host_that_was_called),
		TEST(connections_that_say_nothing_are_not_kept),
		TEST(a_probe_ends_with_a_reset),
		TEST(a_send_asks_for_its_answer_as_the_ring_grows),
		TEST(a_write_asks_for_its_answer_with_its_last_part),
		TEST(a_malformed_packet_ends_only_its_own_link),
		TEST(a_bulk_transfer_with_no_receive_holds_nothing_up),
		TEST(a_repeated_hello_makes_no_second_link),
		TEST(a_caller_of_another_version_is_named_once),
		TEST(messages_lost_on_an_abandoned_call_fail_the_next_link),
		TEST(only_the_latest_deaths_are_remembered),
		TEST(the_digest_is_siphash),
	};

	return cmocka_run_group_tests_name("strangers", tests, NULL, NULL);
}
