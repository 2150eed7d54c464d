/* The page's figures: a count and an amount for each item, unit and bin of time. The script adds up the cells
 * of a selection, so a figure is as exact for a part of the stream as for the whole. */
#pragma once

#include "client/export/profile.h"

#include <stdio.h>

/* The unit that gathers those for which there is no room. */
#define UNIT_OTHERS 0

struct place {
	uint16_t unit;
	/* The low bits of the time divided by the bins' width. They tell all bins apart, and stay the same
	 * when an earlier line comes. */
	uint16_t bin;
};

/* A change to coarser places. */
struct regrouping {
	int64_t first_bin;     /* before the change, with all its bits */
	int64_t factor;	       /* so many bins become one */
	const bool *is_folded; /* for each unit, whether it joins UNIT_OTHERS */
};

struct cell {
	uint32_t item;
	struct place place;
	struct weight weight; /* a count of 0 marks a free slot */
};

/* Zeroed, it is empty. */
struct cells {
	struct cell *slots;
	size_t slot_count, count;
};

#define cells_for_each(cell, cells)                                                                          \
	for (const struct cell *cell = (cells)->slots; cell && cell < (cells)->slots + (cells)->slot_count;  \
	     cell++)                                                                                         \
		if (cell->weight.count)

struct place place_regroup(struct place place, const struct regrouping *regrouping);

/* The bin as the script knows it, counted from the first. */
static inline unsigned place_column(struct place place, int64_t first_bin)
{
	return (uint16_t)(place.bin - first_bin);
}

/* An amount stops growing at 2^64 - 1. */
void cells_add(struct cells *cells, uint32_t item, struct place place, struct weight weight);
/* Zero where there is no such cell. */
struct weight cells_get(const struct cells *cells, uint32_t item, struct place place);
void cells_regroup(struct cells *cells, const struct regrouping *regrouping);
/* One JSON array, with five numbers for each cell: item, unit, column, count and amount. */
void cells_write(const struct cells *cells, FILE *file, int64_t first_bin);
void cells_release(struct cells *cells);
