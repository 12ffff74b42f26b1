/*
 * Making a local link. The connecting end sends a greeting with its segment and the new
 * connection, and may write frames at once: they wait in the socket's queue even if it exits. The
 * accepting end's service thread checks the greeting and answers with its own, or with a refusal.
 */
#include "link/local/state.h"

#include <unistd.h>

#include "base/log.h"
#include "base/sys.h"
#include "ipc/memfd.h"
#include "ipc/socket.h"

enum {
	GREETING_MAGIC = 0x54414c43,
	SEGMENT_FD = 0,
	CONNECTION_FD = 1
};

/* The first three fields keep their places in every version. */
struct greeting {
	uint32_t magic, version;
	int32_t refusal; /* a positive errno value, in an answer */
	uint32_t slot_size, connection_size, segment_size;
	uint64_t bell, key;
	struct address name;
};

static int send_greeting(struct local_peer *peer, int refusal, int connection_fd)
{
	const struct port_config *config = &peer->local->port->config;
	const int fds[] = { peer->local->segment_file.fd, connection_fd };
	struct greeting greeting = { .magic = GREETING_MAGIC,
				     .version = LAYOUT_VERSION,
				     .refusal = refusal };

	if (refusal)
		return clt_socket_send(peer->socket.fd, &greeting, sizeof(greeting), NULL, 0);
	greeting.slot_size = sizeof(struct frame);
	greeting.connection_size = sizeof(struct connection);
	greeting.segment_size = sizeof(struct segment);
	greeting.bell = peer->link->bell;
	greeting.key = config->key;
	greeting.name = config->name;
	return clt_socket_send(peer->socket.fd, &greeting, sizeof(greeting), fds,
			       connection_fd < 0 ? 1 : 2);
}

static int refuse(const struct local_peer *peer, int error, const char *cause)
{
	clt_warn("no link with process %d: %s", peer->pid, cause);
	return error;
}

static int check_greeting(const struct local_peer *peer, const struct greeting *greeting,
			  size_t len)
{
	if (greeting->magic != GREETING_MAGIC)
		return refuse(peer, -EPROTO, "its greeting is not Cleat's");
	if (greeting->version != LAYOUT_VERSION) {
		clt_warn("no link with process %d: it has layout version %u, and we have %u",
			 peer->pid, greeting->version, LAYOUT_VERSION);
		return -EPROTO;
	}
	if (greeting->refusal == EACCES ||
	    (!greeting->refusal && greeting->key != peer->local->port->config.key))
		return refuse(peer, -EACCES, "it has another authorization key");
	if (greeting->refusal)
		return refuse(peer, -EPROTO, "it refused our greeting");
	if (len != sizeof(*greeting) || greeting->slot_size != sizeof(struct frame) ||
	    greeting->connection_size != sizeof(struct connection) ||
	    greeting->segment_size != sizeof(struct segment) || greeting->bell >= BELL_COUNT ||
	    greeting->name.inner_len > sizeof(greeting->name.inner))
		return refuse(peer, -EPROTO, "its greeting is malformed");
	return 0;
}

/* A step that is already done is skipped, since a shortage makes this run again. */
static int map_shared_memory(struct local_peer *peer, const int fds[CLT_SOCKET_MAX_FDS])
{
	void *memory;
	int error;

	if (!peer->segment) {
		error = clt_memfd_map(fds[SEGMENT_FD], sizeof(struct segment), &memory);
		if (error)
			return error;
		peer->segment = memory;
	}
	if (!peer->link->connection) {
		error = clt_memfd_map(fds[CONNECTION_FD], sizeof(struct connection), &memory);
		if (error)
			return error;
		link_init(peer->link, memory, 1);
	}
	return 0;
}

static int read_greeting(struct local_peer *peer)
{
	struct link *link = peer->link;
	struct greeting greeting = { 0 };
	int fds[CLT_SOCKET_MAX_FDS];
	ssize_t len = clt_socket_peek(peer->socket.fd, &greeting, sizeof(greeting), fds);
	int error;

	if (len <= 0)
		error = len ? (int)len : -ECONNRESET;
	else
		error = check_greeting(peer, &greeting, (size_t)len);
	if (!error) {
		error = map_shared_memory(peer, fds);
		if (error == -EPROTO)
			refuse(peer, error,
			       "its shared memory is missing, unsealed or of another size");
	}
	clt_socket_close_fds(fds);
	if (error)
		return error;
	peer->bell = greeting.bell;
	local_name(peer->name, &greeting.name);
	link->rx.segment = (const char *)peer->segment;
	link->neighbour = peer->segment;
	link->readable = peer->pid > 0;
	link->peer = greeting.name;
	return 0;
}

