/*
 * Making a local link. The connecting end sends a HELLO with its segment and the new
 * link_shm, and may write frames at once: they wait in the socket's queue even if it exits. The
 * accepting end's service thread checks the HELLO and answers with its own, or with a refusal.
 *
 * A step that meets a shortage is tried again. If that lasts, the link ends with its cause at both
 * ends. A peer that is only stopped is waited for without limit.
 */
#include "link/shm/state.h"

#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/log.h"
#include "base/sys.h"
#include "ipc/memfd.h"
#include "ipc/reserve.h"
#include "ipc/socket.h"
#include "link/shm/hello.h"

enum {
	MOST_FAILURES = 25,
	SPARE_DESCRIPTORS = 8, /* a burst of calls leaves this many to the program */
	CALL_PAUSE_NS = 1000000,
};

static int send_hello(struct shm_peer *peer, int refusal, int link_shm_fd)
{
	const struct iface_config *config = &peer->shm->iface->config;
	const int fds[] = { peer->shm->segment_file.fd, link_shm_fd };
	struct shm_hello hello = { .magic = HELLO_MAGIC,
				   .version = LAYOUT_VERSION,
				   .refusal = refusal };

	if (refusal)
		return clt_socket_send(peer->socket.fd, &hello, sizeof(hello), NULL, 0);
	hello.slot_size = sizeof(struct frame);
	hello.link_shm_size = sizeof(struct link_shm);
	hello.segment_size = sizeof(struct segment);
	hello.bell = peer->link->bell;
	hello.key = config->key;
	hello.name = config->name;
	return clt_socket_send(peer->socket.fd, &hello, sizeof(hello), fds,
			       link_shm_fd < 0 ? 1 : 2);
}

static int refuse(const struct shm_peer *peer, int error, const char *cause)
{
	clt_warn("no link with process %d: %s", peer->link->pid, cause);
	return error;
}

static int check_hello(struct shm_peer *peer, const struct shm_hello *hello, size_t len)
{
	if (hello->magic != HELLO_MAGIC)
		return refuse(peer, -EPROTO, "its HELLO is not Cleat's");
	if (hello->version != LAYOUT_VERSION) {
		clt_warn("no link with process %d: it has layout version %u, and we have %u",
			 peer->link->pid, hello->version, LAYOUT_VERSION);
		return -EPROTO;
	}
	if (hello->refusal == EACCES ||
	    (!hello->refusal && hello->key != peer->shm->iface->config.key))
		return refuse(peer, -EACCES, "it has another authorization key");
	if (clt_is_shortage(-(long)hello->refusal) && !peer->accepted) {
		peer->refusal = -hello->refusal;
		atomic_store(&peer->link->is_logged, true);
		clt_gave_up("no link with process %d, which has a lasting shortage: %s",
			    peer->link->pid, strerror(hello->refusal));
		return peer->refusal;
	}
	if (hello->refusal)
		return refuse(peer, -EPROTO, "it refused our HELLO");
	if (len != sizeof(*hello) || hello->slot_size != sizeof(struct frame) ||
	    hello->link_shm_size != sizeof(struct link_shm) ||
	    hello->segment_size != sizeof(struct segment) || hello->bell >= BELL_COUNT ||
	    hello->name.inner_len > sizeof(hello->name.inner))
		return refuse(peer, -EPROTO, "its HELLO is malformed");
	return 0;
}

/* A step that is already done is skipped, since a shortage makes this run again. */
static int map_shared_memory(struct shm_peer *peer, const int fds[CLT_SOCKET_MAX_FDS])
{
	void *memory;
	int error;

	if (!peer->segment) {
		error = clt_memfd_map(fds[SEGMENT_FD], sizeof(struct segment), &memory);
		if (error)
			return error;
		peer->segment = memory;
	}
	if (!peer->link->shm) {
		error = clt_memfd_map(fds[LINK_SHM_FD], sizeof(struct link_shm), &memory);
		if (error)
			return error;
		link_init(peer->link, memory, 1);
	}
	return 0;
}

