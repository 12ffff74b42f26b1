/* The calls that only Open MPI makes, so that its CUDA components load and run. */
#include "cuda/stand_in_parts.h"

#include <stdio.h>
#include <string.h>

int cuCtxSetCurrent(void *context)
{
	void *before;

	if (stand_in_context())
		cuCtxPopCurrent_v2(&before);
	return context ? cuCtxPushCurrent_v2(context) : CUDA_OK;
}

int cuCtxGetDevice(int *device)
{
	return stand_in_context() ? cuDeviceGet(device, *stand_in_context()) : CUDA_NO_CONTEXT;
}

int cuDeviceCanAccessPeer(int *can, int device, int peer)
{
	*can = device != peer;
	return CUDA_OK;
}

int cuDeviceGetPCIBusId(char *text, int size, int device)
{
	snprintf(text, (size_t)size, "%04x:%02x:%02x.0", STAND_IN_PCI_DOMAIN,
		 STAND_IN_FIRST_BUS - device, STAND_IN_PCI_DEVICE);
	return CUDA_OK;
}

/* Asking gives queued work its time. */
int cuEventQuery(void *event)
{
	return cuEventSynchronize(event);
}

int cuIpcGetEventHandle(struct ipc_handle *handle, void *event)
{
	memset(handle, 0, sizeof(*handle));
	return CUDA_OK;
}

int cuMemGetAddressRange_v2(uintptr_t *start, size_t *len, uintptr_t addr)
{
	return cuPointerGetAttribute(start, POINTER_START, addr)
		       ?: cuPointerGetAttribute(len, POINTER_SIZE, addr);
}
