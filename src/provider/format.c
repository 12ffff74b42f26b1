#include "provider/format.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <inttypes.h>
#include <rdma/fabric.h>
#include <rdma/fi_errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/sys.h"

#define NATIVE_SCHEME "fi_cleat://"

_Static_assert(sizeof(struct sockaddr_in6) <= sizeof(((struct address *)0)->inner),
	       "inner holds a socket address");

bool format_is_socket(uint32_t format)
{
	return format == FI_SOCKADDR || format == FI_SOCKADDR_IN || format == FI_SOCKADDR_IN6 ||
	       format == FORMAT_SOCKADDR_IP;
}

bool format_is_supported(uint32_t format)
{
	return format == FI_FORMAT_UNSPEC || format == FI_ADDR_STR || format_is_socket(format);
}

int format_family(uint32_t format)
{
	if (format == FI_SOCKADDR_IN)
		return AF_INET;
	return format == FI_SOCKADDR_IN6 ? AF_INET6 : AF_UNSPEC;
}

/* Addresses in a program's arrays and messages need not be aligned. */
static int family_at(const void *bytes)
{
	sa_family_t family;

	memcpy(&family, bytes, sizeof(family));
	return family;
}

static size_t socket_size(int family)
{
	return family == AF_INET6 ? sizeof(struct sockaddr_in6) : sizeof(struct sockaddr_in);
}

uint32_t format_narrow(uint32_t format, const struct address *address)
{
	if (!format_is_socket(format) || format_family(format) != AF_UNSPEC)
		return format;
	return family_at(address->inner) == AF_INET6 ? FI_SOCKADDR_IN6 : FI_SOCKADDR_IN;
}

size_t format_size(uint32_t format, const void *bytes)
{
	int family = format_family(format);

	if (format == FI_ADDR_STR)
		return strlen(bytes) + 1;
	if (!format_is_socket(format))
		return sizeof(struct address);
	return socket_size(family == AF_UNSPEC ? family_at(bytes) : family);
}

/* The port has the same place in both families. */
static void print_socket(const union formatted *socket, char text[FORMAT_TEXT_SIZE])
{
	char host[INET6_ADDRSTRLEN];
	unsigned port = ntohs(socket->in.sin_port);

	if (socket->socket.sa_family == AF_INET6)
		snprintf(text, FORMAT_TEXT_SIZE, "fi_sockaddr_in6://[%s]:%u",
			 inet_ntop(AF_INET6, &socket->in6.sin6_addr, host, sizeof(host)), port);
	else
		snprintf(text, FORMAT_TEXT_SIZE, "fi_sockaddr_in://%s:%u",
			 inet_ntop(AF_INET, &socket->in.sin_addr, host, sizeof(host)), port);
}

static bool same_host(const union formatted *socket, const struct sockaddr *other)
{
	if (!other || other->sa_family != socket->socket.sa_family)
		return false;
	if (other->sa_family == AF_INET)
		return ((const struct sockaddr_in *)other)->sin_addr.s_addr ==
		       socket->in.sin_addr.s_addr;
	return IN6_ARE_ADDR_EQUAL(&((const struct sockaddr_in6 *)other)->sin6_addr,
				  &socket->in6.sin6_addr);
}

