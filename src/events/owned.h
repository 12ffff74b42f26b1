/*
 * The memory that belongs to libc: the heap, mappings that libc made for malloc and for stacks, and
 * the program's zeroed data. A correct program releases it only through libc, where the hooks see
 * that before the address can be reused. Leaving something out is always safe.
 *
 * Everything here needs the monitor's lock.
 */
#ifndef EVENTS_OWNED_H
#define EVENTS_OWNED_H

#include "events/ranges.h"

/* Forgets everything, then takes in what no hook announced. */
void owned_restart(bool with_heap);

void owned_add(struct range pages);
void owned_add_to_heap(struct range pages);
void owned_remove(struct range pages);

/* The piece of libc's memory that has the address, or an empty range. */
struct range owned_at(uintptr_t addr);

#endif
