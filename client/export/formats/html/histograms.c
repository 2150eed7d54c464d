#include "client/export/formats/html/histograms.h"

#include "client/export/formats/html/words.h"
#include "proto/util/hash.h"
#include "proto/util/quantity.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#define BUCKETS_MAX 1024
#define METRIC_NAME_MAX 128

void histograms_follow(struct histograms *histograms, const struct line *line)
{
	if (line->after_gap || line->seq == 1)
		series_forget(&histograms->series);
	if (line->seq == 1)
		histograms->series.origin = SERIES_FROM_START;
	else if (line->after_gap || (line->seq && !histograms->has_begun))
		histograms->series.origin = SERIES_FROM_MIDWAY;
	histograms->has_begun |= line->seq > 0;
}

bool line_is_histogram_of_durations(const struct line *line)
{
	return line->type == LINE_METRIC && text_is(line_string(line, "kind"), "histogram") &&
	       text_is(line->unit, "seconds");
}

/* In nanoseconds. The last bucket's is the string "+Inf". */
static double bound_read(const struct token *bound)
{
	bool is_number = bound->type == TOKEN_INTEGER || bound->type == TOKEN_REAL;
	double ns = is_number ? strtod(bound->text.at, NULL) * NS_PER_SECOND : INFINITY;

	return ns < 0x1p63 ? fmax(ns, 0) : INFINITY;
}

/* Returns 0 where there is no room. */
static uint32_t bucket_find(struct histograms *histograms, struct text name, double low, double high)
{
	char *key = memory_format("%.0f %.0f %.*s", low, high, (int)name.size, name.at ?: "");
	uint32_t id = histograms->buckets.count < BUCKETS_MAX
			      ? table_add_text(&histograms->buckets, text_of(key), NULL)
			      : table_find(&histograms->buckets, key, strlen(key));

	free(key);
	return id;
}

void histograms_add(struct histograms *histograms, const struct line *line, uint16_t bin)
{
	const struct token *labels = token_member(line->root, "labels"),
			   *buckets = token_member(line->root, "buckets");
	struct text name = text_beginning(line_string(line, "name"), METRIC_NAME_MAX);
	struct series_reading reading = { .ts = line->ts,
					  .count = (uint64_t)line_integer(line, "count", 0),
					  .retired = line_flag(line, "retired") };
	double bounds[METRIC_BUCKETS_MAX + 1] = { 0 };
	uint64_t counts[METRIC_BUCKETS_MAX];
	bool is_crowded = false;

	/* The series "idle" only takes over what retired ones had counted. */
	if (!labels || text_is(token_string(token_member(labels, "overflow")), "idle"))
		return;
	reading.series = hash_bytes(text_hash(name), labels->text.at, labels->text.size);
	token_for_each(bucket, buckets)
	{
		if (bucket->span != 3 || reading.bucket_count == METRIC_BUCKETS_MAX ||
		    !token_integer(bucket + 2, &counts[reading.bucket_count]))
			break;
		bounds[++reading.bucket_count] = bound_read(bucket + 1);
	}
	if (!series_read(&histograms->series, &reading, counts))
		return;
	for (uint32_t i = 0; i < reading.bucket_count; i++) {
		uint32_t id = counts[i] ? bucket_find(histograms, name, bounds[i], bounds[i + 1]) : 0;

		is_crowded |= counts[i] && !id;
		if (id)
			cells_add(&histograms->cells, id, (struct place){ UNIT_OTHERS, bin },
				  (struct weight){ counts[i], 0 });
	}
	histograms->crowded_out += is_crowded;
}

void histograms_write(const struct histograms *histograms, FILE *file, int64_t first_bin)
{
	fprintf(file, "{\"leftOut\":%" PRIu64 ",\"buckets\":",
		histograms->series.unknown + histograms->crowded_out);
	strings_write(file, &histograms->buckets);
	fputs(",\"cells\":", file);
	cells_write(&histograms->cells, file, first_bin);
	fputc('}', file);
}

void histograms_release(struct histograms *histograms)
{
	series_forget(&histograms->series);
	table_release(&histograms->buckets);
	cells_release(&histograms->cells);
}
