#include "client/query/answer/group.h"

#include "client/lib/escape.h"
#include "proto/util/array.h"
#include "proto/util/moment.h"

#include <inttypes.h>
#include <sys/param.h>

#define EXACT_MAX ((INT64_C(1) << 53) - 1)

static const unsigned percents[] = { 50, 90, 99 };

struct key_parts key_split(struct text key)
{
	struct key_parts parts = { .values = { key.at + sizeof(parts.head), key.size - sizeof(parts.head) } };

	memcpy(&parts.head, key.at, sizeof(parts.head));
	if (parts.head.kind == GROUP_METRIC) {
		parts.metric = piece_take(&parts.values).text;
		parts.bounds = piece_take(&parts.values).text;
	}
	return parts;
}

size_t group_add(struct group *into, const struct group *from)
{
	size_t grown = 0;

	if (from->measured) {
		into->min = into->measured ? MIN(into->min, from->min) : from->min;
		into->max = into->measured ? MAX(into->max, from->max) : from->max;
	}
	into->count += from->count;
	into->measured += from->measured;
	into->sum += from->sum;
	for (uint32_t i = 0; i < from->histogram.size; i++)
		if (from->histogram.counts[i])
			grown += histogram_add(&into->histogram, from->histogram.first + (int)i,
					       from->histogram.counts[i]);
	return grown;
}

void group_share_names(struct group *into, const struct group *from)
{
	struct text ours = { into->names, into->names_size }, theirs = { from->names, from->names_size };

	into->named &= from->named;
	for (unsigned i = 0; into->named >> i; i++)
		if (!text_equal(piece_take(&ours).text, piece_take(&theirs).text))
			into->named &= ~(1U << i);
}

void groups_release(struct table *groups)
{
	for (uint32_t id = 1; id <= groups->count; id++) {
		struct group *group = table_value(groups, id);

		free(group->histogram.counts);
		free(group->names);
	}
	table_release(groups);
}

static void wide_write(FILE *out, wide_int value)
{
	unsigned __int128 size = value < 0 ? -(unsigned __int128)value : (unsigned __int128)value;
	const char *quote = size > EXACT_MAX ? "\"" : "";
	char digits[48], *at = digits + sizeof(digits);

	*--at = '\0';
	do
		*--at = (char)('0' + size % 10);
	while (size /= 10);
	fprintf(out, "%s%s%s%s", quote, value < 0 ? "-" : "", at, quote);
}

void integer_write(FILE *out, const char *name, wide_int value)
{
	fprintf(out, ",\"%s\":", name);
	wide_write(out, value);
}

void start_write(FILE *out, struct key_head head)
{
	if (head.no_clock)
		fprintf(out, ",\"ts\":%" PRId64, head.start);
	else
		fprintf(out, ",\"time\":\"%s\"", moment_text(head.start).text);
}

static void string_write(FILE *out, struct text text)
{
	fputc('"', out);
	escape_json(out, text);
	fputc('"', out);
}

/* The pieces whose bit is in `wanted`, under the names that were typed for --by. */
static void pieces_write(FILE *out, const struct question *question, const char *name, struct text pieces,
			 uint32_t wanted)
{
	const char *separator = "";

	fprintf(out, ",\"%s\":{", name);
	for (size_t i = 0; pieces.size; i++) {
		struct piece piece = piece_take(&pieces);

		if (piece.form == PIECE_ABSENT || !(wanted >> i & 1))
			continue;
		fputs(separator, out);
		string_write(out, text_of(question->by[i].typed));
		fputc(':', out);
		if (piece.form == PIECE_STRING)
			string_write(out, piece.text);
		else
			fwrite(piece.text.at, 1, piece.text.size, out);
		separator = ",";
	}
	fputc('}', out);
}

/* The signed number of binary digits, which is the same for all that a bucket holds. */
static int bucket_power(int bucket)
{
	uint64_t size = (uint64_t)histogram_middle(abs(bucket));
	int digits = size ? 64 - __builtin_clzll(size) : 0;

	return bucket < 0 ? -digits : digits;
}

