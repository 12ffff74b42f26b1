/*
 * Making a remote link. The secret is the called endpoint's token, if the caller has it, with the
 * authorization key. It never travels: a HELLO's number is a digest of its handshake, which names
 * the called endpoint, and the numbers of the two directions follow from that and from the
 * WELCOME's nonce. So each end proves itself to the other, and someone who took a port and heard a
 * HELLO gains nothing by passing it on.
 */
#include "link/ofi/state.h"

#include <stdlib.h>

#include "base/log.h"
#include "link/ofi/sockets.h"

enum {
	MOST_REFUSALS = 16 /* under way at once; other callers get no answer */
};

static uint64_t hello_number(struct secret secret, const struct handshake *handshake)
{
	return secret_digest(secret, handshake, sizeof(*handshake) / sizeof(uint64_t));
}

static uint64_t number_to_caller(struct secret secret, uint64_t hello)
{
	return secret_derive(secret, hello, 0);
}

static uint64_t number_from_caller(struct secret secret, uint64_t to_caller, uint64_t nonce)
{
	return secret_derive(secret, to_caller, nonce);
}

/* Hides the token in a handshake's name, or shows it again. Anyone may have taken a peer's port. */
static uint64_t flip_token(struct secret secret, const struct handshake *handshake)
{
	return handshake->name.token ^ secret_digest(secret, &handshake->nonce, 1);
}

static void prepare(struct peer *peer, enum packet_kind kind, const struct address *name)
{
	peer->out.due = kind;
	peer->handshake = (struct handshake){ .nonce = ofi_draw(peer->ofi),
					      .timeout_ms = peer->ofi->patience_ms,
					      .name = *name };
	traffic_queue(peer);
}

static void introduce(struct peer *peer, enum packet_kind kind, const struct iface *iface,
		      struct secret secret)
{
	peer->secret = secret;
	prepare(peer, kind, &iface->config.name);
	peer->handshake.name.token = flip_token(secret, &peer->handshake);
}

/* Another process may have taken the peer's port, so this tells nothing but where we are. */
void handshake_prepare_beat(struct peer *peer)
{
	if (peer->state != PEER_OPEN || peer->out.due != PACKET_FRAMES)
		return;
	peer->out.beat_at = peer->ofi->now;
	prepare(peer, PACKET_BEAT, &peer->ofi->inner.name);
}

static bool read_handshake(const struct packet *packet, struct handshake *handshake)
{
	struct address *name = &handshake->name;

	if (packet->op.len != sizeof(packet->head) + sizeof(*handshake))
		return false;
	memcpy(handshake, packet->body, sizeof(*handshake));
	return name->inner_len <= sizeof(name->inner);
}

static void open_link(struct peer *peer, const struct handshake *handshake)
{
	struct link *link = peer->link;

	peer->state = PEER_OPEN;
	peer->timeout_ms = handshake->timeout_ms;
	if (!link)
		return;
	link->peer = handshake->name;
	link->peer.token = flip_token(peer->secret, handshake);
	/* Those who know it by its socket address cannot know its boot ID. */
	if (address_has_port(&link->peer))
		link->peer.host = socket_host(link->peer.inner);
	atomic_store(&link->open, true);
}

/* Destroys the peer if it fails. */
static int attach(struct peer *peer, struct iface *iface, uint64_t number)
{
	int error = clt_table_set(&peer->ofi->by_number, number, peer);

	peer->in.number = number;
	if (!error)
		error = peer_add_link(peer, iface);
	if (error)
		peer_destroy(peer);
	return error;
}

/* A port number is the same on many hosts, and so is the job's key. */
static uint64_t host_of(const struct ofi *ofi, const struct address *name)
{
	return ofi->inner.has_socket_name ? socket_host(name->inner) : 0;
}

static uint64_t pair_key(const struct peer *peer, const struct iface *iface)
{
	const struct address *own = &iface->config.name;

	return clt_mix(clt_mix(peer->route_key + peer->name.id) + own->id) +
	       ((uint64_t)peer->name.context << 16 | own->context);
}

