#include "engine/device/stream.h"

#include <stdlib.h>
#include <string.h>

#include "backends/cuda/driver.h"
#include "base/log.h"
#include "base/sys.h"

#define PINNED_BLOCK_SIZE (2 * DEVICE_CHUNK)

enum {
	BATCH_LIMIT = 256
};

/* It is handed out from its start, and starts over when it has no user left. */
struct pinned_block {
	char *bytes;
	size_t used, users;
	struct pinned_block *next;
};

struct batch {
	uintptr_t to[BATCH_LIMIT], from[BATCH_LIMIT];
	size_t len[BATCH_LIMIT], count;
	uint64_t last_id;
};

struct device_stream {
	/* Constant. */
	struct device_stream *next;
	void *asked_context, *context, *handle;
	int ordinal;
	struct pinned uploads; /* two chunks: the CPU fills one while the device reads the other */
	uint64_t pin_id;

	pthread_mutex_t lock;
	bool has_failed, is_busy, copies_wait;
	uint64_t waits; /* so far. The next one serves the ticket that is one more. */
	size_t upload_at, upload_end;
	struct pinned_block *blocks;
	struct batch batch;
};

/* The newest first. Readers need no lock, as none is ever removed. */
static struct device_stream *_Atomic streams;

static bool check(struct device_stream *stream, int result)
{
	if (result && !stream->has_failed)
		clt_gave_up("cannot copy to or from device memory: CUDA gave error %d", result);
	stream->has_failed |= result != CUDA_OK;
	return !stream->has_failed;
}

/* A reset takes the pinned memory and the driver's stream with it. */
static bool was_reset(const struct device_stream *stream)
{
	return stream->pin_id && cuda_pin_id(stream->uploads.bytes) != stream->pin_id;
}

bool stream_enter(const struct device_stream *stream, int *saved_mode)
{
	return !was_reset(stream) && !cuda_enter(stream->context, saved_mode);
}

static bool enter_or_fail(struct device_stream *stream, int *saved_mode)
{
	return !stream->has_failed &&
	       check(stream, stream_enter(stream, saved_mode) ? CUDA_OK : CUDA_NO_CONTEXT);
}

static struct pinned_block *add_block(struct device_stream *stream)
{
	struct pinned_block *block = clt_alloc(sizeof(*block));
	int mode, result = CUDA_NO_MEMORY;
	void *bytes;

	if (block && stream_enter(stream, &mode)) {
		result = cuda.alloc_pinned(&bytes, PINNED_BLOCK_SIZE, PIN_FOR_ALL_CONTEXTS);
		cuda_leave(mode);
	}
	if (result) {
		clt_gave_up("cannot pin memory for device copies: CUDA gave error %d", result);
		free(block);
		return NULL;
	}
	*block = (struct pinned_block){ bytes, .next = stream->blocks };
	return stream->blocks = block;
}

bool stream_take(struct device_stream *stream, size_t len, struct pinned *pinned)
{
	struct pinned_block *block;

	pthread_mutex_lock(&stream->lock);
	for (block = stream->blocks; block && block->used + len > PINNED_BLOCK_SIZE;)
		block = block->next;
	if (block || (block = add_block(stream))) {
		*pinned = (struct pinned){ block, block->bytes + block->used };
		block->used += len;
		block->users++;
	}
	pthread_mutex_unlock(&stream->lock);
	return block;
}

void stream_release(struct device_stream *stream, struct pinned *pinned)
{
	if (pinned->block) {
		pthread_mutex_lock(&stream->lock);
		if (!--pinned->block->users)
			pinned->block->used = 0;
		pthread_mutex_unlock(&stream->lock);
	} else {
		free(pinned->bytes);
	}
	*pinned = (struct pinned){ 0 };
}

void stream_unpin(struct device_stream *stream, struct pinned *pinned, size_t len)
{
	char *bytes = clt_alloc_raw(len);

	if (!bytes)
		return;
	memcpy(bytes, pinned->bytes, len);
	stream_release(stream, pinned);
	pinned->bytes = bytes;
}

