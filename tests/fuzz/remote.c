/* Packets from a peer on another host that knows the token. */
#include <stdlib.h>
#include <string.h>

#include "fuzz/fuzz.h"
#include "fuzz/mock.h"
#include "link/ofi/packet.h"
#include "link/ofi/secret.h"
#include "support/message.h"

enum {
	PACKET_SIZE = 64 * CLT_KIB
};

struct handshake_packet {
	struct packet_head head;
	struct handshake handshake;
};

static const struct address own_name = { .version = ADDRESS_VERSION,
					 .inner_len = MOCK_NAME_SIZE,
					 .host = 1,
					 .id = UINT64_MAX,
					 .token = 1 };

/* The victim's first handshake. Its later calls fail, and at the end so does every send. */
static struct handshake_packet heard;
static atomic_bool has_heard, is_cut;

static struct packet_head next_head;

static bool hear(const void *bytes, size_t len)
{
	const struct packet_head *head = bytes;

	if (has_heard || (head->kind != PACKET_HELLO && head->kind != PACKET_WELCOME))
		return !is_cut && head->kind != PACKET_HELLO;
	memcpy(&heard, bytes, sizeof(heard));
	has_heard = true;
	return true;
}

void fuzz_prepare(void)
{
	setenv("FI_PROVIDER_PATH", PROVIDER_DIRECTORY ":" MOCK_DIRECTORY, 1);
	setenv("FI_CLEAT_INNER", "mock", 1);
	mock_on_send = hear;
}

/* Without a link the endpoint's calls leave the network to a thread. */
static void deliver(const void *bytes, size_t len)
{
	struct patience patience = { 0 };

	while (!mock_deliver(bytes, len))
		keep_waiting(&patience, "room for a packet");
	progress();
}

static void await_handshake(void)
{
	struct patience patience = { 0 };

	while (!has_heard)
		keep_waiting(&patience, "a handshake");
}

static void call(const struct address *victim)
{
	const struct secret secret = { .token = victim->token };
	struct handshake_packet hello = {
		{ PACKET_VERSION, .kind = PACKET_HELLO },
		{ take_number(), .target_id = victim->id, .has_token = 1, .name = own_name },
	};

	hello.handshake.timeout_ms = take_number();
	hello.head.number =
		secret_digest(secret, &hello.handshake, sizeof(hello.handshake) / sizeof(uint64_t));
	deliver(&hello, sizeof(hello));
	await_handshake();
	next_head.number = secret_derive(secret, heard.head.number, heard.handshake.nonce);
}

static void answer(struct endpoint *victim)
{
	struct handshake_packet welcome = { { PACKET_VERSION, .kind = PACKET_WELCOME },
					    { .name = own_name } };

	assert_ok(try_send(victim, victim, 0, 0, 0));
	await_handshake();
	next_head.number =
		secret_derive((struct secret){ .token = own_name.token }, heard.head.number, 0);
	welcome.head.number = next_head.number;
	take_changes(&welcome.handshake, sizeof(welcome.handshake));
	deliver(&welcome, sizeof(welcome));
}

/* Returns the end of the records, and adds to the length of the tail. */
static size_t add_record(char *packet, size_t at, size_t *tail)
{
	uint64_t record[1 + FRAME_WORDS];
	struct frame_head head = take_frame(record + 1);
	size_t len = clt_min(head.len, BLOCK_SIZE), count = clt_min(head.words, FRAME_WORDS);

	head.stamp = take_byte() % 4 == RECORD_IN_TAIL;
	record[0] = frame_head_pack(head);
	memcpy(packet + at, record, sizeof(record));
	*tail += head.stamp ? len : 0;
	return at + (1 + count) * sizeof(uint64_t) + (head.stamp ? 0 : clt_align_up(len, 8));
}

static void send_packet(uint8_t how)
{
	static char packet[PACKET_SIZE];
	struct packet_head head = next_head;
	size_t end = sizeof(head), tail = 0;

	for (unsigned count = how % 4; count; count--)
		end = add_record(packet, end, &tail);
	head.records_size = end - sizeof(head);
	if (how & 4)
		head.credit.consumed = head.arrived = next_head.credit.consumed =
			next_head.arrived = take_number();
	if (how & 8)
		head.flags = take_byte();
	if (how & 16)
		head.sequence += take_byte() % 4;
	next_head.sequence += head.sequence == next_head.sequence;
	memcpy(packet, &head, sizeof(head));
	take_changes(packet, end);
	deliver(packet, how & 32 ? take_number() % PACKET_SIZE : end + tail);
	memset(packet, 0, end + sizeof(struct frame));
}

static void send_as_stranger(const struct address *victim)
{
	struct handshake_packet packet = { { PACKET_VERSION, .kind = take_byte() % 8 },
					   { .target_id = victim->id, .name = own_name } };

	packet.head.number = heard.head.number;
	take_changes(&packet, sizeof(packet));
	deliver(&packet, sizeof(packet));
}

void fuzz_one(void)
{
	struct endpoint *victim = victim_open();
	struct name name = { .len = sizeof(own_name) };
	struct address address;

	memcpy(&address, victim->name.bytes, sizeof(address));
	memcpy(name.bytes, &own_name, sizeof(own_name));
	endpoint_insert(victim, &name);
	has_heard = is_cut = false;
	next_head = (struct packet_head){ PACKET_VERSION, .sequence = 1 };
	if (take_byte() % 8 == 7)
		call(&address);
	else
		answer(victim);
	while (input_left()) {
		uint8_t what = take_byte();

		if (what % 16 < 9)
			send_packet(take_byte());
		else if (what % 16 == 9)
			send_as_stranger(&address);
		else if (what % 16 == 10)
			mock_land(what >> 7);
		else
			victim_act(victim);
	}
	is_cut = true;
	endpoint_close(victim);
}
