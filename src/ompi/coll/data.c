#include "ompi/coll/data.h"

static bool move(bool packs, void *packed, const void *base, size_t count,
		 const ompi_datatype_t *type)
{
	bool walks = !datatype_is_contiguous(type, count);
	struct buffer buffer;
	struct walk walk;
	int error;

	if (!walks)
		datatype_set_contiguous(&buffer, base, count, type);
	else if (!walk_begin(&walk, &buffer, base, count, type))
		return false;
	error = packs ? device_gather(packed, &buffer) : device_scatter(&buffer, packed);
	if (walks)
		walk_end(&walk);
	return !error;
}

bool data_pack(void *packed, const void *base, size_t count, const ompi_datatype_t *type)
{
	return move(true, packed, base, count, type);
}

bool data_unpack(void *base, size_t count, const ompi_datatype_t *type, const void *packed)
{
	return move(false, (void *)packed, base, count, type);
}
