#include "engine/data/stage.h"

#include "base/sys.h"

enum {
	SAMPLE_SIZE = 128 * CLT_KIB,
	TIMED_EVERY = 16, /* copies by the best way */
};

static void gather(char *to, const struct iovec *iov, size_t offset, size_t len, bool past_caches)
{
	struct buffer slice;

	if (!past_caches) {
		iov_gather(to, iov, offset, len);
		return;
	}
	iov_slice(iov, offset, len, &slice);
	for (size_t i = 0; i < slice.count; i++) {
		copy_past_caches(to, slice.iov[i].iov_base, slice.iov[i].iov_len);
		to += slice.iov[i].iov_len;
	}
	copy_fence();
}

/* The writer's time decides, because whichever way is slower for the pair is slower for it. */
void stage_measured(struct channel *channel, void *payload, const struct iovec *iov, size_t offset,
		    size_t len)
{
	struct tuner *tuner = &channel->past_caches[len > BLOCK_SIZE / 4];
	/* What is staged for another host is read next by this same core. */
	bool is_shared = !link_is_remote(&channel->link);
	bool past_caches = is_shared && tuner_pick(tuner, SAMPLE_SIZE, len);
	bool timed = is_shared &&
		     (past_caches != tuner->best || tuner->count_since_trial % TIMED_EVERY == 0);
	uint64_t start = timed ? clt_now_ns() : 0;

	gather(payload, iov, offset, len, past_caches);
	if (!timed)
		return;
	/* The copy is not over until its stores have their lines. */
	atomic_thread_fence(memory_order_seq_cst);
	tuner_note(tuner, SAMPLE_SIZE, past_caches, len, clt_now_ns() - start);
}
