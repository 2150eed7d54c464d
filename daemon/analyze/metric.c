#include "analyze/metric.h"

#include "durable/durable.h"
#include "proto/util/hash.h"
#include "proto/util/quantity.h"
#include "stream/encode/encode.h"
#include "stream/output.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

/* How long a retired series shows its zero: more than any usual interval between scrapes. */
#define RETIRED_SHOWN_NS (300 * NS_PER_SECOND)
#define SWEEP_STEP 256 /* series for each call */

const char *const metric_kind_names[METRIC_KINDS + 1] = { "counter", "sum", "histogram", NULL };

struct series_file {
	uint64_t used; /* places from SERIES_FIRST on that have ever held a series */
	uint64_t births;
	_Alignas(struct series) unsigned char series[];
};

DURABLE_LAYOUT(DURABLE_ANALYSIS, struct series_file, struct series, DURABLE_NUMBER(SERIES_FIRST));

static struct series *series_at(const struct metric *metric, uint32_t index)
{
	return (struct series *)(metric->file->series + index * metric->stride);
}

static size_t series_head_size(const struct metric *metric)
{
	return offsetof(struct series, buckets) + metric->bucket_count * sizeof(uint64_t);
}

static char *series_key(const struct metric *metric, struct series *series)
{
	return (char *)series + series_head_size(metric);
}

size_t metric_allocate(struct metric *metric, uint64_t seed)
{
	size_t slots = hash_slot_count(metric->max_series),
	       series = (size_t)metric->max_series + SERIES_FIRST;
	uint8_t bucket = 0;

	if (metric->bucket_count)
		metric->bounds[metric->bucket_count - 1] = INT64_MAX;
	for (unsigned int bit = 0; metric->bucket_count && bit < 63; bit++) {
		while (metric->bounds[bucket] < (int64_t)1 << bit)
			bucket++;
		metric->first_bucket[bit] = bucket;
	}
	metric->seed = metric->generation = seed;
	metric->stride = roundup(series_head_size(metric) + metric->key_max, _Alignof(struct series));
	metric->slot_mask = (uint32_t)slots - 1;
	metric->slots = calloc(slots, sizeof(*metric->slots));
	metric->written = calloc(series, sizeof(*metric->written));
	metric->spare = calloc(series, sizeof(*metric->spare));
	if (!metric->slots || !metric->written || !metric->spare)
		return 0;
	return slots * sizeof(*metric->slots) + series * (sizeof(*metric->written) + sizeof(*metric->spare));
}

void metric_release(struct metric *metric)
{
	free(metric->slots);
	free(metric->written);
	free(metric->spare);
}

size_t metric_durable_size(const struct metric *metric)
{
	return sizeof(struct series_file) + ((size_t)metric->max_series + SERIES_FIRST) * metric->stride;
}

/* The slot that holds the key's series, or the empty one where it belongs. */
static inline uint32_t *slot_find(const struct metric *metric, const char *key, size_t size)
{
	for (uint64_t at = hash_bytes(metric->seed, key, size);; at++) {
		uint32_t *slot = &metric->slots[at & metric->slot_mask];
		struct series *series = series_at(metric, *slot);

		if (!*slot || (series->key_size == size && !memcmp(series_key(metric, series), key, size)))
			return slot;
	}
}

static uint32_t *slot_of(const struct metric *metric, uint32_t index)
{
	struct series *series = series_at(metric, index);

	return slot_find(metric, series_key(metric, series), series->key_size);
}

/* A search stops at an empty slot, so the series behind this one are entered again. */
static void slot_clear(struct metric *metric, uint32_t *slot)
{
	*slot = 0;
	for (size_t at = (size_t)(slot - metric->slots) + 1; metric->slots[at & metric->slot_mask]; at++) {
		uint32_t index = metric->slots[at & metric->slot_mask];

		metric->slots[at & metric->slot_mask] = 0;
		*slot_of(metric, index) = index;
	}
}

void metric_attach(struct metric *metric, struct durable *durable, void *memory)
{
	metric->durable = durable;
	metric->file = memory;
	/* The one series of a metric without labels is there from the start, so that it shows as 0. */
	if (!metric->labels.count)
		metric->file->used = metric->file->births = series_at(metric, SERIES_FIRST)->birth = 1;
	for (uint32_t index = SERIES_FIRST; index < metric_series_count(metric); index++) {
		if (series_at(metric, index)->birth)
			*slot_of(metric, index) = index;
		else
			metric->spare[metric->spare_count++] = index;
	}
}

static uint32_t series_held(const struct metric *metric)
{
	return (uint32_t)metric->file->used - metric->spare_count;
}

