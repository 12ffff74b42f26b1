/* The stand-in's streams, events, captures and kernel. */
#include "cuda/stand_in_parts.h"

#include <string.h>
#include <time.h>

enum {
	MOST_QUEUED = 256,
	MOST_STREAMS = 256,
	MOST_EVENTS = 4096,
	CAPTURE_ACTIVE = 1,
	CAPTURE_BROKEN = 2
};

struct stream {
	struct {
		uintptr_t to, from;
		size_t len;
	} copies[MOST_QUEUED];
	uint64_t queued, done;
	bool is_blocking;
};

struct event {
	struct stream *stream;
	uint64_t queued;
};

/* A reset frees handles too, so they do not come from malloc. None is used twice. */
static struct stream streams[MOST_STREAMS], *capturing;
static struct event events[MOST_EVENTS];
static unsigned stream_count = 1, event_count; /* the first stream is the default one */
static int capture_status;
static _Thread_local int capture_mode;

static pthread_cond_t kernel_ends = PTHREAD_COND_INITIALIZER;
static bool kernel_runs, has_fault;
static unsigned kernel_waits;
static void (*before_wait)(void);

static struct stream *stream_of(void *handle)
{
	return handle ? handle : streams;
}

void stand_in_forget_streams(void)
{
	memset(streams, 0, stream_count * sizeof(*streams));
	capturing = NULL;
	kernel_runs = has_fault = false;
}

void stand_in_before_wait(void (*call)(void))
{
	LOCKED;

	before_wait = call;
}

void stand_in_fault(void)
{
	LOCKED;

	has_fault = true;
}

void stand_in_end_fault(void)
{
	has_fault = false;
}

static int break_capture(void)
{
	capture_status = CAPTURE_BROKEN;
	return CUDA_BREAKS_CAPTURE;
}

int stand_in_begin_unsafe_call(void)
{
	if (!stand_in_context())
		return CUDA_NO_CONTEXT;
	return capturing && capture_mode != CAPTURE_MODE_RELAXED ? break_capture() : CUDA_OK;
}

int cuThreadExchangeStreamCaptureMode(int *mode)
{
	int before = capture_mode;

	capture_mode = *mode;
	*mode = before;
	return CUDA_OK;
}

int cuStreamBeginCapture_v2(void *stream, int mode)
{
	LOCKED;

	capturing = stream;
	capture_status = CAPTURE_ACTIVE;
	return CUDA_OK;
}

int cuStreamEndCapture(void *stream, void **graph)
{
	LOCKED;

	capturing = NULL;
	return capture_status == CAPTURE_ACTIVE ? CUDA_OK : CUDA_CAPTURE_IS_BROKEN;
}

int cuStreamIsCapturing(void *stream, int *status)
{
	LOCKED;

	*status = stream && stream == capturing ? capture_status : 0;
	return !stream && capturing && capturing->is_blocking ? CUDA_JOINS_CAPTURE : CUDA_OK;
}

static int run_until(struct stream *stream, uint64_t queued)
{
	int result = CUDA_OK;

	if (has_fault) {
		stream->done = queued;
		return CUDA_BAD_ADDRESS;
	}
	for (; stream->done < queued; stream->done++) {
		size_t at = stream->done % MOST_QUEUED;
		int failure = stand_in_copy(stream->copies[at].to, stream->copies[at].from,
					    stream->copies[at].len);

		result = result ? result : failure;
	}
	return result;
}

static bool is_pageable(uintptr_t addr)
{
	return !stand_in_serial(addr) && !stand_in_pin_at(addr);
}

static int queue(uintptr_t to, uintptr_t from, size_t len, void *handle)
{
	struct stream *stream = stream_of(handle);
	size_t at = stream->queued % MOST_QUEUED;

	if (!stand_in_context())
		return CUDA_NO_CONTEXT;
	stand_in_totals.copies++;
	stream->copies[at].to = to;
	stream->copies[at].from = from;
	stream->copies[at].len = len;
	if (++stream->queued - stream->done == MOST_QUEUED || is_pageable(to) || is_pageable(from))
		return run_until(stream, stream->queued);
	return CUDA_OK;
}

