/*
 * usage: test_strided [NETWORK-NAMESPACE]. Two engines with no provider move strided data through
 * pack and unpack callbacks, and complete by callback. The second process runs in that namespace.
 */
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "engine/engine.h"
#include "support/test.h"

enum {
	BLOCK = 13, /* bytes in use, of each STRIDE */
	STRIDE = 16,
	HOLE = 0xee,
	KEY = 7,
	LONGEST_FRAME = 16 * CLT_KIB,
	LONGEST = 9 * CLT_MIB,
	PATIENCE_S = 240,
};

enum shape {
	CONTIGUOUS,
	STRIDED,
	STRIDED_ON_DEVICE,
};

struct array {
	struct packer packer;
	size_t len, stride;
	size_t done, longest_call;
	unsigned char *bytes;
};

struct pending {
	bool is_done;
	struct completion result;
	const struct request *then_send;
};

/* Each length at which some way of sending ends. The test takes those on both sides of it too. */
static const size_t thresholds[] = {
	1,
	32,
	40,
	48,
	64,
	2560,
	4 * CLT_KIB,
	8 * CLT_KIB,
	16 * CLT_KIB,
	32 * CLT_KIB,
	64 * CLT_KIB,
	128 * CLT_KIB,
	ENGINE_EAGER_LIMIT,
	512 * CLT_KIB,
	4 * CLT_MIB,
};

static const char *other_host;
static struct engine *engine;
static struct address peer;
static struct regions regions;
static bool is_sender;

static unsigned char *byte_of(const struct array *array, size_t offset)
{
	return array->bytes + offset / BLOCK * array->stride + offset % BLOCK;
}

/* How many of these bytes lie in the block of the first. */
static size_t part_of(size_t offset, size_t len)
{
	return clt_min(len, BLOCK - offset % BLOCK);
}

static struct array *note_call(struct packer *packer, size_t offset, size_t len)
{
	struct array *array = CLT_CONTAINER(packer, struct array, packer);

	assert_int_equal(offset, array->done);
	assert_in_range(len, 1, array->len - offset);
	array->done += len;
	array->longest_call = clt_max(array->longest_call, len);
	return array;
}

static void pack(struct packer *packer, size_t offset, void *to, size_t len)
{
	const struct array *array = note_call(packer, offset, len);

	for (size_t i = 0, part; i < len; i += part) {
		part = part_of(offset + i, len - i);
		memcpy((char *)to + i, byte_of(array, offset + i), part);
	}
}

static void unpack(struct packer *packer, size_t offset, const void *from, size_t len)
{
	const struct array *array = note_call(packer, offset, len);

	for (size_t i = 0, part; i < len; i += part) {
		part = part_of(offset + i, len - i);
		memcpy(byte_of(array, offset + i), (const char *)from + i, part);
	}
}

static size_t extent_of(const struct array *array)
{
	return (array->len / BLOCK + 2) * array->stride;
}

static struct buffer array_open(struct array *array, enum shape shape, size_t len)
{
	*array = (struct array){
		.packer = { pack, unpack,
			    .memory = shape == STRIDED_ON_DEVICE ? MEMORY_DEVICE : MEMORY_HOST },
		.len = len,
		.stride = shape == CONTIGUOUS ? BLOCK : STRIDE,
	};
	array->bytes = malloc(extent_of(array));
	assert_non_null(array->bytes);
	memset(array->bytes, HOLE, extent_of(array));
	return shape == CONTIGUOUS ? BUFFER_AT(array->bytes, len)
				   : (struct buffer){ .len = len, .packer = &array->packer };
}

/*
 * What the array's extent holds with the start of a message of that length. No other thread knows
 * of this copy, so the sanitizer is spared a look at each byte, and sees the array's in one go.
 */
__attribute__((no_sanitize("thread"))) static unsigned char *image_of(const struct array *array,
								      size_t message_len)
{
	unsigned char *image = malloc(extent_of(array));

	assert_non_null(image);
	memset(image, HOLE, extent_of(array));
	for (size_t i = 0; i < array->len; i++)
		image[i / BLOCK * array->stride + i % BLOCK] = i * 31 + i / 251 + message_len;
	return image;
}

