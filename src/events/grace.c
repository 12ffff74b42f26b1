#include "events/grace.h"

#include <unistd.h>

#include "events/lifetime.h"

static atomic_uint side, walkers[2];
static CLT_THREAD_LOCAL volatile unsigned depth;

void grace_reset(void)
{
	walkers[0] = walkers[1] = 0;
}

unsigned grace_enter(void)
{
	unsigned ticket = side % 2;

	depth++;
	walkers[ticket]++;
	return ticket;
}

void grace_leave(unsigned ticket)
{
	clt_assert(depth);
	walkers[ticket]--;
	depth--;
}

bool grace_is_walking(void)
{
	return depth;
}

/* A walker may be on either side. New ones are sent to the other, so each count does reach 0. */
void grace_wait(void)
{
	clt_assert(!grace_is_walking() && !monitor_is_held());
	for (int turn = 0; turn < 2; turn++) {
		unsigned old = side++ % 2;

		while (walkers[old])
			usleep(20);
	}
}

void grace_insert(struct grace_link *head, struct grace_link *item)
{
	clt_assert(control_is_held());
	while (head->next && head->next->rank <= item->rank)
		head = head->next;
	item->next = head->next;
	head->next = item;
}

bool grace_remove(struct grace_link *head, struct grace_link *item)
{
	clt_assert(control_is_held());
	while (head && head->next != item)
		head = head->next;
	if (!head)
		return false;
	head->next = item->next;
	grace_wait();
	return true;
}
