/* A local peer that is played by hand, and so can break every rule. */
#ifndef TESTS_SURVIVAL_IMPOSTOR_H
#define TESTS_SURVIVAL_IMPOSTOR_H

#include "ipc/socket.h"
#include "link/layout.h"
#include "link/shm/hello.h"
#include "support/endpoint.h"

struct impostor {
	/* Correct after impostor_open, and to be spoilt before they are sent. */
	struct shm_hello hello;
	size_t hello_len, fd_count;
	int fds[CLT_SOCKET_MAX_FDS];

	struct segment *segment, *victim;
	struct link_shm *connection;
	int listener, socket;
	unsigned bell, level;
	uint32_t sequence;
};

/* The endpoint, which has a native address, gets the impostor as its peer. */
void impostor_open(struct impostor *impostor, struct endpoint *victim);
void impostor_close(struct impostor *impostor);

/* Connects and greets. Returns the errno value in the answer, which is 0 if the link is open. */
int impostor_call(struct impostor *impostor, const struct endpoint *victim);

/* Greets in answer to the call that the endpoint has made. */
void impostor_answer(struct impostor *impostor);

/* After a call. It stamps the frame, follows a FRAME_GROW, and pays no heed to credit. */
void impostor_put(struct impostor *impostor, struct frame_head head,
		  const uint64_t words[FRAME_WORDS]);
void impostor_ring(struct impostor *impostor);

#endif
