/*
 * What cleat ls and cleat top see. A process with endpoints holds one name, and its service thread
 * describes them to whoever asks. The data path does nothing for this, and shares no lock with it.
 */
#ifndef CLT_INSPECT_STATUS_H
#define CLT_INSPECT_STATUS_H

#include <stdio.h>
#include <sys/types.h>

#include "ipc/service.h"

struct clt_status {
	/* Runs under the service lock, and prints " name=number" for each thing that it knows. */
	void (*describe)(struct clt_status *status, FILE *line);
	LIST_ENTRY(clt_status) node;
};

/* Without the service lock, while the service is held. In a shortage the process goes unlisted. */
void clt_status_add(struct clt_status *status);
void clt_status_remove(struct clt_status *status);

/* Reads a count that another thread may be changing. An aligned word is never seen in part. */
__attribute__((no_sanitize("thread"))) static inline uint64_t clt_peek(const uint64_t *count)
{
	return *(const volatile uint64_t *)count;
}

struct clt_process {
	pid_t pid;        /* in its own namespace */
	char command[60]; /* any bytes */
};

/*
 * Visits this user's processes. lines has one for each endpoint, and is closed after the visit. It
 * is NULL, and the command empty, for a process that does not answer.
 */
typedef void clt_status_visit(const struct clt_process *process, FILE *lines, void *context);
int clt_status_survey(clt_status_visit *visit, void *context);

#endif
