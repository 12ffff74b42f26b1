#include "provider/av/services.h"

#include <rdma/fi_errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/timerfd.h>

#include "base/log.h"
#include "base/sys.h"
#include "ipc/name.h"
#include "provider/core/format.h"

#define KIND "service"
#define LONGEST_LIFETIME_MS ((uint64_t)1 << 42)

enum {
	RECORD_VERSION = 1
};

_Static_assert(FI_CLEAT_NAME_SIZE == CLT_NAME_LENGTH + 1, "one limit");
_Static_assert(sizeof(((struct fi_cleat_service *)0)->addr) >= sizeof(union formatted), "it fits");

/* What a process that resolves the name is told. */
struct record {
	uint64_t version;
	struct server server;
	uint64_t left_ms, flags;
	char attributes[FI_CLEAT_ATTRIBUTES_SIZE];
};

/* After it has expired, its watches are stopped, and it stays for an update to revive. */
struct registration {
	struct clt_watch socket, timer;
	unsigned generation;
	uint64_t lifetime_ms;
	struct record record;
	char name[FI_CLEAT_NAME_SIZE];
	LIST_ENTRY(registration) node;
};

static bool is_name(const char *name)
{
	size_t len = name ? strnlen(name, FI_CLEAT_NAME_SIZE) : 0;

	for (size_t i = 0; i < len; i++)
		if ((unsigned char)name[i] <= ' ' || name[i] == '\x7f')
			return false;
	return len && len < FI_CLEAT_NAME_SIZE && strspn(name, "0123456789") < len;
}

static bool is_live(const struct registration *registration)
{
	return registration->socket.node.le_prev;
}

static bool runs_out(const struct registration *registration)
{
	return registration->lifetime_ms && !(registration->record.flags & FI_CLEAT_RENEW);
}

static void answer(struct clt_watch *watch)
{
	struct registration *registration = CLT_CONTAINER(watch, struct registration, socket);
	struct record *record = &registration->record;
	struct itimerspec left = { 0 };

	record->left_ms = registration->lifetime_ms;
	if (runs_out(registration) && !timerfd_gettime(registration->timer.fd, &left))
		record->left_ms =
			clt_max(1, left.it_value.tv_sec * 1000 + left.it_value.tv_nsec / 1000000);
	clt_name_answer(watch, record, sizeof(*record), NULL, 0);
}

static void stop(struct registration *registration)
{
	clt_watch_stop(&registration->socket);
	clt_watch_stop(&registration->timer);
}

/* Setting the timer again takes back an expiry that has yet to be reported here. */
static void expire(struct clt_watch *watch)
{
	stop(CLT_CONTAINER(watch, struct registration, timer));
}

static int start(struct registration *registration)
{
	int error = clt_watch_start(&registration->socket, clt_name_take(KIND, registration->name),
				    answer);

	if (error == -FI_EADDRINUSE)
		clt_warn("the service name \"%s\" is in use", registration->name);
	if (!error)
		error = clt_watch_start(
			&registration->timer,
			CLT_SYS(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK)),
			expire);
	if (error)
		stop(registration);
	return error;
}

static int update(struct registration *registration, const struct server *server,
		  const struct fi_cleat_service_attr *attr)
{
	struct itimerspec expiry = { 0 };
	int error = is_live(registration) ? 0 : start(registration);

	if (error)
		return error;
	registration->lifetime_ms = attr->lifetime_ms;
	registration->record = (struct record){ .version = RECORD_VERSION,
						.server = *server,
						.flags = attr->flags };
	snprintf(registration->record.attributes, FI_CLEAT_ATTRIBUTES_SIZE, "%s",
		 attr->attributes ? attr->attributes : "");
	if (runs_out(registration))
		expiry.it_value = (struct timespec){ (time_t)(attr->lifetime_ms / 1000),
						     (long)(attr->lifetime_ms % 1000 * 1000000) };
	return CLT_SYS(timerfd_settime(registration->timer.fd, 0, &expiry, NULL));
}

static int check_attr(const struct fi_cleat_service_attr *attr)
{
	static const uint64_t zeroes[CLT_COUNT(attr->reserved)];

	if (!attr || !is_name(attr->name))
		clt_warn("a service's name has 1 to %d bytes, no spaces or control characters, and "
			 "is not a number",
			 CLT_NAME_LENGTH);
	else if (attr->attributes &&
		 strnlen(attr->attributes, FI_CLEAT_ATTRIBUTES_SIZE) == FI_CLEAT_ATTRIBUTES_SIZE)
		clt_warn("a service's attributes have at most %d bytes",
			 FI_CLEAT_ATTRIBUTES_SIZE - 1);
	else if (attr->lifetime_ms > LONGEST_LIFETIME_MS)
		clt_warn("a service's lifetime is at most 2^42 ms, or 0 for no limit");
	else if (attr->flags & ~FI_CLEAT_RENEW ||
		 memcmp(attr->reserved, zeroes, sizeof(zeroes)) != 0)
		clt_warn("a service's attributes have unknown flags, or reserved fields set");
	else
		return 0;
	return -FI_EINVAL;
}

