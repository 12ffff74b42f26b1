/* Each threading level, used as freely as it allows. ThreadSanitizer judges these too. */
#include <pthread.h>
#include <stdatomic.h>

#include "provider/suite.h"

enum {
	THREADS = 4,
	ROUNDS = 200
};

static struct endpoint *sides[THREADS];
static struct endpoint *owner;
static pthread_barrier_t all_threads;

/* Any thread may read any completion, so each operation's context is a flag to raise. */
static void reap(struct fid_cq *cq)
{
	struct event event;

	if (poll_event(cq, &event)) {
		assert_ok(event.entry.err);
		assert_false(atomic_exchange((atomic_bool *)event.entry.op_context, true));
	}
}

/* Threads 2n and 2n + 1 trade messages under a tag of their own. */
static void trade(struct endpoint *self, size_t index)
{
	for (size_t round = 0; round < ROUNDS; round++) {
		size_t len = round % 16 < PATHS ? path_lengths[round % 16] : round;
		char *out = payload_new(len, round + index), *in = blank_new(len);
		atomic_bool sent = false, received = false;
		struct patience patience = { 0 };

		POST(fi_tsend(self->ep, out, len, NULL, self->peer, index / 2, &sent));
		POST(fi_trecv(self->ep, in, len, NULL, self->peer, index / 2, 0, &received));
		while (!sent || !received) {
			reap(self->tx);
			reap(self->rx);
			keep_waiting(&patience, "a trade");
		}
		expect_payload(in, len, round + (index ^ 1));
		free_buffers();
	}
}

static void trade_on_a_shared_endpoint(size_t index)
{
	trade(sides[index % 2], index);
}

static void threads_share_endpoints_and_queues(void **state)
{
	open_pair(&(struct options){ .threading = FI_THREAD_SAFE }, &sides[0], &sides[1]);
	run_threads(THREADS, trade_on_a_shared_endpoint);
}

static void trade_in_a_domain_of_its_own(size_t index)
{
	struct endpoint *self = sides[index] = endpoint_open(NULL);

	pthread_barrier_wait(&all_threads);
	endpoint_insert(self, &sides[index ^ 1]->name);
	trade(self, index);
}

static void run_in_step(void (*body)(size_t index))
{
	assert_ok(pthread_barrier_init(&all_threads, NULL, THREADS));
	run_threads(THREADS, body);
	pthread_barrier_destroy(&all_threads);
}

static void threads_have_a_domain_each(void **state)
{
	run_in_step(trade_in_a_domain_of_its_own);
}

/* Control calls are safe from any thread at these levels, so the threads set up at once too. */
static void trade_in_the_owners_domain(size_t index)
{
	bool own_queue = owner->info->domain_attr->threading == FI_THREAD_COMPLETION;
	struct fi_cq_attr attr = { .format = FI_CQ_FORMAT_TAGGED };
	struct endpoint self = *owner;

	if (own_queue)
		assert_ok(fi_cq_open(self.domain, &attr, &self.rx, NULL));
	self.tx = self.rx;
	assert_ok(fi_endpoint(self.domain, self.info, &self.ep, NULL));
	assert_ok(fi_ep_bind(self.ep, &self.av->fid, 0));
	assert_ok(fi_ep_bind(self.ep, &self.rx->fid, FI_TRANSMIT | FI_RECV));
	assert_ok(fi_enable(self.ep));
	assert_ok(fi_getname(&self.ep->fid, self.name.bytes, &self.name.len));
	sides[index] = &self;
	pthread_barrier_wait(&all_threads);
	endpoint_insert(&self, &sides[index ^ 1]->name);
	trade(&self, index);
	assert_ok(fi_close(&self.ep->fid));
	if (own_queue)
		assert_ok(fi_close(&self.rx->fid));
	pthread_barrier_wait(&all_threads);
}

static void threads_have_a_queue_each_in_one_domain(void **state)
{
	owner = endpoint_open(&(struct options){ .threading = FI_THREAD_COMPLETION });
	run_in_step(trade_in_the_owners_domain);
}

static void threads_have_an_endpoint_each_on_one_queue(void **state)
{
	owner = endpoint_open(&(struct options){ .threading = FI_THREAD_SAFE });
	run_in_step(trade_in_the_owners_domain);
}

/* At these levels a thread may call an endpoint while another reads that endpoint's queue. */
static void post_or_reap(size_t index)
{
	static atomic_bool sent[ROUNDS], received[ROUNDS];
	struct endpoint *self = sides[index % 2];
	atomic_bool *done = index % 2 ? received : sent;
	char *buf = index % 2 ? blank_new(ROUNDS * SMALL) : payload_new(ROUNDS * SMALL, 1);
	struct patience patience = { 0 };

	for (size_t i = 0; i < ROUNDS; i++) {
		char *part = buf + i * SMALL;

		if (index == 0)
			POST(fi_send(self->ep, part, SMALL, NULL, self->peer, &done[i]));
		else if (index == 1)
			POST(fi_recv(self->ep, part, SMALL, NULL, self->peer, &done[i]));
		while (index > 1 && !done[i]) {
			reap(index % 2 ? self->rx : self->tx);
			keep_waiting(&patience, "another thread's operation");
		}
	}
	pthread_barrier_wait(&all_threads);
	if (index < 2) {
		expect_payload(buf, ROUNDS * SMALL, 1);
		memset(done, 0, sizeof(sent));
	}
}

static void one_thread_posts_while_another_reads_the_queue(void **state)
{
	static const enum fi_threading levels[] = { FI_THREAD_FID, FI_THREAD_ENDPOINT };

	for (size_t i = 0; i < CLT_COUNT(levels); i++) {
		open_pair(&(struct options){ .threading = levels[i] }, &sides[0], &sides[1]);
		run_in_step(post_or_reap);
	}
}

int thread_tests(void)
{
	const struct CMUnitTest tests[] = {
		TEST(threads_share_endpoints_and_queues),
		TEST(threads_have_a_domain_each),
		TEST(threads_have_a_queue_each_in_one_domain),
		TEST(threads_have_an_endpoint_each_on_one_queue),
		TEST(one_thread_posts_while_another_reads_the_queue),
	};

	return cmocka_run_group_tests_name("threads", tests, NULL, NULL);
}
