/*
 * The messages that make and end connections travel between cm_transports. Each is an engine of its
 * own that an event queue drives: a passive endpoint has one, and the endpoints of one queue share
 * another. So a thread that waits for events touches no engine that carries data. Such an engine
 * then needs no lock, and its messages wake no one.
 *
 * The fabric's lock covers all of this.
 */
#ifndef PROVIDER_CM_CM_TRANSPORT_H
#define PROVIDER_CM_CM_TRANSPORT_H

#include "engine/engine.h"
#include "provider/completion/eq.h"
#include "provider/core/attributes.h"

enum {
	CM_VERSION = 1
};

enum cm_msg_kind {
	CM_CONNREQ,
	CM_ACCEPT,
	CM_REJECT,
	CM_PROBE, /* makes a link, so that a death is noticed */
	CM_SHUTDOWN,
};

struct cm_msg {
	uint16_t version, kind;
	uint32_t len; /* of data */
	uint64_t to;  /* the number of a conn; 0 in a request */
	uint64_t from;
	struct address transport; /* which has the conn that "from" names */
	struct address endpoint;  /* in a request or an acceptance */
	char data[CONNECTION_DATA_SIZE];
};

struct cm_conn;

/* A handler that gives an error, for a shortage, is called again. It may close its own conn. */
struct cm_conn_ops {
	int (*on_message)(struct cm_conn *conn, const struct cm_msg *msg);
	int (*on_error)(struct cm_conn *conn, int error);
};

/* One end of a connection, or of a request for one. Zeroed, it is closed. */
struct cm_conn {
	struct cm_transport *transport;
	const struct cm_conn_ops *ops; /* NULL to ignore messages and errors */
	uint64_t number, peer_number;
	struct address peer; /* a transport */
	size_t since;        /* departures before this place in the queue were an earlier peer's */
	int lost;            /* a positive error number that ops has yet to be given */
	LIST_ENTRY(cm_conn) node;
};

struct cm_transport {
	struct engine *engine;
	struct engine_config config;
	size_t users;
	struct eq *eq; /* which drives it, if any does */
	struct eq_source source;

	/* A passive endpoint's. Without a listener, requests are rejected. */
	int (*on_connreq)(void *listener, const struct cm_msg *msg);
	void *listener;

	struct av_ops av_ops;
	_Atomic uint64_t version;
	struct completions results;
	struct regions regions; /* none */
	struct clt_table conn_by_number;
	LIST_HEAD(, cm_conn) conns;
	LIST_HEAD(, cm_send) sends; /* that have not completed */
	uint64_t last_number;
	bool is_receiving, has_losses;
	struct cm_msg incoming;
};

/* These two give a transport with one more user. The second shares the queue's if one fits. */
int cm_transport_open(const struct engine_config *config, struct cm_transport **opened);
int cm_transport_find(struct eq *eq, const struct engine_config *config,
		      struct cm_transport **found);
void cm_transport_release(struct cm_transport *transport);

int cm_transport_join(struct cm_transport *transport, struct eq *eq);
void cm_transport_leave(struct cm_transport *transport);

/* Calls the conns' handlers for what has arrived. */
void cm_transport_progress(struct cm_transport *transport);

/* An open conn is a user of its transport. Closing a closed one does nothing. */
int cm_conn_open(struct cm_conn *conn, struct cm_transport *transport,
		 const struct cm_conn_ops *ops);
void cm_conn_close(struct cm_conn *conn);
void cm_conn_set_peer(struct cm_conn *conn, const struct address *transport, uint64_t number);

/* A message whose answers come to that conn. */
void cm_msg_init(struct cm_msg *msg, enum cm_msg_kind kind, const struct cm_conn *from,
		 const void *data, size_t len);

/* A failure that shows only later goes to the conn's on_error. */
int cm_conn_send(struct cm_conn *conn, const struct cm_msg *msg);
int cm_conn_send_new(struct cm_conn *conn, enum cm_msg_kind kind, const void *data, size_t len);

/* Logs and gives -FI_EINVAL for connection data that a message cannot hold. */
int cm_check_data(const void *data, size_t len);

#endif
