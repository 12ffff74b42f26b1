#include "engine/device/staged.h"

#include <errno.h>

#include "backends/cuda/driver.h"
#include "base/assert.h"
#include "base/log.h"

static atomic_bool has_driver;

bool device_find_driver(bool may_load)
{
	if (!cuda_find(may_load))
		has_driver = true;
	return has_driver;
}

/*
 * cudaMemcpy and cudaMemset may return before their bytes are in device memory, and our stream does
 * not follow theirs. With this attribute they wait, and so does setting it. UCX and libfabric set
 * it too. Other kinds of memory do not take it, and need their whole context's flag.
 */
static bool make_copies_synchronous(const struct device_place *place)
{
	int mode, result;

	if (!place->context || cuda_enter(place->context, &mode))
		return false;
	result = cuda.set_pointer_attribute(&(unsigned){ 1 }, POINTER_COPIES_WAIT, place->start);
	cuda_leave(mode);
	return !result;
}

/* A driver that the program has not started gives an error, and knows of no memory. */
bool device_locate(const void *addr, struct device_place *place)
{
	static const enum pointer_attribute type_alone = POINTER_MEMORY_TYPE;
	static const enum pointer_attribute asked[] = { POINTER_CONTEXT,    POINTER_DEVICE,
							POINTER_START,      POINTER_SIZE,
							POINTER_BUFFER_ID,  POINTER_IS_PLAIN,
							POINTER_IS_MANAGED, POINTER_COPIES_WAIT };
	unsigned type = MEMORY_TYPE_PAGEABLE, is_plain = 0, is_managed = 0, copies_wait = 0;
	void *values[] = { &place->context, &place->ordinal, &place->start, &place->len,
			   &place->id,      &is_plain,       &is_managed,   &copies_wait };

	if (!has_driver ||
	    cuda.pointer_attributes(1, &type_alone, (void *[]){ &type }, (uintptr_t)addr) ||
	    type != MEMORY_TYPE_DEVICE)
		return false;
	*place = (struct device_place){ 0 };
	cuda.pointer_attributes(CLT_COUNT(asked), asked, values, (uintptr_t)addr);
	place->has_handle = is_plain;
	place->copies_wait =
		copies_wait || ((is_plain || is_managed) && make_copies_synchronous(place));
	return true;
}

/* Finds the first piece that is on a device. CUDA copies any others too. */
static bool locate(const struct buffer *memory, struct device_place *place)
{
	if (!memory->count)
		return memory->len && memory->packer->next &&
		       device_locate(memory->packer->address, place);
	for (size_t i = 0; i < memory->count; i++)
		if (memory->iov[i].iov_len && device_locate(memory->iov[i].iov_base, place))
			return true;
	return false;
}

bool device_holds(const struct buffer *memory)
{
	struct device_place place;

	return locate(memory, &place);
}

/* Gives the memory at that offset: at least a byte, and no more than most. */
static struct iovec piece_at(const struct buffer *memory, size_t offset, size_t most)
{
	struct buffer slice;

	if (!memory->count)
		return memory->packer->next(memory->packer, most);
	iov_slice(memory->iov, offset, most, &slice);
	return slice.iov[0];
}

/* Pieces of different allocations may be adjacent, but one copy cannot cover both. */
static uint64_t id_for_merging(const struct device_buffer *device)
{
	return device->memory.count == 1 ? device->place.id : 0;
}

static bool queue_chunk(struct device_buffer *device, struct chunk *chunk, size_t start)
{
	size_t len = clt_min(device->memory.len - start, DEVICE_CHUNK);

	if (!stream_take(device->stream, len, &chunk->pinned))
		return false;
	chunk->start = chunk->end = start;
	while (chunk->end < start + len) {
		struct iovec piece =
			piece_at(&device->memory, chunk->end, start + len - chunk->end);

		device->ticket = stream_download(device->stream, &chunk->pinned, chunk->end - start,
						 piece, id_for_merging(device));
		chunk->end += piece.iov_len;
	}
	chunk->ticket = device->ticket;
	return true;
}

void device_prefetch(struct device_buffer *device)
{
	queue_chunk(device, &device->now, 0);
}

bool device_fetch(struct device_buffer *device, size_t offset, size_t len)
{
	struct chunk *now = &device->now, *next = &device->next;

	clt_assert(len <= DEVICE_CHUNK && offset >= now->start);
	if (offset >= now->end && now->pinned.bytes) {
		stream_release(device->stream, &now->pinned);
		*now = *next;
		next->pinned = (struct pinned){ 0 };
	}
	if ((!now->pinned.bytes && !queue_chunk(device, now, offset)) ||
	    !stream_wait(device->stream, now->ticket))
		return false;
	if (!next->pinned.bytes && now->end < device->memory.len) {
		if (!queue_chunk(device, next, now->end))
			return false;
		stream_submit(device->stream);
	}
	return offset + len <= now->end || stream_wait(device->stream, next->ticket);
}

void device_set_aside(struct device_buffer *device)
{
	struct chunk *now = &device->now;

	if (now->pinned.block && stream_wait(device->stream, now->ticket))
		stream_unpin(device->stream, &now->pinned, now->end - now->start);
}

