/*
 * What goes between hosts. Any change here needs a new PACKET_VERSION and ADDRESS_VERSION.
 *
 * Each direction of a link has a number that both ends derive from their shared secret, and that
 * every packet starts with. A packet with no known number is dropped, so an outsider cannot have
 * one taken. Packets are numbered too, since the inner provider may complete them out of order,
 * and may lose some when it replaces a broken connection.
 */
#ifndef LINK_OFI_PACKET_H
#define LINK_OFI_PACKET_H

#include "link/link.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "packets are little-endian");

enum {
	PACKET_VERSION = 4 << 4 | LAYOUT_VERSION
};

/* All but the first carry a handshake. */
enum packet_kind {
	PACKET_FRAMES,
	PACKET_HELLO,
	PACKET_WELCOME,
	PACKET_REFUSAL, /* has the number of the packet that it answers */
	PACKET_BEAT,    /* says where to send a refusal, should the link be unknown */
};

/* Beside LINK_ASK_CREDIT and LINK_ASK_ARRIVAL. */
enum {
	PACKET_LAST = 4
};

/*
 * Records follow, up to the tail. A record is a frame's head, its words, and its payload padded to
 * a word. If the head's stamp is RECORD_IN_TAIL, the payload is the tail's next bytes instead.
 */
struct packet_head {
	uint8_t version, kind, flags, tail_padding;
	uint32_t sequence;
	uint64_t number;
	union credit credit;
	uint32_t arrived; /* frames that the sender of this packet has received */
	uint32_t records_size;
	uint32_t bulk_sent; /* bulk transfers that have left it, which could be lost unnoticed */
	uint16_t rest_blocks, rest_kind; /* the frames that follow the tail: see rest.c */
};

enum {
	RECORD_IN_TAIL = 1,
	MOST_REST_BLOCKS = 128,
};

struct handshake {
	uint64_t nonce;
	/* In a HELLO: the callee's number on the pair's last link, if the caller has lost that. */
	uint64_t lost_link;
	/* The endpoint that a HELLO is for. Its host is 0 unless it has a socket address. */
	uint64_t target_host, target_id;
	uint16_t target_context;
	uint8_t has_token; /* the secret includes the target's token */
	uint8_t refusal;   /* a positive errno value; in HELLO and WELCOME, why frames were lost */
	uint32_t timeout_ms;
	struct address name; /* its token is masked with the secret */
};

_Static_assert(sizeof(struct packet_head) == 40 && sizeof(struct handshake) == 104, "no padding");

#endif