static bool is_loopback_or_any(const union formatted *socket)
{
	if (socket->socket.sa_family == AF_INET6)
		return IN6_IS_ADDR_LOOPBACK(&socket->in6.sin6_addr) ||
		       IN6_IS_ADDR_UNSPECIFIED(&socket->in6.sin6_addr);
	return !socket->in.sin_addr.s_addr ||
	       ntohl(socket->in.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

static int refuse_other_host(const char *text)
{
	clt_warn("%s is on another host, and cleat reaches only this one", text);
	return -FI_EHOSTUNREACH;
}

static int check_on_this_machine(const union formatted *socket)
{
	char text[FORMAT_TEXT_SIZE];
	struct ifaddrs *interfaces = NULL;
	bool found = false;
	int error;

	if (is_loopback_or_any(socket))
		return 0;
	error = CLT_SYS(getifaddrs(&interfaces));
	if (error) {
		clt_warn("cannot list this machine's addresses: %s", fi_strerror(-error));
		return error;
	}
	for (const struct ifaddrs *at = interfaces; at && !found; at = at->ifa_next)
		found = same_host(socket, at->ifa_addr);
	freeifaddrs(interfaces);
	if (found)
		return 0;
	print_socket(socket, text);
	return refuse_other_host(text);
}

static void keep_socket(const union formatted *socket, struct address *address)
{
	*address = (struct address){
		.version = ADDRESS_VERSION,
		.inner_len = socket_size(socket->socket.sa_family),
		.host = address_this_host(),
		.id = ntohs(socket->in.sin_port),
	};
	memcpy(address->inner, socket, address->inner_len);
}

static int read_socket(const union formatted *socket, int family, struct address *address)
{
	int given = socket->socket.sa_family, error;

	if ((given != AF_INET && given != AF_INET6) || (family != AF_UNSPEC && family != given)) {
		clt_warn("a socket address of family %d does not fit the address format", given);
		return -FI_EINVAL;
	}
	error = check_on_this_machine(socket);
	if (!error)
		keep_socket(socket, address);
	return error;
}

static size_t write_socket(const struct address *address, union formatted *socket)
{
	memcpy(socket, address->inner, sizeof(address->inner));
	socket->in.sin_port = htons(address->id);
	return socket_size(socket->socket.sa_family);
}

void format_unnamed(uint32_t format, struct address *address)
{
	union formatted loopback = { .text = "" };

	*address = (struct address){ .version = ADDRESS_VERSION, .host = address_this_host() };
	if (!format_is_socket(format))
		return;
	if (format == FI_SOCKADDR_IN6) {
		loopback.in6.sin6_family = AF_INET6;
		loopback.in6.sin6_addr = in6addr_loopback;
	} else {
		loopback.in.sin_family = AF_INET;
		loopback.in.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
	}
	keep_socket(&loopback, address);
}

/* The native form has a fixed length, because MPI libraries pack names at one stride. */
static void print_address(const struct address *address, char text[FORMAT_TEXT_SIZE])
{
	union formatted socket;

	if (address->inner_len && address->id <= ADDRESS_MAX_PORT) {
		write_socket(address, &socket);
		print_socket(&socket, text);
		return;
	}
	snprintf(text, FORMAT_TEXT_SIZE, NATIVE_SCHEME "%016" PRIx64 ":%016" PRIx64 "/%016" PRIx64,
		 address->host, address->id, address->token);
}

static int read_native(const struct address *native, struct address *address)
{
	char text[FORMAT_TEXT_SIZE];

	if (native->version != ADDRESS_VERSION || native->inner_len > sizeof(native->inner) ||
	    native->reserved || !native->host) {
		clt_warn("not a cleat address of version %d (its version byte is %d)",
			 ADDRESS_VERSION, native->version);
		return -FI_EINVAL;
	}
	if (native->host != address_this_host()) {
		print_address(native, text);
		return refuse_other_host(text);
	}
	*address = *native;
	return 0;
}

/* Reads one number and the character that must follow it. Passes a NULL text through. */
static const char *parse_number(const char *text, int base, char follower, uint64_t *value)
{
	size_t digits =
		text ? strspn(text, base == 16 ? "0123456789abcdefABCDEF" : "0123456789") : 0;

	if (!digits || digits > 16 || text[digits] != follower)
		return NULL;
	*value = strtoull(text, NULL, base);
	return text + digits + 1;
}

static bool parse_native(const char *text, struct address *native)
{
	if (strncmp(text, NATIVE_SCHEME, strlen(NATIVE_SCHEME)) != 0)
		return false;
	*native = (struct address){ .version = ADDRESS_VERSION };
	text = parse_number(text + strlen(NATIVE_SCHEME), 16, ':', &native->host);
	text = parse_number(text, 16, '/', &native->id);
	return parse_number(text, 16, '\0', &native->token);
}

static bool parse_socket(const char *text, union formatted *socket)
{
	const char *rest = strstr(text, "://"), *colon = strrchr(text, ':');
	char host[INET6_ADDRSTRLEN];
	uint64_t port;
	bool bracketed;

	if (strncmp(text, "fi_sockaddr", strlen("fi_sockaddr")) != 0 || !rest || colon == rest ||
	    !parse_number(colon + 1, 10, '\0', &port) || port > ADDRESS_MAX_PORT)
		return false;
	rest += strlen("://");
	bracketed = *rest == '[' && colon[-1] == ']';
	snprintf(host, sizeof(host), "%.*s", (int)(colon - rest) - 2 * bracketed, rest + bracketed);
	memset(socket, 0, sizeof(*socket));
	socket->socket.sa_family = bracketed ? AF_INET6 : AF_INET;
	socket->in.sin_port = htons(port);
	return bracketed ? inet_pton(AF_INET6, host, &socket->in6.sin6_addr) == 1
			 : inet_pton(AF_INET, host, &socket->in.sin_addr) == 1;
}

static int read_text(const char *text, struct address *address)
{
	union formatted parsed;

	if (parse_native(text, &parsed.native))
		return read_native(&parsed.native, address);
	if (parse_socket(text, &parsed))
		return read_socket(&parsed, AF_UNSPEC, address);
	clt_warn("\"%s\" is not an address such as fi_sockaddr_in://127.0.0.1:7471, "
		 "fi_sockaddr_in6://[::1]:7471 or " NATIVE_SCHEME "HOST:ID/TOKEN",
		 text);
	return -FI_EINVAL;
}

int format_read(uint32_t format, const void *bytes, size_t len, struct address *address)
{
	union formatted copy = { .text = "" };

	if (format == FI_ADDR_STR) {
		memcpy(copy.text, bytes, strnlen(bytes, clt_min(len, sizeof(copy.text) - 1)));
		return read_text(copy.text, address);
	}
	if (len < sizeof(sa_family_t) || len < format_size(format, bytes)) {
		clt_warn("%zu bytes are too few for an address of this format", len);
		return -FI_EINVAL;
	}
	memcpy(&copy, bytes, format_size(format, bytes));
	return format_is_socket(format) ? read_socket(&copy, format_family(format), address)
					: read_native(&copy.native, address);
}

size_t format_write(uint32_t format, const struct address *address, union formatted *bytes)
{
	if (format_is_socket(format))
		return write_socket(address, bytes);
	if (format == FI_ADDR_STR)
		print_address(address, bytes->text);
	else
		bytes->native = *address;
	return format_size(format, bytes);
}

bool format_export(uint32_t format, const struct address *address, void *bytes, size_t *len)
{
	union formatted whole;
	size_t room = bytes ? *len : 0;

	*len = format_write(format, address, &whole);
	if (room)
		memcpy(bytes, &whole, clt_min(room, *len));
	return room >= *len;
}

void format_print(uint32_t format, const void *bytes, char text[FORMAT_TEXT_SIZE])
{
	union formatted copy = { .text = "" };

	if (format == FI_ADDR_STR) {
		snprintf(text, FORMAT_TEXT_SIZE, "%s", (const char *)bytes);
		return;
	}
	memcpy(&copy, bytes, format_size(format, bytes));
	if (format_is_socket(format))
		print_socket(&copy, text);
	else
		print_address(&copy.native, text);
}
