#include "analyze/metric.h"

#include "analyze/analysis.h"
#include "state/hash.h"
#include "state/durable.h"
#include "stream/encode.h"
#include "stream/output.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

const char *const metric_kind_names[METRIC_KINDS + 1] = { "counter", "sum", "histogram", NULL };

struct series_file {
	uint64_t used; /* without the overflow series */
	_Alignas(struct series) unsigned char series[];
};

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
	size_t slots = hash_slot_count(metric->max_series), series = (size_t)metric->max_series + 1;
	uint8_t bucket = 0;

	if (metric->bucket_count)
		metric->bounds[metric->bucket_count - 1] = INT64_MAX;
	for (unsigned int bit = 0; metric->bucket_count && bit < 63; bit++) {
		while (metric->bounds[bucket] < (int64_t)1 << bit)
			bucket++;
		metric->first_bucket[bit] = bucket;
	}
	metric->seed = seed;
	metric->stride = roundup(series_head_size(metric) + metric->key_max, _Alignof(struct series));
	metric->slot_mask = (uint32_t)slots - 1;
	metric->slots = calloc(slots, sizeof(*metric->slots));
	metric->written = calloc(series, sizeof(*metric->written));
	if (!metric->slots || !metric->written)
		return 0;
	return slots * sizeof(*metric->slots) + series * sizeof(*metric->written);
}

void metric_release(struct metric *metric)
{
	free(metric->slots);
	free(metric->written);
}

size_t metric_durable_size(const struct metric *metric)
{
	return sizeof(struct series_file) + ((size_t)metric->max_series + 1) * metric->stride;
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

void metric_attach(struct metric *metric, struct durable *durable, void *memory)
{
	metric->durable = durable;
	metric->file = memory;
	/* The one series of a metric without labels is there from the start, so that it can be seen to be 0.
	 */
	if (!metric->labels.count)
		metric->file->used = 1;
	for (uint32_t index = 1; index <= metric->file->used; index++) {
		struct series *series = series_at(metric, index);

		*slot_find(metric, series_key(metric, series), series->key_size) = index;
	}
}

/* Only clean keys are stored, so one that was not found may yet be there in that form. */
static uint32_t series_create(struct metric *metric, char *key, size_t size)
{
	struct series *series;
	uint32_t *slot;

	size = labels_key_clean(key, size);
	slot = slot_find(metric, key, size);
	if (*slot || metric->file->used == metric->max_series || size > metric->key_max)
		return *slot;
	durable_touch(metric->durable, &metric->file->used, sizeof(metric->file->used));
	*slot = (uint32_t)++metric->file->used;

	/* Rolling `used` back takes the whole series with it, so its bytes need no log. */
	series = series_at(metric, *slot);
	memset(series, 0, series_head_size(metric));
	series->transaction = durable_transaction(metric->durable);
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
	struct series *series = series_at(metric, index);
	uint64_t transaction = durable_transaction(metric->durable);

	if (series->transaction != transaction) {
		durable_touch(metric->durable, series, series_head_size(metric));
		series->transaction = transaction;
	}
	series->count++;
	series->sum += value;
	if (metric->bucket_count)
		series->buckets[bucket_find(metric, value)]++;
}

uint32_t metric_series_count(const struct metric *metric)
{
	return metric->file ? (uint32_t)metric->file->used + 1 : 0;
}

const struct series *metric_series(const struct metric *metric, uint32_t index)
{
	const struct series *series = series_at(metric, index);

	return index == SERIES_OVERFLOW && !series->count ? NULL : series;
}

const char *metric_series_key(const struct metric *metric, uint32_t index, const struct label_names **names)
{
	static const struct label_names overflow = { { "overflow" }, 1 };

	*names = index == SERIES_OVERFLOW ? &overflow : &metric->labels;
	return index == SERIES_OVERFLOW ? "true" : series_key(metric, series_at(metric, index));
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

	json_literal(json, ",\"name\":");
	json_string(json, metric->name, strlen(metric->name));
	json_literal(json, ",\"kind\":");
	json_string(json, kind, strlen(kind));
	labels_encode(names, key, json);
	if (metric->unit) {
		json_literal(json, ",\"unit\":");
		json_string(json, metric->unit, strlen(metric->unit));
	}
	if (metric->kind == METRIC_HISTOGRAM) {
		json_literal(json, ",\"count\":");
		json_bare(json, series->count);
		buckets_encode(metric, series, json);
		json_literal(json, ",\"sum\":");
	} else {
		json_literal(json, ",\"value\":");
	}
	json_raw(json, sum, metric_format_sum(metric, series, sum));
}

void metric_write_lines(struct metric *metric, const struct analysis_wiring *wiring, uint64_t ts, bool all)
{
	for (uint32_t index = 0; index < metric_series_count(metric); index++) {
		const struct series *series = metric_series(metric, index);
		struct json *json;

		if (!series || (!all && series->count == metric->written[index]) ||
		    (metric->quiet_at_zero && !series->sum))
			continue;
		metric->written[index] = series->count;
		json = output_begin(wiring->output, "metric");
		encode_time(wiring->encoder, json, ts);
		series_encode(metric, index, json);
		output_end(wiring->output, NULL);
	}
}