static int read_hello(struct shm_peer *peer)
{
	struct link *link = peer->link;
	struct shm_hello hello = { 0 };
	int fds[CLT_SOCKET_MAX_FDS];
	ssize_t len = clt_socket_peek(peer->socket.fd, &hello, sizeof(hello), fds);
	int error;

	if (len <= 0)
		error = len ? (int)len : -ECONNRESET;
	else
		error = check_hello(peer, &hello, (size_t)len);
	if (!error) {
		error = map_shared_memory(peer, fds);
		if (error == -EPROTO)
			refuse(peer, error,
			       "its shared memory is missing, unsealed, read-only or of another "
			       "size");
	}
	clt_socket_close_fds(fds);
	if (error)
		return error;
	peer->bell = hello.bell;
	shm_name(peer->name, &hello.name);
	link->rx.segment = (const char *)peer->segment;
	link->neighbour = peer->segment;
	link->is_readable = link->pid > 0;
	link->peer = hello.name;
	return 0;
}

/* Whether the error is the peer's doing, so that trying again would change nothing. */
static bool is_final(const struct shm_peer *peer, int error)
{
	return error == -EPROTO || error == -EACCES || error == -ECONNRESET || peer->refusal;
}

static bool is_out_of_patience(struct shm_peer *peer, struct clt_shortage *shortage, int error)
{
	if (error == -EAGAIN)
		return false;
	return clt_is_shortage(error) ? clt_shortage_lasts(shortage)
				      : ++peer->failures == MOST_FAILURES;
}

/*
 * The peer may have injected messages, so a step that failed runs again at the socket's next input
 * or at the next tick: for some seconds in a shortage, and otherwise for one.
 */
static bool must_wait(struct shm_peer *peer, int error, void (*step)(struct clt_watch *watch))
{
	struct clt_watch *socket = &peer->socket;

	if (!error || is_final(peer, error))
		return false;
	if (is_out_of_patience(peer, &socket->shortage, error)) {
		atomic_store(&peer->link->is_logged, true);
		clt_gave_up("no link with process %d: %s", peer->link->pid, strerror(-error));
		return false;
	}
	if (error != -EAGAIN && !socket->again)
		clt_info("the link with process %d waits: %s", peer->link->pid, strerror(-error));
	socket->again = clt_watch_arm(socket, step) || error != -EAGAIN;
	return true;
}

static void read_answer(struct clt_watch *watch)
{
	struct shm_peer *peer = CLT_CONTAINER(watch, struct shm_peer, socket);
	struct link *link = peer->link;
	int error = read_hello(peer);

	if (must_wait(peer, error, read_answer))
		return;
	shm_peer_hang_up(peer);
	if (error) {
		/* The peer has opened the link, and must not take its end for a good one. */
		if (!is_final(peer, error))
			atomic_store(&link->rx.own->closed, error == -EPERM ? EIO : -error);
		atomic_store(&link->lost, -error);
	} else {
		atomic_store(&link->open, true);
		link->ops->notify(link);
	}
	peer->shm->listener.again = true;
	iface_ring(link);
}

/* Takes the HELLO without its descriptors, which needs no resource. */
static bool learn_name(struct shm_peer *peer)
{
	struct shm_hello hello = { 0 };
	ssize_t len = recv(peer->socket.fd, &hello, sizeof(hello), MSG_TRUNC);

	if (len <= 0 || check_hello(peer, &hello, (size_t)len))
		return false;
	peer->link->peer = hello.name;
	return true;
}

static void hand_to_iface(struct shm_peer *peer)
{
	shm_peer_hang_up(peer);
	peer->accepted = false;
	iface_add_arrival(peer->link);
}

/* If we are the cause, our engine gets a link that is lost, as it may be awaiting the messages. */
static void turn_away(struct shm_peer *peer, int error)
{
	static struct link_shm blank;
	struct link *link = peer->link;
	bool is_ours = !is_final(peer, error) && (link->neighbour || learn_name(peer));

	send_hello(peer, -error, -1);
	if (!is_ours) {
		shm_peer_abandon(peer);
		return;
	}
	peer->is_unmapped = !link->shm;
	if (peer->is_unmapped)
		link_init(link, &blank, 1);
	atomic_store(&link->lost, -error);
	hand_to_iface(peer);
}

static void answer_later(struct clt_watch *watch);

