/*
 * Checked tagged messages in a line each. A message's tag is also the seed of its payload, and an
 * operation's buffer is also its context.
 */
#ifndef TESTS_SUPPORT_MESSAGE_H
#define TESTS_SUPPORT_MESSAGE_H

#include "support/endpoint.h"
#include "support/payload.h"

#define ANY_TAG UINT64_MAX /* as an ignore mask */
#define MARKER_TAG ((uint64_t)1 << 63)

/* One call each. Sends go to the endpoint's peer, and carry the tag's complement as CQ data. */
ssize_t try_send(struct endpoint *from, void *buf, size_t len, uint64_t tag, uint64_t flags);
ssize_t try_receive(struct endpoint *to, fi_addr_t from, void *buf, size_t len, uint64_t tag,
		    uint64_t ignore, uint64_t flags);

/* These return a new buffer. */
char *post_send(struct endpoint *from, size_t len, uint64_t tag, uint64_t flags);
char *post_receive_from(struct endpoint *to, fi_addr_t from, size_t len, uint64_t tag,
			uint64_t ignore);
char *post_receive(struct endpoint *to, size_t len, uint64_t tag);

/* Checks the next receive completion, the payload, and the bytes after it. */
struct event expect_message(struct endpoint *to, const char *buf, size_t len, uint64_t tag);

/* These post an operation and wait for it. */
void send_and_wait(struct endpoint *from, size_t len, uint64_t tag);
struct event receive_and_check(struct endpoint *to, size_t len, uint64_t tag);
void transfer(struct endpoint *from, struct endpoint *to, size_t len, uint64_t tag);

/* Returns once all that was sent so far has reached the receiver. No receive may match it. */
void await_arrival(struct endpoint *from, struct endpoint *to);

#endif
