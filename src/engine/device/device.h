/* What the engine's clients may ask about CUDA device memory. Errors are negative errno values. */
#ifndef ENGINE_DEVICE_DEVICE_H
#define ENGINE_DEVICE_DEVICE_H

#include "engine/data/buffer.h"

/*
 * Looks for the driver, in the process or with may_load among the system's libraries, but does not
 * start it. Until this has succeeded, all memory counts as the host's.
 */
bool device_find_driver(bool may_load);

/* Whether any of its memory is a device's. */
bool device_holds(const struct buffer *memory);

/* These copy the whole of a program's buffer, wherever its memory is, and wait for that. */
int device_gather(void *to, const struct buffer *from);
int device_scatter(const struct buffer *to, const void *from);

#endif
