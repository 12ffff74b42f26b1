/*
 * A provider that stands in for cxi, efa or verbs;ofi_rxm, whichever CLEAT_TEST_NETWORK names. It
 * carries the bytes over tcp, but has that provider's name, limits, rules for registration and ways
 * of failing, as libfabric 2.6's source has them. A breach of a rule aborts the process.
 *
 * It has only the calls that Cleat makes, and one endpoint to a fabric. It runs under
 * scripts/hosts.
 */
#ifndef TESTS_REMOTE_STAND_IN_H
#define TESTS_REMOTE_STAND_IN_H

#include <netinet/in.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_tagged.h>
#include <stdatomic.h>
#include <sys/queue.h>

#include "base/util.h"

enum {
	MOST_IOVS = 4,
	MOST_ADDRESSES = 1024,
	PLACE_SIZE =
		8, /* each name starts with so much of tcp's, and the device's name may follow */
};

struct network {
	const char *name;
	bool is_under_rxm;
	bool opens_shm; /* unless it is asked only for other hosts */
	uint32_t addr_format;
	size_t name_size, iov_limit, inject_size;
	uint64_t tag_format;
	int mr_mode;
	uint64_t mr_flags;     /* the only ones with which a registration is safe and accepted */
	size_t longest_eager;  /* a longer send needs the peer's process, and never ends without it
				*/
	size_t longest_packet; /* a longer one would cost a round trip */
	uint32_t least_api;    /* an older one loses the device's RDMA, or aborts */
	bool removal_ends_ops; /* in silence; a receive whose sender has died ends in no other way
				*/
};

extern const struct network *network;

struct region {
	struct fid_mr mr;
	struct device *device;
	const char *start, *end;
	uint64_t access;
	size_t users;
};

enum op_state {
	OP_QUEUED, /* tcp has yet to take it */
	OP_POSTED,
	OP_HELD, /* until its peer runs again */
	OP_STUCK,
	OP_DONE,
};

struct op {
	struct fi_context2 tcp_context;
	TAILQ_ENTRY(op) node;
	void *context; /* NULL if it is to have no completion */
	enum op_state state;
	bool is_send, is_tagged;
	bool is_lost; /* a receive whose cancellation is not to be reported */
	int error;
	fi_addr_t addr;
	uint64_t tag, running_since;
	size_t count, len;
	struct iovec iov[MOST_IOVS];
	struct region *regions[MOST_IOVS];
	char injected[];
};

struct device {
	struct fid_fabric fabric;
	struct fid_domain domain;
	struct fid_av av;
	struct fid_cq cq;
	struct fid_ep ep;
	struct {
		struct fi_info *info;
		struct fid_fabric *fabric;
		struct fid_domain *domain;
		struct fid_av *av;
		struct fid_cq *cq;
		struct fid_ep *ep;
		struct fid_ep *tagged_ep; /* so that packets pass a long transfer, as on a device */
	} tcp;
	char name[16];
	struct sockaddr_in place;
	atomic_bool is_entered;
	size_t region_count, address_count;
	struct {
		struct sockaddr_in place; /* zero once it has been removed */
		fi_addr_t tcp;
		bool is_blocked;
	} addresses[MOST_ADDRESSES];
	TAILQ_HEAD(, op) ops;
};

#define DEVICE_OF(pointer, member) CLT_CONTAINER((void *)(pointer), struct device, member)

_Noreturn void breach(const char *rule);

static inline void require(bool holds, const char *rule)
{
	if (!holds)
		breach(rule);
}

/* Around each call on an open endpoint, since the domain is for one thread at a time. */
void enter(struct device *device);
ssize_t leave(struct device *device, ssize_t result);

/* presence.c: what a device knows of the endpoint at the other end. */
enum presence {
	GONE,
	STOPPED,
	RUNNING
};
void presence_set(const struct sockaddr_in *place, bool is_there);
enum presence presence_of(const struct sockaddr_in *place);
void presence_set_tagged_port(const struct sockaddr_in *place, in_port_t port);
in_port_t presence_tagged_port(const struct sockaddr_in *place);

/* transfers.c */
extern struct fi_ops_msg message_ops;
extern struct fi_ops_tagged tagged_ops;
extern struct fi_ops_cq queue_ops;
ssize_t transfers_cancel(fid_t ep, void *context);
bool transfers_have_completions(const struct device *device);
void transfers_forget(struct device *device, fi_addr_t addr);
void transfers_end(struct device *device);

#endif
