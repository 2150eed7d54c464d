#include "client/cli/view/amount.h"

#include "proto/util/json_get.h"
#include "proto/util/text.h"

#include <math.h>
#include <stdlib.h>
#include <sys/param.h>

#define BAR_MAX 50
#define DIGITS_MAX 40
/* Empty buckets are drawn up to this many in a row, and more as "...". */
#define EMPTY_BUCKETS_MAX 3

bool amount_is_time(const char *name)
{
	return name && text_ends_with(name, "duration");
}

struct amount_text amount_text(struct json_object *number, bool is_time)
{
	const char *digits = json_object_get_string(number) ?: "";
	double value = json_object_get_double(number);
	struct amount_text result = { "-" };
	size_t size;
	char *at = result.text + (*digits == '-');

	if (!number)
		return result;
	digits += *digits == '-';
	size = strlen(digits);
	if (is_time && fabs(value) < 0x1p64) {
		snprintf(at, sizeof(result.text) - 1, "%s", duration_text((uint64_t)fabs(value)).text);
	} else if (size > DIGITS_MAX || strspn(digits, "0123456789") < size) {
		snprintf(result.text, sizeof(result.text), "%g", value);
	} else {
		for (size_t i = 0; i < size; i++) {
			if (i && (size - i) % 3 == 0)
				*at++ = ',';
			*at++ = digits[i];
		}
	}
	return result;
}

struct amount_text amount_lost(const char *count, bool has_gaps)
{
	struct amount_text result = { "some may be lost" };

	if (!has_gaps || strcmp(count, "0") != 0)
		snprintf(result.text, sizeof(result.text), "%s%.40s lost", has_gaps ? "at least " : "",
			 count);
	return result;
}

struct bars {
	FILE *out; /* NULL while measuring */
	bool is_time;
	int widths[3];
	double highest;
	size_t room;
};

static void bar_print(struct bars *bars, struct json_object *low, struct json_object *high,
		      struct json_object *count)
{
	struct amount_text texts[3] = { amount_text(low, bars->is_time), amount_text(high, bars->is_time),
					amount_text(count, false) };
	double amount = json_object_get_double(count);

	if (!low)
		texts[0].text[0] = '\0';
	if (!high)
		texts[1].text[0] = '\0';
	for (size_t i = 0; i < 3; i++)
		bars->widths[i] = MAX(bars->widths[i], (int)strlen(texts[i].text));
	bars->highest = MAX(bars->highest, amount);
	if (!bars->out)
		return;
	fprintf(bars->out, "  %*s .. %*s  %*s", bars->widths[0], texts[0].text, bars->widths[1],
		texts[1].text, bars->widths[2], texts[2].text);
	for (size_t i = 0; (double)i < amount / bars->highest * (double)bars->room; i++)
		fputs(i ? "#" : " #", bars->out);
	fputc('\n', bars->out);
}

/* The empty buckets between two that hold something: one for each power of two, or one for all. */
static void empties_print(struct bars *bars, struct json_object *before, struct json_object *after,
			  bool by_powers)
{
	double from = json_object_get_double(before) + by_powers, until = json_object_get_double(after);
	struct json_object *zero;

	if (from >= until)
		return;
	if (by_powers && (from < 1 || until > 0x1p62 || until / from > 1 << EMPTY_BUCKETS_MAX)) {
		if (bars->out)
			fprintf(bars->out, "  %*s ...\n", bars->widths[0], "");
		return;
	}
	zero = json_object_new_int(0);
	if (!by_powers)
		bar_print(bars, before, after, zero);
	for (int64_t low = by_powers ? (int64_t)from : 0; by_powers && (double)low < until; low *= 2) {
		struct json_object *first = json_object_new_int64(low),
				   *last = json_object_new_int64(2 * low - 1);

		bar_print(bars, first, last, zero);
		json_object_put(first);
		json_object_put(last);
	}
	json_object_put(zero);
}

static void buckets_print(struct bars *bars, struct json_object *row)
{
	struct json_object *buckets = member(row, "buckets"), *before = NULL;

	for (size_t i = 0; i < array_length(buckets); i++) {
		struct json_object *bucket = json_object_array_get_idx(buckets, i), *low;

		if (array_length(bucket) != 3)
			continue;
		low = json_object_array_get_idx(bucket, 0);
		if (before)
			empties_print(bars, before, low, !member(row, "name"));
		before = json_object_array_get_idx(bucket, 1);
		bar_print(bars, low, before, json_object_array_get_idx(bucket, 2));
	}
}

void amount_bars_print(FILE *out, struct json_object *row, bool is_time, size_t columns)
{
	struct bars bars = { .is_time = is_time, .highest = 1 };
	size_t used;

	buckets_print(&bars, row);
	used = (size_t)(bars.widths[0] + bars.widths[1] + bars.widths[2]) + sizeof("   ..    ");
	bars.room = columns > used ? MIN(columns - used, BAR_MAX) : 0;
	bars.out = out;
	buckets_print(&bars, row);
}
