/*
 * A stand-in for NVIDIA's driver and CUPTI. It behaves as driver 580 did on an H100, and otherwise
 * as NVIDIA's headers say; docs/cuda.md tells the two apart. It has two devices, whose memory is a
 * file behind a range of inaccessible addresses. Registered host memory is really pinned, by
 * io_uring, and copies go through those pages. Queued work runs only when someone waits for it.
 * A forked child starts afresh, as a new process would.
 */
#ifndef TESTS_CUDA_STAND_IN_H
#define TESTS_CUDA_STAND_IN_H

#include "backends/cuda/driver.h"

enum {
	CUDA_NOT_STARTED = 3,
	CUDA_ALREADY_MAPPED = 208,
	CUDA_BAD_HANDLE = 400,
	CUDA_BAD_ADDRESS = 700,
	CUDA_NOT_PINNED = 713,
	CUDA_BREAKS_CAPTURE = 900,
	CUDA_CAPTURE_IS_BROKEN = 901,
	STAND_IN_PCI_DOMAIN = 0x10,
	STAND_IN_FIRST_BUS = 0x40,
	STAND_IN_PCI_DEVICE = 3,
};

int cuInit(unsigned flags);
int cuDeviceGetCount(int *count);
int cuDeviceGet(int *device, int ordinal);
int cuDeviceGetAttribute(int *value, enum device_attribute attribute, int device);
int cuDevicePrimaryCtxRetain(void **context, int device);
int cuDevicePrimaryCtxReset_v2(int device);
int cuCtxGetCurrent(void **context);
int cuCtxPushCurrent_v2(void *context);
int cuCtxPopCurrent_v2(void **context);
int cuCtxGetFlags(unsigned *flags);
int cuCtxSetFlags(unsigned flags);

int cuStreamCreate(void **handle, unsigned flags);
int cuStreamDestroy_v2(void *stream);
int cuStreamSynchronize(void *handle);
int cuEventCreate(void **event, unsigned flags);
int cuEventDestroy_v2(void *event);
int cuEventRecord(void *event, void *stream);
int cuEventSynchronize(void *handle);

/* Every capture is in the global mode, which is the strictest, and records nothing. */
int cuStreamBeginCapture_v2(void *stream, int mode);
int cuStreamEndCapture(void *stream, void **graph);
int cuStreamIsCapturing(void *stream, int *status);
int cuThreadExchangeStreamCaptureMode(int *mode);

int cuMemAlloc_v2(uintptr_t *addr, size_t len);
int cuMemAllocPitch_v2(uintptr_t *addr, size_t *pitch, size_t width, size_t height, unsigned unit);
int cuMemAllocManaged(uintptr_t *addr, size_t len, unsigned flags);
int cuMemAllocAsync(uintptr_t *addr, size_t len, void *stream);
int cuMemAllocFromPoolAsync(uintptr_t *addr, size_t len, void *pool, void *stream); /* managed */
int cuLibraryGetManaged(uintptr_t *addr, size_t *len, void *library, const char *name);
int cuLibraryUnload(void *library);
int cuMemFree_v2(uintptr_t addr);
int cuMemFreeAsync(uintptr_t addr, void *stream);
int cuMemAddressReserve(uintptr_t *addr, size_t len, size_t alignment, uintptr_t wish,
			uint64_t flags); /* always the same range */
int cuMemMap(uintptr_t addr, size_t len, size_t offset, uint64_t handle, uint64_t flags);
int cuMemUnmap(uintptr_t addr, size_t len);
int cuPointerGetAttribute(void *value, enum pointer_attribute attribute, uintptr_t addr);
int cuPointerGetAttributes(unsigned count, const enum pointer_attribute *attributes, void **values,
			   uintptr_t addr);

int cuMemHostRegister_v2(void *addr, size_t len, unsigned flags);
int cuMemHostUnregister(void *addr);
int cuMemHostAlloc(void **addr, size_t len, unsigned flags);
int cuMemFreeHost(void *addr);
int cuMemcpyAsync(uintptr_t to, uintptr_t from, size_t len, void *handle);
int cuMemcpyHtoD_v2(uintptr_t to, const void *from, size_t len);
int cuMemcpyDtoH_v2(void *to, uintptr_t from, size_t len);
/* It returns before it has copied, unless the memory or the context has SYNC_MEMOPS. */
int cuMemcpyDtoD_v2(uintptr_t to, uintptr_t from, size_t len);
/* The copies run last first, since a batch has no order. */
int cuMemcpyBatchAsync_v2(uintptr_t *to, uintptr_t *from, size_t *len, size_t count,
			  struct copy_attributes *attributes, size_t *firsts,
			  size_t attribute_count, void *handle);
int cuPointerSetAttribute(const void *value, enum pointer_attribute attribute, uintptr_t addr);

int cuIpcGetMemHandle(struct ipc_handle *bytes, uintptr_t addr);
int cuIpcOpenMemHandle_v2(uintptr_t *addr, struct ipc_handle bytes, unsigned flags);
int cuIpcCloseMemHandle(uintptr_t addr);

int cuCtxSetCurrent(void *context);
int cuCtxGetDevice(int *device);
int cuDeviceCanAccessPeer(int *can, int device, int peer);
int cuDeviceGetPCIBusId(char *text, int size, int device);
int cuEventQuery(void *event);
int cuIpcGetEventHandle(struct ipc_handle *handle, void *event);
int cuMemGetAddressRange_v2(uintptr_t *start, size_t *len, uintptr_t addr);

int cuptiSubscribe(void **subscriber, cupti_callback *callback, void *context);
int cuptiUnsubscribe(void *subscriber);
int cuptiEnableCallback(uint32_t on, void *subscriber, enum cupti_domain domain, uint32_t id);
int cuptiGetDeviceId(void *context, uint32_t *ordinal);

/* Not NVIDIA's. The serial differs whenever the memory does, and is 0 where there is none. */
uint64_t stand_in_serial(uintptr_t addr);
/* Gives an allocation other memory under the same buffer ID, as a graph's launch may. */
void stand_in_remap(uintptr_t addr);
unsigned stand_in_pinned_count(void);
/* The bytes that copies have taken from pageable memory or brought to it. */
size_t stand_in_pageable_bytes(void);

struct stand_in_totals {
	unsigned issues, copies,
		waits;           /* calls that queue copies, those copies, waits for streams */
	unsigned exports, opens; /* of IPC handles */
	unsigned mappings;       /* that are open now, and so keep a peer's memory in use */
};

struct stand_in_totals stand_in_count(void);
void stand_in_refuse_handles(bool from_now_on);
/* Has the next wait for a stream call this first. */
void stand_in_before_wait(void (*call)(void));
/* As after a kernel's fault: every wait fails until the device is reset. */
void stand_in_fault(void);

/* A kernel on a stream of its own, and how many calls have had to wait for it. */
void stand_in_begin_kernel(void);
void stand_in_end_kernel(void);
unsigned stand_in_kernel_waits(void);

#endif