static void array_fill(struct array *array)
{
	unsigned char *image = image_of(array, array->len);

	memcpy(array->bytes, image, extent_of(array));
	free(image);
}

/* It must hold the start of a message of that length, and nothing in its holes or after its end. */
static void array_check_and_close(struct array *array, size_t message_len)
{
	unsigned char *image = image_of(array, message_len);

	assert_int_equal(memcmp(array->bytes, image, extent_of(array)), 0);
	free(image);
	assert_int_equal(array->done, array->stride == STRIDE ? array->len : 0);
	free(array->bytes);
}

static void on_completion(const struct completion *completion)
{
	struct pending *pending = completion->entry.op_context;

	assert_false(pending->is_done);
	pending->is_done = true;
	pending->result = *completion;
	if (pending->then_send)
		assert_ok(engine_send(engine, pending->then_send));
}

static const struct completion *await(struct pending *pending)
{
	while (!pending->is_done)
		if (!engine_poll(engine))
			sched_yield();
	return &pending->result;
}

static struct request request_for(struct buffer buffer, uint64_t flags, struct pending *pending)
{
	*pending = (struct pending){ 0 };
	return (struct request){ .buffer = buffer,
				 .flags = flags | FI_COMPLETION,
				 .context = pending };
}

/* The sender waits for an empty message from the receiver. */
static void synchronize(void)
{
	struct pending pending;
	struct request request = request_for((struct buffer){ 0 }, FI_MSG, &pending);

	assert_ok((is_sender ? engine_receive : engine_send)(engine, &request));
	assert_ok(await(&pending)->error);
}

/* The send starts from the callback of the receive that says when. */
static void send_one(enum shape shape, size_t len)
{
	struct pending go, sent;
	struct array array;
	struct request send = request_for(array_open(&array, shape, len), FI_TAGGED, &sent);
	struct request receive = request_for((struct buffer){ 0 }, FI_MSG, &go);

	array_fill(&array);
	go.then_send = &send;
	assert_ok(engine_receive(engine, &receive));
	assert_ok(await(&sent)->error);
	if (shape == STRIDED_ON_DEVICE)
		assert_int_equal(array.longest_call, clt_min(len, LONGEST_FRAME));
	free(array.bytes);
}

static void await_message(size_t len)
{
	struct pending pending;

	do {
		struct request peek =
			request_for((struct buffer){ 0 }, FI_TAGGED | FI_PEEK, &pending);

		assert_ok(engine_receive(engine, &peek));
		sched_yield();
	} while (await(&pending)->error == FI_ENOMSG);
	assert_int_equal(pending.result.entry.len, len);
}

static void receive_one(enum shape shape, size_t len, size_t room, bool is_late)
{
	struct pending pending;
	struct array array;
	struct request request = request_for(array_open(&array, shape, room), FI_TAGGED, &pending);

	if (is_late) {
		synchronize();
		await_message(len);
	}
	assert_ok(engine_receive(engine, &request));
	if (!is_late)
		synchronize();
	assert_int_equal(await(&pending)->error, room < len ? FI_ETRUNC : 0);
	assert_int_equal(pending.result.entry.len, room);
	array_check_and_close(&array, len);
}

static void pass_messages(size_t len)
{
	static const struct {
		enum shape from, to;
		bool is_late, is_cut;
	} ways[] = {
		{ STRIDED, STRIDED, false, false },
		{ STRIDED, STRIDED, true, false },
		{ STRIDED, CONTIGUOUS, false, false },
		{ CONTIGUOUS, STRIDED, true, false },
		{ CONTIGUOUS, STRIDED, false, true },
		{ STRIDED_ON_DEVICE, STRIDED_ON_DEVICE, false, false },
	};

	for (size_t i = 0; i < CLT_COUNT(ways); i++)
		if (is_sender)
			send_one(ways[i].from, len);
		else
			receive_one(ways[i].to, len, ways[i].is_cut ? len - len / 3 : len,
				    ways[i].is_late);
}

