#include "ompi/osc/device.h"

atomic_int osc_device_error;

void osc_device_move(const struct buffer *memory, char *packed, bool write)
{
	if (write ? device_scatter(memory, packed) : device_gather(packed, memory))
		osc_device_error = MPI_ERR_OTHER;
}

void osc_device_move_run(struct run run, char *packed, bool write)
{
	struct buffer memory;
	struct walk walk;

	walk_begin_run(&walk, &memory, run);
	osc_device_move(&memory, packed, write);
}
