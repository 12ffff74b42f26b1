/* All that a local peer can write: frames, credit, revoke_words and its mr_table. */
#include <sched.h>
#include <string.h>

#include "engine/core/wire.h"
#include "fuzz/fuzz.h"
#include "support/message.h"
#include "survival/impostor.h"

static char offered[BLOCK_SIZE * 32];

/* The fuzzer could not guess an address that can be read, nor make lengths agree for long. */
static void put_sound_offer(struct impostor *impostor)
{
	size_t len = take_number() % sizeof(offered);
	const uint64_t words[FRAME_WORDS] = { 0, 0, len, take_number(), (uintptr_t)offered, len };
	const struct frame_head head = { .kind = FRAME_RTS,
					 .flags = take_byte() % 4,
					 .words = RTS_WORDS,
					 .len = sizeof(struct iovec) };

	impostor_put(impostor, head, words);
}

static void give_credit(struct link_side *own)
{
	union credit credit = { .consumed = take_number() };

	take_changes(&credit, sizeof(credit));
	own->credit = credit.bits;
}

static void publish_region(struct segment *segment)
{
	struct mr_slot *slot = &segment->mr_table[clt_mix(1) % MR_SLOTS];

	segment->mr_table_in_use = true;
	slot->key = 1;
	slot->serial = take_number();
	for (size_t i = 0; i < MR_SLOT_WORDS; i++)
		slot->word[i] = take_number();
}

static void act(struct impostor *impostor, uint8_t what)
{
	struct link_shm *connection = impostor->connection;
	uint64_t words[FRAME_WORDS];

	if (what == 0)
		put_sound_offer(impostor);
	else if (what == 1)
		give_credit(&connection->side[0]);
	else if (what == 2)
		publish_region(impostor->segment);
	else if (what == 3)
		take_changes(&connection->side[take_byte() % 2], sizeof(struct link_side));
	else if (what == 4)
		connection->side[take_byte() % 2].revoke_word[take_byte() % REVOKE_WORDS] =
			take_number();
	else if (what == 5)
		take_bytes(connection->from[0].spare, take_byte() % 80);
	else
		impostor_put(impostor, take_frame(words), words);
	impostor_ring(impostor);
}

void fuzz_one(void)
{
	struct endpoint *victim = victim_open();
	struct impostor impostor;

	impostor_open(&impostor, victim);
	assert_ok(impostor_call(&impostor, victim));
	/* The answer leaves just before the link is handed to the endpoint. */
	while (!impostor.victim->doorbell.summary)
		sched_yield();
	while (input_left() && !impostor.connection->side[1].closed) {
		uint8_t what = take_byte();

		if (what % 16 < 12)
			act(&impostor, what % 16);
		else
			victim_act(victim);
		if (what < 192)
			progress();
	}
	endpoint_close(victim);
	impostor_close(&impostor);
}
