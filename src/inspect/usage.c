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

static const char *spell(char name[NAME_SIZE], const char *id, enum clt_deed deed)
{
	snprintf(name, NAME_SIZE, "run.%.16s.%d", id, deed);
	return name;
}

int clt_witness_open(struct clt_witness *witness)
{
	char id[17], name[NAME_SIZE];
	uint64_t random = 0;
	int error = clt_random(&random, sizeof(random));

	snprintf(id, sizeof(id), "%016" PRIx64, random);
	for (enum clt_deed deed = 0; deed < CLT_DEEDS; deed++) {
		witness->listeners[deed] = error ? error : clt_socket_listen(spell(name, id, deed));
		error = witness->listeners[deed] < 0 ? witness->listeners[deed] : 0;
	}
	if (!error)
		error = CLT_SYS(setenv(VARIABLE, id, true));
	if (error)
		clt_witness_close(witness);
	return error;
}

bool clt_witness_saw(const struct clt_witness *witness, enum clt_deed deed)
{
	return poll(&(struct pollfd){ .fd = witness->listeners[deed], .events = POLLIN }, 1, 0) > 0;
}

void clt_witness_close(struct clt_witness *witness)
{
	for (enum clt_deed deed = 0; deed < CLT_DEEDS; deed++)
		if (witness->listeners[deed] >= 0)
			clt_socket_close(witness->listeners[deed]);
}

void clt_witness_tell(enum clt_deed deed)
{
	static atomic_bool told[CLT_DEEDS];
	const char *id = atomic_exchange(&told[deed], true) ? NULL : getenv(VARIABLE);
	char name[NAME_SIZE];
	pid_t pid;
	int fd = id ? clt_socket_connect(spell(name, id, deed), &pid) : -1;

	if (fd >= 0)
		close(fd);
}
