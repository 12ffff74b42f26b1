/*
 * The thread that reads the kernel's events. A call that changes watched memory blocks until its
 * event is read, so this thread never waits for anything without reading on.
 */
#ifndef EVENTS_READER_H
#define EVENTS_READER_H

/* Opens the userfaultfd, starts the thread and proves that both work. */
int reader_start(void);
void reader_stop(void);

/* For a forked child: right after the fork, and later, when the numbers may be the program's. */
void reader_close_files(void);
void reader_reset(void);

#endif
