/*
 * The collectives that only copy. A member sends its pieces one after another, and meanwhile
 * receives the others' one after another. Only the two ends of a piece need to know its length.
 *
 * Nothing can deadlock: members take their peers in an order in which the two ends of a piece come
 * to it in the same turn, so the piece of the earliest turn always has both at work on it.
 *
 * For a long piece a member may send an RTS, and the receiver then copies from its memory. A
 * receiver that cannot declines. When each RTS has been answered, the member goes through the turns
 * again for just the declined pieces, and from then on sends no RTS.
 */
#include "coll/algorithms.h"
#include "coll/mailbox.h"

enum {
	PACKED_LEN = 8192, /* stays in the nearest cache between packing and unpacking */
	BRIEF_LEN =
		16384, /* a piece that takes about as long to copy as a switch between members */
};

CLT_INLINE void piece_of(struct coll_team *team, const struct coll_side *side, unsigned member,
			 struct buffer *piece)
{
	if (!side->piece) {
		buffer_set_one(piece, side->base + (ptrdiff_t)member * side->stride, side->len);
	} else if (clt_unlikely(!side->piece(side, member, piece))) {
		team->move.error = -FI_ENOMEM;
		piece->len = 0;
	}
}

CLT_INLINE bool is_rooted(const struct coll_call *call)
{
	return call->kind != COLL_ALLGATHER && call->kind != COLL_ALLTOALL;
}

/* A piece's messages are equally long, so that each fills just the lines that the last has read. */
CLT_INLINE size_t chunk_of(size_t len)
{
	if (len <= CHUNK)
		return len;
	return clt_align_up((len - 1) / ((len - 1) / CHUNK + 1) + 1, CLT_CACHE_LINE);
}

CLT_INLINE bool is_to_everyone(const struct coll_call *call)
{
	return call->kind == COLL_BROADCAST || call->kind == COLL_ALLGATHER;
}

/* In an all-to-all, the two members of each turn add up to it. */
CLT_INLINE unsigned peer_in_turn(const struct coll_team *team, unsigned turn)
{
	if (team->call->kind != COLL_ALLTOALL)
		return turn;
	return turn >= team->me ? turn - team->me : turn + team->size - team->me;
}

/* Whether the peer's piece was declined. Asking forgets it. */
static CLT_NOINLINE bool take_declined(struct coll_team *team, const struct cursor *cursor)
{
	struct peer *peer = &team->peers[cursor->peer];
	bool *mark = cursor == &team->move.send ? &peer->is_owed : &peer->is_lacking;
	bool was_declined = *mark;

	*mark = false;
	return was_declined;
}

/* Moves on to the next piece that has bytes. False at the end. */
CLT_INLINE bool open_piece(struct coll_team *team, struct cursor *cursor,
			   const struct coll_side *side)
{
	for (; cursor->turn < cursor->end; cursor->turn++) {
		cursor->peer = peer_in_turn(team, cursor->turn);
		if (cursor->peer == team->me ||
		    (clt_unlikely(team->move.sends_again) && !take_declined(team, cursor)))
			continue;
		piece_of(team, side, cursor->peer, &cursor->piece);
		cursor->at = 0;
		cursor->chunk = chunk_of(cursor->piece.len);
		if (cursor->piece.len)
			return cursor->is_open = true;
	}
	return false;
}

CLT_INLINE void close_piece(struct cursor *cursor)
{
	cursor->is_open = false;
	cursor->turn++;
}

CLT_INLINE void read_piece(struct coll_team *team, void *to, const struct buffer *piece, size_t at,
			   size_t len)
{
	if (clt_likely(piece->count))
		mailbox_write(team, to, (const char *)piece->iov[0].iov_base + at, len);
	else if (len >= STAGE_MEASURED_SIZE)
		stage_at(&team->tuners, team->claimed.is_block, to, piece, at, len);
	else
		buffer_gather(to, piece, at, len);
}

/* Drops what does not fit. */
CLT_INLINE void write_piece(struct coll_team *team, const struct buffer *piece, size_t at,
			    const char *from, size_t len)
{
	if (clt_likely(buffer_takes_at_once(piece, at + len)))
		mailbox_read(team, (char *)piece->iov[0].iov_base + at, from, len);
	else
		buffer_write(piece, at, from, len);
}

CLT_INLINE bool replaces_pieces(const struct coll_call *call)
{
	return call->kind == COLL_ALLTOALL && call->in_place;
}

/*
 * What goes to everyone is staged only once, which adds little to their own copies. In a crowd, the
 * kernel's slower copy pays only where one member would otherwise stage for all.
 */
