/*
 * Addresses as programs hold them, to and from struct address. FI_FORMAT_UNSPEC is the native
 * struct itself. A socket address becomes its port as the id, with the socket address kept in
 * inner. Whatever is refused is logged.
 */
#ifndef PROVIDER_CORE_FORMAT_H
#define PROVIDER_CORE_FORMAT_H

#include <netinet/in.h>

#include "link/address.h"

#define FORMAT_SOCKADDR_IP 17 /* FI_SOCKADDR_IP, since libfabric 2.3 */
#define FORMAT_TEXT_SIZE 128

/* Room for an address in any format. */
union formatted {
	struct address native;
	struct sockaddr socket;
	struct sockaddr_in in;
	struct sockaddr_in6 in6;
	char text[FORMAT_TEXT_SIZE];
};

bool format_is_supported(uint32_t format);
bool format_is_socket(uint32_t format);

/* The one family that a format allows, or AF_UNSPEC. */
int format_family(uint32_t format);

/* For a socket format of either family, the format of this address's family. */
uint32_t format_narrow(uint32_t format, const struct address *address);

/* An address on this machine whose id is still to be chosen. */
void format_unnamed(uint32_t format, struct address *address);

/* The size of the address at bytes, which is how far on the next one in an array starts. */
size_t format_size(uint32_t format, const void *bytes);

/*
 * For an address of ours whose host the program left open: makes it one that dest can reach, or
 * without a dest, leaves the interface to be chosen.
 */
void format_route_to(const struct address *dest, struct address *address);

int format_read(uint32_t format, const void *bytes, size_t len, struct address *address);

/* Gives -FI_EHOSTUNREACH for another host's address. */
int format_check_here(const struct address *address);

/* Returns the size. */
size_t format_write(uint32_t format, const struct address *address, union formatted *bytes);

/* Writes as much as fits in *len bytes and sets *len to the size. Then -FI_ETOOSMALL or 0. */
int format_export(uint32_t format, const struct address *address, void *bytes, size_t *len);

/* The string form of any address in the format, reachable or not. */
void format_print(uint32_t format, const void *bytes, char text[FORMAT_TEXT_SIZE]);

#endif
