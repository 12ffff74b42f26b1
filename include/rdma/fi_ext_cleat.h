/*
 * The cleat provider's extensions. Any of its objects gives the table:
 *
 *	struct fi_cleat_ops *ops;
 *
 *	fi_open_ops(&fabric->fid, FI_CLEAT_OPS, 0, (void **)&ops, NULL);
 *
 * Errors are negative FI_E* numbers, and their causes are in libfabric's log.
 */
#ifndef FI_EXT_CLEAT_H
#define FI_EXT_CLEAT_H

#include <rdma/fabric.h>
#include <rdma/fi_domain.h>

#ifdef __cplusplus
extern "C" {
#endif

#define FI_CLEAT_OPS "cleat_ops_1"

/* Each starts as the FI_CLEAT_* setting with its name says. */
enum fi_cleat_tunable {
	FI_CLEAT_EAGER_SIZE,      /* bytes */
	FI_CLEAT_UNEXPECTED_SIZE, /* bytes */
	FI_CLEAT_COPY,            /* an fi_cleat_copy */
	FI_CLEAT_SPIN_US,         /* microseconds */
};

enum fi_cleat_copy {
	FI_CLEAT_COPY_AUTO,
	FI_CLEAT_COPY_STAGED,
	FI_CLEAT_COPY_DIRECT,
};

struct fi_cleat_stat {
	const char *name; /* never freed */
	uint64_t value;
};

/* Sizes with the final zero. */
#define FI_CLEAT_NAME_SIZE 65
#define FI_CLEAT_ATTRIBUTES_SIZE 1024

/* The lifetime starts afresh, all the time, for as long as the registration has this flag. */
#define FI_CLEAT_RENEW ((uint64_t)1)

struct fi_cleat_service_attr {
	const char *name;       /* no spaces or control characters, and not a number */
	const char *attributes; /* any text, or NULL */
	uint64_t lifetime_ms;   /* 0 for no limit */
	uint64_t flags;
	uint64_t reserved[4]; /* zero */
};

struct fi_cleat_service {
	char name[FI_CLEAT_NAME_SIZE];
	char attributes[FI_CLEAT_ATTRIBUTES_SIZE];
	enum fi_ep_type type; /* FI_EP_MSG for a passive endpoint */
	uint32_t addr_format; /* of the owner, and of addr */
	size_t addrlen;
	uint64_t addr[16];
	uint64_t left_ms; /* of its lifetime; 0 if it has no limit */
	uint64_t flags;
	uint64_t reserved[4];
};

struct fi_cleat_ops {
	size_t size; /* later versions add calls at the end */

	/* A new value holds for the endpoints, queues and counters that are opened afterwards. */
	int (*get_tunable)(struct fid_domain *domain, enum fi_cleat_tunable tunable,
			   uint64_t *value);
	int (*set_tunable)(struct fid_domain *domain, enum fi_cleat_tunable tunable,
			   uint64_t value);

	/*
	 * The counts of an endpoint or context, or the sums over a domain's enabled ones. Fills in
	 * at most count entries, and returns how many there are.
	 */
	ssize_t (*read_stats)(struct fid *fid, struct fi_cleat_stat *stats, size_t count);

	/* Drops the idle registrations that the domain keeps with the provider between hosts. */
	int (*flush_cache)(struct fid_domain *domain);

	/*
	 * Registers a connectionless, scalable or passive endpoint under a name, until it closes.
	 * Registering the name again updates it and restarts its lifetime. -FI_EADDRINUSE: another
	 * endpoint has the name.
	 */
	int (*register_service)(struct fid *endpoint, const struct fi_cleat_service_attr *attr);

	/* These two give -FI_ENOENT for a name that is not registered. */
	int (*withdraw_service)(struct fid *endpoint, const char *name);
	int (*resolve_service)(const char *name, struct fi_cleat_service *service);

	/* This user's services on this host, until a visit gives something other than 0. */
	int (*list_services)(int (*visit)(const struct fi_cleat_service *service, void *context),
			     void *context);
};

#ifdef __cplusplus
}
#endif

#endif
