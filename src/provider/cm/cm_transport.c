#include "provider/cm/cm_transport.h"

#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/sys.h"
#include "provider/av/format.h"

/* Mixed into the key, so that no link joins an exchange to an endpoint. */
#define EXCHANGE_KEY 0x65786368616e6765

struct letter {
	LIST_ENTRY(letter) node;
	uint64_t line;
	struct note note;
};

static size_t note_size(const struct note *note)
{
	return offsetof(struct note, data) + note->len;
}

static int look_up_line(struct av_ops *av_ops, fi_addr_t number, struct address *address)
{
	struct exchange *exchange = CLT_CONTAINER(av_ops, struct exchange, av_ops);
	const struct line *line = clt_table_get(&exchange->line_by_number, number);

	if (!line)
		return -FI_EINVAL;
	*address = line->peer;
	return 0;
}

static int start_engine(struct exchange *exchange)
{
	struct engine_config config = exchange->config;
	int error;

	config.locked = true; /* a sleeper arms it without the fabric's lock */
	config.key ^= EXCHANGE_KEY;
	config.queue_size = SIZE_MAX;
	error = engine_open(&config, &exchange->engine);
	if (error)
		return error;
	engine_bind(exchange->engine, &(struct engine_binding){ .av_ops = &exchange->av_ops,
								.tx = &exchange->results,
								.rx = &exchange->results,
								.regions = &exchange->regions,
								.report_departures = true });
	return 0;
}

int exchange_open(const struct engine_config *config, struct exchange **opened)
{
	struct exchange *exchange = clt_alloc(sizeof(*exchange));
	uint32_t first;
	int error = exchange ? completions_init(&exchange->results, true) : -FI_ENOMEM;

	if (error) {
		free(exchange);
		return error;
	}
	exchange->config = *config;
	exchange->users = 1;
	exchange->av_ops =
		(struct av_ops){ &exchange->version, look_up_line, .reverse = av_no_reverse };
	atomic_init(&exchange->version, 1);
	/* A note for an earlier exchange with this name then finds no line. */
	error = clt_random(&first, sizeof(first));
	if (!error)
		error = start_engine(exchange);
	if (error) {
		completions_destroy(&exchange->results);
		free(exchange);
		return error;
	}
	exchange->last_number = (uint64_t)first << 16;
	*opened = exchange;
	return 0;
}

int exchange_join(struct exchange *exchange, struct eq *eq)
{
	int error = progress_set_add(&eq->engines, exchange->engine);

	if (error) {
		progress_set_remove(&eq->engines, exchange->engine);
		return error;
	}
	exchange->eq = eq;
	LIST_INSERT_HEAD(&eq->exchanges, exchange, node);
	return 0;
}

void exchange_leave(struct exchange *exchange)
{
	if (!exchange->eq)
		return;
	progress_set_remove(&exchange->eq->engines, exchange->engine);
	LIST_REMOVE(exchange, node);
	exchange->eq = NULL;
}

void exchange_release(struct exchange *exchange)
{
	struct letter *letter, *next;

	if (--exchange->users)
		return;
	exchange_leave(exchange);
	engine_close(exchange->engine);
	LIST_FOREACH_SAFE (letter, &exchange->letters, node, next)
		free(letter);
	clt_table_clear(&exchange->line_by_number);
	completions_destroy(&exchange->results);
	free(exchange);
}

/* Whoever can reach an endpoint with one of the two can reach an exchange with the other. */
static bool reaches_alike(const struct engine_config *a, const struct engine_config *b)
{
	return a->key == b->key && a->remote.wanted == b->remote.wanted &&
	       !memcmp(&a->name, &b->name, sizeof(a->name));
}

int exchange_find(struct eq *eq, const struct engine_config *config, struct exchange **found)
{
	struct engine_config unnamed = *config;
	struct exchange *exchange;
	int error;

	address_drop_name(&unnamed.name);
	LIST_FOREACH (exchange, &eq->exchanges, node) {
		if (!exchange->hear_request && reaches_alike(&exchange->config, &unnamed)) {
			exchange->users++;
			*found = exchange;
			return 0;
		}
	}
	error = exchange_open(&unnamed, found);
	if (error)
		return error;
	error = exchange_join(*found, eq);
	if (error)
		exchange_release(*found);
	return error;
}

