/* HELLOs and their descriptors, from a peer that calls and from one that answers. */
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "engine/core/wire.h"
#include "fuzz/fuzz.h"
#include "support/message.h"
#include "survival/impostor.h"

static int take_descriptor(size_t right_size)
{
	uint8_t how = take_byte();
	int fd;

	if (how % 4 == 0)
		return open(how & 4 ? "/dev/null" : "/", O_RDONLY);
	fd = memfd_create("fuzz", MFD_ALLOW_SEALING);
	assert_ok(ftruncate(fd, (off_t)(how % 4 == 1 ? take_number() % INT32_MAX : right_size)));
	fcntl(fd, F_ADD_SEALS, how >> 2);
	return fd;
}

static void spoil(struct impostor *impostor)
{
	static const size_t sizes[] = { sizeof(struct segment), sizeof(struct link_shm) };
	uint8_t how = take_byte();

	take_changes(&impostor->hello, sizeof(impostor->hello));
	take_changes(impostor->segment, 2 * LINE_PAIR);
	take_changes(&impostor->connection->side[take_byte() % 2], sizeof(struct link_side));
	for (size_t i = 0; i < CLT_SOCKET_MAX_FDS; i++) {
		if (how >> i & 1) {
			close(impostor->fds[i]);
			impostor->fds[i] = take_descriptor(sizes[i]);
		}
	}
	if (how & 4)
		impostor->fd_count = take_byte() % CLT_SOCKET_MAX_FDS;
	if (how & 8)
		impostor->hello_len = take_byte();
}

void fuzz_one(void)
{
	struct endpoint *victim = victim_open();
	struct impostor impostor;

	impostor_open(&impostor, victim);
	spoil(&impostor);
	if (take_byte() % 2) {
		assert_ok(try_send(victim, victim, 0, 0, 0));
		impostor_answer(&impostor);
		await_event(victim->tx);
	} else if (!impostor_call(&impostor, victim)) {
		impostor_put(&impostor,
			     (struct frame_head){ .kind = FRAME_MESSAGE, .words = MESSAGE_WORDS },
			     (const uint64_t[FRAME_WORDS]){ 0 });
	}
	for (int i = 0; i < 4; i++) {
		progress();
		victim_act(victim);
	}
	endpoint_close(victim);
	impostor_close(&impostor);
}
