#include "survival/impostor.h"

#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/sys.h"
#include "ipc/memfd.h"

enum {
	NAME_SIZE = 48
};

static const char *socket_name(char name[NAME_SIZE], const struct address *address)
{
	snprintf(name, NAME_SIZE, "%" PRIu64 ".0", address->id);
	return name;
}

static void await_input(int fd)
{
	struct pollfd input = { .fd = fd, .events = POLLIN };
	int count;

	while ((count = poll(&input, 1, 1000 * patience_seconds())) < 0)
		continue;
	assert_int_equal(count, 1);
}

void impostor_open(struct impostor *impostor, struct endpoint *victim)
{
	struct address *address = &impostor->hello.name;
	struct name name = { .len = sizeof(*address) };
	char listener[NAME_SIZE];

	*impostor = (struct impostor){
		.hello = { HELLO_MAGIC, LAYOUT_VERSION, 0, sizeof(struct frame),
			   sizeof(struct link_shm), sizeof(struct segment), .bell = 0 },
		.hello_len = sizeof(impostor->hello),
		.fd_count = CLT_SOCKET_MAX_FDS,
		.socket = -1,
	};
	memcpy(address, victim->name.bytes, sizeof(*address));
	address->id ^= 1;
	impostor->listener = clt_socket_listen(socket_name(listener, address));
	impostor->fds[SEGMENT_FD] =
		clt_memfd_create("impostor", sizeof(struct segment), (void **)&impostor->segment);
	impostor->fds[LINK_SHM_FD] = clt_memfd_create("impostor", sizeof(struct link_shm),
						      (void **)&impostor->connection);
	assert_true(impostor->listener >= 0 && impostor->fds[0] >= 0 && impostor->fds[1] >= 0);
	memcpy(name.bytes, address, sizeof(*address));
	endpoint_insert(victim, &name);
}

void impostor_close(struct impostor *impostor)
{
	clt_socket_close_fds(impostor->fds);
	clt_socket_close(impostor->socket);
	clt_socket_close(impostor->listener);
	munmap(impostor->segment, sizeof(struct segment));
	munmap(impostor->connection, sizeof(struct link_shm));
	if (impostor->victim)
		munmap(impostor->victim, sizeof(struct segment));
}

static void greet(const struct impostor *impostor)
{
	char bytes[2 * sizeof(impostor->hello)] = "";

	memcpy(bytes, &impostor->hello, sizeof(impostor->hello));
	assert_ok(clt_socket_send(impostor->socket, bytes,
				  clt_min(impostor->hello_len, sizeof(bytes)), impostor->fds,
				  impostor->fd_count));
}

int impostor_call(struct impostor *impostor, const struct endpoint *victim)
{
	struct shm_hello answer;
	int fds[CLT_SOCKET_MAX_FDS];
	struct address address;
	char name[NAME_SIZE];
	pid_t pid;

	memcpy(&address, victim->name.bytes, sizeof(address));
	impostor->socket = clt_socket_connect(socket_name(name, &address), &pid);
	greet(impostor);
	await_input(impostor->socket);
	assert_int_equal(clt_socket_peek(impostor->socket, &answer, sizeof(answer), fds),
			 sizeof(answer));
	if (!answer.refusal)
		assert_ok(clt_memfd_map(fds[SEGMENT_FD], sizeof(struct segment),
					(void **)&impostor->victim));
	clt_socket_close_fds(fds);
	impostor->bell = answer.bell;
	return answer.refusal;
}

void impostor_answer(struct impostor *impostor)
{
	pid_t pid;

	await_input(impostor->listener);
	impostor->socket = clt_socket_accept(impostor->listener, &pid);
	greet(impostor);
}

void impostor_put(struct impostor *impostor, struct frame_head head,
		  const uint64_t words[FRAME_WORDS])
{
	struct frame *ring = link_shm_ring(impostor->connection, 0, impostor->level);
	struct frame *frame = &ring[impostor->sequence % RING_SLOTS(impostor->level)];
	unsigned next = head.flags ? head.flags - 1U : impostor->level + 1;

	head.stamp = frame_stamp(impostor->sequence++);
	memcpy(frame->word, words, sizeof(frame->word));
	atomic_store(&frame->head, frame_head_pack(head));
	if (head.kind == FRAME_GROW && next < RING_LEVELS)
		impostor->level = next;
	impostor_ring(impostor);
}

void impostor_ring(struct impostor *impostor)
{
	doorbell_ring(&impostor->victim->doorbell, impostor->bell);
}
