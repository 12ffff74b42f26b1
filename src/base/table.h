/*
 * A hash table from 64-bit keys to non-null pointers, with linear probing. A zeroed table is
 * empty. The owner does any locking.
 */
#ifndef CLT_BASE_TABLE_H
#define CLT_BASE_TABLE_H

#include "base/assert.h"
#include "base/util.h"

struct clt_table_slot {
	uint64_t key;
	void *value; /* NULL in a free slot */
};

/* count <= capacity / 2, so every probe ends at a free slot. */
struct clt_table {
	struct clt_table_slot *slots;
	size_t capacity, count;
};

/* A bijection in which every input bit affects every output bit. */
static inline uint64_t clt_mix(uint64_t value)
{
	value = (value ^ value >> 32) * 0xd6e8feb86659fd93;
	value = (value ^ value >> 32) * 0xd6e8feb86659fd93;
	return value ^ value >> 32;
}

uint64_t clt_hash_bytes(const void *bytes, size_t len);

/* The key's slot, or the free one where it would go. The table has a capacity. */
static inline struct clt_table_slot *clt_table_probe(const struct clt_table *table, uint64_t key)
{
	size_t mask = table->capacity - 1;
	size_t at = clt_mix(key) & mask;

	clt_assert(table->capacity && table->count <= table->capacity / 2);
	while (table->slots[at].value && table->slots[at].key != key)
		at = (at + 1) & mask;
	return &table->slots[at];
}

static inline void *clt_table_get(const struct clt_table *table, uint64_t key)
{
	return table->count ? clt_table_probe(table, key)->value : NULL;
}

/* Makes room for that many keys in all, or returns -ENOMEM. */
int clt_table_reserve(struct clt_table *table, size_t count);

/* Adds the key or replaces its value. Cannot fail where there is room. */
int clt_table_set(struct clt_table *table, uint64_t key, void *value);
void clt_table_remove(struct clt_table *table, uint64_t key);

/* Iterates from *cursor = 0 until NULL. The table must not change meanwhile. */
void *clt_table_next(const struct clt_table *table, size_t *cursor);

/* Leaves the table empty and usable. */
void clt_table_clear(struct clt_table *table);

#endif
