#include "inspect/status.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/assert.h"
#include "base/log.h"
#include "base/sys.h"
#include "ipc/name.h"

#define KIND "status"

enum {
	RECORD_VERSION = 1
};

/* The lines come beside it, in a memfd, so that there may be any number of them. */
struct record {
	uint64_t version;
	struct clt_process process;
};

/* Under the service lock. */
static struct registry {
	unsigned generation;
	struct clt_watch socket;
	LIST_HEAD(, clt_status) entries;
} registry;

static FILE *stream_on(int fd, const char *mode)
{
	FILE *stream = fd < 0 ? NULL : fdopen(fd, mode);

	if (fd >= 0 && !stream)
		close(fd);
	return stream;
}

static void answer(struct clt_watch *watch)
{
	struct record record = { RECORD_VERSION, { .pid = getpid() } };
	int fd = CLT_SYS(memfd_create("cleat-status", MFD_CLOEXEC));
	FILE *lines = stream_on(fd, "w");
	struct clt_status *status;

	snprintf(record.process.command, sizeof(record.process.command), "%s",
		 program_invocation_short_name);
	if (lines) {
		LIST_FOREACH (status, &registry.entries, node) {
			status->describe(status, lines);
			fputc('\n', lines);
		}
		fflush(lines);
	}
	clt_name_answer(watch, &record, sizeof(record), &fd, lines != NULL);
	if (lines)
		fclose(lines);
}

/* Process IDs repeat between namespaces, so the clock makes the name unique. */
static void take_name(void)
{
	char name[CLT_NAME_LENGTH];
	int error;

	snprintf(name, sizeof(name), "%d.%lx", getpid(), (unsigned long)clt_now_ns());
	error = clt_watch_start(&registry.socket, clt_name_take(KIND, name), answer);
	if (error)
		clt_info("cleat ls will not show this process: %s", strerror(-error));
}

void clt_status_add(struct clt_status *status)
{
	clt_service_lock();
	if (registry.generation != clt_service_generation())
		registry = (struct registry){ .generation = clt_service_generation() };
	if (LIST_EMPTY(&registry.entries))
		take_name();
	LIST_INSERT_HEAD(&registry.entries, status, node);
	clt_service_unlock();
}

void clt_status_remove(struct clt_status *status)
{
	clt_service_lock();
	clt_assert(!LIST_EMPTY(&registry.entries));
	LIST_REMOVE(status, node);
	if (LIST_EMPTY(&registry.entries))
		clt_watch_stop(&registry.socket);
	clt_service_unlock();
}

struct survey {
	clt_status_visit *visit;
	void *context;
};

/* Callers at the same moment get the same open file. Opening it again gives an offset of our own.
 */
static FILE *reopen(int fd)
{
	char path[32];

	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	return fopen(path, "re");
}

/* Waiting for each rank of a suspended job would take minutes. */
static bool is_stopped(pid_t pid)
{
	char text[128];
	const char *state = NULL;
	FILE *file;

	snprintf(text, sizeof(text), "/proc/%d/stat", pid);
	file = fopen(text, "re");
	if (!file)
		return false;
	if (fgets(text, sizeof(text), file))
		state = strrchr(text, ')');
	fclose(file);
	return state && !strncmp(state, ") T", 3);
}

static int ask(const char *name, void *context)
{
	const struct survey *survey = context;
	int fds[CLT_SOCKET_MAX_FDS];
	struct record record = { 0 };
	pid_t pid = (pid_t)strtol(name, NULL, 10);
	int error = is_stopped(pid) ? -ETIMEDOUT
				    : clt_name_ask(KIND, name, &record, sizeof(record), fds);
	FILE *lines = !error && record.version == RECORD_VERSION ? reopen(fds[0]) : NULL;

	if (!error)
		clt_socket_close_fds(fds);
	if (!lines)
		record.process = (struct clt_process){ .pid = pid };
	record.process.command[sizeof(record.process.command) - 1] = '\0';
	if (error != -ENOENT && error != -ECONNRESET && error != -EACCES)
		survey->visit(&record.process, lines, survey->context);
	if (lines)
		fclose(lines);
	return 0;
}

int clt_status_survey(clt_status_visit *visit, void *context)
{
	return clt_name_list(KIND, ask, &(struct survey){ visit, context });
}
