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
	struct symbol symbols[12];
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
		     { "cuMemHostRegister_v2", &cuda.pin },
		     { "cuMemHostUnregister", &cuda.unpin },
		     { "cuPointerGetAttributes", &cuda.pointer_attributes } },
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

/* The version that the program has loaded comes before the newest. */
static bool resolve(const struct library *library)
{
	void *handle = open_first(library, RTLD_NOLOAD);

	if (!handle)
		handle = open_first(library, 0);
	for (const struct symbol *symbol = library->symbols; symbol->name; symbol++) {
		void *function = handle ? dlsym(handle, symbol->name) : NULL;

		if (!function) {
			clt_warn("cannot load %s: %s", library->files[0], dlerror());
			return false;
		}
		memcpy(symbol->slot, &function, sizeof(function));
	}
	return true;
}

static int load(struct library *library)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	bool loaded;

	pthread_mutex_lock(&lock);
	loaded = library->loaded = library->loaded || resolve(library);
	pthread_mutex_unlock(&lock);
	return loaded ? 0 : -ELIBACC;
}

int cuda_load(void)
{
	int error = load(&driver_library);

	return error ? error : cuda_errno(cuda.init(0));
}

int cupti_load(void)
{
	return load(&tools_library);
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
	case CUDA_FORBIDDEN:
		return -EPERM;
	case CUDA_UNSUPPORTED:
		return -ENOTSUP;
	default:
		clt_warn("the CUDA driver gave error %d", result);
		return -EIO;
	}
}
