/* Asking for an exported memfd: by waiting for it, or through the service thread. */
#ifndef CLT_SHARED_IMPORT_H
#define CLT_SHARED_IMPORT_H

#include "ipc/service.h"
#include "ipc/socket.h"

struct import {
	void *base;
	size_t len;
	int fds[CLT_SOCKET_MAX_FDS]; /* see export.h */
	int refusal;
};

/* The errors are those of cleat_shared_attach. */
int import_wait(uint64_t cookie, int timeout_ms, struct import *import);

/* A mapping that holds no descriptor, and so keeps the pages but not their cookie. */
struct clt_import {
	atomic_int state; /* -EINPROGRESS, then 0 or why it failed; it publishes base and len */
	char *base;
	size_t len;
	void (*finished)(void *context); /* runs on the service thread */
	void *context;
	struct clt_watch socket;
};

/* The import is zeroed but for finished and context, and the caller holds the service. */
void clt_import_start(struct clt_import *import, uint64_t cookie);
void clt_import_end(struct clt_import *import);

#endif
