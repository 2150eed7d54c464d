#include "source/id_table.h"

#include "proto/util/hash.h"

#include <errno.h>
#include <stdlib.h>

int id_table_reset(struct id_table *table, size_t count)
{
	size_t size = hash_slot_count((uint32_t)count + 1);
	struct id_entry *slots = calloc(size, sizeof(*slots));

	if (!slots)
		return -ENOMEM;
	free(table->slots);
	*table = (struct id_table){ slots, size - 1, 0, (uintptr_t)slots };
	return 0;
}

/* The copy has room for at least one more id, so `id_table_put` grows a table by copying it. */
int id_table_copy(struct id_table *copy, const struct id_table *table)
{
	struct id_table fresh = { 0 };

	if (id_table_reset(&fresh, table->count) < 0)
		return -ENOMEM;
	for (size_t i = 0; i <= table->mask; i++)
		if (table->slots[i].event)
			*id_table_slot(&fresh, table->slots[i].id) = table->slots[i];
	fresh.count = table->count;
	*copy = fresh;
	return 0;
}

int id_table_put(struct id_table *table, struct id_entry entry)
{
	struct id_entry *slot = table->slots;

	if (2 * table->count > table->mask) {
		if (id_table_copy(table, table) < 0)
			return -ENOMEM;
		free(slot);
	}
	slot = id_table_slot(table, entry.id);
	table->count += !slot->event;
	*slot = entry;
	return 0;
}

void id_table_release(struct id_table *table)
{
	free(table->slots);
	*table = (struct id_table){ 0 };
}
