#include "client/export/formats/html/cells.h"

#include "proto/util/hash.h"

#include <inttypes.h>
#include <stdlib.h>

#define SLOTS_MIN 64

struct place place_regroup(struct place place, const struct regrouping *regrouping)
{
	int64_t bin = regrouping->first_bin + place_column(place, regrouping->first_bin);

	return (struct place){ regrouping->is_folded[place.unit] ? UNIT_OTHERS : place.unit,
			       (uint16_t)(bin / regrouping->factor) };
}

/* The cell's slot, or the free one where it belongs. */
static struct cell *cells_probe(const struct cells *cells, uint32_t item, struct place place)
{
	/* With the size as the seed, copying one table into a smaller one does not pile its cells up. */
	size_t at = hash_word(hash_word(0, cells->slot_count),
			      (uint64_t)item << 32 | (uint32_t)place.unit << 16 | place.bin);

	for (;; at++) {
		struct cell *cell = &cells->slots[at & (cells->slot_count - 1)];

		if (!cell->weight.count ||
		    (cell->item == item && cell->place.unit == place.unit && cell->place.bin == place.bin))
			return cell;
	}
}

static void cells_grow(struct cells *cells)
{
	struct cells grown = { .slot_count = cells->slot_count * 2 ?: SLOTS_MIN, .count = cells->count };

	grown.slots = memory_zeroed(grown.slot_count * sizeof(*grown.slots));
	cells_for_each(cell, cells) * cells_probe(&grown, cell->item, cell->place) = *cell;
	free(cells->slots);
	*cells = grown;
}

void cells_add(struct cells *cells, uint32_t item, struct place place, struct weight weight)
{
	struct cell *cell;

	if (cells->count >= cells->slot_count / 4 * 3)
		cells_grow(cells);
	cell = cells_probe(cells, item, place);
	cells->count += !cell->weight.count;
	cell->item = item;
	cell->place = place;
	cell->weight.count += weight.count;
	if (__builtin_add_overflow(cell->weight.amount, weight.amount, &cell->weight.amount))
		cell->weight.amount = UINT64_MAX;
}

struct weight cells_get(const struct cells *cells, uint32_t item, struct place place)
{
	return cells->count ? cells_probe(cells, item, place)->weight : (struct weight){ 0 };
}

void cells_regroup(struct cells *cells, const struct regrouping *regrouping)
{
	struct cells coarser = { 0 };

	cells_for_each(cell, cells)
		cells_add(&coarser, cell->item, place_regroup(cell->place, regrouping), cell->weight);
	cells_release(cells);
	*cells = coarser;
}

void cells_write(const struct cells *cells, FILE *file, int64_t first_bin)
{
	size_t written = 0;

	fputc('[', file);
	cells_for_each(cell, cells)
		fprintf(file, "%s%" PRIu32 ",%u,%u,%" PRIu64 ",%" PRIu64, written++ ? "," : "", cell->item,
			cell->place.unit, place_column(cell->place, first_bin), cell->weight.count,
			cell->weight.amount);
	fputs("]\n", file);
}

void cells_release(struct cells *cells)
{
	free(cells->slots);
	*cells = (struct cells){ 0 };
}