/* A forked child has none of its parent's. */
static bool is_ours(const struct registration *registration)
{
	return registration->generation == clt_service_generation();
}

static struct registration *find(const struct services *services, const char *name)
{
	struct registration *registration;

	LIST_FOREACH (registration, &services->list, node)
		if (is_ours(registration) && name && !strcmp(registration->name, name))
			return registration;
	return NULL;
}

static int add(struct services *services, const struct server *server,
	       const struct fi_cleat_service_attr *attr)
{
	struct registration *registration = clt_alloc(sizeof(*registration));
	int error;

	if (!registration)
		return -FI_ENOMEM;
	registration->generation = clt_service_generation();
	snprintf(registration->name, sizeof(registration->name), "%s", attr->name);
	error = update(registration, server, attr);
	if (error) {
		stop(registration);
		free(registration);
		return error;
	}
	LIST_INSERT_HEAD(&services->list, registration, node);
	return 0;
}

/* The endpoint's engine keeps the service thread running. */
int services_register(struct services *services, const struct server *server,
		      const struct fi_cleat_service_attr *attr)
{
	struct registration *registration;
	int error = check_attr(attr);

	if (error)
		return error;
	clt_service_lock();
	registration = find(services, attr->name);
	error = registration ? update(registration, server, attr) : add(services, server, attr);
	clt_service_unlock();
	return error;
}

static void drop(struct registration *registration)
{
	if (is_ours(registration))
		stop(registration);
	LIST_REMOVE(registration, node);
	free(registration);
}

int services_withdraw(struct services *services, const char *name)
{
	struct registration *registration;
	bool was_live;

	clt_service_lock();
	registration = find(services, name);
	was_live = registration && is_live(registration);
	if (registration)
		drop(registration);
	clt_service_unlock();
	return was_live ? 0 : -FI_ENOENT;
}

void services_withdraw_all(struct services *services)
{
	struct registration *registration, *next;

	clt_service_lock();
	LIST_FOREACH_SAFE (registration, &services->list, node, next)
		drop(registration);
	clt_service_unlock();
}

static int ask(const char *name, struct record *record)
{
	const struct server *server = &record->server;
	int fds[CLT_SOCKET_MAX_FDS];
	int error =
		is_name(name) ? clt_name_ask(KIND, name, record, sizeof(*record), fds) : -FI_ENOENT;

	if (error && error != -FI_ENOENT)
		clt_warn("the service \"%s\" does not answer: %s", name, fi_strerror(-error));
	if (error)
		return error;
	clt_socket_close_fds(fds);
	record->attributes[sizeof(record->attributes) - 1] = '\0';
	if (record->version == RECORD_VERSION && format_is_supported(server->addr_format) &&
	    server->address.inner_len <= sizeof(server->address.inner))
		return 0;
	clt_warn("the service \"%s\" has a malformed record, or one of another version", name);
	return -EPROTO;
}

int services_find(const char *name, struct server *server)
{
	struct record record;
	int error = ask(name, &record);

	if (!error)
		*server = record.server;
	return error;
}

int services_resolve(const char *name, struct fi_cleat_service *service)
{
	struct record record;
	int error = service ? ask(name, &record) : -FI_EINVAL;

	if (error)
		return error;
	*service = (struct fi_cleat_service){ .type = record.server.type,
					      .addr_format = record.server.addr_format,
					      .addrlen = sizeof(service->addr),
					      .left_ms = record.left_ms,
					      .flags = record.flags };
	snprintf(service->name, sizeof(service->name), "%s", name);
	memcpy(service->attributes, record.attributes, sizeof(service->attributes));
	format_export(service->addr_format, &record.server.address, service->addr,
		      &service->addrlen);
	return 0;
}

struct list_visitor {
	int (*visit)(const struct fi_cleat_service *service, void *context);
	void *context;
};

/* A service may end while the list is made. */
static int visit_name(const char *name, void *context)
{
	const struct list_visitor *list_visitor = context;
	struct fi_cleat_service service;

	return services_resolve(name, &service)
		       ? 0
		       : list_visitor->visit(&service, list_visitor->context);
}

int services_list(int (*visit)(const struct fi_cleat_service *service, void *context),
		  void *context)
{
	return visit ? clt_name_list(KIND, visit_name, &(struct list_visitor){ visit, context })
		     : -FI_EINVAL;
}
