/* Every form of the send and receive calls. */
#include "provider/suite.h"

#define TAG ((uint64_t)0xfedcba9876543210)
#define DATA ((uint64_t)0x8123456789abcdef)

enum form {
	PLAIN,
	VECTOR,
	MESSAGE,
	WITH_DATA,
	INJECT,
	INJECT_WITH_DATA,
	FORMS
};

static ssize_t send_in_form(struct endpoint *from, enum form form, bool tagged, struct iovec iov)
{
	struct fid_ep *ep = from->ep;
	void *buf = iov.iov_base;
	size_t len = iov.iov_len;
	fi_addr_t to = from->peer;
	struct fi_msg msg = { &iov, NULL, 1, to, buf, DATA };
	struct fi_msg_tagged tmsg = { &iov, NULL, 1, to, TAG, 0, buf, DATA };

	switch (form) {
	case PLAIN:
		return tagged ? fi_tsend(ep, buf, len, NULL, to, TAG, buf)
			      : fi_send(ep, buf, len, NULL, to, buf);
	case VECTOR:
		return tagged ? fi_tsendv(ep, &iov, NULL, 1, to, TAG, buf)
			      : fi_sendv(ep, &iov, NULL, 1, to, buf);
	case MESSAGE:
		return tagged ? fi_tsendmsg(ep, &tmsg, FI_REMOTE_CQ_DATA)
			      : fi_sendmsg(ep, &msg, FI_REMOTE_CQ_DATA);
	case WITH_DATA:
		return tagged ? fi_tsenddata(ep, buf, len, NULL, DATA, to, TAG, buf)
			      : fi_senddata(ep, buf, len, NULL, DATA, to, buf);
	case INJECT:
		return tagged ? fi_tinject(ep, buf, len, to, TAG) : fi_inject(ep, buf, len, to);
	default:
		return tagged ? fi_tinjectdata(ep, buf, len, DATA, to, TAG)
			      : fi_injectdata(ep, buf, len, DATA, to);
	}
}

static ssize_t receive_in_form(struct endpoint *to, enum form form, bool tagged, struct iovec iov)
{
	struct fid_ep *ep = to->ep;
	void *buf = iov.iov_base;
	size_t len = iov.iov_len;
	struct fi_msg msg = { &iov, NULL, 1, FI_ADDR_UNSPEC, buf, 0 };
	struct fi_msg_tagged tmsg = { &iov, NULL, 1, FI_ADDR_UNSPEC, TAG, 0, buf, 0 };

	switch (form) {
	case PLAIN:
		return tagged ? fi_trecv(ep, buf, len, NULL, FI_ADDR_UNSPEC, TAG, 0, buf)
			      : fi_recv(ep, buf, len, NULL, FI_ADDR_UNSPEC, buf);
	case VECTOR:
		return tagged ? fi_trecvv(ep, &iov, NULL, 1, FI_ADDR_UNSPEC, TAG, 0, buf)
			      : fi_recvv(ep, &iov, NULL, 1, FI_ADDR_UNSPEC, buf);
	default:
		return tagged ? fi_trecvmsg(ep, &tmsg, 0) : fi_recvmsg(ep, &msg, 0);
	}
}

static void check_forms(struct endpoint *a, struct endpoint *b, enum form send, enum form receive,
			bool tagged, size_t len)
{
	bool with_data = send == MESSAGE || send == WITH_DATA || send == INJECT_WITH_DATA;
	uint64_t kind = tagged ? FI_TAGGED : FI_MSG;
	char *out = payload_new(len, send), *in = blank_new(len + 9);
	struct event event;

	POST(receive_in_form(b, receive, tagged, (struct iovec){ in, len + 9 }));
	POST(send_in_form(a, send, tagged, (struct iovec){ out, len }));
	if (send < INJECT)
		assert_int_equal(expect_done(a->tx, out).entry.flags, FI_SEND | kind);
	blank_fill(out, len);

	event = expect_done(b->rx, in);
	assert_int_equal(event.entry.flags, FI_RECV | kind | (with_data ? FI_REMOTE_CQ_DATA : 0));
	assert_int_equal(event.entry.len, len);
	assert_int_equal(event.source, b->peer);
	if (tagged)
		assert_int_equal(event.entry.tag, TAG);
	if (with_data)
		assert_int_equal(event.entry.data, DATA);
	expect_payload(in, len, send);
	expect_blank(in + len, GUARD);
	free_buffers();
}

