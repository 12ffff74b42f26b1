#include "engine/rma/device.h"

#include "engine/device/staged.h"

/* A device buffer that only unpacks holds nothing but its ticket, which the last part's covers. */
int rma_device_write(const struct buffer *memory, size_t at, const void *bytes, size_t len)
{
	struct buffer buffer = *memory;
	struct device_buffer device;
	int found = device_open(&device, &buffer);

	if (found < 0)
		return -found;
	buffer_write(&buffer, at, bytes, len);
	return !found || at + len < buffer.len || device_close(&device) ? 0 : FI_EIO;
}

int rma_device_apply(struct atomic atomic, const struct buffer *memory, size_t at, size_t len,
		     void *result)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	_Alignas(CLT_CACHE_LINE) char values[ATOMIC_LIMIT];
	struct buffer slice;
	int error;

	iov_slice(memory->iov, at, len, &slice);
	pthread_mutex_lock(&lock);
	error = device_gather(values, &slice);
	if (!error)
		atomic_apply(atomic_from(atomic, at), values, result, len);
	if (!error && atomic.op != FI_ATOMIC_READ)
		error = device_scatter(&slice, values);
	pthread_mutex_unlock(&lock);
	return -error;
}