static bool is_shortage(int error)
{
	return error == -ENOMEM || error == -ENOBUFS || error == -EMFILE || error == -ENFILE ||
	       error == -ETOOMANYREFS;
}

/* The socket's next input, or the next tick, runs the step again. */
static bool must_wait(struct local_peer *peer, int error)
{
	if (is_shortage(error) && !peer->socket.again)
		clt_debug("the link with process %d waits: %s", peer->pid, strerror(-error));
	peer->socket.again = is_shortage(error);
	return peer->socket.again || error == -EAGAIN;
}

/* Closing with input unread would reset the connection before the peer reads our answer. */
static void hang_up(struct local_peer *peer)
{
	clt_socket_skip(peer->socket.fd);
	clt_watch_stop(&peer->socket);
}

static void read_answer(struct clt_watch *watch)
{
	struct local_peer *peer = CLT_CONTAINER(watch, struct local_peer, socket);
	struct link *link = peer->link;
	int error = read_greeting(peer);

	if (must_wait(peer, error))
		return;
	hang_up(peer);
	if (error) {
		atomic_store(&link->lost, -error);
	} else {
		atomic_store(&link->open, true);
		link->ops->notify(link);
	}
	peer->local->listener.again = true;
	port_ring(link);
}

static void answer(struct clt_watch *watch)
{
	struct local_peer *peer = CLT_CONTAINER(watch, struct local_peer, socket);
	int error = read_greeting(peer);

	if (!error) {
		error = send_greeting(peer, 0, -1);
		/* A peer that has gone still gets its frames read. */
		if (error == -EPIPE || error == -ECONNRESET)
			error = 0;
	}
	if (must_wait(peer, error))
		return;
	if (error) {
		send_greeting(peer, -error, -1);
		hang_up(peer);
		local_peer_abandon(peer);
		return;
	}
	hang_up(peer);
	peer->accepted = false;
	atomic_store(&peer->link->open, true);
	port_deliver(peer->link);
}

bool local_accept(struct local *local)
{
	for (;;) {
		struct local_peer *peer;
		pid_t pid;
		int fd = clt_socket_accept(local->listener.fd, &pid);

		if (fd == -EACCES)
			continue;
		if (fd < 0)
			return fd == -EAGAIN;
		if (local_peer_create(local, fd, answer, &peer))
			return false;
		peer->accepted = true;
		peer->pid = pid;
		answer(&peer->socket);
	}
}

static int offer_connection(struct local_peer *peer)
{
	void *memory;
	int fd = clt_memfd_create("cleat-link", sizeof(struct connection), &memory);
	struct connection *connection;
	int error;

	if (fd < 0)
		return fd;
	connection = memory;
	link_init(peer->link, connection, 0);
	error = clt_memfd_populate(connection, offsetof(struct connection, from));
	if (!error) {
		atomic_store(&connection->side[0].wants, WANT_FRAME_BELL);
		atomic_store(&connection->side[1].wants, WANT_FRAME_BELL);
		error = send_greeting(peer, 0, fd);
	}
	close(fd);
	return error;
}

static int start_handshake(struct local *local, const char *name, struct link **link)
{
	struct local_peer *peer;
	pid_t pid;
	int fd = clt_socket_connect(name, &pid);
	int error = fd < 0 ? fd : local_peer_create(local, fd, read_answer, &peer);

	if (error)
		return error;
	peer->pid = pid;
	error = offer_connection(peer);
	if (error)
		local_peer_abandon(peer);
	else
		*link = peer->link;
	return error;
}

int local_connect(struct local *local, const struct address *peer, struct link **link)
{
	char name[SOCKET_NAME_SIZE];
	int error;

	local_name(name, peer);
	clt_service_lock();
	error = start_handshake(local, name, link);
	clt_service_unlock();
	/* Descriptors in flight count against the user's limit until their receivers run. */
	if (error == -ETOOMANYREFS)
		return -EAGAIN;
	return error == -EPIPE ? -ECONNRESET : error;
}
