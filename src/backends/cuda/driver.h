/*
 * What Cleat uses of NVIDIA's driver and of CUPTI, declared here so that the build needs neither.
 * tests/cuda/declarations.c compares it with NVIDIA's headers where those are installed.
 */
#ifndef BACKENDS_CUDA_DRIVER_H
#define BACKENDS_CUDA_DRIVER_H

#include "base/util.h"

enum cuda_result {
	CUDA_OK = 0,
	CUDA_BAD_VALUE = 1,
	CUDA_NO_MEMORY = 2,
	CUDA_IS_STUB = 34,
	CUDA_NO_DEVICE = 100,
	CUDA_NO_CONTEXT = 201,
	CUDA_ALREADY_PINNED = 712,
	CUDA_FORBIDDEN = 800,
	CUDA_UNSUPPORTED = 801,
	CUDA_JOINS_CAPTURE = 906, /* the default stream, while a blocking stream captures */
};

enum {
	PIN_FOR_ALL_CONTEXTS = 1,
	PIN_READ_ONLY = 8,
};

enum {
	STREAM_NON_BLOCKING = 1,
	EVENT_UNTIMED = 2,
	CAPTURE_MODE_RELAXED = 2,
	SOURCE_IN_STREAM_ORDER = 1,
	IPC_ENABLES_PEER_ACCESS = 1,
	CONTEXT_MAPS_HOST = 8,
	CONTEXT_COPIES_WAIT = 0x80, /* SYNC_MEMOPS */
};

enum device_attribute {
	DEVICE_PCI_BUS = 33,
	DEVICE_PCI_DEVICE = 34,
	DEVICE_PCI_DOMAIN = 50,
};

enum pointer_attribute {
	POINTER_CONTEXT = 1,
	POINTER_MEMORY_TYPE = 2,
	POINTER_COPIES_WAIT = 6, /* SYNC_MEMOPS */
	POINTER_BUFFER_ID = 7,
	POINTER_IS_MANAGED = 8,
	POINTER_DEVICE = 9,
	POINTER_IS_PLAIN = 10, /* it has a classic IPC handle, as cuMemAlloc's memory does */
	POINTER_START = 11,    /* of the allocation, or of cuMemAddressReserve's whole range */
	POINTER_SIZE = 12,
	POINTER_POOL = 17,
	POINTER_MAPPING_SIZE = 18,
	POINTER_MAPPING_START = 19,
	POINTER_BLOCK_ID = 20, /* of the physical memory */
};

enum {
	MEMORY_TYPE_PAGEABLE = 0, /* whatever the driver does not know */
	MEMORY_TYPE_PINNED = 1,
	MEMORY_TYPE_DEVICE = 2,
};

struct copy_attributes {
	int source_order, location_hints[4];
	unsigned flags;
};

struct ipc_handle {
	char bytes[64];
};

struct cuda_driver {
	int (*init)(unsigned flags);
	int (*device_count)(int *count);
	int (*device_get)(int *device, int ordinal);
	int (*device_attribute)(int *value, enum device_attribute attribute, int device);
	int (*context_current)(void **context);
	int (*context_push)(void *context);
	int (*context_pop)(void **context);
	int (*exchange_capture_mode)(int *mode);
	int (*pin)(void *addr, size_t len, unsigned flags);
	int (*unpin)(void *addr);
	int (*pointer_attributes)(unsigned count, const enum pointer_attribute *attributes,
				  void **values, uintptr_t addr);
	/* It is slow where it fails. The other is not said to know of mappings and blocks. */
	int (*pointer_attribute)(void *value, enum pointer_attribute attribute, uintptr_t addr);

