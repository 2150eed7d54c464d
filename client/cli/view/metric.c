#include "client/cli/view/metric.h"

#include "client/cli/view/table.h"
#include "proto/util/json_get.h"
#include "proto/util/quantity.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <sys/param.h>

#define BAR_INDENT 26
#define BAR_MAX 50

static struct quantity_text amount_text(struct json_object *line, double amount)
{
	const char *unit = member_string(line, "unit");
	struct quantity_text result;

	if (amount >= 0 && amount < 1e10 && strcmp(unit, "seconds") == 0)
		return duration_text((uint64_t)llround(amount * NS_PER_SECOND));
	if (amount >= 0 && amount < 1e19 && strcmp(unit, "bytes") == 0)
		return size_text((uint64_t)amount);
	snprintf(result.text, sizeof(result.text), amount == floor(amount) ? "%.15g" : "%.4g", amount);
	return result;
}

static void labels_print(FILE *out, struct json_object *line)
{
	struct json_object *labels = member(line, "labels");

	if (!json_object_is_type(labels, json_type_object))
		return;
	json_object_object_foreach(labels, key, value)
	{
		fputc(' ', out);
		cell_print_padded(out, key, 0);
		fputc('=', out);
		cell_print(out, value, CELL_TEXT, SIZE_MAX);
	}
}

static void series_print(FILE *out, struct json_object *line)
{
	cell_print(out, member(line, "name"), CELL_TEXT, SIZE_MAX);
	labels_print(out, line);
}

static struct json_object *bucket_part(struct json_object *buckets, size_t index, size_t part)
{
	struct json_object *bucket = json_object_array_get_idx(buckets, index);

	return array_length(bucket) == 2 ? json_object_array_get_idx(bucket, part) : NULL;
}

static uint64_t bucket_count(struct json_object *buckets, size_t index)
{
	return json_object_get_uint64(bucket_part(buckets, index, 1));
}

/* The last bucket has no upper bound, and is named by the bound before it. */
static bool bucket_is_unbounded(struct json_object *buckets, size_t index)
{
	struct json_object *bound = bucket_part(buckets, index, 0);

	return index > 0 && json_object_is_type(bound, json_type_string) &&
	       strcmp(json_object_get_string(bound), "+Inf") == 0;
}

/* The empty buckets at both ends are left out. A bucket that holds anything gets some bar. */
static void buckets_print(FILE *out, struct json_object *line, size_t columns)
{
	struct json_object *buckets = member(line, "buckets");
	size_t first = 0, end = array_length(buckets),
	       room = columns > BAR_INDENT ? MIN(columns - BAR_INDENT, BAR_MAX) : 0;
	uint64_t highest = 1;

	while (first < end && !bucket_count(buckets, first))
		first++;
	while (end > first && !bucket_count(buckets, end - 1))
		end--;
	for (size_t i = first; i < end; i++)
		highest = MAX(highest, bucket_count(buckets, i));
	for (size_t i = first; i < end; i++) {
		bool unbounded = bucket_is_unbounded(buckets, i);
		double bound = json_object_get_double(bucket_part(buckets, i - unbounded, 0));
		size_t bar = (size_t)ceil((double)bucket_count(buckets, i) / (double)highest * (double)room);

		fprintf(out, "  %2s %9s %10" PRIu64 "%s",
			unbounded ? ">" : "<=", amount_text(line, bound).text, bucket_count(buckets, i),
			bar ? " " : "");
		while (bar--)
			fputc('#', out);
		fputc('\n', out);
	}
}

void metric_print(FILE *out, struct json_object *line, size_t columns)
{
	uint64_t count = member_unsigned(line, "count");

	if (!member(line, "buckets")) {
		fprintf(out, "%14s  ", amount_text(line, json_object_get_double(member(line, "value"))).text);
		series_print(out, line);
		fputc('\n', out);
		return;
	}
	series_print(out, line);
	fprintf(out, ": %" PRIu64 " in all", count);
	if (count)
		fprintf(out, ", mean %s",
			amount_text(line, json_object_get_double(member(line, "sum")) / (double)count).text);
	fputc('\n', out);
	buckets_print(out, line, columns);
}

void metric_print_titles(FILE *out, struct json_object *line)
{
	cell_print(out, member(line, "name"), CELL_TEXT, SIZE_MAX);
	fprintf(out, " (P50, P99 and MAX are upper bounds)\n%10s %9s %9s %9s %9s %9s\n", "COUNT", "SUM",
		"MEAN", "P50", "P99", "MAX");
}

/* Prints the bound of the first bucket up to which there are `percent` of the values. */
static void percentile_print(FILE *out, struct json_object *line, unsigned percent)
{
	struct json_object *buckets = member(line, "buckets");
	__uint128_t wanted = (__uint128_t)member_unsigned(line, "count") * percent, seen = 0;
	char text[sizeof(struct quantity_text) + 1] = "-";

	for (size_t i = 0; i < array_length(buckets) && seen < wanted; i++) {
		bool unbounded = bucket_is_unbounded(buckets, i);
		double bound = json_object_get_double(bucket_part(buckets, i - unbounded, 0));

		seen += (__uint128_t)bucket_count(buckets, i) * 100;
		snprintf(text, sizeof(text), "%s%s", unbounded ? ">" : "", amount_text(line, bound).text);
	}
	fprintf(out, " %9s", text);
}

void metric_print_row(FILE *out, struct json_object *line)
{
	uint64_t count = member_unsigned(line, "count");
	double sum = json_object_get_double(member(line, "sum"));

	fprintf(out, "%10" PRIu64 " %9s %9s", count, amount_text(line, sum).text,
		count ? amount_text(line, sum / (double)count).text : "-");
	percentile_print(out, line, 50);
	percentile_print(out, line, 99);
	percentile_print(out, line, 100);
	fputc(' ', out);
	labels_print(out, line);
	fputc('\n', out);
}
