/*
 * Names that a user's processes share, with no daemon and no file. A name is a listening socket,
 * whose holder's service thread answers each caller with a record. So it is taken atomically, and
 * free again when its last holder closes it or dies.
 */
#ifndef CLT_IPC_NAME_H
#define CLT_IPC_NAME_H

#include "ipc/service.h"
#include "ipc/socket.h"

enum {
	CLT_NAME_LENGTH = 64 /* at most */
};

/* Kinds have separate names. Gives the socket, or -EADDRINUSE. */
int clt_name_take(const char *kind, const char *name);

/* For the ready function of the socket's watch. */
void clt_name_answer(struct clt_watch *watch, const void *record, size_t len, const int fds[],
		     size_t fd_count);

/* A holder whose record meets a shortage sends the cause in its place. Gives that, or 0. */
int clt_name_refusal(const void *answer, ssize_t len);

/*
 * Waits for a record of exactly that length, so call it without the service lock. Entries of fds
 * that it did not carry are -1. -ENOENT: no one has the name. -ETIMEDOUT: its holders are stopped.
 */
int clt_name_ask(const char *kind, const char *name, void *record, size_t len,
		 int fds[CLT_SOCKET_MAX_FDS]);

/* Visits the names that are taken, until a visit gives something other than 0. Needs /proc. */
int clt_name_list(const char *kind, int (*visit)(const char *name, void *context), void *context);

#endif
