/* The native address of an endpoint. Programs store and exchange these bytes. */
#ifndef LINK_ADDRESS_H
#define LINK_ADDRESS_H

#include "base/table.h"

enum {
	ADDRESS_VERSION =
		2, /* rises with those of packets, so that an insertion refuses a mismatch */
	ADDRESS_MAX_PORT = 65535,
	ADDRESS_TX_CONTEXTS = 0x8000 /* contexts from this one on only transmit */
};

/* host, id and context identify an endpoint; the rest tells how to reach it from elsewhere. */
struct address {
	uint8_t version;
	uint8_t inner_len;
	uint16_t context; /* which of several engines behind one name */
	uint32_t reserved;
	uint64_t host; /* address_this_host() of its machine */
	uint64_t id;   /* a port number, or random with the top bit set; 0 before one is chosen */
	uint64_t token;
	uint8_t inner[32];
};

_Static_assert(sizeof(struct address) == 64, "MPI libraries allow 64 bytes");

/* A hash of the kernel's boot ID. Never 0. */
uint64_t address_this_host(void);

/* Whether it is known by a socket address, which inner then holds but for the port. */
static inline bool address_has_port(const struct address *address)
{
	return address->inner_len && address->id <= ADDRESS_MAX_PORT;
}

/* Leaves what an endpoint needs in order to take a new name at the same place. */
static inline void address_drop_name(struct address *address)
{
	if (address->id > ADDRESS_MAX_PORT)
		address->inner_len = 0;
	address->id = address->token = 0;
}

/* Names the sender of a message. Never 0, which receives use for "anyone". */
static inline uint64_t address_source(const struct address *address)
{
	return (clt_mix(address->host) ^ address->id) | (uint64_t)1 << 63;
}

/* Names one engine. */
static inline uint64_t address_key(const struct address *address)
{
	return clt_mix(address_source(address)) + address->context;
}

#endif
