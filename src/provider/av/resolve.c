#include "provider/av/resolve.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <rdma/fabric.h>
#include <rdma/fi_errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "provider/av/services.h"
#include "provider/core/format.h"

/* Reading it back checks that it is a socket address of the right family. */
static int check_fit(uint32_t format, struct address *address)
{
	union formatted socket;

	if (!format_is_socket(format))
		return 0;
	if (address->id > ADDRESS_MAX_PORT) {
		clt_warn("that endpoint has no socket address, which the address format asks for");
		return -FI_EINVAL;
	}
	return format_read(format, &socket, format_write(format, address, &socket), address);
}

static int resolve_string(uint32_t format, const char *node, const char *service,
			  struct address *address)
{
	int error;

	if (service) {
		clt_warn("\"%s\" is a whole address, so the service must be NULL", node);
		return -FI_EINVAL;
	}
	error = format_read(FI_ADDR_STR, node, strlen(node), address);
	return error ? error : check_fit(format, address);
}

/* Gives -FI_ENOENT unless the node is this machine and the service is registered here. */
static int resolve_service(uint32_t format, const char *node, const char *service, uint64_t flags,
			   struct address *address)
{
	struct server server;
	int error = service && !(flags & FI_SOURCE) ? services_find(service, &server) : -FI_ENOENT;

	if (error)
		return error;
	if (node && (resolve(FI_FORMAT_UNSPEC, node, NULL, flags, address) ||
		     address->host != address_this_host()))
		return -FI_ENOENT;
	*address = server.address;
	return check_fit(format, address);
}

/* IPv4 comes first, so that both sides of a job pick the same family for a name. */
static int pick(const struct addrinfo *list, struct address *address)
{
	static const int families[] = { AF_INET, AF_INET6 };
	int error = -FI_EINVAL;

	for (size_t i = 0; i < CLT_COUNT(families); i++)
		for (const struct addrinfo *at = list; at && error; at = at->ai_next)
			if (at->ai_family == families[i])
				error = format_read(FI_SOCKADDR, at->ai_addr, at->ai_addrlen,
						    address);
	return error;
}

int resolve(uint32_t format, const char *node, const char *service, uint64_t flags,
	    struct address *address)
{
	const struct addrinfo hints = {
		.ai_flags = flags & FI_NUMERICHOST ? AI_NUMERICHOST : 0,
		.ai_family = format_family(format),
		.ai_socktype = SOCK_STREAM,
	};
	struct addrinfo *list;
	int error;

	if (node && strstr(node, "://"))
		return resolve_string(format, node, service, address);
	error = resolve_service(format, node, service, flags, address);
	if (error != -FI_ENOENT)
		return error;
	/* getaddrinfo would keep the low 16 bits. */
	if (service && strtoull(service, NULL, 10) > ADDRESS_MAX_PORT) {
		clt_warn("service \"%s\" is not a port from 0 to %d", service, ADDRESS_MAX_PORT);
		return -FI_EINVAL;
	}
	error = getaddrinfo(node, service, &hints, &list);
	if (error) {
		clt_warn("cannot resolve node \"%s\" and service \"%s\": %s", node ? node : "",
			 service ? service : "", gai_strerror(error));
		return -FI_EADDRNOTAVAIL;
	}
	error = pick(list, address);
	freeaddrinfo(list);
	return error;
}

static bool step_ip(int family, size_t size, const char *name, size_t steps,
		    char stepped[NI_MAXHOST])
{
	uint8_t bytes[sizeof(struct in6_addr)];

	if (inet_pton(family, name, bytes) != 1)
		return false;
	for (size_t i = size; i--; steps >>= 8) {
		steps += bytes[i];
		bytes[i] = (uint8_t)steps;
	}
	return inet_ntop(family, bytes, stepped, NI_MAXHOST);
}

int resolve_step(const char *name, size_t steps, char stepped[NI_MAXHOST])
{
	int len = (int)strnlen(name, NI_MAXHOST), stem = len;

	if (step_ip(AF_INET, sizeof(struct in_addr), name, steps, stepped) ||
	    step_ip(AF_INET6, sizeof(struct in6_addr), name, steps, stepped))
		return 0;
	while (stem && isdigit((unsigned char)name[stem - 1]))
		stem--;
	if (stem == len) {
		clt_warn("\"%s\" cannot start a range, as it does not end in a number", name);
		return -FI_EINVAL;
	}
	snprintf(stepped, NI_MAXHOST, "%.*s%0*llu", stem, name, len - stem,
		 strtoull(name + stem, NULL, 10) + steps);
	return 0;
}
