#include "shared/import.h"

#include <inttypes.h>
#include <poll.h>
#include <string.h>
#include <sys/mman.h>

#include "base/log.h"
#include "base/sys.h"
#include "ipc/memfd.h"
#include "ipc/name.h"
#include "shared/export.h"

enum {
	RETRY_MS = 2
};

/* Returns the socket on which the answer will come. */
static int ask(uint64_t cookie)
{
	char name[EXPORT_NAME_SIZE];
	pid_t pid;
	int fd;

	export_name(name, cookie);
	fd = clt_socket_connect(name, &pid);
	return fd == -ECONNREFUSED ? -ENOENT : fd;
}

/*
 * -EAGAIN: it has not come. -ECONNRESET: it never will, but another user might give one. If that
 * is for a shortage at the other end, the import has its cause.
 */
static int take_answer(int fd, struct import *import)
{
	struct export_answer answer = { 0 };
	ssize_t len = clt_socket_peek(fd, &answer, sizeof(answer), import->fds);
	int error = -EPROTO;

	import->refusal = clt_name_refusal(&answer, len);
	if (len <= 0 || import->refusal)
		error = len < 0 ? (int)len : -ECONNRESET;
	else if (answer.version != EXPORT_VERSION)
		clt_warn("the shared region comes from another version of Cleat");
	else if (len == sizeof(answer) && import->fds[EXPORT_LISTENER] >= 0)
		error = clt_memfd_map(import->fds[EXPORT_FILE], answer.len, &import->base);
	import->len = answer.len;
	if (error)
		clt_socket_close_fds(import->fds);
	return error;
}

/* Milliseconds to wait for, as poll takes them. */
static int time_left(uint64_t deadline)
{
	uint64_t now = clt_now_ns();

	if (!deadline)
		return -1;
	return now < deadline ? (int)((deadline - now + 999999) / 1000000) : 0;
}

static int ask_once(uint64_t cookie, uint64_t deadline, struct import *import)
{
	struct pollfd socket = { .fd = ask(cookie), .events = POLLIN };
	int error;

	if (socket.fd < 0)
		return socket.fd;
	while ((error = take_answer(socket.fd, import)) == -EAGAIN && time_left(deadline))
		poll(&socket, 1, time_left(deadline));
	clt_socket_close(socket.fd);
	return error;
}

int import_wait(uint64_t cookie, int timeout_ms, struct import *import)
{
	uint64_t deadline = timeout_ms < 0 ? 0 : clt_now_ns() + (uint64_t)timeout_ms * 1000000;
	struct clt_shortage shortage = { 0 };
	int error;

	while ((error = ask_once(cookie, deadline, import)) == -EAGAIN || error == -ECONNRESET) {
		if (error == -ECONNRESET && import->refusal && clt_shortage_lasts(&shortage)) {
			clt_gave_up("the users of shared region %#" PRIx64
				    " cannot hand it over: %s",
				    cookie, strerror(-import->refusal));
			return import->refusal;
		}
		if (!time_left(deadline))
			return -ETIMEDOUT;
		poll(NULL, 0, RETRY_MS);
	}
	return error;
}

static void finish(struct clt_import *import, int error)
{
	if (error)
		clt_info("a peer's shared region cannot be mapped: %s", strerror(-error));
	atomic_store(&import->state, error);
}

static void read_answer(struct clt_watch *watch)
{
	struct clt_import *import = CLT_CONTAINER(watch, struct clt_import, socket);
	struct import answer;
	int error = take_answer(watch->fd, &answer);

	/* An owner that cannot accept our call still serves accesses that are sent to it. */
	watch->again = error == -EAGAIN && !clt_shortage_lasts(&watch->shortage);
	if (watch->again)
		return;
	clt_watch_stop(watch);
	if (!error) {
		clt_socket_close_fds(answer.fds);
		/* A child would keep the pages alive without knowing of them. */
		madvise(answer.base, answer.len, MADV_DONTFORK);
		import->base = answer.base;
		import->len = answer.len;
	}
	finish(import, error);
	import->finished(import->context);
}

void clt_import_start(struct clt_import *import, uint64_t cookie)
{
	int error;

	atomic_store(&import->state, -EINPROGRESS);
	clt_service_lock();
	error = clt_watch_start(&import->socket, ask(cookie), read_answer);
	if (!error)
		clt_watch_again(&import->socket);
	clt_service_unlock();
	if (error)
		finish(import, error);
}

void clt_import_end(struct clt_import *import)
{
	clt_service_lock();
	clt_watch_stop(&import->socket);
	clt_service_unlock();
	if (import->base)
		munmap(import->base, import->len);
}
