/* Passive and connected endpoints. Connection data is text, sent with its final zero. */
#ifndef TESTS_SUPPORT_CONNECTION_H
#define TESTS_SUPPORT_CONNECTION_H

#include "support/endpoint.h"

/* It lives in its host's fabric, and must close first. */
struct listener {
	struct endpoint *host;
	struct fid_eq *eq;
	struct fid_pep *pep;
	struct name name;
};

struct notice {
	struct fid *fid;
	struct fi_info *info;
	char data[1024];
};

/* The host is an FI_EP_MSG endpoint. Without an info of its own, it has the host's. */
struct listener listener_open(struct endpoint *host, struct fi_info *info);
void listener_close(struct listener *listener);

/* These sleep until the queue's next event, and check it. */
struct notice expect_notice(struct fid_eq *eq, uint32_t type, const char *data);
void expect_failure(struct endpoint *endpoint, int error, const char *data);

/* Opens an endpoint in the host's domain for the next request, and accepts it. */
struct endpoint *listener_accept(struct listener *listener, const struct options *options);

/* Two connected endpoints in one process. The second is a guest of a third. */
void connect_pair(const struct options *options, struct endpoint **client,
		  struct endpoint **server);

#endif
