/*
 * Lists that the event path walks without a lock. Walkers count themselves in and out, and whoever
 * unlinks an item waits for those who may still see it. Changes need the control lock.
 */
#ifndef EVENTS_GRACE_H
#define EVENTS_GRACE_H

#include <stdatomic.h>
#include <stdbool.h>

struct grace_link {
	struct grace_link *_Atomic next;
	int rank;
};

void grace_reset(void);

/* Walks may nest. Pass the ticket back. */
unsigned grace_enter(void);
void grace_leave(unsigned ticket);
bool grace_is_walking(void);

/* Inserts after every item of the same or a lower rank. */
void grace_insert(struct grace_link *head, struct grace_link *item);

/* Afterwards no walker sees the item. Gives false if it was not in the list. */
bool grace_remove(struct grace_link *head, struct grace_link *item);

/* Waits for every walk that has begun. */
void grace_wait(void);

#endif
