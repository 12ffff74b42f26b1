/* Copies for a process whose windows and buffers may be in device memory. */
#ifndef OMPI_OSC_DEVICE_H
#define OMPI_OSC_DEVICE_H

#include "ompi/pml/datatype.h"

static inline bool osc_is_on_device(const void *addr)
{
	return clt_unlikely(pml.hmem) && device_holds(&BUFFER_AT(addr, 1));
}

/* Copies between packed bytes and the program's memory, wherever that is. False if that fails. */
bool osc_device_move(const struct buffer *memory, char *packed, bool write);

/* The same for a run that is known to be on a device. */
bool osc_device_move_run(struct run run, char *packed, bool write);

#endif