static void check_all_forms(bool tagged)
{
	static const size_t lengths[] = { 0, TINY, INJECT_LIMIT, MEDIUM, LARGE };
	struct endpoint *a, *b;

	open_pair(NULL, &a, &b);
	for (size_t i = 0; i < CLT_COUNT(lengths); i++) {
		enum form end = lengths[i] <= INJECT_LIMIT ? FORMS : INJECT;

		for (enum form send = PLAIN; send < end; send++)
			for (enum form receive = PLAIN; receive <= MESSAGE; receive++)
				check_forms(a, b, send, receive, tagged, lengths[i]);
	}
	expect_nothing(a->tx);
	expect_nothing(b->rx);
}

static void untagged_calls_work_in_every_form(void **state)
{
	check_all_forms(false);
}

static void tagged_calls_work_in_every_form(void **state)
{
	check_all_forms(true);
}

/* Cuts len bytes into separate buffers, at sixteenths that the shape lists. */
static void scatter(struct iovec *iov, size_t len, const unsigned *shape)
{
	size_t start = 0;

	for (size_t i = 0; i < IOV_LIMIT; i++) {
		size_t end = len * shape[i] / 16;

		iov[i] = (struct iovec){ blank_new(end - start), end - start };
		start = end;
	}
}

static void check_iovecs(struct endpoint *a, struct endpoint *b, size_t len,
			 const unsigned *send_shape, const unsigned *receive_shape, bool unexpected)
{
	const char *whole = payload_new(len, len), *next = whole;
	struct iovec out[IOV_LIMIT], in[IOV_LIMIT], passed[IOV_LIMIT];

	scatter(out, len, send_shape);
	scatter(in, len, receive_shape);
	for (size_t i = 0; i < IOV_LIMIT; next += out[i++].iov_len)
		memcpy(out[i].iov_base, next, out[i].iov_len);

	POST(fi_tsendv(a->ep, out, NULL, IOV_LIMIT, a->peer, TAG, out));
	/* The arrays are the caller's again as soon as a call returns. */
	memset(out, 0, sizeof(out));
	if (unexpected)
		await_arrival(a, b);
	memcpy(passed, in, sizeof(in));
	POST(fi_trecvv(b->ep, passed, NULL, IOV_LIMIT, FI_ADDR_UNSPEC, TAG, 0, in));
	memset(passed, 0, sizeof(passed));
	assert_int_equal(expect_done(b->rx, in).entry.len, len);
	expect_done(a->tx, out);

	for (size_t i = 0; i < IOV_LIMIT; whole += in[i++].iov_len) {
		assert_ok(memcmp(in[i].iov_base, whole, in[i].iov_len));
		expect_blank((char *)in[i].iov_base + in[i].iov_len, GUARD);
	}
	free_buffers();
}

static void check_iovec_shapes(void)
{
	static const unsigned shapes[][IOV_LIMIT] = { { 1, 6, 13, 16 },
						      { 0, 7, 7, 16 },
						      { 16, 16, 16, 16 } };
	struct endpoint *a, *b;

	open_pair(NULL, &a, &b);
	for (size_t path = 0; path < PATHS; path++) {
		for (size_t i = 0; i < 2 * CLT_COUNT(shapes); i++) {
			size_t shape = i / 2;

			check_iovecs(a, b, path_lengths[path], shapes[shape],
				     shapes[(shape + 1) % CLT_COUNT(shapes)], i % 2);
		}
	}
}

static void iovecs_of_different_shapes_meet(void **state)
{
	for_each_copy_mode(check_iovec_shapes);
}

static void no_iovecs_make_an_empty_message(void **state)
{
	struct endpoint *a, *b;

	open_pair(NULL, &a, &b);
	POST(fi_recvv(b->ep, NULL, NULL, 0, FI_ADDR_UNSPEC, b));
	POST(fi_sendv(a->ep, NULL, NULL, 0, a->peer, a));
	assert_int_equal(expect_done(b->rx, b).entry.len, 0);
	expect_done(a->tx, a);
}