/* Returns 0 once the handshake is over, well or not, and otherwise what it waits for. */
static int answer(struct shm_peer *peer)
{
	int error = peer->link->neighbour ? 0 : read_hello(peer);

	if (!error) {
		/* The HELLO's descriptors are in flight until now, and may leave no room. */
		clt_socket_skip(peer->socket.fd);
		error = send_hello(peer, 0, -1);
		/* A peer that has gone still gets its frames read. */
		if (error == -EPIPE || error == -ECONNRESET)
			error = 0;
	}
	if (must_wait(peer, error, answer_later))
		return error;
	if (error) {
		turn_away(peer, error);
		return 0;
	}
	atomic_store(&peer->link->open, true);
	hand_to_iface(peer);
	return 0;
}

static void answer_later(struct clt_watch *watch)
{
	answer(CLT_CONTAINER(watch, struct shm_peer, socket));
}

/* A caller that cannot even be accepted would take us for stopped, and wait for ever. */
static int fail_to_accept(struct shm *shm, int error)
{
	struct clt_shortage *shortage = &shm->listener.shortage;

	if (error != -EAGAIN && clt_shortage_lasts(shortage)) {
		if (clt_shortage_report_once(shortage))
			clt_gave_up("no link with the callers of endpoint %s, in process %d: %s",
				    shm->iface->socket_name, getpid(), strerror(-error));
		shm_turn_callers_away(shm);
	}
	return error;
}

/* The peer is made first, since a connection that has been accepted cannot be put back. */
static int accept_one(struct shm *shm)
{
	struct shm_peer *peer = shm_peer_create(shm);
	int error;

	if (!peer)
		return fail_to_accept(shm, -ENOMEM);
	peer->accepted = true;
	error = clt_watch_start(&peer->socket,
				clt_socket_accept(shm->listener.fd, &peer->link->pid), NULL);
	if (error) {
		shm_peer_abandon(peer);
		return error == -EACCES ? 0 : fail_to_accept(shm, error);
	}
	shm->listener.shortage = (struct clt_shortage){ 0 };
	/* Further sockets would take the very descriptors that this one waits for. */
	return answer(peer) == -EMFILE ? -EMFILE : 0;
}

bool shm_accept(struct shm *shm)
{
	struct pollfd callers = { .fd = shm->listener.fd, .events = POLLIN };
	int count;

	clt_assert(clt_service_is_locked());
	while ((count = CLT_SYS(poll(&callers, 1, 0))) > 0)
		if (accept_one(shm))
			return false;
	return !count;
}

bool shm_accept_all(struct iface *iface)
{
	struct shm *shm = iface->local_state;
	bool all_accepted = shm_accept(shm);
	struct shm_peer *peer, *next;

	/* One that has yet to send its HELLO is alive, or has sent nothing. */
	LIST_FOREACH_SAFE (peer, &shm->peers, node, next) {
		int error = peer->accepted ? answer(peer) : 0;

		all_accepted &= !error || error == -EAGAIN;
	}
	/* The service thread may never hear of a caller that was taken here. */
	if (!all_accepted || !LIST_EMPTY(&shm->peers))
		shm_start_ticking(shm->iface);
	return all_accepted;
}

static int make_link_shm(struct shm_peer *peer)
{
	struct link_shm *shm;
	void *memory;
	int fd, error;

	do
		fd = clt_memfd_create("cleat-link", sizeof(struct link_shm), &memory);
	while (clt_reserve_spend(fd, atomic_load(&peer->link->deferred) ? CLT_FLOOR_LASTING
									: CLT_FLOOR_NONE));
	error = clt_watch_start(&peer->link_shm_file, fd, NULL);
	if (error)
		return error;
	shm = memory;
	link_init(peer->link, shm, 0);
	error = clt_memfd_populate(shm, offsetof(struct link_shm, from));
	if (!error) {
		atomic_store(&shm->side[0].wants, WANT_FRAME_BELL);
		atomic_store(&shm->side[1].wants, WANT_FRAME_BELL);
	}
	return error;
}