int line_open(struct line *line, struct exchange *exchange, const struct line_ops *ops)
{
	int error = clt_table_set(&exchange->line_by_number, exchange->last_number + 1, line);

	if (error)
		return error;
	*line = (struct line){ .exchange = exchange,
			       .ops = ops,
			       .number = ++exchange->last_number };
	LIST_INSERT_HEAD(&exchange->lines, line, node);
	exchange->users++;
	return 0;
}

void line_close(struct line *line)
{
	struct exchange *exchange = line->exchange;

	if (!exchange)
		return;
	clt_table_remove(&exchange->line_by_number, line->number);
	LIST_REMOVE(line, node);
	line->exchange = NULL;
	exchange_release(exchange);
}

void line_direct(struct line *line, const struct address *exchange, uint64_t number)
{
	line->peer = *exchange;
	line->peer_number = number;
	line->lost = 0;
	atomic_fetch_add(&line->exchange->version, 1);
}

int note_check_data(const void *data, size_t len)
{
	if (len <= CONNECTION_DATA_SIZE && (data || !len))
		return 0;
	clt_warn("connection data is a buffer of at most %d bytes; got %zu", CONNECTION_DATA_SIZE,
		 len);
	return -FI_EINVAL;
}

void note_init(struct note *note, enum note_kind kind, const struct line *from, const void *data,
	       size_t len)
{
	*note = (struct note){ .version = NOTE_VERSION,
			       .kind = kind,
			       .len = len,
			       .from = from->number,
			       .exchange = *engine_name(from->exchange->engine) };
	if (len)
		memcpy(note->data, data, len);
}

static ssize_t post_letter(struct exchange *exchange, struct letter *letter)
{
	const struct iovec iov = { &letter->note, note_size(&letter->note) };

	return engine_send(exchange->engine, &(struct request){ .iov = &iov,
								.count = 1,
								.len = iov.iov_len,
								.addr = letter->line,
								.flags = FI_MSG | FI_COMPLETION,
								.context = letter });
}

int line_send(struct line *line, const struct note *note)
{
	struct exchange *exchange = line->exchange;
	struct letter *letter;
	int error;

	if (engine_is_inherited(exchange->engine))
		return -FI_EOPBADSTATE;
	letter = clt_alloc_raw(sizeof(*letter));
	if (!letter)
		return -FI_ENOMEM;
	letter->line = line->number;
	letter->note = *note;
	letter->note.to = line->peer_number;
	error = (int)post_letter(exchange, letter);
	if (error) {
		free(letter);
		return error;
	}
	LIST_INSERT_HEAD(&exchange->letters, letter, node);
	if (note->kind == NOTE_REQUEST || note->kind == NOTE_PROBE)
		line->since = exchange->results.tail;
	return 0;
}

int line_tell(struct line *line, enum note_kind kind, const void *data, size_t len)
{
	struct note note;

	note_init(&note, kind, line, data, len);
	return line_send(line, &note);
}

static void answer_unknown_source(struct exchange *exchange, const struct note *note,
				  enum note_kind kind)
{
	struct line line;

	if (line_open(&line, exchange, NULL))
		return;
	line_direct(&line, &note->exchange, note->from);
	line_tell(&line, kind, NULL, 0);
	line_close(&line);
}

/* As a program's addresses are, since an endpoint with a port is known by where it is. */
static bool read_address(struct address *address)
{
	struct address given = *address;

	return !format_read(FI_FORMAT_UNSPEC, &given, sizeof(given), address);
}

static bool read_note(struct note *note, size_t size)
{
	return size >= offsetof(struct note, data) && note->version == NOTE_VERSION &&
	       size == note_size(note) && read_address(&note->exchange) &&
	       (note->kind > NOTE_ACCEPT || read_address(&note->endpoint));
}

