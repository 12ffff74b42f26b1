/* usage: test_hmem [PATTERN [NETWORK-NAMESPACE]]. FI_HMEM in the provider, over the stand-in. */
#include "cuda/hmem.h"

#include <fcntl.h>
#include <sched.h>

#define AROUND(len) (len), (len) + 1

const size_t lengths[LENGTHS] = { 0,
				  1,
				  AROUND(40),
				  AROUND(4 * CLT_KIB),
				  AROUND(8 * CLT_KIB),
				  AROUND(16 * CLT_KIB),
				  AROUND(32 * CLT_KIB),
				  AROUND(64 * CLT_KIB),
				  AROUND(256 * CLT_KIB),
				  AROUND(512 * CLT_KIB),
				  CLT_MIB + 1,
				  AROUND(2 * CLT_MIB),
				  LONGEST };

const struct options with_hmem = { .caps = FI_HMEM | ONE_SIDED };
const char *other_host;

static void (*next_body)(struct endpoint *self, struct process *parent);
static _Thread_local void *made[48];

/* libfabric 1.17's tcp leaks a few hundred bytes for each endpoint and each connection. */
const char *__lsan_default_suppressions(void);
const char *__lsan_default_suppressions(void)
{
	return "leak:libfabric.so";
}

static void replace(const void *old, void *new)
{
	size_t i = 0;

	while (made[i] != old)
		assert_true(++i < CLT_COUNT(made));
	made[i] = new;
}

void forget(void *memory)
{
	replace(memory, NULL);
	memory_free(memory);
}

int clean_up(void **state)
{
	kill_children();
	close_endpoints();
	free_buffers();
	for (size_t i = 0; i < CLT_COUNT(made); i++)
		forget(made[i]);
	stand_in_refuse_handles(false);
	return unsetenv("FI_CLEAT_COPY");
}

static void run_peer(struct process *parent)
{
	if (other_host)
		assert_ok(setns(open(other_host, O_RDONLY | O_CLOEXEC), CLONE_NEWNET));
	memset(made, 0, sizeof(made));
	assert_ok(cuInit(0));
	use_device(0);
	next_body(open_towards(parent, &with_hmem), parent);
}

struct endpoint *start_peer(void (*body)(struct endpoint *self, struct process *parent),
			    struct process **child)
{
	next_body = body;
	*child = child_start(run_peer);
	return open_towards(*child, &with_hmem);
}

static char *copy_of(enum kind kind, const char *bytes, size_t len)
{
	char *memory = memory_new(kind, len + GUARD);

	replace(NULL, memory);
	memory_copy(memory, bytes, len + GUARD);
	free_buffers();
	return memory;
}

char *message_in(enum kind kind, size_t len, uint64_t seed)
{
	return copy_of(kind, payload_new(len, seed), len);
}

char *blank_in(enum kind kind, size_t len)
{
	return copy_of(kind, blank_new(len), len);
}

void refill(void *memory, size_t len, uint64_t seed)
{
	memory_copy(memory, payload_new(len, seed), len);
	free_buffers();
}

void expect_in(const void *memory, size_t len, uint64_t seed)
{
	char *bytes = blank_new(len);

	memory_copy(bytes, memory, len + GUARD);
	expect_payload(bytes, len, seed);
	expect_blank(bytes + len, GUARD);
	free_buffers();
}

void send_from(struct endpoint *self, void *memory, size_t len, uint64_t tag)
{
	POST(try_send(self, memory, len, tag, FI_COMPLETION));
	expect_done(self->tx, memory);
}

void receive_in(struct endpoint *self, enum kind kind, size_t len, uint64_t tag)
{
	char *memory = blank_in(kind, len);

	POST(try_receive(self, FI_ADDR_UNSPEC, memory, len, tag, 0, FI_COMPLETION));
	assert_int_equal(expect_done(self->rx, memory).entry.len, len);
	expect_in(memory, len, tag);
	forget(memory);
}

int main(int argc, char **argv)
{
	if (cuInit(0))
		return 77;
	use_device(0);
	other_host = argc > 2 ? argv[2] : NULL;
	if (!other_host)
		setenv("FI_CLEAT_INNER", "off", 1);
	start_libfabric();
	if (argc > 1)
		cmocka_set_test_filter(argv[1]);
	return message_tests() + rma_tests() + (other_host ? 0 : handle_tests()) != 0;
}
