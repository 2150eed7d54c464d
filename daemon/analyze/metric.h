/* A counter, a sum or a histogram: its series, one for each set of labels, in durable memory. */
#pragma once

#include "analyze/labels.h"
#include "stream/digits.h"

#define METRIC_BOUNDS_MAX 64
#define METRIC_NUMBER_MAX DIGITS_ROOM
#define METRIC_HELP_MAX 500

struct analysis_wiring;
struct durable;

enum metric_kind {
	METRIC_COUNTER,
	METRIC_SUM,
	METRIC_HISTOGRAM,
	METRIC_KINDS,
};

extern const char *const metric_kind_names[METRIC_KINDS + 1];

/* Its key follows the buckets. */
struct series {
	__int128_t sum;
	uint64_t transaction; /* the last one that touched it */
	uint64_t count;
	uint32_t key_size;
	uint64_t buckets[]; /* each for itself, not cumulative; the last has no upper bound */
};

/* The first series gathers the label sets that found no room, and the others follow in order of arrival. */
#define SERIES_OVERFLOW 0U

struct metric {
	const char *name, *help;
	const char *unit; /* or NULL */
	enum metric_kind kind;
	struct label_names labels;
	size_t key_max;
	uint32_t max_series;
	bool quiet_at_zero; /* such a series gets no line */
	double divisor;	    /* from the values that events hold to those that are shown */

	size_t bucket_count;
	int64_t bounds[METRIC_BOUNDS_MAX + 1];			/* as events hold them */
	char bound_texts[METRIC_BOUNDS_MAX][METRIC_NUMBER_MAX]; /* as they are shown */
	uint8_t first_bucket[64]; /* the lowest that a positive value can be in, by its highest bit */

	struct durable *durable;
	struct series_file *file;
	size_t stride;
	uint32_t *slots, slot_mask; /* open addressing; a slot holds a series' index, or 0 */
	uint64_t seed;
	uint64_t *written; /* each series' count when its last line was written */
};

/* Comes once the members above `durable` are set. Returns the most heap it will use, or 0 without memory. */
size_t metric_allocate(struct metric *metric, uint64_t seed);
void metric_release(struct metric *metric);

size_t metric_durable_size(const struct metric *metric);
/* `memory` is zero, or as another worker left it. */
void metric_attach(struct metric *metric, struct durable *durable, void *memory);

/* The index of the series for a key, which never changes. It may add the series, and change the key. */
uint32_t metric_find(struct metric *metric, char key[LABELS_KEY_MAX], size_t key_size);
/* Takes one event's value, which for a counter is the step. */
void metric_add(struct metric *metric, uint32_t index, __int128_t value);

uint32_t metric_series_count(const struct metric *metric);
/* NULL for the overflow series while nothing has overflowed. */
const struct series *metric_series(const struct metric *metric, uint32_t index);
/* The names that go with a series' key. */
const char *metric_series_key(const struct metric *metric, uint32_t index, const struct label_names **names);

/* Writes `value` so that JSON and Prometheus both read it, and returns the length. */
size_t metric_format_real(double value, char text[METRIC_NUMBER_MAX]);
size_t metric_format_sum(const struct metric *metric, const struct series *series,
			 char text[METRIC_NUMBER_MAX]);

/* Writes a `metric` line for each series that has changed since its last one, or for `all`. */
void metric_write_lines(struct metric *metric, const struct analysis_wiring *wiring, uint64_t ts, bool all);
