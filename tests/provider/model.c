/*
 * Random sends, receives, peeks, claims and cancels against a plain model of the matching rules:
 * a message goes to the oldest receive that fits it, and a receive takes the oldest message.
 *
 * Those rules pair messages with receives in the same way however arrivals and posts interleave.
 * So messages stay in flight, and the test waits for them only where their timing would show:
 * before a peek, a cancel, or a send by someone else.
 *
 * SEED picks the first seed and SEEDS how many follow it.
 */
#include <stdio.h>

#include "provider/suite.h"

enum {
	SENDERS = 3,
	ANYONE = SENDERS,
	STEPS = 4000,
	DEFAULT_SEEDS = SANITIZED ? 3 : 20
};

/* Every operation of a run. Its address is the operation's context. */
struct op {
	enum {
		SEND,
		RECEIVE,
		PEEK
	} kind;
	enum {
		SETTLED,
		WAITING,
		CLAIMED
	} state;
	bool tagged, pending;
	size_t sender, len;
	uint64_t tag, ignore;
	char *buf;
	struct op *message; /* what a receive or peek must report; NULL for an error */
};

static struct model {
	unsigned short random[3];
	struct endpoint *receiver, *senders[SENDERS];
	fi_addr_t addrs[SENDERS + 1];
	size_t in_flight; /* the sender whose messages may not have arrived, or ANYONE */
	size_t count, pending;
	struct op ops[4 * STEPS];
} model;

static unsigned long current_seed;
static bool finished;

static size_t below(size_t bound)
{
	return nrand48(model.random) % bound;
}

/* Few values, so that tags collide, in bits all over the word but for the marker's. */
static uint64_t random_bits(void)
{
	static const int bits[] = { 0, 1, 17, 32, 62 };
	uint64_t value = 0;

	for (size_t i = 0; i < CLT_COUNT(bits); i++)
		value |= (uint64_t)below(2) << bits[i];
	return value;
}

static uint64_t random_ignore(void)
{
	/* MPI's masks are few, which a matcher may treat differently from many. */
	if (current_seed % 4 < 2)
		return below(4) ? 0 : UINT32_MAX;
	switch (below(8)) {
	case 0:
		return ~MARKER_TAG;
	case 1:
		return random_bits();
	case 2:
		return random_bits() | (uint64_t)below(INT32_MAX) << 20;
	default:
		return 0;
	}
}

static size_t random_length(void)
{
	static const size_t edges[] = { 40, 40, 40, 4096, 4096, 16384, 65536 };

	if (below(100) == 0)
		return below(LARGE);
	if (below(3) == 0)
		return edges[below(CLT_COUNT(edges))] - 2 + below(5);
	return below(300);
}

static bool fits(const struct op *receive, const struct op *message)
{
	return receive->tagged == message->tagged &&
	       (receive->sender == ANYONE || receive->sender == message->sender) &&
	       ((receive->tag ^ message->tag) & ~receive->ignore) == 0;
}

static struct op *oldest_partner(const struct op *op)
{
	for (struct op *other = model.ops; other < op; other++) {
		if (other->state != WAITING || (other->kind == SEND) == (op->kind == SEND))
			continue;
		if (op->kind == SEND ? fits(other, op) : fits(op, other))
			return other;
	}
	return NULL;
}

static void pair_or_wait(struct op *op)
{
	struct op *other = oldest_partner(op);

	if (!other) {
		op->state = WAITING;
		return;
	}
	other->state = SETTLED;
	if (op->kind == SEND)
		other->message = op;
	else
		op->message = other;
}

/* Starts at a random place, so that old and new operations are both picked. */
static struct op *pick(unsigned kind, unsigned state)
{
	size_t start = below(model.count + 1);

	for (size_t i = 0; i < model.count; i++) {
		struct op *op = &model.ops[(start + i) % model.count];

		if (op->kind == kind && op->state == state)
			return op;
	}
	return NULL;
}

static uint64_t number_of(const struct op *op)
{
	return op - model.ops;
}

static void check_report(const struct op *op, const struct event *event)
{
	const struct op *message = op->message;
	size_t kept = op->kind == PEEK ? message->len : clt_min(op->len, message->len);

	assert_int_equal(event->entry.data, number_of(message));
	assert_int_equal(event->entry.err, kept < message->len ? FI_ETRUNC : 0);
	assert_int_equal(event->entry.flags,
			 FI_RECV | FI_REMOTE_CQ_DATA | (op->tagged ? FI_TAGGED : FI_MSG));
	assert_int_equal(event->entry.len, kept);
	assert_int_equal(event->entry.olen, message->len - kept);
	assert_int_equal(event->entry.tag, message->tag);
	if (!event->entry.err)
		assert_int_equal(event->source, model.addrs[message->sender]);
	if (op->kind == RECEIVE) {
		expect_payload(op->buf, kept, number_of(message));
		expect_blank(op->buf + kept, op->len - kept + GUARD);
	}
}