static void powers_write(FILE *out, const struct histogram *histogram)
{
	const char *separator = "";

	fputs(",\"buckets\":[", out);
	for (uint32_t i = 0; i < histogram->size;) {
		int power = bucket_power(histogram->first + (int)i);
		wide_int near = ((wide_int)1 << abs(power)) / 2, far = ((wide_int)1 << abs(power)) - 1;
		uint64_t count = 0;

		while (i < histogram->size && bucket_power(histogram->first + (int)i) == power)
			count += histogram->counts[i++];
		if (!count)
			continue;
		fprintf(out, "%s[", separator);
		wide_write(out, power < 0 ? -far : near);
		fputc(',', out);
		wide_write(out, power < 0 ? -near : far);
		fprintf(out, ",%" PRIu64 "]", count);
		separator = ",";
	}
	fputc(']', out);
}

static void distribution_write(FILE *out, const struct group *group)
{
	integer_write(out, "min", group->min);
	for (size_t i = 0; i < ARRAY_LENGTH(percents); i++) {
		wide_int middle = histogram_middle(
			histogram_percentile(&group->histogram, group->measured, percents[i]));

		fprintf(out, ",\"p%u\":", percents[i]);
		wide_write(out, MIN(MAX(middle, group->min), group->max));
	}
	integer_write(out, "max", group->max);
	powers_write(out, &group->histogram);
}

/* The upper bound of a metric's bucket as JSON. The last bucket has none. Nor has the index -1, which callers
 * use for the lower bound of the first. */
static struct text bound_find(struct text bounds, int bucket)
{
	const char *at = bounds.at, *end = at + bounds.size;

	for (const char *comma; (comma = memchr(at, ',', (size_t)(end - at))); at = comma + 1)
		if (bucket-- == 0)
			return (struct text){ at, (size_t)(comma - at) };
	return text_of("null");
}

static void metric_distribution_write(FILE *out, struct text bounds, const struct group *group)
{
	const struct histogram *histogram = &group->histogram;
	const char *separator = "";

	for (size_t i = 0; i < ARRAY_LENGTH(percents); i++) {
		struct text bound =
			bound_find(bounds, histogram_percentile(histogram, group->measured, percents[i]));

		fprintf(out, ",\"p%u\":%.*s", percents[i], (int)bound.size, bound.at);
	}
	fputs(",\"buckets\":[", out);
	for (uint32_t i = 0; i < histogram->size; i++) {
		struct text low = bound_find(bounds, histogram->first + (int)i - 1),
			    high = bound_find(bounds, histogram->first + (int)i);

		if (!histogram->counts[i])
			continue;
		fprintf(out, "%s[%.*s,%.*s,%" PRIu64 "]", separator, (int)low.size, low.at, (int)high.size,
			high.at, histogram->counts[i]);
		separator = ",";
	}
	fputc(']', out);
}

void group_write(FILE *out, const struct question *question, struct text key, const struct group *group)
{
	struct key_parts parts = key_split(key);

	fputs("{\"type\":\"row\"", out);
	if (question->every)
		start_write(out, parts.head);
	if (parts.head.kind == GROUP_SPANS)
		fputs(",\"of\":\"span\"", out);
	if (parts.head.kind == GROUP_METRIC) {
		fputs(",\"of\":\"metric\",\"name\":", out);
		string_write(out, parts.metric);
	}
	pieces_write(out, question, "by", parts.values, UINT32_MAX);
	if (group->named)
		pieces_write(out, question, "names", (struct text){ group->names, group->names_size },
			     group->named);
	if (parts.head.overflow)
		fputs(",\"overflow\":true", out);
	if (group->count || parts.head.kind != GROUP_METRIC)
		integer_write(out, "count", group->count);
	if (question->sum.typed)
		integer_write(out, "sum", group->sum);
	if (question->hist.typed && group->measured != group->count)
		integer_write(out, "measured", group->measured);
	if (group->measured && parts.head.kind == GROUP_METRIC)
		metric_distribution_write(out, parts.bounds, group);
	else if (group->measured)
		distribution_write(out, group);
}
