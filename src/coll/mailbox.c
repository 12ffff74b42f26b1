/* Finding room for a message, when that needs more than the next slot. */
#include "coll/mailbox.h"

enum {
	READ_AHEAD = 2048 /* bytes of a message, after which the processor has seen the pattern */
};

static uint32_t read_ack(struct coll_team *team, unsigned reader, enum lane lane)
{
	return atomic_load_explicit(&team->peers[reader].acks->taken[lane], memory_order_acquire);
}

/* What the slowest reader has taken of the ring to everyone. */
static uint32_t taken_by_everyone(struct coll_team *team)
{
	const struct outbox *out = &team->peers[team->me].out;
	uint32_t posted = (uint32_t)out->posted, most_left = 0;

	for (unsigned reader = 0; reader < team->size; reader++) {
		if (reader == team->me)
			continue;
		most_left = clt_max(most_left, posted - read_ack(team, reader, LANE_EVERYONE));
		if (most_left >= out->posted - out->taken)
			break;
	}
	return posted - most_left;
}

static void read_acks(struct coll_team *team, unsigned to)
{
	outbox_note_taken(&team->peers[to].out,
			  to == team->me ? taken_by_everyone(team) : read_ack(team, to, LANE_PAIR));
}

bool mailbox_has_slot(struct coll_team *team, unsigned to)
{
	const struct outbox *out = &team->peers[to].out;

	read_acks(team, to);
	return out->posted - out->taken <= out->mask;
}

bool mailbox_is_drained(struct coll_team *team, unsigned to)
{
	read_acks(team, to);
	return team->peers[to].out.taken == team->peers[to].out.posted;
}

static bool is_taken(const struct coll_team *team, const struct staged_message *message)
{
	return message->number < team->peers[message->to].out.taken;
}

static bool free_oldest(struct coll_team *team)
{
	struct staging_ring *ring = &team->staging;
	const struct staged_message *oldest = &ring->messages[ring->first & ring->mask];

	clt_assert(ring->first != ring->next);
	if (!is_taken(team, oldest)) {
		read_acks(team, oldest->to);
		if (!is_taken(team, oldest))
			return false;
	}
	ring->first++;
	ring->tail = ring->first == ring->next ? ring->head
					       : ring->messages[ring->first & ring->mask].start;
	return true;
}

char *mailbox_stage(struct coll_team *team, unsigned to, size_t len)
{
	struct staging_ring *ring = &team->staging;
	uint64_t start = clt_align_up(ring->head, CLT_CACHE_LINE);

	if (team->blocks.owned && len <= PAIR_BLOCK_SIZE) {
		team->claimed = (struct place){ (uint32_t)len,
						(uint16_t)swap_take(&team->blocks.owned), true };
		return team->blocks.bytes[team->claimed.index];
	}
	if (start % STAGING_SIZE + len > STAGING_SIZE)
		start = clt_align_up(start, STAGING_SIZE);
	while (start + len - ring->tail > STAGING_SIZE || ring->next - ring->first > ring->mask)
		if (!free_oldest(team))
			return NULL;
	ring->messages[ring->next++ & ring->mask] =
		(struct staged_message){ start, team->peers[to].out.posted, to };
	ring->head = start + len;
	team->claimed =
		(struct place){ (uint32_t)len, start % STAGING_SIZE / CLT_CACHE_LINE, false };
	return ring->bytes + start % STAGING_SIZE;
}

const char *mailbox_find(const struct coll_team *team, unsigned from, struct place place)
{
	size_t offset = (size_t)place.index * CLT_CACHE_LINE, len = place.len;
	const char *bytes = NULL;

	if (len <= SLOT_BYTES)
		return NULL;
	if (!place.is_block && offset + len <= STAGING_SIZE)
		bytes = team->peers[from].staging + offset;
	else if (place.is_block && place.index < PAIR_BLOCKS && len <= PAIR_BLOCK_SIZE)
		bytes = team->blocks.bytes[place.index];
	for (size_t at = 0; bytes && at < clt_min(len, READ_AHEAD); at += CLT_CACHE_LINE)
		__builtin_prefetch(bytes + at);
	return bytes;
}
