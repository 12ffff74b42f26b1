/* Named services: an endpoint's address under a name, for this user's processes on this host. */
#ifndef PROVIDER_AV_SERVICES_H
#define PROVIDER_AV_SERVICES_H

#include <bsd/sys/queue.h>
#include <rdma/fi_ext_cleat.h>

#include "link/address.h"

/* One endpoint's registrations, under the service lock. Zeroed, it has none. */
struct services {
	LIST_HEAD(, registration) list;
};

/* What a name stands for. */
struct server {
	struct address address;
	uint32_t type, addr_format;
};

int services_register(struct services *services, const struct server *server,
		      const struct fi_cleat_service_attr *attr);
int services_withdraw(struct services *services, const char *name);
void services_withdraw_all(struct services *services);

/* Gives -FI_ENOENT, with nothing logged, for any text that is not a registered name. */
int services_find(const char *name, struct server *server);

int services_resolve(const char *name, struct fi_cleat_service *service);
int services_list(int (*visit)(const struct fi_cleat_service *service, void *context),
		  void *context);

#endif
