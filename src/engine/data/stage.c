#include "engine/data/stage.h"

#include "base/sys.h"

enum {
	SAMPLE_SIZE = 128 * CLT_KIB,
	TIMED_EVERY = 16, /* copies by the best way */
};

static void gather(char *to, const struct buffer *buffer, size_t offset, size_t len,
		   bool past_caches)
{
	struct buffer slice;

	if (!past_caches) {
		buffer_gather(to, buffer, offset, len);
		return;
	}
	iov_slice(buffer->iov, offset, len, &slice);
	for (size_t i = 0; i < slice.count; i++) {
		copy_past_caches(to, slice.iov[i].iov_base, slice.iov[i].iov_len);
		to += slice.iov[i].iov_len;
	}
	copy_fence();
}

/* The writer's time decides, because whichever way is slower for the pair is slower for it. */
void stage_any(const struct link *link, struct tuner tuners[2], void *payload,
	       const struct buffer *buffer, size_t offset, size_t len)
{
	struct tuner *tuner = &tuners[len > BLOCK_SIZE / 4];
	/* What is staged for another host is read next by this same core. A packer has its own way.
	 */
	bool has_choice = len >= STAGE_MEASURED_SIZE && !link_is_remote(link) && buffer->count;
	bool past_caches = has_choice && tuner_pick(tuner, SAMPLE_SIZE, len);
	bool timed = has_choice &&
		     (past_caches != tuner->best || tuner->count_since_trial % TIMED_EVERY == 0);
	uint64_t start = timed ? clt_now_ns() : 0;

	gather(payload, buffer, offset, len, past_caches);
	if (!timed)
		return;
	/* The copy is not over until its stores have their lines. */
	atomic_thread_fence(memory_order_seq_cst);
	tuner_note(tuner, SAMPLE_SIZE, past_caches, len, clt_now_ns() - start);
}