static void check_completion(const struct event *event)
{
	struct op *op = event->entry.op_context;

	assert_true(op->pending);
	op->pending = false;
	model.pending--;
	if (op->kind == SEND) {
		assert_ok(event->entry.err);
		blank_fill(op->buf, op->len);
	} else if (op->message) {
		check_report(op, event);
	} else {
		assert_int_equal(op->state, SETTLED);
		assert_int_equal(event->entry.err, op->kind == PEEK ? FI_ENOMSG : FI_ECANCELED);
	}
}

static void reap(struct fid_cq *cq)
{
	struct event event;

	while (poll_event(cq, &event))
		check_completion(&event);
}

/* Waits for one operation, or for all. */
static void await_op(const struct op *op)
{
	struct patience patience = { 0 };

	while (op ? op->pending : model.pending) {
		reap(model.receiver->rx);
		for (size_t i = 0; i < SENDERS; i++)
			reap(model.senders[i]->tx);
		keep_waiting(&patience, "the model's operations");
	}
}

static void expect_completion(struct op *op)
{
	op->pending = true;
	model.pending++;
}

static struct op *add(struct op op)
{
	assert_true(model.count < CLT_COUNT(model.ops));
	model.ops[model.count] = op;
	return &model.ops[model.count++];
}

static void issue_send(struct op *op, uint64_t flags)
{
	struct endpoint *from = model.senders[op->sender];
	size_t cut = below(op->len + 1);
	char *buf = op->buf = payload_new(op->len, number_of(op));
	struct iovec iov[] = { { buf, cut }, { buf + cut, op->len - cut } };
	struct fi_msg msg = { iov, NULL, 2, from->peer, op, number_of(op) };
	struct fi_msg_tagged tmsg = { iov, NULL, 2, from->peer, op->tag, 0, op, number_of(op) };

	if (op->len <= INJECT_LIMIT && op->tagged && !flags && below(2)) {
		POST(fi_tinjectdata(from->ep, buf, op->len, msg.data, from->peer, op->tag));
		return;
	}
	flags |= FI_REMOTE_CQ_DATA;
	expect_completion(op);
	POST(op->tagged ? fi_tsendmsg(from->ep, &tmsg, flags) : fi_sendmsg(from->ep, &msg, flags));
}

static void issue_receive(struct op *op, uint64_t flags)
{
	struct fid_ep *ep = model.receiver->ep;
	struct iovec iov = { op->buf = blank_new(op->len), op->len };
	struct fi_msg msg = { &iov, NULL, 1, model.addrs[op->sender], op, 0 };
	struct fi_msg_tagged tmsg = { &iov, NULL, 1, msg.addr, op->tag, op->ignore, op, 0 };

	expect_completion(op);
	POST(op->tagged ? fi_trecvmsg(ep, &tmsg, flags) : fi_recvmsg(ep, &msg, flags));
}

/* A marker, which no other receive fits, follows the messages in flight. */
static void let_messages_arrive(void)
{
	struct op marker = { .tagged = true, .sender = model.in_flight, .tag = MARKER_TAG };
	struct op *receive;

	if (model.in_flight == ANYONE)
		return;
	receive = add(marker);
	receive->kind = RECEIVE;
	receive->message = add(marker);
	issue_receive(receive, 0);
	issue_send(receive->message, 0);
	await_op(receive);
	model.in_flight = ANYONE;
}

static void random_send(void)
{
	static const uint64_t levels[] = { 0, 0, 0, 0, FI_DELIVERY_COMPLETE, FI_MATCH_COMPLETE };
	struct op op = { .kind = SEND, .sender = model.in_flight }, *send;

	if (op.sender == ANYONE || below(6) == 0) {
		let_messages_arrive();
		op.sender = model.in_flight = below(SENDERS);
	}
	op.tagged = below(8);
	op.tag = op.tagged ? random_bits() : 0;
	op.len = random_length();
	send = add(op);
	pair_or_wait(send);
	issue_send(send, levels[below(CLT_COUNT(levels))]);
}

static struct op *add_random_pattern(unsigned kind, bool tagged)
{
	struct op *op = add((struct op){ .kind = kind, .tagged = tagged });

	op->sender = below(2) ? ANYONE : below(SENDERS);
	op->tag = tagged ? random_bits() : 0;
	op->ignore = tagged ? random_ignore() : 0;
	return op;
}

/* Mostly enough, where the message is known. */
static size_t random_room(const struct op *message)
{
	if (message && below(4))
		return message->len + below(2);
	return below(8) ? random_length() + below(300) : 70000;
}