int cuMemcpyAsync(uintptr_t to, uintptr_t from, size_t len, void *handle)
{
	LOCKED;

	stand_in_totals.issues++;
	return queue(to, from, len, handle);
}

int cuMemcpyBatchAsync_v2(uintptr_t *to, uintptr_t *from, size_t *len, size_t count,
			  struct copy_attributes *attributes, size_t *firsts,
			  size_t attribute_count, void *handle)
{
	LOCKED;
	int result = CUDA_OK;

	if (!handle || !attribute_count || attribute_count > count || firsts[0] ||
	    attributes->source_order != SOURCE_IN_STREAM_ORDER)
		return CUDA_BAD_VALUE;
	stand_in_totals.issues++;
	while (count-- && !result)
		result = queue(to[count], from[count], len[count], handle);
	return result;
}

int cuMemcpyDtoD_v2(uintptr_t to, uintptr_t from, size_t len)
{
	LOCKED;
	const struct piece *piece = stand_in_piece_in(to, 1);
	int result = queue(to, from, len, NULL);
	unsigned flags;

	if (result || !piece || cuCtxGetFlags(&flags) ||
	    !(piece->copies_wait || flags & CONTEXT_COPIES_WAIT))
		return result;
	return run_until(streams, streams->queued);
}

int cuPointerSetAttribute(const void *value, enum pointer_attribute attribute, uintptr_t addr)
{
	LOCKED;
	struct piece *piece = stand_in_piece_in(addr, 1);
	int result = stand_in_begin_unsafe_call();

	if (result || !piece || attribute != POINTER_COPIES_WAIT)
		return result ? result : CUDA_BAD_VALUE;
	piece->copies_wait = *(const unsigned *)value;
	return run_until(streams, streams->queued);
}

int cuStreamCreate(void **handle, unsigned flags)
{
	LOCKED;

	if (stream_count == MOST_STREAMS)
		return CUDA_NO_MEMORY;
	streams[stream_count].is_blocking = !(flags & STREAM_NON_BLOCKING);
	*handle = &streams[stream_count++];
	return CUDA_OK;
}

int cuStreamDestroy_v2(void *stream)
{
	return CUDA_OK;
}

int cuStreamSynchronize(void *handle)
{
	LOCKED;
	struct stream *stream = stream_of(handle);
	int status, result = stand_in_begin_unsafe_call();

	if (result)
		return result;
	if (cuStreamIsCapturing(handle, &status) || status)
		return break_capture();
	if (before_wait)
		before_wait();
	before_wait = NULL;
	stand_in_totals.waits++;
	result = run_until(stream, stream->queued);
	stand_in_finish_frees();
	return result;
}

int cuEventCreate(void **event, unsigned flags)
{
	LOCKED;

	if (event_count == MOST_EVENTS)
		return CUDA_NO_MEMORY;
	*event = &events[event_count++];
	return CUDA_OK;
}

int cuEventDestroy_v2(void *event)
{
	return CUDA_OK;
}

int cuEventRecord(void *event, void *stream)
{
	LOCKED;

	*(struct event *)event = (struct event){ stream_of(stream), stream_of(stream)->queued };
	return CUDA_OK;
}

int cuEventSynchronize(void *handle)
{
	LOCKED;
	const struct event *event = handle;
	int result = stand_in_begin_unsafe_call();

	return result || !event->stream ? result : run_until(event->stream, event->queued);
}

void stand_in_begin_kernel(void)
{
	LOCKED;

	kernel_runs = true;
	kernel_waits = 0;
}

void stand_in_end_kernel(void)
{
	LOCKED;

	kernel_runs = false;
	pthread_cond_broadcast(&kernel_ends);
}

unsigned stand_in_kernel_waits(void)
{
	LOCKED;

	return kernel_waits;
}

/* The kernel gives up in the end, so that a test that waits for it fails and does not hang. */
void stand_in_wait_for_kernel(void)
{
	struct timespec limit = { .tv_sec = time(NULL) + 20 };

	kernel_waits += kernel_runs;
	while (kernel_runs)
		if (pthread_cond_timedwait(&kernel_ends, &stand_in_lock, &limit))
			kernel_runs = false;
}
