/*
 * The notes that make and end connections travel between exchanges, as ordinary messages. An
 * exchange is an engine of its own that an event queue drives: a passive endpoint has one, and the
 * endpoints of one queue share another. So a thread that waits for events touches no engine that
 * carries data, which then needs no lock, and its messages wake no one.
 *
 * The fabric's lock covers all of this.
 */
#ifndef PROVIDER_CM_CM_TRANSPORT_H
#define PROVIDER_CM_CM_TRANSPORT_H

#include "engine/rma/mr.h"
#include "provider/completion/eq.h"

enum {
	NOTE_VERSION = 1,
	CONNECTION_DATA_SIZE = 1024
};

enum note_kind {
	NOTE_REQUEST,
	NOTE_ACCEPT,
	NOTE_REJECT,
	NOTE_PROBE, /* makes a link, so that a death is noticed */
	NOTE_HANG_UP,
};

struct note {
	uint16_t version, kind;
	uint32_t len; /* of data */
	uint64_t to;  /* the number of a line; 0 in a request */
	uint64_t from;
	struct address exchange; /* which has the line that "from" names */
	struct address endpoint; /* in a request or an acceptance */
	char data[CONNECTION_DATA_SIZE];
};

struct line;

/* A handler that gives an error, for a shortage, is called again. It may close its own line. */
struct line_ops {
	int (*hear)(struct line *line, const struct note *note);
	int (*lose)(struct line *line, int error);
};

/* One end of a conversation. Zeroed, it is closed. */
struct line {
	struct exchange *exchange;
	const struct line_ops *ops; /* NULL to hear nothing */
	uint64_t number, peer_number;
	struct address peer; /* an exchange */
	size_t since;        /* departures before this place in the queue were an earlier peer's */
	int lost;            /* a positive error number that ops has yet to hear */
	LIST_ENTRY(line) node;
};

struct exchange {
	struct engine *engine;
	struct engine_config config;
	size_t users;
	struct eq *eq; /* which drives it, if any does */
	LIST_ENTRY(exchange) node;

	/* A passive endpoint's. Without a listener, requests are rejected. */
	int (*hear_request)(void *listener, const struct note *note);
	void *listener;

	struct av_ops av_ops;
	_Atomic uint64_t version;
	struct completions results;
	struct regions regions; /* none */
	struct clt_table line_by_number;
	LIST_HEAD(, line) lines;
	LIST_HEAD(, letter) letters; /* notes on their way out */
	uint64_t last_number;
	bool is_receiving, has_losses;
	struct note incoming;
};

/* These two give an exchange with one more user. The second shares the queue's, for a new name. */
int exchange_open(const struct engine_config *config, struct exchange **opened);
int exchange_find(struct eq *eq, const struct engine_config *config, struct exchange **found);
void exchange_release(struct exchange *exchange);

int exchange_join(struct exchange *exchange, struct eq *eq);
void exchange_leave(struct exchange *exchange);

/* Hands out what has arrived. The second takes the lock itself. */
void exchange_progress(struct exchange *exchange);
void exchanges_progress(struct eq *eq);

/* An open line is a user of its exchange. Closing a closed one does nothing. */
int line_open(struct line *line, struct exchange *exchange, const struct line_ops *ops);
void line_close(struct line *line);
void line_direct(struct line *line, const struct address *exchange, uint64_t number);

/* A note whose answers come to that line. */
void note_init(struct note *note, enum note_kind kind, const struct line *from, const void *data,
	       size_t len);

/* A failure that shows only later loses the line. */
int line_send(struct line *line, const struct note *note);
int line_tell(struct line *line, enum note_kind kind, const void *data, size_t len);

/* Logs and gives -FI_EINVAL for connection data that a note cannot hold. */
int note_check_data(const void *data, size_t len);

#endif
