/* What `top` has counted of a stream: samples by symbol, task, unit and event, and the latest metrics. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct json_object;
struct top_counts;

enum top_view {
	TOP_VIEW_SYMBOLS,
	TOP_VIEW_TASKS,
	TOP_VIEW_UNITS,
	TOP_VIEW_EVENTS,
	TOP_VIEW_METRICS,
	TOP_VIEWS,
};

/* Beyond this many in a view, samples are gathered in one row, until rows that have gone quiet make room. */
#define TOP_COUNTS_ROWS_MAX 20000

struct top_counts_row {
	uint64_t total, unticked;
	double waited,
		unticked_ns;	  /* nanoseconds of waits: per second and smoothed, and since the last tick */
	double rate;		  /* per second, over the last tick */
	double heat;		  /* the same, smoothed over the last few */
	double weight;		  /* what ranks it: `heat` or `waited`, or a metric's count or value */
	struct json_object *line; /* a metric's latest */
	char key[];		  /* a JSON array: the row's name, and its file or pid or null */
};

/* NULL without memory. */
struct top_counts *top_counts_new(void);
void top_counts_free(struct top_counts *counts);

/* Takes whole lines. */
void top_counts_add(struct top_counts *counts, const char *lines, size_t size);
/* Takes one parsed `metric` line, and keeps a reference to it. */
void top_counts_add_metric(struct top_counts *counts, struct json_object *line);
/* Turns what was added in the last `seconds` into rates. */
void top_counts_tick(struct top_counts *counts, double seconds);

/* The rows, hottest first; metrics are by name before that. The caller frees the array, valid until the next
 * tick. NULL without memory. */
struct top_counts_row **top_counts_rows(const struct top_counts *counts, enum top_view view, size_t *count);
bool top_counts_has_rows(const struct top_counts *counts, enum top_view view);

/* Whether the view has had only waits, and so ranks its rows by `waited`. Spans are waits, and among the
 * symbols so are system calls. */
bool top_counts_has_waits(const struct top_counts *counts, enum top_view view);