static struct series *series_touch(struct metric *metric, uint32_t index)
{
	struct series *series = series_at(metric, index);
	uint64_t transaction = durable_transaction(metric->durable);

	if (series->transaction != transaction) {
		durable_touch(metric->durable, series, series_head_size(metric));
		series->transaction = transaction;
	}
	return series;
}

/* Keys are stored with invalid UTF-8 replaced. A key that was not found is therefore cleaned and looked up
 * again before a series is made. */
static uint32_t series_create(struct metric *metric, char *key, size_t size)
{
	struct series *series;
	uint32_t *slot;

	size = labels_key_clean(key, size);
	slot = slot_find(metric, key, size);
	if (*slot || series_held(metric) == metric->max_series || size > metric->key_max)
		return *slot;
	durable_touch(metric->durable, metric->file, sizeof(*metric->file));
	if (metric->spare_count) {
		*slot = metric->spare[--metric->spare_count];
		series = series_touch(metric, *slot);
	} else {
		/* Rolling `used` back takes the whole series with it, so its bytes need no log. */
		*slot = SERIES_FIRST + (uint32_t)metric->file->used++;
		series = series_at(metric, *slot);
	}
	memset(series, 0, series_head_size(metric));
	series->transaction = durable_transaction(metric->durable);
	series->birth = ++metric->file->births;
	series->key_size = (uint32_t)size;
	memcpy(series_key(metric, series), key, size);
	return *slot;
}

static size_t bucket_find(const struct metric *metric, __int128_t value)
{
	int64_t bounded = value > INT64_MAX ? INT64_MAX : (int64_t)value;
	size_t bucket = bounded > 0 ? metric->first_bucket[63 - __builtin_clzll((uint64_t)bounded)] : 0;

	while (bounded > metric->bounds[bucket])
		bucket++;
	return bucket;
}

uint32_t metric_find(struct metric *metric, char key[LABELS_KEY_MAX], size_t key_size)
{
	return *slot_find(metric, key, key_size) ?: series_create(metric, key, key_size);
}

void metric_add(struct metric *metric, uint32_t index, __int128_t value)
{
	struct series *series = series_touch(metric, index);

	series->count++;
	series->sum += value;
	if (metric->bucket_count)
		series->buckets[bucket_find(metric, value)]++;
}

void metric_add_many(struct metric *metric, uint32_t index, size_t bucket, uint64_t count, __int128_t sum)
{
	struct series *series = series_touch(metric, index);

	series->count += count;
	series->sum += sum;
	if (bucket < metric->bucket_count)
		series->buckets[bucket] += count;
}

uint32_t metric_series_count(const struct metric *metric)
{
	return metric->file ? (uint32_t)metric->file->used + SERIES_FIRST : 0;
}

uint64_t metric_births(const struct metric *metric)
{
	return metric->file ? metric->file->births : 0;
}

const struct series *metric_series(const struct metric *metric, uint32_t index)
{
	const struct series *series = series_at(metric, index);

	return series->birth || series->count ? series : NULL;
}

const char *metric_series_key(const struct metric *metric, uint32_t index, const struct label_names **names)
{
	static const struct label_names overflow = { { "overflow" }, 1 };

	*names = index < SERIES_FIRST ? &overflow : &metric->labels;
	if (index < SERIES_FIRST)
		return index == SERIES_OVERFLOW ? "true" : "idle";
	return series_key(metric, series_at(metric, index));
}

size_t metric_format_real(double value, char text[METRIC_NUMBER_MAX])
{
	/* Fifteen digits are the most that show no trace of binary rounding. */
	return (size_t)snprintf(text, METRIC_NUMBER_MAX, "%.15g", value);
}

size_t metric_format_sum(const struct metric *metric, const struct series *series,
			 char text[METRIC_NUMBER_MAX])
{
	if (metric->divisor != 1 || series->sum < 0 || series->sum > DIGITS_EXACT_MAX)
		return metric_format_real((double)series->sum / metric->divisor, text);
	return (size_t)(digits_bare(text, (uint64_t)series->sum) - text);
}

static void buckets_encode(const struct metric *metric, const struct series *series, struct json *json)
{
	json_literal(json, ",\"buckets\":[");
	for (size_t i = 0; i + 1 < metric->bucket_count; i++) {
		json_literal(json, "[");
		json_raw(json, metric->bound_texts[i], strlen(metric->bound_texts[i]));
		json_literal(json, ",");
		json_bare(json, series->buckets[i]);
		json_literal(json, "],");
	}
	json_literal(json, "[\"+Inf\",");
	json_bare(json, series->buckets[metric->bucket_count - 1]);
	json_literal(json, "]]");
}