/* -EAGAIN: as many callers wait for the peer as may. */
static int connect_socket(struct shm_peer *peer)
{
	int error = clt_watch_start(&peer->socket, clt_socket_connect(peer->name, &peer->link->pid),
				    read_answer);

	peer->shm->calls += !error;
	return error;
}

static int send_link_shm(struct shm_peer *peer)
{
	int error = send_hello(peer, 0, peer->link_shm_file.fd);

	if (error)
		shm_peer_hang_up(peer);
	else
		clt_watch_stop(&peer->link_shm_file);
	return error == -EPIPE ? -ECONNRESET : error;
}

static void call_later(struct clt_watch *watch)
{
	struct shm_peer *peer = CLT_CONTAINER(watch, struct shm_peer, link_shm_file);
	int error = connect_socket(peer);

	if (!error)
		error = send_link_shm(peer);
	if (error == -ECONNREFUSED)
		error = -ECONNRESET;
	if (error && !is_final(peer, error)) {
		watch->again = !is_out_of_patience(peer, &watch->shortage, error);
		if (watch->again)
			return;
		atomic_store(&peer->link->is_logged, true);
		clt_gave_up("no link with endpoint %s: %s", peer->name, strerror(-error));
	}
	clt_watch_stop(watch);
	if (error)
		atomic_store(&peer->link->lost, -error);
	else
		atomic_store(&peer->link->deferred, false);
	iface_ring(peer->link);
}

/*
 * For a peer that has stopped with its queue of callers full. Operations wait on the link, as if
 * its ring were full, while the ticks call again. So the program goes on to its other peers.
 */
static int defer_call(struct shm_peer *peer)
{
	int error;

	atomic_store(&peer->link->deferred, true);
	error = make_link_shm(peer);
	if (error)
		return error;
	link_refresh(peer->link);
	peer->link_shm_file.ready = call_later;
	clt_watch_again(&peer->link_shm_file);
	return 0;
}

/* Descriptors are given out lowest first, so a number says how many are in use. */
static bool leaves_enough_descriptors(int fd)
{
	struct rlimit limit;

	return getrlimit(RLIMIT_NOFILE, &limit) || (rlim_t)fd + SPARE_DESCRIPTORS < limit.rlim_cur;
}

static int call(struct shm_peer *peer)
{
	struct shm *shm = peer->shm;
	/* Peers that run take their callers, and answer ours, within a tick. */
	bool is_held_up = shm->call_shortage.tries > 1;
	int error = connect_socket(peer);

	if (error)
		return error == -EAGAIN && is_held_up ? defer_call(peer) : error;
	if (shm->calls > 1 && !is_held_up && !leaves_enough_descriptors(peer->socket.fd))
		return -EMFILE;
	error = make_link_shm(peer);
	return error ? error : send_link_shm(peer);
}

static int pause_calls(struct shm *shm, const char *name, int error)
{
	if (!clt_shortage_lasts(&shm->call_shortage) || error == -EAGAIN) {
		shm->call_again_ns = error == -EAGAIN ? 0 : clt_now_ns() + CALL_PAUSE_NS;
		return -EAGAIN;
	}
	if (clt_shortage_report_once(&shm->call_shortage))
		clt_gave_up("no link with endpoint %s: %s", name, strerror(-error));
	return error;
}

static int start_handshake(struct shm *shm, const char name[SOCKET_NAME_SIZE], struct link **link)
{
	struct shm_peer *peer = shm_peer_create(shm);
	int error = -ENOMEM;

	if (peer) {
		memcpy(peer->name, name, sizeof(peer->name));
		error = call(peer);
	}
	if (!error)
		*link = peer->link;
	else if (peer)
		shm_peer_abandon(peer);
	if (error == -EAGAIN || clt_is_shortage(error))
		return pause_calls(shm, name, error);
	shm->call_shortage = (struct clt_shortage){ 0 };
	return error;
}

int shm_connect(struct iface *iface, const struct address *peer, struct link **link)
{
	struct shm *shm = iface->local_state;
	char name[SOCKET_NAME_SIZE];
	int error;

	shm_name(name, peer);
	clt_service_lock();
	error = clt_now_ns() < shm->call_again_ns ? -EAGAIN : start_handshake(shm, name, link);
	clt_service_unlock();
	return error;
}
