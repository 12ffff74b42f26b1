#include "ompi/osc/device.h"

bool osc_device_move(const struct buffer *memory, char *packed, bool write)
{
	return !(write ? device_scatter(memory, packed) : device_gather(packed, memory));
}

bool osc_device_move_run(struct run run, char *packed, bool write)
{
	struct buffer memory;
	struct walk walk;

	walk_begin_run(&walk, &memory, run);
	return osc_device_move(&memory, packed, write);
}