static void series_encode(const struct metric *metric, uint32_t index, struct json *json)
{
	const struct series *series = series_at(metric, index);
	const char *kind = metric_kind_names[metric->kind];
	const struct label_names *names;
	const char *key = metric_series_key(metric, index, &names);
	char sum[METRIC_NUMBER_MAX];

	json_member(json, "name", json_text, metric->name);
	json_member(json, "kind", json_text, kind);
	labels_encode(names, key, json);
	if (metric->unit)
		json_member(json, "unit", json_text, metric->unit);
	if (metric->kind == METRIC_HISTOGRAM) {
		json_member(json, "count", json_bare, series->count);
		buckets_encode(metric, series, json);
		json_literal(json, ",\"sum\":");
	} else {
		json_literal(json, ",\"value\":");
	}
	json_raw(json, sum, metric_format_sum(metric, series, sum));
}

/* A series with labels is made by its first count, so a count of zero means that it was retired. The daemon's
 * own series do start at zero, but they have no `max_idle_ns`. */
static bool series_is_retired(const struct metric *metric, const struct series *series)
{
	return metric->max_idle_ns && !series->count;
}

static void series_write(struct metric *metric, uint32_t index, const struct analysis_wiring *wiring,
			 uint64_t ts)
{
	const struct series *series = series_at(metric, index);
	struct json *json = output_begin(wiring->output, "metric");

	metric->written[index] = series->count;
	encode_time(wiring->encoder, json, ts);
	series_encode(metric, index, json);
	if (series_is_retired(metric, series))
		json_literal(json, ",\"retired\":true");
	output_end(wiring->output, NULL);
}

void metric_write_lines(struct metric *metric, const struct analysis_wiring *wiring, uint64_t ts, bool all)
{
	for (uint32_t index = 0; index < metric_series_count(metric); index++) {
		const struct series *series = metric_series(metric, index);

		if (series && (all || series->count != metric->written[index]) &&
		    !series_is_retired(metric, series) && (series->sum || !metric->quiet_at_zero))
			series_write(metric, index, wiring, ts);
	}
}

static void series_retire(struct metric *metric, uint32_t index, const struct analysis_wiring *wiring,
			  uint64_t ts)
{
	struct series *series = series_touch(metric, index), *idle = series_touch(metric, SERIES_IDLE);

	if (series->count != metric->written[index])
		series_write(metric, index, wiring, ts);
	idle->count += series->count;
	idle->sum += series->sum;
	for (size_t i = 0; i < metric->bucket_count; i++) {
		idle->buckets[i] += series->buckets[i];
		series->buckets[i] = 0;
	}
	series->sum = series->count = series->swept_count = 0;
	series->idle_since = ts;
	series_write(metric, index, wiring, ts);
}

static void series_free(struct metric *metric, uint32_t index)
{
	struct series *series = series_touch(metric, index);

	/* Another key may take its place within this transaction. */
	durable_touch(metric->durable, series_key(metric, series), series->key_size);
	slot_clear(metric, slot_of(metric, index));
	series->birth = 0;
	metric->spare[metric->spare_count++] = index;
	metric->generation = hash_word(metric->seed, metric->generation + 1);
}

void metric_sweep(struct metric *metric, const struct analysis_wiring *wiring, uint64_t ts)
{
	uint64_t shown_ns = MIN(metric->max_idle_ns, RETIRED_SHOWN_NS), idle_count;

	if (!metric->max_idle_ns || (!metric->sweep_at && ts < metric->sweep_due))
		return;
	if (!metric->sweep_at) {
		metric->sweep_at = SERIES_FIRST;
		metric->sweep_due = ts + shown_ns / 4;
		metric->crowded = series_held(metric) * 4 > metric->max_series * 3;
	}
	idle_count = series_at(metric, SERIES_IDLE)->count;
	for (int step = 0; step < SWEEP_STEP && metric->sweep_at < metric_series_count(metric) &&
			   !durable_is_full(metric->durable);
	     step++) {
		uint32_t index = metric->sweep_at++;
		struct series *series = series_at(metric, index);

		if (!series->birth)
			continue;
		if (series->count != series->swept_count) {
			series->swept_count = series->count;
			series->idle_since = ts;
		} else if (!series->count && ts >= series->idle_since + shown_ns) {
			series_free(metric, index);
		} else if (series->count && metric->crowded &&
			   ts >= series->idle_since + metric->max_idle_ns) {
			series_retire(metric, index, wiring, ts);
		}
	}
	/* SERIES_IDLE is written now, so that the latest lines of all series still add up to the total. */
	if (series_at(metric, SERIES_IDLE)->count != idle_count)
		series_write(metric, SERIES_IDLE, wiring, ts);
	if (metric->sweep_at == metric_series_count(metric))
		metric->sweep_at = 0;
}
