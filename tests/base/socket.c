#include "ipc/socket.h"

#include <stdbool.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "support/test.h"

static int sockets[2];
static bool races;

/* The peer sends and hangs up after the kernel has found the queue empty. */
__attribute__((visibility("default"))) ssize_t recvmsg(int fd, struct msghdr *message, int flags)
{
	if (!races)
		return syscall(SYS_recvmsg, fd, message, flags);
	races = false;
	assert_int_equal(write(sockets[1], "!", 1), 1);
	close(sockets[1]);
	message->msg_controllen = 0;
	return 0;
}

static void a_message_just_before_a_hang_up_is_read(void **state)
{
	int fds[CLT_SOCKET_MAX_FDS];
	char byte = 0;

	assert_ok(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, sockets));
	races = true;
	assert_int_equal(clt_socket_peek(sockets[0], &byte, 1, fds), 1);
	assert_int_equal(byte, '!');
	clt_socket_skip(sockets[0]);
	assert_int_equal(clt_socket_peek(sockets[0], &byte, 1, fds), 0);
	close(sockets[0]);
}

static void an_empty_message_leaks_no_descriptor(void **state)
{
	int fds[CLT_SOCKET_MAX_FDS], lowest;

	assert_ok(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, sockets));
	assert_ok(clt_socket_send(sockets[1], "", 0, &sockets[1], 1));
	lowest = dup(sockets[0]);
	close(lowest);
	assert_int_equal(clt_socket_peek(sockets[0], &(char){ 0 }, 1, fds), 0);
	assert_int_equal(fds[0], lowest);
	clt_socket_close_fds(fds);
	close(sockets[0]);
	close(sockets[1]);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_message_just_before_a_hang_up_is_read),
		cmocka_unit_test(an_empty_message_leaks_no_descriptor),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
