#include "provider/core/format.h"

#include <arpa/inet.h>
#include <inttypes.h>
#include <rdma/fabric.h>
#include <rdma/fi_errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "link/sockaddr.h"

#define NATIVE_SCHEME "fi_cleat://"
#define HEX_DIGITS "0123456789abcdefABCDEF"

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

/* An endpoint elsewhere that has a port is known by its IP address, however its name came. */
static int place(struct address *address)
{
	int is_local = socket_is_local(address->inner);

	if (is_local < 0) {
		clt_warn("cannot list this machine's addresses: %s", fi_strerror(-is_local));
		return is_local;
	}
	if (!is_local)
		address->host = socket_host(address->inner);
	return 0;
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
	int given = socket->socket.sa_family;

	if ((given != AF_INET && given != AF_INET6) || (family != AF_UNSPEC && family != given)) {
		clt_warn("a socket address of family %d does not fit the address format", given);
		return -FI_EINVAL;
	}
	keep_socket(socket, address);
	return place(address);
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

void format_route_to(const struct address *dest, struct address *address)
{
	bool has_dest = dest && dest->version;
	union formatted any = { .text = "" };

	if (has_dest && dest->host == address_this_host())
		return;
	if (has_dest && address_has_port(dest) && socket_facing(dest->inner, address))
		return;
	if (address->inner_len) {
		any.socket.sa_family = family_at(address->inner);
		any.in.sin_port = htons(address->id);
		keep_socket(&any, address);
	}
}

/* The native form has a fixed length, because MPI libraries pack names at one stride. */
static void print_address(const struct address *address, char text[FORMAT_TEXT_SIZE])
{
	union formatted socket;
	int at;

	if (address_has_port(address)) {
		write_socket(address, &socket);
		print_socket(&socket, text);
		return;
	}
	at = snprintf(text, FORMAT_TEXT_SIZE,
		      NATIVE_SCHEME "%016" PRIx64 ":%016" PRIx64 "/%016" PRIx64, address->host,
		      address->id, address->token);
	for (size_t i = 0; i < clt_min(address->inner_len, sizeof(address->inner)); i++)
		at += snprintf(text + at, FORMAT_TEXT_SIZE - at, "%s%02x", i ? "" : "/",
			       address->inner[i]);
}

int format_check_here(const struct address *address)
{
	char text[FORMAT_TEXT_SIZE];
	struct address shown = *address;

	if (address->host == address_this_host())
		return 0;
	shown.token = 0;
	print_address(&shown, text);
	clt_warn("%s is on another host: that needs FI_REMOTE_COMM and FI_CLEAT_INNER not off, and "
		 "cannot be an endpoint's own name",
		 text);
	return -FI_EHOSTUNREACH;
}

static int read_native(const struct address *native, struct address *address)
{
	if (!native->version || native->inner_len > sizeof(native->inner) || native->reserved ||
	    !native->host) {
		clt_warn("not a cleat address");
		return -FI_EINVAL;
	}
	if (native->version != ADDRESS_VERSION) {
		clt_gave_up("refused an address of version %d, not %d: is its endpoint in another "
			    "version of Cleat?",
			    native->version, ADDRESS_VERSION);
		return -FI_EINVAL;
	}
	*address = *native;
	return address_has_port(address) ? place(address) : 0;
}

/* Reads one number and the character that must follow it. Passes a NULL text through. */
static const char *parse_number(const char *text, int base, char follower, uint64_t *value)
{
	size_t digits = text ? strspn(text, base == 16 ? HEX_DIGITS : "0123456789") : 0;

	if (!digits || digits > 16 || text[digits] != follower)
		return NULL;
	*value = strtoull(text, NULL, base);
	return text + digits + 1;
}

static bool parse_inner(const char *text, struct address *native)
{
	size_t digits = text ? strspn(text, HEX_DIGITS) : 0;

	if (!digits || digits % 2 || digits / 2 > sizeof(native->inner) || text[digits])
		return false;
	native->inner_len = digits / 2;
	for (size_t i = 0; i < native->inner_len; i++)
		native->inner[i] =
			strtoul((char[]){ text[2 * i], text[2 * i + 1], '\0' }, NULL, 16);
	return true;
}

static bool parse_native(const char *text, struct address *native)
{
	if (strncmp(text, NATIVE_SCHEME, strlen(NATIVE_SCHEME)) != 0)
		return false;
	*native = (struct address){ .version = ADDRESS_VERSION };
	text = parse_number(text + strlen(NATIVE_SCHEME), 16, ':', &native->host);
	text = parse_number(text, 16, '/', &native->id);
	return parse_number(text, 16, '\0', &native->token) ||
	       parse_inner(parse_number(text, 16, '/', &native->token), native);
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

int format_export(uint32_t format, const struct address *address, void *bytes, size_t *len)
{
	union formatted whole;
	size_t room = bytes ? *len : 0;

	*len = format_write(format, address, &whole);
	if (room)
		memcpy(bytes, &whole, clt_min(room, *len));
	return room >= *len ? 0 : -FI_ETOOSMALL;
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