static void post(struct op *receive)
{
	pair_or_wait(receive);
	receive->len = random_room(receive->message);
	issue_receive(receive, 0);
}

static void random_peek(void)
{
	static const uint64_t extras[] = { 0, 0, FI_CLAIM, FI_CLAIM, FI_DISCARD };
	uint64_t extra = extras[below(CLT_COUNT(extras))];
	struct op *peek;

	let_messages_arrive();
	peek = add_random_pattern(PEEK, true);
	peek->message = oldest_partner(peek);
	if (peek->message && extra)
		peek->message->state = SETTLED;
	if (peek->message && extra == FI_CLAIM)
		peek->state = CLAIMED;
	issue_receive(peek, FI_PEEK | extra);
	await_op(peek);
}

static bool take_a_claim(void)
{
	struct op *op = pick(PEEK, CLAIMED);
	bool discard = below(4) == 0;

	if (!op)
		return false;
	op->state = SETTLED;
	if (!discard) {
		op->kind = RECEIVE;
		op->len = random_room(op->message);
	}
	issue_receive(op, FI_CLAIM | (discard ? FI_DISCARD : 0));
	return true;
}

static bool cancel_a_receive(void)
{
	struct op *op = pick(RECEIVE, WAITING);

	if (!op)
		return false;
	let_messages_arrive();
	op->state = SETTLED;
	assert_ok(fi_cancel(&model.receiver->ep->fid, op));
	await_op(op);
	expect_blank(op->buf, op->len);
	return true;
}

static bool take_a_message(void)
{
	struct op *message = pick(SEND, WAITING);

	if (message)
		post(add((struct op){ RECEIVE, .tagged = message->tagged, .sender = ANYONE,
				      .tag = message->tag }));
	return message;
}

static void step(size_t send_percent)
{
	size_t choice = below(100);

	if (choice < 8)
		random_peek();
	else if (choice < 10)
		take_a_claim();
	else if (choice < 14)
		cancel_a_receive();
	else if (choice < 20)
		reap(model.senders[below(SENDERS)]->tx);
	else if (choice < 26)
		reap(model.receiver->rx);
	else if (below(100) < send_percent)
		random_send();
	else
		post(add_random_pattern(RECEIVE, below(8)));
}

static void set_up(unsigned long seed)
{
	static const char *const copies[] = { "auto", "staged", "direct" };

	memset(&model, 0, sizeof(model));
	memcpy(model.random, &seed, clt_min(sizeof(seed), sizeof(model.random)));
	setenv("FI_CLEAT_COPY", copies[seed % 3], 1);
	if (seed % 2)
		setenv("FI_CLEAT_UNEXPECTED_SIZE", "8 MiB", 1);
	if (seed % 5 == 0)
		setenv("FI_CLEAT_EAGER_SIZE", "4096", 1);
	model.receiver = endpoint_open(NULL);
	for (size_t i = 0; i < SENDERS; i++) {
		model.senders[i] = i ? endpoint_open(NULL) : model.receiver;
		model.addrs[i] = endpoint_insert(model.receiver, &model.senders[i]->name);
		if (i)
			endpoint_insert(model.senders[i], &model.receiver->name);
	}
	model.receiver->peer = model.addrs[0];
	model.addrs[ANYONE] = FI_ADDR_UNSPEC;
	model.in_flight = ANYONE;
}

static void run(unsigned long seed)
{
	/* Long spells of mostly sends or mostly receives make both queues deep. */
	static const size_t send_percents[] = { 50, 95, 5, 50, 5, 95 };

	set_up(seed);
	for (size_t i = 0; i < STEPS; i++)
		step(send_percents[i * CLT_COUNT(send_percents) / STEPS]);
	while (take_a_claim() || cancel_a_receive() || take_a_message())
		;
	await_op(NULL);
	expect_nothing(model.receiver->rx);
	clean_up(NULL);
}

unsigned long number_from(const char *variable, unsigned long otherwise)
{
	const char *text = getenv(variable);

	return text ? strtoul(text, NULL, 10) : otherwise;
}

static void matching_follows_the_model(void **state)
{
	unsigned long first = number_from("SEED", 1), count = number_from("SEEDS", DEFAULT_SEEDS);

	for (current_seed = first; current_seed < first + count; current_seed++)
		run(current_seed);
	finished = true;
}

static int name_the_seed(void **state)
{
	if (!finished)
		fprintf(stderr, "failed at operation %zu; repeat with SEED=%lu SEEDS=1\n",
			model.count, current_seed);
	return clean_up(state);
}

int model_tests(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_teardown(matching_follows_the_model, name_the_seed),
	};

	return cmocka_run_group_tests_name("model", tests, NULL, NULL);
}