static uint64_t gap_key(const struct peer *peer, const struct iface *iface)
{
	return ~pair_key(peer, iface);
}

/* Either end may make the pair's next link, so both a HELLO and a WELCOME can report a gap. */
static void report_gap(struct peer *peer, const struct iface *iface)
{
	peer->handshake.refusal = (uintptr_t)clt_table_get(&peer->ofi->lost, gap_key(peer, iface));
	peer->reports_gap = peer->handshake.refusal;
}

/* One packet goes first, to show that the report has come. */
static void fail_after_gap(struct peer *peer)
{
	peer->follows_gap = true;
	peer->out.asks |= LINK_ASK_ARRIVAL;
	traffic_send(peer);
	peer_fail(peer, ECONNABORTED, "its first messages were lost");
}

static int call(struct iface *iface, const struct address *target, struct link **link)
{
	struct peer *peer;
	int error = peer_create(ofi_of(iface), target, &peer);

	if (error)
		return error;
	introduce(peer, PACKET_HELLO, iface, (struct secret){ target->token, iface->config.key });
	peer->handshake.lost_link =
		(uintptr_t)clt_table_get(&peer->ofi->lost, pair_key(peer, iface));
	report_gap(peer, iface);
	peer->is_caller = true;
	peer->out.sequence = 1;
	peer->handshake.target_host = host_of(peer->ofi, target);
	peer->handshake.target_id = target->id;
	peer->handshake.target_context = target->context;
	peer->handshake.has_token = target->token != 0;
	peer->out.number = hello_number(peer->secret, &peer->handshake);
	error = attach(peer, iface, number_to_caller(peer->secret, peer->out.number));
	if (error)
		return error;
	*link = peer->link;
	traffic_send(peer);
	net_thread_alert(peer->ofi);
	return 0;
}

void handshake_call_again(struct peer *peer)
{
	peer->out.due = PACKET_HELLO;
	traffic_queue(peer);
}

int ofi_connect(struct iface *iface, const struct address *peer, struct link **link)
{
	struct address target = *peer;
	int error;

	if (!peer->token && !iface->config.remote.has_key) {
		clt_warn("a peer on another host is known only by host and port, so both need the "
			 "job's key: set FI_CLEAT_KEY, or auth_key");
		return -EACCES;
	}
	if (address_has_port(peer))
		socket_set_port(target.inner, peer->id);
	clt_lock(&ofi_of(iface)->lock);
	error = call(iface, &target, link);
	clt_unlock(&ofi_of(iface)->lock);
	return error;
}

static void drop_unsent_hello(struct peer *peer)
{
	struct inner_op *first = TAILQ_FIRST(&peer->out.packed);

	if (first && packet_of(first)->head.kind == PACKET_HELLO) {
		TAILQ_REMOVE(&peer->out.packed, first, node);
		inner_op_free(peer->ofi, first);
	}
}

bool handshake_finish(struct peer *peer, const struct packet *packet)
{
	struct handshake handshake;

	if (packet->head.kind != PACKET_WELCOME || !read_handshake(packet, &handshake))
		return false;
	peer->out.number = number_from_caller(peer->secret, peer->in.number, handshake.nonce);
	if (peer->out.due == PACKET_HELLO)
		peer->out.due = PACKET_FRAMES;
	drop_unsent_hello(peer);
	open_link(peer, &handshake);
	if (peer->link)
		iface_ring(peer->link);
	traffic_queue(peer);
	if (handshake.refusal)
		fail_after_gap(peer);
	return true;
}

static void refuse(struct ofi *ofi, uint64_t number, const struct address *caller, int error)
{
	struct peer *peer;

	if (ofi->refusals == MOST_REFUSALS || peer_create(ofi, caller, &peer))
		return;
	ofi->refusals++;
	peer->state = PEER_REFUSED;
	peer->out.number = number;
	prepare(peer, PACKET_REFUSAL, &(struct address){ 0 });
	peer->handshake.refusal = error;
}