CLT_INLINE bool may_send_rts(const struct coll_team *team, const struct buffer *piece)
{
	const struct coll_call *call = team->call;

	return piece->len >= team->rts_floor && piece->count && !is_to_everyone(call) &&
	       !replaces_pieces(call) &&
	       (!team->is_crowded || call->kind == COLL_SCATTER ||
		team->copy == ENGINE_COPY_DIRECT);
}

static CLT_NOINLINE bool send_rts(struct coll_team *team, struct cursor *cursor)
{
	struct rts rts = { (uintptr_t)cursor->piece.iov[0].iov_base, cursor->piece.len };
	char *room = mailbox_claim(team, cursor->peer, sizeof(rts));

	if (!room)
		return false;
	*(struct rts *)room = rts;
	mailbox_post(team, cursor->peer, sizeof(rts), MESSAGE_RTS);
	team->peers[cursor->peer].is_owed = team->move.has_rts = true;
	close_piece(cursor);
	return true;
}

static CLT_NOINLINE void answer_rts(struct coll_team *team, struct cursor *cursor,
				    const struct rts *shared)
{
	struct rts rts = *(const volatile struct rts *)shared;
	const struct buffer *piece = &cursor->piece;
	bool declines;

	team->was_truncated |= rts.len > piece->len;
	rts.len = clt_min(rts.len, piece->len);
	declines = !piece->count || replaces_pieces(team->call) ||
		   !team_read_member(team, cursor->peer, piece->iov[0].iov_base, rts);
	mailbox_answer(team, cursor->peer, declines);
	team->peers[cursor->peer].is_lacking = declines;
	team->move.has_rts |= declines;
	close_piece(cursor);
}

/* These three do one message's worth of work, and give whether they could. */
CLT_INLINE bool send_some(struct coll_team *team)
{
	struct cursor *cursor = &team->move.send;
	size_t left, len;
	char *room;

	if (!cursor->is_open && !open_piece(team, cursor, &team->call->send))
		return false;
	if (clt_unlikely(may_send_rts(team, &cursor->piece)))
		return send_rts(team, cursor);
	left = cursor->piece.len - cursor->at;
	len = clt_min(left, cursor->chunk);
	room = mailbox_claim(team, cursor->peer, len);
	if (!room)
		return false;
	read_piece(team, room, &cursor->piece, cursor->at, len);
	mailbox_post(team, cursor->peer, len, len < left ? MESSAGE_HAS_MORE : MESSAGE_LAST);
	cursor->at += len;
	if (len == left)
		close_piece(cursor);
	return true;
}

/* In place, bytes may be replaced only once they have been sent. */
CLT_INLINE bool has_sent(const struct move_state *state, size_t len)
{
	const struct cursor *send = &state->send, *receive = &state->receive;

	return send->turn > receive->turn ||
	       (send->turn == receive->turn && send->is_open && send->at >= receive->at + len);
}

CLT_INLINE bool receive_some(struct coll_team *team)
{
	const struct coll_call *call = team->call;
	struct cursor *cursor = &team->move.receive;
	enum lane lane = is_to_everyone(call) ? team->everyone_lane : LANE_PAIR;
	struct message message;
	int status;

	if (!cursor->is_open && !open_piece(team, cursor, &call->receive))
		return false;
	status = mailbox_peek(team, cursor->peer, lane, cursor->piece.len, &message);
	if (status) {
		if (status != -FI_EAGAIN)
			team->move.error = status;
		return false;
	}
	if (clt_unlikely(message.kind == MESSAGE_RTS)) {
		answer_rts(team, cursor, (const struct rts *)message.bytes);
		return true;
	}
	if (replaces_pieces(call) && !has_sent(&team->move, message.len))
		return false;
	write_piece(team, &cursor->piece, cursor->at, message.bytes, message.len);
	mailbox_take(team, cursor->peer, lane, message.len);
	cursor->at += message.len;
	if (message.kind == MESSAGE_LAST) {
		team->was_truncated |= cursor->at > cursor->piece.len;
		close_piece(cursor);
	}
	return true;
}

static CLT_NOINLINE void copy_packed(struct coll_team *team, size_t at, size_t len)
{
	const struct buffer *from = &team->move.own.piece, *to = &team->move.own_target;

	if (from->count) {
		buffer_scatter(to, at, (const char *)from->iov[0].iov_base + at, len);
	} else if (to->count) {
		buffer_gather((char *)to->iov[0].iov_base + at, from, at, len);
	} else {
		for (size_t end = at + len; at < end; at += PACKED_LEN) {
			buffer_gather(team->scratch, from, at, clt_min(end - at, PACKED_LEN));
			buffer_scatter(to, at, team->scratch, clt_min(end - at, PACKED_LEN));
		}
	}
}