static void release_chunks(struct device_buffer *device)
{
	stream_release(device->stream, &device->now.pinned);
	stream_release(device->stream, &device->next.pinned);
}

static const char *bytes_at(const struct chunk *chunk, size_t offset)
{
	clt_assert(chunk->pinned.bytes && chunk->start <= offset && offset < chunk->end);
	return chunk->pinned.bytes + (offset - chunk->start);
}

static void pack(struct packer *packer, size_t offset, void *to, size_t len)
{
	struct device_buffer *device = CLT_CONTAINER(packer, struct device_buffer, packer);
	size_t first = clt_min(len, device->now.end - offset);

	copy_in(to, bytes_at(&device->now, offset), first);
	if (first < len)
		copy_in((char *)to + first, bytes_at(&device->next, offset + first), len - first);
	if (offset + len == device->memory.len)
		release_chunks(device);
}

static void unpack(struct packer *packer, size_t offset, const void *from, size_t len)
{
	struct device_buffer *device = CLT_CONTAINER(packer, struct device_buffer, packer);

	for (size_t done = 0; done < len;) {
		struct iovec piece = piece_at(&device->memory, offset + done, len - done);

		device->ticket = stream_upload(device->stream, piece, (const char *)from + done,
					       id_for_merging(device));
		done += piece.iov_len;
	}
}

void device_copy_from(struct device_buffer *device, uintptr_t from, size_t len)
{
	for (size_t done = 0; done < len;) {
		struct iovec piece = piece_at(&device->memory, done, len - done);

		device->ticket = stream_copy(device->stream, piece, from + done);
		done += piece.iov_len;
	}
}

/* A copy past an allocation would fail the stream. One that the program has mapped may go on. */
static bool overruns(const struct buffer *memory, const struct device_place *place)
{
	const char *last = (const char *)memory->iov[0].iov_base + memory->len - 1;
	struct device_place end;

	return (uintptr_t)last - place->start >= place->len &&
	       (place->has_handle || !device_locate(last, &end));
}

static int open_at(struct device_buffer *device, struct buffer *buffer, bool is_exact,
		   const struct device_place *place)
{
	if (is_exact && buffer->count == 1 && overruns(buffer, place)) {
		clt_warn("%zu bytes at %p reach past their device memory", buffer->len,
			 buffer->iov[0].iov_base);
		return -EFAULT;
	}
	*device = (struct device_buffer){ .packer = { pack, unpack, .memory = MEMORY_DEVICE },
					  .place = *place,
					  .stream = stream_for(place->context, place->ordinal) };
	if (!device->stream)
		return -EIO;
	/* Only one piece of a vector has been asked about. */
	if (!place->copies_wait || buffer->count > 1)
		stream_make_copies_wait(device->stream);
	buffer_copy(&device->memory, buffer);
	buffer->count = 0;
	buffer->packer = &device->packer;
	return 1;
}

int device_open(struct device_buffer *device, struct buffer *buffer)
{
	struct device_place place;
	int result = locate(buffer, &place) ? open_at(device, buffer, true, &place) : 0;

	if (result > 0)
		stream_submit(device->stream);
	return result;
}

int device_open_from(struct clt_pool *pool, struct buffer *buffer, bool is_exact)
{
	struct device_buffer *device;
	struct device_place place;
	int result;

	if (!locate(buffer, &place))
		return 0;
	device = clt_pool_get(pool);
	if (!device)
		return -ENOMEM;
	result = open_at(device, buffer, is_exact, &place);
	if (result < 0)
		clt_pool_put(pool, device);
	else
		device->pool = pool;
	return result;
}

bool device_wait(struct device_buffer *device)
{
	bool is_done = !device->ticket || stream_wait(device->stream, device->ticket);

	if (device->import_users)
		--*device->import_users;
	device->import_users = NULL;
	return is_done;
}

bool device_close(struct device_buffer *device)
{
	bool is_done = device_wait(device);

	release_chunks(device);
	if (device->pool)
		clt_pool_put(device->pool, device);
	return is_done;
}

int device_gather(void *to, const struct buffer *from)
{
	struct buffer buffer = *from;
	struct device_buffer device;
	int found = device_open(&device, &buffer);
	size_t at = 0;

	if (!found)
		buffer_gather(to, from, 0, from->len);
	if (found <= 0)
		return found;
	for (size_t len; (len = clt_min(from->len - at, DEVICE_CHUNK)); at += len) {
		if (!device_fetch(&device, at, len))
			break;
		buffer_gather((char *)to + at, &buffer, at, len);
	}
	return device_close(&device) && at == from->len ? 0 : -EIO;
}

int device_scatter(const struct buffer *to, const void *from)
{
	struct buffer buffer = *to;
	struct device_buffer device;
	int found = device_open(&device, &buffer);

	if (found >= 0)
		buffer_scatter(&buffer, 0, from, buffer.len);
	if (found <= 0)
		return found;
	return device_close(&device) ? 0 : -EIO;
}
