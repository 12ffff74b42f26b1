#include "support/process.h"

#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/namespaces.h"
#include "support/payload.h"

/* cmocka cannot jump out of a failed assertion in another process or thread. */
#define ABORT_ON_FAILURE "CMOCKA_TEST_ABORT"

enum {
	MAX_THREADS = 16
};

struct thread {
	pthread_t id;
	size_t index;
	void (*body)(size_t index);
};

static LIST_HEAD(, process) children;

/* Forked children open endpoints of their own, and so start threads. */
const char *__tsan_default_options(void);
const char *__tsan_default_options(void)
{
	return "die_after_fork=0 halt_on_error=1 atexit_sleep_ms=0";
}

/* A library that Debian's libfabric loads handles SIGABRT by leaving a file. */
static void abort_on_failure(void)
{
	signal(SIGABRT, SIG_DFL);
	setenv(ABORT_ON_FAILURE, "1", 1);
}

/* ThreadSanitizer stops a child whose thread reuses the stack of one of its parent's threads. */
static void outgrow_inherited_stacks(void)
{
	pthread_attr_t attr;
	size_t size;

	assert_ok(pthread_getattr_default_np(&attr));
	assert_ok(pthread_attr_getstacksize(&attr, &size));
	assert_ok(pthread_attr_setstacksize(&attr, 2 * size));
	assert_ok(pthread_setattr_default_np(&attr));
	pthread_attr_destroy(&attr);
}

static _Noreturn void run_child(void (*body)(struct process *parent), int socket)
{
	/* So that a child that calls exit is not found to have leaked them. */
	static struct process *volatile siblings __attribute__((unused));
	struct process parent = { .pid = getppid(), .socket = socket };

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	abort_on_failure();
	outgrow_inherited_stacks();
	unsetenv("CLEAT_TEST_APART"); /* its own children stay with it */
	siblings = LIST_FIRST(&children);
	LIST_INIT(&children);
	forget_endpoints();
	body(&parent);
	close_endpoints();
	_exit(0);
}

struct process *child_start(void (*body)(struct process *parent))
{
	struct process *child;
	int sockets[2];
	pid_t pid;

	assert_ok(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets));
	fflush(NULL);
	pid = getenv("CLEAT_TEST_APART") ? fork_apart() : fork();
	assert_true(pid >= 0);
	close(sockets[pid != 0]);
	if (pid == 0)
		run_child(body, sockets[1]);
	child = malloc(sizeof(*child));
	assert_non_null(child);
	*child = (struct process){ .pid = pid, .socket = sockets[0] };
	LIST_INSERT_HEAD(&children, child, link);
	return child;
}

static void release(struct process *child)
{
	LIST_REMOVE(child, link);
	close(child->socket);
	free(child);
}

void child_finish(struct process *child)
{
	struct patience patience = { 0 };
	int status = -1;

	while (waitpid(child->pid, &status, WNOHANG) == 0)
		keep_waiting(&patience, "a child to exit");
	release(child);
	if (status != 0)
		fail_msg("a child ended with wait status %#x", status);
}

static void signal_and_wait(const struct process *child, int number, int change)
{
	assert_ok(kill(child->pid, number));
	assert_int_equal(waitpid(child->pid, NULL, change), child->pid);
}

void child_kill(struct process *child)
{
	signal_and_wait(child, SIGKILL, 0);
	release(child);
}

void child_stop(struct process *child)
{
	signal_and_wait(child, SIGSTOP, WUNTRACED);
}

void child_resume(struct process *child)
{
	assert_ok(kill(child->pid, SIGCONT));
}

void kill_children(void)
{
	struct process *child, *next;

	LIST_FOREACH_SAFE (child, &children, link, next)
		child_kill(child);
}

void tell(struct process *other, const void *buf, size_t len)
{
	assert_int_equal(send(other->socket, buf, len, MSG_NOSIGNAL), len);
}

void hear(struct process *other, void *buf, size_t len)
{
	struct patience patience = { 0 };
	ssize_t heard;

	while ((heard = recv(other->socket, buf, len, MSG_DONTWAIT)) < 0)
		keep_waiting(&patience, "another process");
	/* As in clt_socket_peek, a hang-up can be reported ahead of the last message. */
	if (heard == 0)
		heard = recv(other->socket, buf, len, MSG_DONTWAIT);
	if (heard == 0)
		fail_msg("process %d ended early", other->pid);
	assert_int_equal(heard, len);
}

void cue(struct process *other)
{
	tell(other, "", 1);
}

void await_cue(struct process *other)
{
	char byte;

	hear(other, &byte, 1);
}

struct endpoint *open_towards(struct process *other, const struct options *options)
{
	struct endpoint *endpoint = endpoint_open(options);
	struct name name;

	tell(other, &endpoint->name, sizeof(name));
	hear(other, &name, sizeof(name));
	endpoint_insert(endpoint, &name);
	return endpoint;
}

static void *run_thread(void *arg)
{
	struct thread *thread = arg;

	thread->body(thread->index);
	close_endpoints();
	free_buffers();
	return NULL;
}

void run_threads(size_t count, void (*body)(size_t index))
{
	struct thread threads[MAX_THREADS];

	assert_true(count <= MAX_THREADS);
	abort_on_failure();
	for (size_t i = 0; i < count; i++) {
		threads[i] = (struct thread){ .index = i, .body = body };
		assert_ok(pthread_create(&threads[i].id, NULL, run_thread, &threads[i]));
	}
	for (size_t i = 0; i < count; i++)
		pthread_join(threads[i].id, NULL);
	unsetenv(ABORT_ON_FAILURE);
}
