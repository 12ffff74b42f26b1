#include "inspect/usage.h"

#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/sys.h"
#include "ipc/socket.h"

#define VARIABLE "CLEAT_RUN_ID"

enum {
	NAME_SIZE = 32
};

static const char *socket_name(char name[NAME_SIZE], const char *id, enum clt_usage_event event)
{
	snprintf(name, NAME_SIZE, "run.%.16s.%d", id, event);
	return name;
}

int clt_usage_open(struct clt_usage_report *report)
{
	char id[17], name[NAME_SIZE];
	uint64_t random = 0;
	int error = clt_random(&random, sizeof(random));

	snprintf(id, sizeof(id), "%016" PRIx64, random);
	for (enum clt_usage_event event = 0; event < CLT_USAGE_EVENTS; event++) {
		report->listeners[event] =
			error ? error : clt_socket_listen(socket_name(name, id, event));
		error = report->listeners[event] < 0 ? report->listeners[event] : 0;
	}
	if (!error)
		error = CLT_SYS(setenv(VARIABLE, id, true));
	if (error)
		clt_usage_close(report);
	return error;
}

bool clt_usage_saw(const struct clt_usage_report *report, enum clt_usage_event event)
{
	return poll(&(struct pollfd){ .fd = report->listeners[event], .events = POLLIN }, 1, 0) > 0;
}

void clt_usage_close(struct clt_usage_report *report)
{
	for (enum clt_usage_event event = 0; event < CLT_USAGE_EVENTS; event++)
		if (report->listeners[event] >= 0)
			clt_socket_close(report->listeners[event]);
}

void clt_usage_tell(enum clt_usage_event event)
{
	static atomic_bool told[CLT_USAGE_EVENTS];
	const char *id = atomic_exchange(&told[event], true) ? NULL : getenv(VARIABLE);
	char name[NAME_SIZE];
	pid_t pid;
	int fd = id ? clt_socket_connect(socket_name(name, id, event), &pid) : -1;

	if (fd >= 0)
		close(fd);
}