static void access_region(struct buffer buffer, uint64_t action)
{
	struct pending pending;
	const struct rma_op rma_op = { .request = request_for(buffer, FI_RMA | action, &pending),
				       .key = KEY };

	assert_ok(engine_rma(engine, &rma_op));
	assert_ok(await(&pending)->error);
}

static void write_and_read_back(size_t len)
{
	struct array written, read;
	struct buffer from = array_open(&written, STRIDED, len);

	array_fill(&written);
	access_region(from, FI_WRITE);
	array_check_and_close(&written, len);
	access_region(array_open(&read, STRIDED, len), FI_READ);
	array_check_and_close(&read, len);
}

static void for_each_length(void (*body)(size_t len))
{
	for (size_t i = 0; i < CLT_COUNT(thresholds); i++)
		for (size_t len = thresholds[i] - 1; len <= thresholds[i] + 1; len++)
			body(len);
	body(LONGEST);
}

static int look_up(struct av_ops *av_ops, fi_addr_t addr, struct address *address)
{
	*address = peer;
	return addr ? -FI_EINVAL : 0;
}

/* Direct reads are asked for, to show that a packer's bytes are never read that way. */
static void open_engine(int socket)
{
	static const _Atomic uint64_t version = 1;
	static struct av_ops av_ops = { .version = &version,
					.lookup = look_up,
					.reverse = av_no_reverse };
	struct engine_config config = { .locked = true,
					.queue_size = 16,
					.tunables = engine_default_tunables,
					.remote.wanted = other_host,
					.complete = on_completion };

	config.tunables.copy = ENGINE_COPY_DIRECT;
	assert_ok(engine_open(&config, &engine));
	engine_bind(engine, &(struct engine_binding){ .av_ops = &av_ops,
						      .regions = &regions,
						      .rights = REMOTE_RIGHTS });
	assert_int_equal(write(socket, engine_name(engine), sizeof(peer)), sizeof(peer));
	assert_int_equal(read(socket, &peer, sizeof(peer)), sizeof(peer));
}

static void run(int socket)
{
	char *memory = malloc(LONGEST);
	struct region region = { .key = KEY,
				 .extent = { .rights = REMOTE_RIGHTS,
					     .memory = BUFFER_AT(memory, LONGEST) } };
	struct engine_stats stats;

	alarm(PATIENCE_S);
	regions_init(&regions, true);
	assert_ok(regions_add(&regions, &region));
	open_engine(socket);
	for_each_length(pass_messages);
	engine_read_stats(engine, &stats);
	assert_int_equal(stats.direct_bytes, 0);
	assert_int_equal(stats.remote_links, other_host ? stats.links : 0);
	assert_true(is_sender ? stats.offered : stats.staged_bytes);
	if (is_sender)
		for_each_length(write_and_read_back);
	is_sender = !is_sender;
	synchronize();
	engine_close(engine);
	regions_remove(&regions, &region);
	regions_destroy(&regions);
	free(memory);
}

static void strided_data_arrives_at_every_length(void **state)
{
	int sockets[2], status;
	pid_t child;

	assert_ok(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets));
	child = fork();
	assert_true(child >= 0);
	is_sender = !child;
	if (!child) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		setenv("CMOCKA_TEST_ABORT", "1", 1);
		if (other_host)
			assert_ok(setns(open(other_host, O_RDONLY | O_CLOEXEC), CLONE_NEWNET));
		run(sockets[1]);
		_exit(0);
	}
	run(sockets[0]);
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_ok(status);
}

/* libfabric 1.17's tcp leaks a few hundred bytes for each endpoint and each connection. */
const char *__lsan_default_suppressions(void);
const char *__lsan_default_suppressions(void)
{
	return "leak:libfabric.so";
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(strided_data_arrives_at_every_length),
	};

	other_host = argc > 1 ? argv[1] : NULL;
	return cmocka_run_group_tests(tests, NULL, NULL);
}
