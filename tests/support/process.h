/* Peers in forked processes. An assertion that fails in one fails the test. */
#ifndef TESTS_SUPPORT_PROCESS_H
#define TESTS_SUPPORT_PROCESS_H

#include <sys/types.h>

#include "support/endpoint.h"

/* A child as its parent sees it, or the other way round. */
struct process {
	pid_t pid;
	int socket;
	LIST_ENTRY(process) link;
};

/* The child closes the endpoints that it opened and exits when body returns. */
struct process *child_start(void (*body)(struct process *parent));

/* These make progress while they wait. */
void child_finish(struct process *child);
void hear(struct process *other, void *buf, size_t len);
void await_cue(struct process *other);

void tell(struct process *other, const void *buf, size_t len);
void cue(struct process *other);

/* These return once the signal has taken effect. */
void child_kill(struct process *child);
void child_stop(struct process *child);
void child_resume(struct process *child);
void kill_children(void);

/* Both processes call this, and each gets a new endpoint that has the other's as peer. */
struct endpoint *open_towards(struct process *other, const struct options *options);

/* Runs body(0) to body(count - 1) at once. An assertion that fails in one ends the program. */
void run_threads(size_t count, void (*body)(size_t index));

#endif
