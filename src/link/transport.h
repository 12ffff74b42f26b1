/* All that the engine may ask of a transport. */
#ifndef LINK_TRANSPORT_H
#define LINK_TRANSPORT_H

#include <sys/uio.h>

#include "base/util.h"

struct address;
struct iface;
struct link;
struct net_stats;

enum {
	LINK_TEXT_SIZE = 80
};

/* What a link can do. */
enum {
	LINK_SHARES_MEMORY = 1, /* the peer maps the rings, so a written frame has arrived */
	LINK_ZCOPY = 2,         /* it takes payloads by address: see link_put_zcopy */
	LINK_BULK = 4,          /* it has the three bulk operations */
	LINK_IN_PLACE = 8,      /* it has receive_in_place */
};

#define BULK_LIMIT (64 * CLT_MIB)
#define BULK_KEY_BIT 2 /* set in every key */

/* Call these under the engine's lock. None is on the path of a busy link in shared memory. */
struct link_ops {
	/* The peer wants to hear of new frames or credit. */
	void (*notify)(struct link *link);
	/* Optional. The writer has run out of room, so the peer's credit must not wait. */
	void (*ask_for_credit)(struct link *link);
	/* Optional. Clears SIDE_SUSPECT and gives true, unless the peer may indeed be gone. */
	bool (*check_alive)(struct link *link);
	/* Optional. Wakes the peer's progress thread, which has asked for that kind of wake-up. */
	void (*wake_progress_thread)(struct link *link, unsigned kind);
	/* Names the peer for a person. */
	void (*describe)(const struct link *link, char text[LINK_TEXT_SIZE]);

	/* While the link is_readable. Copies from the peer's own memory. -EFAULT is about these
	 * buffers only. */
	int (*read)(struct link *link, const struct iovec *to, size_t to_count,
		    const struct iovec *from, size_t from_count);

	/*
	 * A bulk transfer goes from one program's buffer to the other's. The receiver posts its
	 * buffer and tells the sender the key, which no one else can guess. Receives add to
	 * bulk_received in order, also those that were withdrawn. The first two give false if the
	 * transport cannot take the buffer. owner is 0, or a number by which iface_recall can take
	 * it back.
	 */
	bool (*bulk_recv)(struct link *link, const struct iovec *iov, size_t count, uint64_t owner,
			  uint64_t *key);
	bool (*bulk_send)(struct link *link, const struct iovec *iov, size_t count, uint64_t owner,
			  uint64_t key);
	void (*bulk_withdraw)(struct link *link, uint64_t key);
	/*
	 * The payloads that follow the frame being read belong there, up to so many bytes. Those
	 * that have yet to arrive may be put there, and their frames then point at them. With NULL,
	 * they have no such place.
	 */
	void (*receive_in_place)(struct link *link, void *place, size_t most);

	/*
	 * The start of closing. Returns once the transport and the peer have no more use for the
	 * program's buffers. With aborts, the peer is told that the link broke.
	 */
	void (*let_go)(struct link *link, bool aborts);
	/* Releases all that the transport holds, and tells the peer. */
	void (*close)(struct link *link);
};

/* What an iface asks of a transport. Those after connect are optional. */
struct transport {
	bool is_local; /* it reaches only this host */
	/* Fills in its part of the iface's name. Gives 1 if it has no part in this iface. */
	int (*open)(struct iface *iface);
	/* No link arrives after this. */
	void (*stop_listening)(struct iface *iface);
	/* After the iface's links have been closed. It may wait for their frames to arrive. */
	void (*close)(struct iface *iface);
	bool (*reaches)(const struct iface *iface, const struct address *peer);
	int (*connect)(struct iface *iface, const struct address *peer, struct link **link);

	/* The iface has its whole name, and can take links. */
	void (*listen)(struct iface *iface);
	/* Under the service lock. Has iface_tick called for as long as the iface wants it. */
	void (*start_ticking)(struct iface *iface);
	/* Likewise. Accepts all peers that are connecting, or gives false. */
	bool (*accept_all)(struct iface *iface);
	/* Sets found if writer_is_in holds for any link, also one that is yet to be reported. */
	void (*find_writer)(struct iface *iface, uint64_t key, bool *found);

	/* While there are remote links. Takes in what has arrived, and sets net_skips. */
	void (*poll)(struct iface *iface);
	/* Sends what a round of progress has gathered. */
	void (*flush)(struct iface *iface);
	/* The engine is about to sleep, and polls no more. */
	void (*rest)(struct iface *iface);

	/* As the iface's functions of these names. */
	void (*recall)(struct iface *iface, uint64_t owner);
	void (*read_stats)(struct iface *iface, struct net_stats *stats);
	void (*flush_cache)(struct iface *iface);
};

/* Shared memory on one host, and another libfabric provider between hosts. */
extern const struct transport shm_transport, ofi_transport;

#endif
