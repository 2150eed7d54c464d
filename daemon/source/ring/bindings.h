/* Which event each of the kernel's ids stands for. A session has an id per event, CPU and traced thread. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct traced_event;

struct binding {
	uint64_t id;
	const struct traced_event *event; /* NULL in a free slot */
	int32_t root;			  /* the thread it was opened on, or 0 */
};

/* A zeroed one is empty. */
struct bindings {
	struct binding *slots;
	size_t mask;
};

/* Empties the table and makes room for `count` ids. On failure it stays as it was. */
int bindings_reset(struct bindings *bindings, size_t count);
int bindings_copy(struct bindings *copy, const struct bindings *bindings);
void bindings_release(struct bindings *bindings);

/* The slot of `id`: its binding, or the free one to put that in. The table must have been reset once. */
static inline struct binding *bindings_slot(const struct bindings *bindings, uint64_t id)
{
	size_t slot = (size_t)(id * UINT64_C(0x9e3779b97f4a7c15) >> 32) & bindings->mask;

	while (bindings->slots[slot].event && bindings->slots[slot].id != id)
		slot = (slot + 1) & bindings->mask;
	return &bindings->slots[slot];
}
