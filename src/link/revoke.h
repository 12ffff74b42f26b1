/*
 * Taking back a request that is already in the ring. When a neighbour is slow to handle one, its
 * sender does the work itself, and must then know that the neighbour will never touch the memory,
 * which the program may free at once. One shared word decides it, and no one waits on it.
 *
 * The word is twice the last ticket that was withdrawn, plus one while a request is being handled.
 * Requests under one word have rising tickets, and are withdrawn oldest first. The target may also
 * put there the ticket of a request that it has answered, which is then too late to withdraw.
 */
#ifndef LINK_REVOKE_H
#define LINK_REVOKE_H

#include "link/link.h"

/* For the target. False if the request has been withdrawn. */
static inline bool revoke_enter(struct link *link, enum revoke_word revoke_word, uint64_t ticket)
{
	_Atomic uint64_t *word = &link->rx.own->revoke_word[revoke_word];
	uint64_t seen = atomic_load_explicit(word, memory_order_relaxed);

	do {
		if (seen >= ticket << 1)
			return false;
	} while (!atomic_compare_exchange_weak(word, &seen, seen | 1));
	return true;
}

static inline void revoke_leave(struct link *link, enum revoke_word revoke_word)
{
	_Atomic uint64_t *word = &link->rx.own->revoke_word[revoke_word];

	/* Release: a withdrawal that follows comes after all that was done with the memory. */
	atomic_store_explicit(word, atomic_load_explicit(word, memory_order_relaxed) - 1,
			      memory_order_release);
}

/* In place of revoke_leave, once the whole answer is in the ring. */
static inline void revoke_mark_answered(struct link *link, enum revoke_word revoke_word,
					uint64_t ticket)
{
	atomic_store_explicit(&link->rx.own->revoke_word[revoke_word], ticket << 1,
			      memory_order_release);
}

/* For the sender, towards a neighbour. False if the word is odd, or has reached the bound. */
static inline bool revoke_below(struct link *link, enum revoke_word revoke_word, uint64_t ticket,
				uint64_t bound)
{
	_Atomic uint64_t *word = &link->shm->side[!link->side].revoke_word[revoke_word];
	uint64_t seen = atomic_load_explicit(word, memory_order_relaxed);

	return !(seen & 1) && seen < bound &&
	       atomic_compare_exchange_strong(word, &seen, ticket << 1);
}

/* False while a request is being handled. */
static inline bool revoke_request(struct link *link, enum revoke_word revoke_word, uint64_t ticket)
{
	return revoke_below(link, revoke_word, ticket, UINT64_MAX);
}

/* False also if this one has been answered. */
static inline bool revoke_unanswered(struct link *link, enum revoke_word revoke_word,
				     uint64_t ticket)
{
	return revoke_below(link, revoke_word, ticket, ticket << 1);
}

#endif
