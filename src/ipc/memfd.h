/* Memory to share by descriptor. Its size is sealed, so no peer can make a mapping of it fault. */
#ifndef CLT_IPC_MEMFD_H
#define CLT_IPC_MEMFD_H

#include <stddef.h>

/* Makes and maps it. Returns the descriptor. */
int clt_memfd_create(const char *name, size_t size, void **addr);

/* Maps a peer's. Gives -EPROTO unless it is sealed and has that size. */
int clt_memfd_map(int fd, size_t size, void **addr);

/* Allocates pages now, so that a shortage is an error code here and not SIGBUS later. */
int clt_memfd_populate(void *addr, size_t len);

/* Zeroes the range, and frees the whole pages in it. */
int clt_memfd_discard(void *addr, size_t len);

#endif
