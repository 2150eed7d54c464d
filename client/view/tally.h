/* What `top` has counted of a stream: samples by symbol, task, unit and event, and the latest metrics. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct json_object;
struct tally;

enum tally_view {
	TALLY_SYMBOLS,
	TALLY_TASKS,
	TALLY_UNITS,
	TALLY_EVENTS,
	TALLY_METRICS,
	TALLY_VIEWS,
};

/* Beyond this many in a view, samples are gathered in one row, until rows that have gone quiet make room. */
#define TALLY_ROWS_MAX 20000

struct tally_row {
	uint64_t total, unticked;
	double rate;		  /* per second, over the last tick */
	double heat;		  /* the same, smoothed over the last few; for a metric, its count or value */
	struct json_object *line; /* a metric's latest */
	char key[];		  /* a JSON array: the row's name, and its file or pid or null */
};

/* NULL without memory. */
struct tally *tally_new(void);
void tally_free(struct tally *tally);

/* Takes whole lines. */
void tally_add(struct tally *tally, const char *lines, size_t size);
/* Turns what was added in the last `seconds` into rates. */
void tally_tick(struct tally *tally, double seconds);

/* The rows, hottest first. The caller frees the array, which holds until the next tick. NULL without memory.
 */
struct tally_row **tally_rows(const struct tally *tally, enum tally_view view, size_t *count);
bool tally_has_rows(const struct tally *tally, enum tally_view view);
