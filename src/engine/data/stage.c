#include "engine/data/stage.h"

#include "base/sys.h"
#include "link/link.h"

enum {
	SAMPLE_SIZE = 128 * CLT_KIB,
	LONGEST_SHORT = BLOCK_SIZE / 4, /* of fragments */
	TIMED_EVERY = 16,               /* copies by the best way */
};

_Static_assert((int)COPY_WAYS <= (int)TUNER_MOST_WAYS, "one tuner chooses among them");
_Static_assert(STAGE_MEASURED_SIZE == MOST_PREPARED + 1, "a link claims the lines of shorter ones");

/* A packer stores in its own way, so for another its bytes pass through the nearest cache. */
static void pack_by(enum copy_way way, char *to, const struct buffer *buffer, size_t offset,
		    size_t len)
{
	_Alignas(CLT_CACHE_LINE) char piece[BLOCK_SIZE / 2];

	for (size_t at = 0; at < len; at += sizeof(piece)) {
		buffer_gather(piece, buffer, offset + at, clt_min(sizeof(piece), len - at));
		copy_by(way, to + at, piece, clt_min(sizeof(piece), len - at));
	}
}

static void gather_by(enum copy_way way, char *to, const struct buffer *buffer, size_t offset,
		      size_t len)
{
	struct buffer slice;

	iov_slice(buffer->iov, offset, len, &slice);
	for (size_t i = 0; i < slice.count; i++) {
		copy_by(way, to, slice.iov[i].iov_base, slice.iov[i].iov_len);
		to += slice.iov[i].iov_len;
	}
}

/* The ways that a tuner chooses among. */
struct ways {
	unsigned count;
	enum copy_way way[COPY_WAYS];
};

static const struct ways long_in = { 3, { COPY_BY_VECTORS, COPY_BY_STRING, COPY_PAST_CACHES } };
/* A short string move can suit its writer and yet slow a stream. */
static const struct ways short_in = { 2, { COPY_BY_VECTORS, COPY_PAST_CACHES } };
/* For lines that are in the cache already, or that the program is about to read. */
static const struct ways cached = { 2, { COPY_BY_VECTORS, COPY_BY_STRING } };

/* One copy by the way that a tuner has picked. */
struct tuned_copy {
	struct tuner *tuner;
	unsigned pick;
	enum copy_way way;
	uint64_t start; /* 0 unless it is timed */
};

static struct tuned_copy begin_copy(struct tuner *tuner, const struct ways *ways, size_t len)
{
	unsigned pick = tuner_pick(tuner, ways->count, SAMPLE_SIZE, len);
	bool timed = pick != tuner->best || tuner->count_since_trial % TIMED_EVERY == 0;

	return (struct tuned_copy){ tuner, pick, ways->way[pick], timed ? clt_now_ns() : 0 };
}

/* Each end's own time decides, because whichever way is slower for the pair is slower for it. */
static void end_copy(struct tuned_copy copy, size_t len)
{
	if (copy.way == COPY_PAST_CACHES)
		copy_fence();
	if (!copy.start)
		return;
	/* The copy is not over until its stores have their lines. */
	atomic_thread_fence(memory_order_seq_cst);
	tuner_note(copy.tuner, SAMPLE_SIZE, copy.pick, len, clt_now_ns() - copy.start);
}

void stage_at(struct stage_tuners *tuners, bool is_swapped, char *to, const struct buffer *buffer,
	      size_t offset, size_t len)
{
	bool is_long = len > LONGEST_SHORT;
	struct tuned_copy copy = { .way = COPY_BY_VECTORS };

	if (!is_swapped)
		copy = begin_copy(&tuners->pool[buffer->count ? is_long : 2],
				  is_long || !buffer->count ? &long_in : &short_in, len);
	else if (is_long && buffer->count)
		copy = begin_copy(&tuners->swap, &cached, len);
	if (copy.way == COPY_BY_VECTORS)
		buffer_gather(to, buffer, offset, len);
	else
		(buffer->count ? gather_by : pack_by)(copy.way, to, buffer, offset, len);
	end_copy(copy, len);
}

void stage_any(struct link *link, struct stage_tuners *tuners, unsigned words,
	       const struct buffer *buffer, size_t offset, size_t len)
{
	struct staged staged;
	bool swapped;

	/* What is staged for another host is read next by this same core. */
	if (len < STAGE_MEASURED_SIZE || link_is_remote(link) || buffer_is_on_device(buffer)) {
		buffer_gather(link_payload(link, words, len), buffer, offset, len);
		return;
	}
	swapped = swap_stage(link, len, &staged);
	if (!swapped)
		staged = link_stage(link, len);
	/* A short copy is over before the reader can take the frame's line back. */
	if (len <= LONGEST_SHORT)
		claim_slot(&link->tx, 0);
	stage_at(tuners, swapped, staged.bytes, buffer, offset, len);
	link_point_at(link, staged);
}

void unstage(struct stage_tuners *tuners, const struct buffer *buffer, size_t offset,
	     const void *payload, size_t len)
{
	struct tuned_copy copy = { .way = COPY_BY_VECTORS };

	if (len > LONGEST_SHORT && buffer_takes_at_once(buffer, offset + len))
		copy = begin_copy(&tuners->out, &cached, len);
	if (copy.way == COPY_BY_VECTORS)
		buffer_write(buffer, offset, payload, len);
	else
		copy_by(copy.way, (char *)buffer->iov[0].iov_base + offset, payload, len);
	end_copy(copy, len);
}
