#include "ipc/name.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "base/sys.h"
#include "ipc/directory.h"
#include "ipc/reserve.h"

enum {
	FULL_NAME_SIZE = 100,
	PATIENCE_MS = 2000,
	ASKS = 3 /* a holder that hangs up may have been leaving, while another remains */
};

static void spell(char full[FULL_NAME_SIZE], const char *kind, const char *name)
{
	snprintf(full, FULL_NAME_SIZE, "%s.%u.%s", kind, geteuid(), name);
}

int clt_name_take(const char *kind, const char *name)
{
	char full[FULL_NAME_SIZE];

	spell(full, kind, name);
	return clt_socket_listen(full);
}

void clt_name_answer(struct clt_watch *watch, const void *record, size_t len, const int fds[],
		     size_t fd_count)
{
	pid_t pid;
	int fd;

	while ((fd = clt_socket_accept(watch->fd, &pid)) >= 0 || fd == -EACCES) {
		int32_t error;

		watch->shortage = (struct clt_shortage){ 0 };
		if (fd < 0)
			continue;
		error = clt_socket_send(fd, record, len, fds, fd_count);
		if (clt_is_shortage(error))
			clt_socket_send(fd, &error, sizeof(error), NULL, 0);
		clt_reserve_close(fd);
	}
	/* The kernel wants a descriptor even when no one is asking. */
	watch->again = fd != -EAGAIN && poll(&(struct pollfd){ watch->fd, POLLIN, 0 }, 1, 0);
	if (!watch->again)
		watch->shortage = (struct clt_shortage){ 0 };
	else if (clt_shortage_lasts(&watch->shortage) && clt_shortage_report_once(&watch->shortage))
		clt_gave_up(
			"process %d cannot answer those who ask for a name or a shared region: %s",
			getpid(), strerror(-fd));
}

int clt_name_refusal(const void *answer, ssize_t len)
{
	int32_t error = 0;

	if (len == sizeof(error))
		memcpy(&error, answer, sizeof(error));
	return clt_is_shortage(error) ? error : 0;
}

static int await_input(int fd)
{
	struct pollfd ready = { .fd = fd, .events = POLLIN };
	uint64_t start = clt_now_ns();
	long count;

	do {
		uint64_t spent = (clt_now_ns() - start) / 1000000;

		count = CLT_SYS(poll(&ready, 1, PATIENCE_MS - (int)clt_min(spent, PATIENCE_MS)));
	} while (count == -EINTR);
	return count > 0 ? 0 : count ? (int)count : -ETIMEDOUT;
}

static int read_record(int fd, void *record, size_t len, int fds[CLT_SOCKET_MAX_FDS])
{
	ssize_t got = clt_socket_peek(fd, record, len, fds);

	if (got == (ssize_t)len)
		return 0;
	clt_socket_close_fds(fds);
	if (got <= 0)
		return got ? (int)got : -ECONNRESET;
	if (clt_name_refusal(record, got))
		return clt_name_refusal(record, got);
	clt_warn("a name's holder answered with %zd bytes, where this version has %zu", got, len);
	return -EPROTO;
}

static int ask_once(const char *full, void *record, size_t len, int fds[CLT_SOCKET_MAX_FDS])
{
	pid_t pid;
	int fd = clt_socket_connect(full, &pid), error;

	if (fd < 0)
		return fd == -ECONNREFUSED ? -ENOENT : fd;
	error = await_input(fd);
	if (!error)
		error = read_record(fd, record, len, fds);
	clt_reserve_close(fd);
	return error;
}

int clt_name_ask(const char *kind, const char *name, void *record, size_t len,
		 int fds[CLT_SOCKET_MAX_FDS])
{
	char full[FULL_NAME_SIZE];
	int error = -ECONNRESET;

	clt_assert(!clt_service_is_locked());
	spell(full, kind, name);
	for (int i = 0; i < ASKS && (error == -ECONNRESET || clt_is_shortage(error)); i++)
		error = ask_once(full, record, len, fds);
	return error;
}

/* A line gives an address, counts, a protocol, flags and so on, and at last the socket's name. */
static char *listener_in(char *line, const char *prefix)
{
	char *name = strstr(line, prefix);

	if (!name || !strstr(line, " 00010000 0005 01 "))
		return NULL;
	name += strlen(prefix);
	name[strcspn(name, "\n")] = '\0';
	return name;
}

int clt_name_list(const char *kind, int (*visit)(const char *name, void *context), void *context)
{
	char stem[FULL_NAME_SIZE], prefix[FULL_NAME_SIZE + 16], line[256];
	FILE *sockets;
	int result = 0;

	spell(stem, kind, "");
	snprintf(prefix, sizeof(prefix), " @" CLT_SOCKET_PREFIX "%s", stem);
	if (clt_directory())
		return clt_directory_list(prefix + strlen(" @"), visit, context);
	do
		sockets = clt_fault("fopen") ? NULL : fopen("/proc/net/unix", "re");
	while (!sockets && clt_reserve_spend(clt_errno(), CLT_FLOOR_LASTING));
	if (!sockets)
		return (int)clt_errno();
	while (!result && fgets(line, sizeof(line), sockets)) {
		const char *name = listener_in(line, prefix);

		if (name)
			result = visit(name, context);
	}
	fclose(sockets);
	return result;
}