/* It does not join the default stream, where it would wait for unrelated kernels. */
static bool start(struct device_stream *stream)
{
	int device, mode;

	if (!stream->context && check(stream, cuda.device_get(&device, stream->ordinal)))
		check(stream, cuda.primary_context(&stream->context, device));
	if (!enter_or_fail(stream, &mode))
		return false;
	if (check(stream, cuda.stream_create(&stream->handle, STREAM_NON_BLOCKING)) &&
	    !stream_take(stream, PINNED_BLOCK_SIZE, &stream->uploads))
		cuda.stream_destroy(stream->handle);
	cuda_leave(mode);
	if (!stream->uploads.bytes)
		return false;
	stream->pin_id = cuda_pin_id(stream->uploads.bytes);
	return true;
}

static struct device_stream *find(const void *context, int ordinal)
{
	struct device_stream *stream = streams;

	while (stream && (stream->asked_context != context || stream->ordinal != ordinal))
		stream = stream->next;
	return stream && !was_reset(stream) ? stream : NULL;
}

static struct device_stream *add(void *context, int ordinal)
{
	struct device_stream *stream = clt_alloc_raw(sizeof(*stream));

	if (!stream)
		return NULL;
	*stream = (struct device_stream){ .next = streams,
					  .asked_context = context,
					  .context = context,
					  .ordinal = ordinal,
					  .lock = PTHREAD_MUTEX_INITIALIZER,
					  .upload_end = DEVICE_CHUNK };
	if (!start(stream)) {
		free(stream);
		return NULL;
	}
	streams = stream;
	return stream;
}

struct device_stream *stream_for(void *context, int ordinal)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	struct device_stream *stream = find(context, ordinal);

	if (stream)
		return stream;
	pthread_mutex_lock(&lock);
	stream = find(context, ordinal) ?: add(context, ordinal);
	pthread_mutex_unlock(&lock);
	return stream;
}

/* Waiting for the default stream would break a blocking stream's capture, which asking reports. */
void stream_make_copies_wait(struct device_stream *stream)
{
	unsigned flags;
	int mode;

	pthread_mutex_lock(&stream->lock);
	if (!stream->copies_wait && cuda.set_context_flags && stream_enter(stream, &mode)) {
		if (!cuda.context_flags(&flags) && !(flags & CONTEXT_COPIES_WAIT) &&
		    !cuda.set_context_flags((flags & ~CONTEXT_MAPS_HOST) | CONTEXT_COPIES_WAIT) &&
		    !cuda.stream_is_capturing(NULL, &(int){ 0 }))
			cuda.stream_wait(NULL);
		cuda_leave(mode);
	}
	stream->copies_wait = true;
	pthread_mutex_unlock(&stream->lock);
}

/* Drivers before CUDA 13 take the copies one by one. */
static int issue(struct batch *batch, void *handle)
{
	int result = CUDA_OK;

	if (batch->count > 1 && cuda.copy_batch)
		return cuda.copy_batch(
			batch->to, batch->from, batch->len, batch->count,
			&(struct copy_attributes){ .source_order = SOURCE_IN_STREAM_ORDER },
			&(size_t){ 0 }, 1, handle);
	for (size_t i = 0; i < batch->count && !result; i++)
		result = cuda.copy(batch->to[i], batch->from[i], batch->len[i], handle);
	return result;
}

static void submit(struct device_stream *stream)
{
	int mode;

	if (stream->batch.count && enter_or_fail(stream, &mode)) {
		check(stream, issue(&stream->batch, stream->handle));
		cuda_leave(mode);
		stream->is_busy = true;
	}
	stream->batch.count = 0;
}

