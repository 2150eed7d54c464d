/* A counter, a sum or a histogram: its series, one for each set of labels, in durable memory. */
#pragma once

#include "analyze/labels.h"
#include "analyze/wiring.h"
#include "stream/encode/digits.h"

#define METRIC_BOUNDS_MAX 64
#define METRIC_NUMBER_MAX DIGITS_ROOM
#define METRIC_HELP_MAX 500

enum metric_kind {
	METRIC_COUNTER,
	METRIC_SUM,
	METRIC_HISTOGRAM,
	METRIC_KINDS,
};

extern const char *const metric_kind_names[METRIC_KINDS + 1];

/* The values for one set of labels. Its key (see labels.h) is stored after the buckets. */
struct series {
	__int128_t sum;
	uint64_t transaction; /* the last one that touched it */
	uint64_t count;
	uint64_t birth; /* a serial number, higher for newer series; 0 in a free place */
	/* The count that `metric_sweep` last saw, and since when. They are not rolled back; if they are stale
	 * after a crash, the series only looks active for longer. */
	uint64_t swept_count, idle_since;
	uint32_t key_size;
	uint64_t buckets[]; /* each for itself, not cumulative; the last has no upper bound */
};

#define SERIES_OVERFLOW 0U /* gathers the label sets that found no room */
#define SERIES_IDLE 1U	   /* gathers the values of retired series */
#define SERIES_FIRST 2U	   /* the first index of a series with labels of its own */

struct metric {
	const char *name, *help;
	const char *unit; /* or NULL */
	enum metric_kind kind;
	struct label_names labels;
	size_t key_max;
	uint32_t max_series;
	uint64_t max_idle_ns; /* 0 where no series is ever retired */
	bool quiet_at_zero;   /* such a series gets no line */
	double divisor;	      /* from the values that events hold to those that are shown */

	size_t bucket_count;
	int64_t bounds[METRIC_BOUNDS_MAX + 1];			/* as events hold them */
	char bound_texts[METRIC_BOUNDS_MAX][METRIC_NUMBER_MAX]; /* as they are shown */
	uint8_t first_bucket[64]; /* the lowest that a positive value can be in, by its highest bit */

	struct durable *durable;
	struct series_file *file;
	size_t stride;
	uint32_t *slots, slot_mask; /* open addressing; a slot holds a series' index, or 0 */
	uint64_t seed;
	uint64_t *written;	      /* each series' count when its last line was written */
	uint32_t *spare, spare_count; /* the indexes of free places */
	uint64_t generation;	      /* random, and changes when indexes from `metric_find` cease to hold */

	uint64_t sweep_due;
	uint32_t sweep_at; /* the next series to look at, or 0 between sweeps */
	bool crowded;	   /* over three quarters full when this sweep began */
};

/* Call it once the members above `durable` are set. Returns the most heap it will use, or 0 without
 * memory. */
size_t metric_allocate(struct metric *metric, uint64_t seed);
void metric_release(struct metric *metric);

size_t metric_durable_size(const struct metric *metric);
/* `memory` is zero, or as another worker left it. */
void metric_attach(struct metric *metric, struct durable *durable, void *memory);

/* The index of the series for a key. It may add the series, and change the key. */
uint32_t metric_find(struct metric *metric, char key[LABELS_KEY_MAX], size_t key_size);
/* Takes one event's value, which for a counter is the step. */
void metric_add(struct metric *metric, uint32_t index, __int128_t value);
/* Takes several values at once, which lie in one bucket. */
void metric_add_many(struct metric *metric, uint32_t index, size_t bucket, uint64_t count, __int128_t sum);

/* Makes room for new series. While the metric is over three quarters full, a series that has not changed for
 * `max_idle_ns` is retired: its value moves to SERIES_IDLE. It then stands at zero for some minutes before
 * its place is freed, so that Prometheus sees a reset and counts in full what comes if it returns.
 *
 * Each call does a bounded part of the work. */
void metric_sweep(struct metric *metric, const struct analysis_wiring *wiring, uint64_t ts);

/* One more than the highest index. */
uint32_t metric_series_count(const struct metric *metric);
/* The `birth` of the newest series. */
uint64_t metric_births(const struct metric *metric);
/* NULL for a free place, and for SERIES_OVERFLOW and SERIES_IDLE while they are empty. */
const struct series *metric_series(const struct metric *metric, uint32_t index);
/* The names that go with a series' key. */
const char *metric_series_key(const struct metric *metric, uint32_t index, const struct label_names **names);

/* Writes `value` so that JSON and Prometheus both read it, and returns the length. */
size_t metric_format_real(double value, char text[METRIC_NUMBER_MAX]);
size_t metric_format_sum(const struct metric *metric, const struct series *series,
			 char text[METRIC_NUMBER_MAX]);

/* Writes a `metric` line for each series that has changed since its last one, or for `all`. */
void metric_write_lines(struct metric *metric, const struct analysis_wiring *wiring, uint64_t ts, bool all);