/*
 * Whether the other end is known to have opened this link. A caller knows from the WELCOME. A
 * callee needs one more packet, since the caller may have given up before its HELLO arrived.
 */
static bool is_mutual(const struct peer *peer)
{
	return peer->state == PEER_OPEN && peer->in.sequence > !peer->is_caller;
}

/* Frames are lost, and the other end may have no link whose failure would tell it. */
static bool leaves_gap(const struct peer *peer)
{
	return !is_mutual(peer) && peer->error != ECONNRESET &&
	       (peer->out.ring.sequence || pack_has_frames(peer));
}

/* The pair's other links cannot report it, so they must not carry the messages that follow. */
static void note_gap(const struct peer *peer)
{
	uint64_t key = gap_key(peer, peer->iface);
	struct peer *other;

	clt_table_set(&peer->ofi->lost, key, (void *)(uintptr_t)peer->error);
	LIST_FOREACH (other, &peer->ofi->peers, node)
		if (other->iface == peer->iface && gap_key(other, other->iface) == key)
			peer_fail(other, ECONNABORTED, "messages to it were lost");
}

/*
 * A peer that seems dead may only be behind a firewall that rejects connections, so its link is
 * noted like any other. But a server must not grow with each client that dies.
 */
static void replace_oldest_death(struct ofi *ofi, struct death latest)
{
	struct death *oldest = &ofi->deaths[ofi->death_count++ % DEATHS_KEPT];

	if (oldest->number) {
		clt_table_remove(&ofi->lost, oldest->number);
		if ((uintptr_t)clt_table_get(&ofi->lost, oldest->pair_key) == oldest->number)
			clt_table_remove(&ofi->lost, oldest->pair_key);
	}
	*oldest = latest;
}

/*
 * The other end is sent a refusal, which may be lost too. So ofi->lost keeps the link's number
 * under itself, to refuse a beat, and under pair_key, to name it in our next HELLO. Under gap_key
 * it keeps the error that lost a link's first frames, until the other end has had the report.
 */
void handshake_note_loss(struct peer *peer)
{
	struct ofi *ofi = peer->ofi;
	void *number = (void *)(uintptr_t)peer->in.number;

	if (peer->state == PEER_REFUSED || !peer->iface || !number)
		return;
	if (peer->reports_gap && is_mutual(peer))
		clt_table_remove(&ofi->lost, gap_key(peer, peer->iface));
	if (peer->in.closed || (peer->out.closed && peer->out.arrived == peer->out.ring.sequence) ||
	    (peer->state == PEER_CALLING && (peer->was_refused || peer->error == ECONNREFUSED)))
		return;
	if (leaves_gap(peer))
		note_gap(peer);
	clt_table_set(&ofi->lost, peer->in.number, number);
	clt_table_set(&ofi->lost, pair_key(peer, peer->iface), number);
	if (peer->error == ECONNRESET)
		replace_oldest_death(
			ofi, (struct death){ peer->in.number, pair_key(peer, peer->iface) });
	else if (!peer->was_refused)
		refuse(ofi, peer->in.number, &peer->name, ECONNABORTED);
}

/* Fails the link with that number. Returns whether its engine has yet to hear of that. */
static bool hear_refusal(struct ofi *ofi, uint64_t number, int error)
{
	const char *cause = error == EMFILE ? "it has no descriptor left (ulimit -n)" : NULL;
	bool found = false;
	struct peer *peer;

	if (error == EACCES)
		clt_warn("a peer on another host refused our token or authorization key");
	else if (error != ECONNREFUSED && error != ECONNABORTED && error != EMFILE)
		error = ECONNRESET;
	LIST_FOREACH (peer, &ofi->peers, node) {
		if (peer->out.number == number && peer->state != PEER_REFUSED) {
			peer->was_refused = true;
			peer_fail(peer, error, cause);
			found |= peer->link && !peer->end_told;
		}
	}
	return found;
}