static void the_inject_flag_frees_the_buffer_and_still_completes(void **state)
{
	static const uint64_t levels[] = { 0, FI_DELIVERY_COMPLETE, FI_MATCH_COMPLETE };
	struct endpoint *a, *b;

	open_pair(NULL, &a, &b);
	for (size_t i = 0; i < CLT_COUNT(levels); i++) {
		char *out = post_send(a, INJECT_LIMIT, i, FI_INJECT | levels[i]);

		blank_fill(out, INJECT_LIMIT);
		receive_and_check(b, INJECT_LIMIT, i);
		expect_done(a->tx, out);
	}
}

static void calls_past_a_limit_are_refused(void **state)
{
	char *buf = blank_new(INJECT_LIMIT + 1);
	struct iovec iov[IOV_LIMIT + 1];
	struct endpoint *a, *b;
	size_t too_long;

	open_pair(NULL, &a, &b);
	too_long = a->info->ep_attr->max_msg_size + 1;
	for (size_t i = 0; i < CLT_COUNT(iov); i++)
		iov[i] = (struct iovec){ buf + i, 1 };
	assert_int_equal(fi_sendv(a->ep, iov, NULL, IOV_LIMIT + 1, a->peer, NULL), -FI_EINVAL);
	assert_int_equal(fi_recvv(b->ep, iov, NULL, IOV_LIMIT + 1, b->peer, NULL), -FI_EINVAL);
	assert_int_equal(fi_inject(a->ep, buf, INJECT_LIMIT + 1, a->peer), -FI_EMSGSIZE);
	assert_int_equal(try_send(a, buf, INJECT_LIMIT + 1, 0, FI_INJECT), -FI_EMSGSIZE);
	assert_int_equal(try_send(a, buf, too_long, 0, 0), -FI_EMSGSIZE);

	/* These lengths add up to 2. */
	iov[0].iov_len = SIZE_MAX;
	iov[1].iov_len = 3;
	assert_int_equal(fi_sendv(a->ep, iov, NULL, 2, a->peer, NULL), -FI_EMSGSIZE);

	expect_nothing(a->tx);
	transfer(a, b, TINY, 0);
}

static void an_unknown_address_is_refused(void **state)
{
	struct endpoint *a, *b;

	open_pair(NULL, &a, &b);
	assert_int_equal(fi_inject(a->ep, "", 1, a->peer + 1), -FI_EINVAL);
	assert_int_equal(fi_inject(a->ep, "", 1, (fi_addr_t)1 << 40), -FI_EINVAL);
	assert_int_equal(fi_inject(a->ep, "", 1, FI_ADDR_NOTAVAIL), -FI_EINVAL);
	assert_int_equal(fi_recv(b->ep, NULL, 0, NULL, b->peer + 1, NULL), -FI_EINVAL);
	transfer(a, b, TINY, 0);
}

static void an_endpoint_sends_to_itself(void **state)
{
	struct endpoint *self = endpoint_open(NULL);

	endpoint_insert(self, &self->name);
	for (size_t path = 0; path < PATHS; path++) {
		size_t len = path_lengths[path];
		char *out = post_send(self, len, 1, FI_MATCH_COMPLETE);

		await_arrival(self, self);
		assert_int_equal(receive_and_check(self, len, 1).source, self->peer);
		expect_done(self->tx, out);
		transfer(self, self, len, 2);
	}
}

int call_tests(void)
{
	const struct CMUnitTest tests[] = {
		TEST(untagged_calls_work_in_every_form),
		TEST(tagged_calls_work_in_every_form),
		TEST(iovecs_of_different_shapes_meet),
		TEST(no_iovecs_make_an_empty_message),
		TEST(the_inject_flag_frees_the_buffer_and_still_completes),
		TEST(calls_past_a_limit_are_refused),
		TEST(an_unknown_address_is_refused),
		TEST(an_endpoint_sends_to_itself),
	};

	return cmocka_run_group_tests_name("calls", tests, NULL, NULL);
}