CLT_INLINE bool copy_some(struct coll_team *team)
{
	struct cursor *own = &team->move.own;
	const struct buffer *target = &team->move.own_target;
	size_t total, len;

	if (!own->is_open)
		return false;
	total = clt_min(own->piece.len, target->len);
	len = clt_min(total - own->at, CHUNK);
	if (clt_likely(own->piece.count && target->count))
		memcpy((char *)target->iov[0].iov_base + own->at,
		       (const char *)own->piece.iov[0].iov_base + own->at, len);
	else
		copy_packed(team, own->at, len);
	own->at += len;
	own->is_open = own->at < total;
	return true;
}

CLT_INLINE void set_turns(struct cursor *cursor, unsigned first, unsigned end)
{
	cursor->turn = first;
	cursor->end = end;
	cursor->is_open = false;
}

static int move_advance(struct coll_team *team);

static CLT_NOINLINE int await_answers(struct coll_team *team)
{
	struct move_state *state = &team->move;

	team->advance = await_answers;
	for (unsigned member = 0; member < team->size; member++) {
		struct peer *peer = &team->peers[member];

		if (!peer->is_owed)
			continue;
		if (!mailbox_is_drained(team, member))
			return -FI_EAGAIN;
		peer->is_owed = atomic_load(&peer->acks->has_declined);
		if (peer->is_owed)
			team->rts_floor = SIZE_MAX;
	}
	state->has_rts = false;
	state->sends_again = true;
	set_turns(&state->send, 0, team->size);
	set_turns(&state->receive, 0, team->size);
	team->advance = move_advance;
	return move_advance(team);
}

CLT_INLINE int status_of(struct coll_team *team)
{
	const struct move_state *state = &team->move;

	if (clt_unlikely(state->error))
		return state->error;
	if (state->send.is_open || state->receive.is_open)
		return -FI_EAGAIN;
	return clt_unlikely(state->has_rts) ? await_answers(team) : 0;
}

/* In a transpose, the own piece lies between the others' rows, so it had better keep up. */
CLT_INLINE bool shares_pages(const struct coll_team *team)
{
	return team->call->kind == COLL_ALLTOALL && !team->move.own.piece.count;
}

/* Others wait for what we send and take, so the member's own piece fills the gaps. */
static int move_advance(struct coll_team *team)
{
	struct move_state *state = &team->move;

	while (!state->error) {
		bool moved = send_some(team);

		/* Short pieces all go out first, since a look at a ring waits for its line. */
		if (moved && !state->send.is_open)
			continue;
		moved |= receive_some(team);
		if (!moved || shares_pages(team))
			moved |= copy_some(team);
		if (!moved)
			break;
	}
	return status_of(team);
}

/* When nothing else is left, as after the start of a short call. */
static int receive_advance(struct coll_team *team)
{
	const struct cursor *cursor = &team->move.receive;

	while (cursor->turn < cursor->end && receive_some(team))
		;
	team->crowd.awaits_starts = !is_rooted(team->call) && cursor->piece.len <= BRIEF_LEN;
	return status_of(team);
}

CLT_INLINE void open_for_everyone(struct coll_team *team)
{
	struct cursor *cursor = &team->move.send;

	piece_of(team, &team->call->send, COLL_EVERYONE, &cursor->piece);
	cursor->peer = team->everyone;
	cursor->at = 0;
	cursor->chunk = chunk_of(cursor->piece.len);
	cursor->is_open = cursor->piece.len && team->size > 1;
}

CLT_INLINE void open_own(struct coll_team *team)
{
	struct move_state *state = &team->move;

	piece_of(team, &team->call->send, team->me, &state->own.piece);
	piece_of(team, &team->call->receive, team->me, &state->own_target);
	state->own.at = 0;
	state->own.is_open = state->own.piece.len && state->own_target.len;
	team->was_truncated |= state->own.piece.len > state->own_target.len;
}

int move_start(struct coll_team *team)
{
	const struct coll_call *call = team->call;
	struct move_state *state = &team->move;
	bool has_all = !is_rooted(call) || call->root == team->me;
	unsigned first = has_all ? 0 : call->root, end = has_all ? team->size : first + 1;
	bool sends = !is_rooted(call) || has_all != (call->kind == COLL_GATHER);

	state->has_rts = state->sends_again = false;
	state->error = 0;
	set_turns(&state->send, first, sends && !is_to_everyone(call) ? end : 0);
	if (sends && is_to_everyone(call))
		open_for_everyone(team);
	/* Others wait for these, so nothing else comes before them. */
	while (sends && send_some(team) && !state->send.is_open)
		;
	set_turns(&state->receive, first, !sends || !is_rooted(call) ? end : 0);
	state->own.is_open = false;
	if (has_all && call->kind != COLL_BROADCAST && !call->in_place)
		open_own(team);
	if (state->own.is_open && state->own.piece.len <= BRIEF_LEN)
		copy_some(team);
	team->advance = state->send.is_open || state->own.is_open ? move_advance : receive_advance;
	return team->advance(team);
}
