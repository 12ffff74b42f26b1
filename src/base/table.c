#include "base/table.h"

#include <stdlib.h>

#include "base/sys.h"

uint64_t clt_hash_bytes(const void *bytes, size_t len)
{
	uint64_t hash = len;

	for (size_t i = 0; i < len; i++)
		hash = clt_mix(hash + ((const uint8_t *)bytes)[i] + 1);
	return hash;
}

int clt_table_reserve(struct clt_table *table, size_t count)
{
	struct clt_table larger = { .capacity = 16, .count = table->count };

	if (count <= table->capacity / 2)
		return 0;
	while (count > larger.capacity / 2)
		larger.capacity *= 2;
	larger.slots = clt_alloc_dense(larger.capacity * sizeof(*larger.slots));
	if (!larger.slots)
		return -ENOMEM;
	for (size_t i = 0; i < table->capacity; i++)
		if (table->slots[i].value)
			*clt_table_probe(&larger, table->slots[i].key) = table->slots[i];
	free(table->slots);
	*table = larger;
	return 0;
}

int clt_table_set(struct clt_table *table, uint64_t key, void *value)
{
	struct clt_table_slot *slot;

	clt_assert(value);
	if (table->count >= table->capacity / 2 && !clt_table_get(table, key) &&
	    clt_table_reserve(table, table->count + 1))
		return -ENOMEM;
	slot = clt_table_probe(table, key);
	table->count += !slot->value;
	*slot = (struct clt_table_slot){ key, value };
	return 0;
}

/* Later keys of the run move back into the gap, so there are no tombstones. */
void clt_table_remove(struct clt_table *table, uint64_t key)
{
	struct clt_table_slot *slots = table->slots;
	size_t mask = table->capacity - 1, gap;

	if (!table->count)
		return;
	gap = (size_t)(clt_table_probe(table, key) - slots);
	if (!slots[gap].value)
		return;
	for (size_t at = (gap + 1) & mask; slots[at].value; at = (at + 1) & mask) {
		if (((at - clt_mix(slots[at].key)) & mask) >= ((at - gap) & mask)) {
			slots[gap] = slots[at];
			gap = at;
		}
	}
	slots[gap].value = NULL;
	table->count--;
}

void *clt_table_next(const struct clt_table *table, size_t *cursor)
{
	while (*cursor < table->capacity) {
		void *value = table->slots[(*cursor)++].value;

		if (value)
			return value;
	}
	return NULL;
}

void clt_table_clear(struct clt_table *table)
{
	free(table->slots);
	*table = (struct clt_table){ 0 };
}
