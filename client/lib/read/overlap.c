#include "client/lib/read/overlap.h"

#include <stdlib.h>

/* Many branches have the same time, so a slot counts the lines that look alike. */
struct overlap_slot {
	uint64_t hash;
	uint32_t snapshot; /* the snapshot that had the most of them; 0 in a free slot */
	uint32_t count;
};

/* A CPU's current run of consecutive lines with the same time, thread and event. */
struct run {
	uint64_t hash;
	uint32_t snapshot, count;
};

static struct overlap_slot *overlap_probe(const struct overlap *overlap, uint64_t hash)
{
	for (uint64_t i = hash;; i++) {
		struct overlap_slot *slot = &overlap->slots[i & (overlap->slot_count - 1)];

		if (!slot->snapshot || slot->hash == hash)
			return slot;
	}
}

static void overlap_grow(struct overlap *overlap)
{
	struct overlap_slot *old = overlap->slots;
	size_t old_count = overlap->slot_count;

	overlap->slot_count = old_count ? 2 * old_count : 1024;
	overlap->slots = memory_zeroed(overlap->slot_count * sizeof(*old));
	for (size_t i = 0; i < old_count; i++)
		if (old[i].snapshot)
			*overlap_probe(overlap, old[i].hash) = old[i];
	free(old);
}

bool overlap_has(struct overlap *overlap, uint32_t recorder, uint32_t snapshot, const struct line *line)
{
	struct text name = line->type == LINE_LOST ? line_string(line, "where") : line->event;
	uint64_t words[] = { recorder,	     line->type, line->ts, (uint64_t)line->cpu, (uint64_t)line->tid,
			     text_hash(name) };
	uint64_t hash = text_hash((struct text){ (const char *)words, sizeof(words) });
	struct overlap_slot *slot;
	struct run *run;

	if (!line->ts)
		return false;
	overlap->cpus.value_size = sizeof(*run);
	run = table_value(&overlap->cpus, table_add(&overlap->cpus, &line->cpu, sizeof(line->cpu), NULL));
	if (run->hash != hash || run->snapshot != snapshot)
		*run = (struct run){ hash, snapshot };
	run->count++;

	if (overlap->count >= overlap->slot_count / 4 * 3)
		overlap_grow(overlap);
	slot = overlap_probe(overlap, hash);
	if (slot->snapshot != snapshot && run->count <= slot->count)
		return true;
	overlap->count += !slot->snapshot;
	*slot = (struct overlap_slot){ hash, snapshot,
				       slot->snapshot == snapshot ? slot->count + 1 : run->count };
	return false;
}

void overlap_release(struct overlap *overlap)
{
	free(overlap->slots);
	table_release(&overlap->cpus);
}
