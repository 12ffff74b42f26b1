#include "backends/cuda/driver.h"

#include <dlfcn.h>
#include <string.h>

#include "base/log.h"
#include "base/sys.h"

struct cuda_driver cuda;
struct cuda_tools cupti;

struct symbol {
	const char *name;
	void *slot;
};

struct library {
	const char *files[4];
	bool loaded;
	struct symbol symbols[32];
};

static struct library driver_library = {
	{ "libcuda.so.1" },
	.symbols = { { "cuInit", &cuda.init },
		     { "cuDeviceGetCount", &cuda.device_count },
		     { "cuDeviceGet", &cuda.device_get },
		     { "cuDeviceGetAttribute", &cuda.device_attribute },
		     { "cuCtxGetCurrent", &cuda.context_current },
		     { "cuCtxPushCurrent_v2", &cuda.context_push },
		     { "cuCtxPopCurrent_v2", &cuda.context_pop },
		     { "cuThreadExchangeStreamCaptureMode", &cuda.exchange_capture_mode },
		     { "cuMemHostRegister_v2", &cuda.pin },
		     { "cuMemHostUnregister", &cuda.unpin },
		     { "cuPointerGetAttributes", &cuda.pointer_attributes },
		     { "cuPointerGetAttribute", &cuda.pointer_attribute },
		     { "cuMemHostAlloc", &cuda.alloc_pinned },
		     { "cuMemFreeHost", &cuda.free_pinned },
		     { "cuMemcpyAsync", &cuda.copy },
		     { "cuStreamCreate", &cuda.stream_create },
		     { "cuStreamDestroy_v2", &cuda.stream_destroy },
		     { "cuStreamIsCapturing", &cuda.stream_is_capturing },
		     { "cuStreamSynchronize", &cuda.stream_wait },
		     { "cuEventCreate", &cuda.event_create },
		     { "cuEventDestroy_v2", &cuda.event_destroy },
		     { "cuEventRecord", &cuda.event_record },
		     { "cuEventSynchronize", &cuda.event_wait },
		     { "cuDevicePrimaryCtxRetain", &cuda.primary_context },
		     { "cuCtxGetFlags", &cuda.context_flags },
		     { "cuCtxSetFlags", &cuda.set_context_flags },
		     { "cuPointerSetAttribute", &cuda.set_pointer_attribute },
		     { "cuIpcGetMemHandle", &cuda.get_handle },
		     { "cuIpcOpenMemHandle_v2", &cuda.open_handle },
		     { "cuIpcCloseMemHandle", &cuda.close_handle },
		     { "cuMemcpyBatchAsync_v2", &cuda.copy_batch } },
};

static struct library tools_library = {
	{ "libcupti.so.13", "libcupti.so.12", "libcupti.so" },
	.symbols = { { "cuptiSubscribe", &cupti.subscribe },
		     { "cuptiUnsubscribe", &cupti.unsubscribe },
		     { "cuptiEnableCallback", &cupti.enable },
		     { "cuptiGetDeviceId", &cupti.device_of } },
};

static void *open_first(const struct library *library, int flags)
{
	void *handle = NULL;

	for (const char *const *file = library->files; *file && !handle; file++)
		handle = dlopen(*file, RTLD_NOW | flags);
	return handle;
}

/* Older drivers lack these. */
static bool is_optional(const struct symbol *symbol)
{
	return symbol->slot == &cuda.copy_batch || symbol->slot == &cuda.set_context_flags;
}

/* The version that the program has loaded comes before the newest. */
static bool resolve(const struct library *library, bool may_load)
{
	void *handle = open_first(library, RTLD_NOLOAD);

	if (!handle && !may_load)
		return false;
	if (!handle)
		handle = open_first(library, 0);
	for (const struct symbol *symbol = library->symbols; symbol->name; symbol++) {
		void *function = handle ? dlsym(handle, symbol->name) : NULL;

		if (!function && !is_optional(symbol)) {
			clt_warn("cannot load %s: %s", library->files[0], dlerror());
			return false;
		}
		memcpy(symbol->slot, &function, sizeof(function));
	}
	return true;
}

static int load(struct library *library, bool may_load)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	bool loaded;

	pthread_mutex_lock(&lock);
	loaded = library->loaded = library->loaded || resolve(library, may_load);
	pthread_mutex_unlock(&lock);
	return loaded ? 0 : -ELIBACC;
}

int cuda_find(bool may_load)
{
	return load(&driver_library, may_load);
}

int cuda_load(void)
{
	int error = cuda_find(true);

	return error ? error : cuda_errno(cuda.init(0));
}

int cupti_load(void)
{
	return load(&tools_library, true);
}

int cuda_current_context(void **context)
{
	int error = cuda_load();

	if (!error)
		error = cuda_errno(cuda.context_current(context));
	return error || *context ? error : -ENXIO;
}

int cuda_enter(void *context, int *saved_mode)
{
	int result = cuda.context_push(context);

	*saved_mode = CAPTURE_MODE_RELAXED;
	if (!result)
		cuda.exchange_capture_mode(saved_mode);
	return result;
}

void cuda_leave(int saved_mode)
{
	void *popped;

	cuda.exchange_capture_mode(&saved_mode);
	cuda.context_pop(&popped);
}

/* Gives whether the memory has that type. */
static bool ask_for_id(const void *addr, unsigned wanted_type, uint64_t *id)
{
	static const enum pointer_attribute asked[] = { POINTER_MEMORY_TYPE, POINTER_BUFFER_ID };
	unsigned type = MEMORY_TYPE_PAGEABLE;
	void *values[] = { &type, id };

	*id = 0;
	cuda.pointer_attributes(CLT_COUNT(asked), asked, values, (uintptr_t)addr);
	return type == wanted_type;
}

uint64_t cuda_pin_id(const void *addr)
{
	uint64_t id;

	return ask_for_id(addr, MEMORY_TYPE_PINNED, &id) ? id + 1 : 0;
}

uint64_t cuda_buffer_id(const void *addr)
{
	uint64_t id;

	return ask_for_id(addr, MEMORY_TYPE_DEVICE, &id) ? id : 0;
}

int cuda_errno(int result)
{
	switch (result) {
	case CUDA_OK:
		return 0;
	case CUDA_BAD_VALUE:
		return -EFAULT;
	case CUDA_NO_MEMORY:
		return -ENOMEM;
	case CUDA_IS_STUB:
	case CUDA_NO_DEVICE:
		return -ENODEV;
	case CUDA_ALREADY_PINNED:
		return -EEXIST;
	case CUDA_JOINS_CAPTURE:
		return -EBUSY;
	case CUDA_FORBIDDEN:
		return -EPERM;
	case CUDA_UNSUPPORTED:
		return -ENOTSUP;
	default:
		clt_warn("the CUDA driver gave error %d", result);
		return -EIO;
	}
}