	/* For the copier. */
	int (*alloc_pinned)(void **addr, size_t len, unsigned flags);
	int (*free_pinned)(void *addr);
	int (*copy)(uintptr_t to, uintptr_t from, size_t len, void *stream);
	int (*stream_create)(void **stream, unsigned flags);
	int (*stream_destroy)(void *stream);
	int (*stream_is_capturing)(void *stream, int *status);
	int (*stream_wait)(void *stream);
	int (*event_create)(void **event, unsigned flags);
	int (*event_destroy)(void *event);
	int (*event_record)(void *event, void *stream);
	int (*event_wait)(void *event);

	/* For the engine. Setting flags is NULL before CUDA 12.1, and a batch before 13. */
	int (*primary_context)(void **context, int device);
	int (*context_flags)(unsigned *flags);
	int (*set_context_flags)(unsigned flags);
	int (*set_pointer_attribute)(const void *value, enum pointer_attribute attribute,
				     uintptr_t addr);
	int (*get_handle)(struct ipc_handle *handle, uintptr_t addr);
	int (*open_handle)(uintptr_t *addr, struct ipc_handle handle, unsigned flags);
	int (*close_handle)(uintptr_t addr);
	int (*copy_batch)(uintptr_t *to, uintptr_t *from, size_t *len, size_t count,
			  struct copy_attributes *attributes, size_t *firsts,
			  size_t attribute_count, void *stream);
};

enum {
	CUPTI_TAKEN = 39 /* the result when there is a subscriber already */
};

enum cupti_domain {
	DOMAIN_CALLS = 1,
	DOMAIN_RESOURCES = 3,
};

enum cupti_call_id {
	CALL_ALLOC = 243,
	CALL_ALLOC_PITCH = 244,
	CALL_FREE = 245,
	CALL_CLOSE_IPC = 330,
	CALL_ALLOC_MANAGED = 371,
	CALL_FREE_ASYNC = 600,
	CALL_FREE_ASYNC_PER_THREAD = 601,
};

/* The data of these callbacks begins with the context. */
enum cupti_resource_id {
	RESOURCE_CONTEXT_ENDS = 2,
	RESOURCE_MODULE_ENDS = 7,
};

/* The beginning of a call's callback data. */
struct cupti_call {
	int has_returned;
	const char *name;
	const void *parameters;
	const int *result;
	const char *symbol;
	void *context;
};

/* The beginnings of the calls' parameters. Those of a call that frees begin with the address. */
struct alloc_parameters {
	uintptr_t *addr;
	size_t len;
};

struct pitch_parameters {
	uintptr_t *addr;
	size_t *pitch;
	size_t width, height;
};

typedef void cupti_callback(void *context, enum cupti_domain domain, uint32_t id, const void *data);

struct cuda_tools {
	int (*subscribe)(void **subscriber, cupti_callback *callback, void *context);
	int (*unsubscribe)(void *subscriber);
	int (*enable)(uint32_t on, void *subscriber, enum cupti_domain domain, uint32_t id);
	int (*device_of)(void *context, uint32_t *ordinal);
};

/* Each is filled in once its loader has succeeded, and its library then stays for good. */
extern struct cuda_driver cuda;
extern struct cuda_tools cupti;

int cuda_load(void);
int cupti_load(void);

/* Fills in the driver's calls without starting it. Without may_load, the process must have it. */
int cuda_find(bool may_load);

/* Loads the driver, and gives the calling thread's context. -ENXIO: it has none. */
int cuda_current_context(void **context);

/*
 * Around calls from any thread. Makes the context current, and relaxes the thread's capture mode:
 * otherwise pinning or waiting would break a graph capture, even one on another thread. The first
 * gives the driver's result, and the second follows only its success.
 */
int cuda_enter(void *context, int *saved_mode);
void cuda_leave(int saved_mode);

/* A number for the pinned host memory at the address, or 0. A reset of the device drops pins. */
uint64_t cuda_pin_id(const void *addr);

/* The buffer ID of the device memory at the address, or 0. */
uint64_t cuda_buffer_id(const void *addr);

/* Gives 0 or a negative errno value for the driver's result. */
int cuda_errno(int result);

#endif