/* Also after a failure, since the program must not get a buffer back that a copy may yet write. */
static void wait_for_submitted(struct device_stream *stream)
{
	int mode;

	if (!stream->is_busy)
		return;
	stream->is_busy = false;
	if (!stream_enter(stream, &mode)) {
		check(stream, CUDA_NO_CONTEXT);
		return;
	}
	check(stream, cuda.stream_wait(stream->handle));
	cuda_leave(mode);
}

static uint64_t queue(struct device_stream *stream, uintptr_t to, uintptr_t from, size_t len,
		      uint64_t id)
{
	struct batch *batch = &stream->batch;
	size_t last = batch->count - 1;

	if (batch->count && id && id == batch->last_id &&
	    batch->to[last] + batch->len[last] == to &&
	    batch->from[last] + batch->len[last] == from) {
		batch->len[last] += len;
		return stream->waits + 1;
	}
	if (batch->count == BATCH_LIMIT)
		submit(stream);
	batch->to[batch->count] = to;
	batch->from[batch->count] = from;
	batch->len[batch->count++] = len;
	batch->last_id = id;
	return stream->waits + 1;
}

uint64_t stream_download(struct device_stream *stream, const struct pinned *to, size_t offset,
			 struct iovec from, uint64_t id)
{
	char *pinned = to->bytes + offset;
	uint64_t ticket;

	pthread_mutex_lock(&stream->lock);
	/* Blocks may be adjacent too, but one copy cannot cover two. */
	if (pinned == to->block->bytes)
		stream->batch.last_id = 0;
	ticket = queue(stream, (uintptr_t)pinned, (uintptr_t)from.iov_base, from.iov_len, id);
	pthread_mutex_unlock(&stream->lock);
	return ticket;
}

/* The device has had as long for the other chunk as the CPU took to fill this one. */
static void change_chunks(struct device_stream *stream)
{
	wait_for_submitted(stream);
	submit(stream);
	stream->upload_at %= 2 * DEVICE_CHUNK;
	stream->upload_end = stream->upload_at + DEVICE_CHUNK;
}

uint64_t stream_upload(struct device_stream *stream, struct iovec to, const char *from, uint64_t id)
{
	uint64_t ticket = 0;

	pthread_mutex_lock(&stream->lock);
	for (size_t done = 0, len; done < to.iov_len; done += len) {
		char *pinned = stream->uploads.bytes + stream->upload_at;

		len = clt_min(to.iov_len - done, stream->upload_end - stream->upload_at);
		if (!stream->has_failed)
			memcpy(pinned, from + done, len);
		ticket = queue(stream, (uintptr_t)to.iov_base + done, (uintptr_t)pinned, len, id);
		stream->upload_at += len;
		if (stream->upload_at == stream->upload_end)
			change_chunks(stream);
	}
	pthread_mutex_unlock(&stream->lock);
	return ticket;
}

/* Alone in its batch, which is how such copies have been seen to work. */
uint64_t stream_copy(struct device_stream *stream, struct iovec to, uintptr_t from)
{
	uint64_t ticket;

	pthread_mutex_lock(&stream->lock);
	submit(stream);
	ticket = queue(stream, (uintptr_t)to.iov_base, from, to.iov_len, 0);
	submit(stream);
	pthread_mutex_unlock(&stream->lock);
	return ticket;
}

void stream_submit(struct device_stream *stream)
{
	pthread_mutex_lock(&stream->lock);
	submit(stream);
	pthread_mutex_unlock(&stream->lock);
}

bool stream_wait(struct device_stream *stream, uint64_t ticket)
{
	bool has_failed;

	pthread_mutex_lock(&stream->lock);
	if (ticket > stream->waits) {
		submit(stream);
		wait_for_submitted(stream);
		stream->waits++;
		stream->upload_at = 0;
		stream->upload_end = DEVICE_CHUNK;
	}
	has_failed = stream->has_failed;
	pthread_mutex_unlock(&stream->lock);
	return !has_failed;
}

void streams_wait(void)
{
	for (struct device_stream *stream = streams; stream; stream = stream->next)
		stream_wait(stream, UINT64_MAX);
}
