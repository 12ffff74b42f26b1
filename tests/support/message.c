#include "support/message.h"

ssize_t try_send(struct endpoint *from, void *buf, size_t len, uint64_t tag, uint64_t flags)
{
	struct iovec iov = { buf, len };
	struct fi_msg_tagged msg = { &iov, NULL, 1, from->peer, tag, .context = buf, .data = ~tag };

	return fi_tsendmsg(from->ep, &msg, flags);
}

ssize_t try_receive(struct endpoint *to, fi_addr_t from, void *buf, size_t len, uint64_t tag,
		    uint64_t ignore, uint64_t flags)
{
	struct iovec iov = { buf, len };
	struct fi_msg_tagged msg = { &iov, NULL, 1, from, tag, ignore, .context = buf };

	return fi_trecvmsg(to->ep, &msg, flags);
}

char *post_send(struct endpoint *from, size_t len, uint64_t tag, uint64_t flags)
{
	char *buf = payload_new(len, tag);

	POST(try_send(from, buf, len, tag, flags));
	return buf;
}

char *post_receive_from(struct endpoint *to, fi_addr_t from, size_t len, uint64_t tag,
			uint64_t ignore)
{
	char *buf = blank_new(len);

	POST(try_receive(to, from, buf, len, tag, ignore, FI_COMPLETION));
	return buf;
}

char *post_receive(struct endpoint *to, size_t len, uint64_t tag)
{
	return post_receive_from(to, FI_ADDR_UNSPEC, len, tag, 0);
}

struct event expect_message(struct endpoint *to, const char *buf, size_t len, uint64_t tag)
{
	struct event event = expect_done(to->rx, buf);

	assert_int_equal(event.entry.tag, tag);
	assert_int_equal(event.entry.len, len);
	expect_payload(buf, len, tag);
	expect_blank(buf + len, GUARD);
	return event;
}

void send_and_wait(struct endpoint *from, size_t len, uint64_t tag)
{
	expect_done(from->tx, post_send(from, len, tag, FI_COMPLETION));
}

struct event receive_and_check(struct endpoint *to, size_t len, uint64_t tag)
{
	return expect_message(to, post_receive(to, len, tag), len, tag);
}

void transfer(struct endpoint *from, struct endpoint *to, size_t len, uint64_t tag)
{
	char *buf = post_receive(to, len, tag);

	send_and_wait(from, len, tag);
	expect_message(to, buf, len, tag);
}

void await_arrival(struct endpoint *from, struct endpoint *to)
{
	char *buf = post_receive(to, 0, MARKER_TAG);

	POST(fi_tinject(from->ep, NULL, 0, from->peer, MARKER_TAG));
	expect_done(to->rx, buf);
}
