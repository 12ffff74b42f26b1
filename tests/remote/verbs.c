/*
 * Over verbs, on the device that CLEAT_TEST_VERBS_DEVICE names. Such a device serves one network
 * namespace, so each endpoint is told that the other is on another host.
 */
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "coexist/ways.h"
#include "link/address.h"
#include "support/kernel.h"
#include "support/message.h"
#include "support/process.h"

enum {
	ROUNDS = 3,
	REUSES = 10,
	LARGE = CLT_MIB + 7
};

static struct endpoint *open_apart(struct process *other)
{
	struct endpoint *self = endpoint_open(NULL);
	struct address address;
	struct name name;

	tell(other, &self->name, sizeof(name));
	hear(other, &name, sizeof(name));
	memcpy(&address, name.bytes, sizeof(address));
	address.host ^= 2;
	memcpy(name.bytes, &address, sizeof(address));
	endpoint_insert(self, &name);
	return self;
}

static void send_from(struct endpoint *self, char *buf, size_t len, uint64_t tag)
{
	payload_fill(buf, len, tag);
	POST(try_send(self, buf, len, tag, FI_COMPLETION));
	expect_done(self->tx, buf);
}

static void receive_into(struct endpoint *self, char *buf, size_t len, uint64_t tag)
{
	POST(try_receive(self, FI_ADDR_UNSPEC, buf, len, tag, 0, FI_COMPLETION));
	expect_done(self->rx, buf);
	expect_payload(buf, len, tag);
}

typedef void move_fn(struct endpoint *self, char *buf, size_t len, uint64_t tag);

/* Both ends take their pages away between messages, in every way. Returns the counts. */
static struct stats churn(struct process *other, move_fn *move)
{
	struct endpoint *self = open_apart(other);
	uint64_t tag = 0;

	for (size_t i = 0; i < ROUNDS; i++) {
		char *buf = malloc(LARGE);

		move(self, buf, LARGE, ++tag);
		free(buf);
	}
	for (const struct way *way = ways; way->name; way++) {
		char *buf = way->obtain();

		move(self, buf, WAY_BYTES, ++tag);
		way->remove(buf);
		refill(buf);
		move(self, buf, WAY_BYTES, ++tag);
	}
	return endpoint_close_with_stats(self);
}

static struct stats reuse(struct process *other, move_fn *move)
{
	struct endpoint *self = open_apart(other);
	char *buf = blank_new(LARGE);

	for (uint64_t tag = 0; tag < REUSES; tag++)
		move(self, buf, LARGE, tag);
	return endpoint_close_with_stats(self);
}

static void check_reuse(struct stats stats)
{
	assert_int_equal(stat_of(&stats, "remote_links"), 1);
	assert_int_equal(stat_of(&stats, "registration_misses"), kernel_is_old() ? REUSES : 1);
	assert_int_equal(stat_of(&stats, "registration_hits"), kernel_is_old() ? 0 : REUSES - 1);
}

static void send_all(struct process *parent)
{
	struct stats stats = churn(parent, send_from);

	/* Where nothing is retained, the shorter ones are copied. */
	assert_true(stat_of(&stats, "registration_misses") >= ROUNDS + (size_t)!kernel_is_old());
	check_reuse(reuse(parent, send_from));
}

static void freed_buffers_never_go_stale_and_reused_ones_hit(void **state)
{
	struct process *child = child_start(send_all);
	struct stats stats = churn(child, receive_into);

	assert_int_equal(stat_of(&stats, "direct_bytes"), ROUNDS * LARGE);
	check_reuse(reuse(child, receive_into));
	child_finish(child);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(freed_buffers_never_go_stale_and_reused_ones_hit),
	};
	const char *device = getenv("CLEAT_TEST_VERBS_DEVICE");

	if (!device)
		return SKIPPED;
	setenv("FI_PROVIDER_PATH", PROVIDER_DIRECTORY, 0);
	setenv("FI_PROVIDER", "cleat,verbs;cleat", 1);
	setenv("FI_CLEAT_STATS", "on", 1);
	/* For its usual 1,024 peers, ofi_rxm wants a longer completion queue than soft-RoCE has. */
	setenv("FI_UNIVERSE_SIZE", "16", 1);
	/* No provider is named: verbs is to be chosen before tcp. */
	unsetenv("FI_CLEAT_INNER");
	return cmocka_run_group_tests(tests, NULL, NULL);
}