/* The caller has been accepted with a descriptor of the reserve, only to be refused. */
static int turn_away(struct peer *peer)
{
	char text[LINK_TEXT_SIZE];

	peer_describe(peer, text);
	clt_gave_up("refused %s: this process has no descriptor left (ulimit -n)", text);
	peer_fail(peer, EMFILE, NULL);
	return -EMFILE;
}

static bool has_welcomed(const struct ofi *ofi, uint64_t number)
{
	const struct peer *peer;

	LIST_FOREACH (peer, &ofi->peers, node)
		if (peer->out.number == number && peer->state != PEER_REFUSED)
			return true;
	return false;
}

static int welcome(struct iface *iface, struct secret secret, uint64_t hello,
		   const struct handshake *handshake)
{
	struct peer *peer;
	int error;

	if (has_welcomed(ofi_of(iface), number_to_caller(secret, hello)))
		return 0;
	if (handshake->lost_link && hear_refusal(ofi_of(iface), handshake->lost_link, ECONNABORTED))
		return -ECONNABORTED;
	error = peer_create(ofi_of(iface), &handshake->name, &peer);
	if (error)
		return error;
	if (descriptors_are_exhausted(ofi_of(iface)))
		return turn_away(peer);
	introduce(peer, PACKET_WELCOME, iface, secret);
	report_gap(peer, iface);
	peer->out.number = number_to_caller(secret, hello);
	peer->in.sequence = 1;
	error = attach(peer, iface,
		       number_from_caller(secret, peer->out.number, peer->handshake.nonce));
	if (error)
		return error;
	open_link(peer, handshake);
	clt_service_lock();
	iface_add_arrival(peer->link);
	clt_service_unlock();
	if (handshake->refusal)
		fail_after_gap(peer);
	return 0;
}

/* The caller has the name of one context, and may call any other behind that name. */
static bool find_secret(const struct iface *target, uint64_t hello,
			const struct handshake *handshake, struct secret *secret)
{
	const struct iface *iface;

	LIST_FOREACH (iface, &ofi_of(target)->ifaces, net_node) {
		*secret = (struct secret){ handshake->has_token ? iface->config.name.token : 0,
					   target->config.key };
		if (iface->config.name.id == handshake->target_id &&
		    (secret->token || target->config.remote.has_key) &&
		    hello_number(*secret, handshake) == hello)
			return true;
	}
	return false;
}

static int answer_hello(struct ofi *ofi, uint64_t hello, const struct handshake *handshake)
{
	struct secret secret;
	struct iface *iface;

	if (handshake->target_host != host_of(ofi, &ofi->inner.name)) {
		clt_warn("refused a peer that called another IP address than this endpoint's");
		return -ECONNREFUSED;
	}
	LIST_FOREACH (iface, &ofi->ifaces, net_node)
		if (iface->config.name.id == handshake->target_id &&
		    iface->config.name.context == handshake->target_context)
			break;
	if (!iface)
		return -ECONNREFUSED;
	if (find_secret(iface, hello, handshake, &secret))
		return welcome(iface, secret, hello, handshake);
	clt_warn("refused a peer on another host: it has the wrong %s",
		 handshake->has_token ? "token or authorization key" : "authorization key");
	return -EACCES;
}

void handshake_answer(struct ofi *ofi, const struct packet *packet)
{
	const struct packet_head *head = &packet->head;
	struct handshake handshake;
	int error = 0;

	if (!read_handshake(packet, &handshake))
		return;
	if (head->kind == PACKET_REFUSAL)
		hear_refusal(ofi, head->number, handshake.refusal);
	else if (head->kind == PACKET_HELLO)
		error = answer_hello(ofi, head->number, &handshake);
	else if (head->kind == PACKET_BEAT)
		error = clt_table_get(&ofi->lost, head->number) ? -ECONNABORTED : -ECONNRESET;
	if (error)
		refuse(ofi, head->number, &handshake.name, -error);
}
