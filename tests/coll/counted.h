/* Put before each file of src/coll in the counting program, so that every copy is counted. */
#ifndef TESTS_COLL_COUNTED_H
#define TESTS_COLL_COUNTED_H

#include <sys/uio.h>

/* Only this one, so that the inline functions of later headers are counted too. */
#include "engine/data/copy.h"

void *counted_copy(void *to, const void *from, size_t len);

#define copy_in counted_copy
#define copy_out counted_copy
#define memcpy counted_copy
#define process_vm_readv(process, to, to_count, from, from_count, flags)                           \
	(counted_copy((to)->iov_base, (from)->iov_base, (to)->iov_len), (to)->iov_len)

#endif