static int hear(struct exchange *exchange, const struct completion *result)
{
	struct note *note = &exchange->incoming;
	struct line *line;

	if (result->error || !read_note(note, result->entry.len)) {
		clt_warn("dropped a connection note that is malformed, or not of version %d",
			 NOTE_VERSION);
		return 0;
	}
	if (note->kind == NOTE_REQUEST && exchange->listener)
		return exchange->hear_request(exchange->listener, note);
	line = clt_table_get(&exchange->line_by_number, note->to);
	if (line)
		return line->ops ? line->ops->hear(line, note) : 0;
	if (note->kind == NOTE_REQUEST || note->kind == NOTE_PROBE)
		answer_unknown_source(exchange, note,
				      note->kind == NOTE_PROBE ? NOTE_HANG_UP : NOTE_REJECT);
	return 0;
}

static void mark_lost(struct line *line, int error)
{
	line->lost = error;
	line->exchange->has_losses = true;
}

static void finish_letter(struct exchange *exchange, struct letter *letter, int error)
{
	struct line *line = clt_table_get(&exchange->line_by_number, letter->line);

	if (error && line && line->peer_number == letter->note.to)
		mark_lost(line, error);
	LIST_REMOVE(letter, node);
	free(letter);
}

static void note_departure(struct exchange *exchange, const struct completion *result)
{
	struct line *line;

	LIST_FOREACH (line, &exchange->lines, node)
		if (address_source(&line->peer) == result->entry.tag &&
		    exchange->results.head >= line->since)
			mark_lost(line, result->error);
}

static int keep_receiving(struct exchange *exchange)
{
	const struct iovec iov = { &exchange->incoming, sizeof(exchange->incoming) };
	const struct request request = { .iov = &iov,
					 .count = 1,
					 .len = iov.iov_len,
					 .addr = FI_ADDR_UNSPEC,
					 .flags = FI_MSG | FI_COMPLETION };

	if (!exchange->is_receiving)
		exchange->is_receiving = !engine_receive(exchange->engine, &request);
	return exchange->is_receiving ? 0 : -FI_ENOMEM;
}

/* Gives -FI_EAGAIN when there is none. */
static int handle_next_result(struct exchange *exchange)
{
	struct completions *results = &exchange->results;
	struct completion result;
	int error = keep_receiving(exchange);

	if (error || !completions_count(results))
		return error ? error : -FI_EAGAIN;
	clt_lock(&results->lock);
	result = *completions_at(results, 0);
	clt_unlock(&results->lock);
	if (result.entry.flags & FI_RECV) {
		error = hear(exchange, &result);
		if (error)
			return error;
		exchange->is_receiving = false;
	} else if (result.entry.flags & FI_SEND) {
		finish_letter(exchange, result.entry.op_context, result.error);
	} else {
		note_departure(exchange, &result);
	}
	clt_lock(&results->lock);
	completions_drop(results, 1);
	clt_unlock(&results->lock);
	return 0;
}

static void tell_losses(struct exchange *exchange)
{
	struct line *line, *next;

	exchange->has_losses = false;
	LIST_FOREACH_SAFE (line, &exchange->lines, node, next)
		if (line->lost && line->ops && line->ops->lose(line, line->lost))
			exchange->has_losses = true;
}

/* Losses come last, since a peer's final notes may be behind its departure in the queue. */
void exchange_progress(struct exchange *exchange)
{
	int error;

	exchange->users++;
	engine_progress(exchange->engine);
	while (!(error = handle_next_result(exchange)))
		continue;
	if (error == -FI_EAGAIN && exchange->has_losses)
		tell_losses(exchange);
	/* Nothing rings when a shortage passes, so the queue's reader has to stay awake. */
	if ((error != -FI_EAGAIN || exchange->has_losses) && exchange->eq)
		alarm_ring(&exchange->eq->waitable.alarm);
	exchange_release(exchange);
}

void exchanges_progress(struct eq *eq)
{
	struct exchange *exchange, *next;

	pthread_mutex_lock(&eq->fabric->lock);
	LIST_FOREACH_SAFE (exchange, &eq->exchanges, node, next)
		exchange_progress(exchange);
	pthread_mutex_unlock(&eq->fabric->lock);
}
