/* Which event each of the kernel's ids stands for. There is an id for each event, CPU and traced thread. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct traced_event;

struct id_entry {
	uint64_t id;
	const struct traced_event *event; /* NULL in a free slot */
	int32_t root;			  /* live: the thread that it was opened on, or 0 */
	int32_t cpu;			  /* in a recording: the CPU that it was opened on, or -1 */
};

/* A zeroed one has no slots, and needs `id_table_reset` before any other call but `id_table_release`. */
struct id_table {
	struct id_entry *slots;
	size_t mask, count;
	uint64_t seed; /* differs from run to run, so that no file can be made to have colliding ids */
};

/* Empties the table and makes room for `count` ids. These return 0, or -ENOMEM with nothing changed. */
int id_table_reset(struct id_table *table, size_t count);
int id_table_copy(struct id_table *copy, const struct id_table *table);
/* Adds or replaces an entry. It cannot fail, and moves no slot, while there is room from the reset. */
int id_table_put(struct id_table *table, struct id_entry entry);
void id_table_release(struct id_table *table);

/* The entry of `id`, or else a free slot. */
static inline struct id_entry *id_table_slot(const struct id_table *table, uint64_t id)
{
	size_t slot = (size_t)((id ^ table->seed) * UINT64_C(0x9e3779b97f4a7c15) >> 32) & table->mask;

	while (table->slots[slot].event && table->slots[slot].id != id)
		slot = (slot + 1) & table->mask;
	return &table->slots[slot];
}
