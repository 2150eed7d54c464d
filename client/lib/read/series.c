#include "client/lib/read/series.h"

#include <stdlib.h>
#include <sys/param.h>

#define SERIES_OVERHEAD 96 /* of the table and malloc */

struct series {
	uint64_t count;
	wide_int sum;
	uint64_t *buckets;
	uint32_t bucket_count;
};

/* A subscriber that joins is sent all series at once. So one that shows up later is new. */
static bool series_is_new(const struct series_list *list, const struct series_reading *reading)
{
	return list->origin == SERIES_FROM_START ||
	       (list->origin == SERIES_FROM_NOW && reading->ts != list->first_ts);
}

static struct series *series_get(struct series_list *list, const struct series_reading *reading, bool *added)
{
	uint32_t id = table_find(&list->last, &reading->series, sizeof(reading->series));
	struct series *series;

	if (id || list->bytes > SERIES_BYTES_MAX)
		return id ? table_value(&list->last, id) : NULL;
	list->last.value_size = sizeof(*series);
	series = table_value(&list->last,
			     table_add(&list->last, &reading->series, sizeof(reading->series), added));
	series->bucket_count = reading->bucket_count;
	if (reading->bucket_count)
		series->buckets = memory_zeroed(reading->bucket_count * sizeof(*series->buckets));
	list->bytes += sizeof(*series) + SERIES_OVERHEAD + reading->bucket_count * sizeof(*series->buckets);
	return series;
}

bool series_read(struct series_list *list, struct series_reading *reading, uint64_t *buckets)
{
	bool added = false, counts;
	struct series *series = series_get(list, reading, &added), before;

	list->first_ts = list->first_ts ?: reading->ts;
	if (!series || series->bucket_count != reading->bucket_count) {
		list->unknown += !reading->retired;
		return false;
	}
	counts = !reading->retired && reading->count >= series->count &&
		 (!added || series_is_new(list, reading));
	list->unknown +=
		added && !counts && list->origin == SERIES_FROM_MIDWAY && (reading->count || reading->sum);
	for (uint32_t i = 0; i < reading->bucket_count; i++) {
		uint64_t total = buckets[i];

		buckets[i] -= MIN(total, series->buckets[i]);
		series->buckets[i] = total;
	}
	before = *series;
	series->count = reading->count;
	series->sum = reading->sum;
	reading->count -= before.count;
	reading->sum -= before.sum;
	return counts;
}

void series_forget(struct series_list *list)
{
	for (uint32_t id = 1; id <= list->last.count; id++)
		free(((struct series *)table_value(&list->last, id))->buckets);
	table_release(&list->last);
	list->bytes = list->first_ts = 0;
}
