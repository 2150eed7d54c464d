#include "client/cli/view/top_counts.h"

#include "client/lib/stream_reader.h"
#include "proto/util/json_get.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define HALF_LIFE_SECONDS 3.0
#define COLD 0.2 /* samples per second */
#define NAME_SIZE_MAX 1024

struct top_counts {
	struct lh_table *views[TOP_VIEWS];
	bool has_samples[TOP_VIEWS], has_waits[TOP_VIEWS];
};

/* A value as it is written in the line. */
struct span {
	const char *text;
	size_t size;
};

#define SPAN(literal) ((struct span){ literal, sizeof(literal) - 1 })

static void entry_free(struct lh_entry *entry)
{
	struct top_counts_row *row = lh_entry_v(entry);

	json_object_put(row->line);
	free(row);
}

struct top_counts *top_counts_new(void)
{
	struct top_counts *counts = calloc(1, sizeof(*counts));

	for (int view = 0; counts && view < TOP_VIEWS; view++) {
		counts->views[view] = lh_kchar_table_new(256, entry_free);
		if (!counts->views[view]) {
			top_counts_free(counts);
			return NULL;
		}
	}
	return counts;
}

void top_counts_free(struct top_counts *counts)
{
	for (int view = 0; counts && view < TOP_VIEWS && counts->views[view]; view++)
		lh_table_free(counts->views[view]);
	free(counts);
}

/* Returns the comma, colon or closing bracket that follows the value or key at `at`, or `end`. */
static const char *value_skip(const char *at, const char *end)
{
	for (int depth = 0; at < end; at++) {
		if (*at == '"') {
			for (at++; at < end && *at != '"'; at++)
				at += *at == '\\';
			if (at >= end)
				break;
		} else if (*at == '{' || *at == '[') {
			depth++;
		} else if (*at == '}' || *at == ']') {
			if (depth-- == 0)
				return at;
		} else if (depth == 0 && (*at == ',' || *at == ':')) {
			return at;
		}
	}
	return end;
}

/* Finds the values of some keys in an object without spaces. json-c would take ten times as long, and fall
 * behind any busy tracepoint. */
static void members_find(struct span object, const struct span *keys, struct span *values, size_t count)
{
	const char *at = object.text, *end = at + object.size;

	while (at < end && (*at == '{' || *at == ',')) {
		const char *key = at + 1, *colon = value_skip(key, end);

		if (colon == end)
			return;
		at = value_skip(colon + 1, end);
		for (size_t i = 0; i < count; i++)
			if ((size_t)(colon - key) == keys[i].size &&
			    memcmp(key, keys[i].text, keys[i].size) == 0)
				values[i] = (struct span){ colon + 1, (size_t)(at - colon - 1) };
	}
}

static struct top_counts_row *row_get(struct lh_table *rows, const char *key)
{
	struct top_counts_row *row;
	void *found;

	if (lh_table_lookup_ex(rows, key, &found))
		return found;
	row = calloc(1, sizeof(*row) + strlen(key) + 1);
	if (!row)
		return NULL;
	memcpy(row->key, key, strlen(key) + 1);
	if (lh_table_insert(rows, row->key, row) == 0)
		return row;
	free(row);
	return NULL;
}

/* `duration` is empty for what is no wait. */
static void row_count(struct top_counts *counts, enum top_view view, struct span name, struct span detail,
		      struct span duration)
{
	struct lh_table *rows = counts->views[view];
	char key[2 * NAME_SIZE_MAX + 4] = "[", *at = key + 1;
	struct top_counts_row *row;

	/* Time spent waiting and time spent running make no sum. As in a flame graph, the samples win. */
	if (view == TOP_VIEW_SYMBOLS && duration.size && counts->has_samples[view])
		return;
	while (view == TOP_VIEW_SYMBOLS && !duration.size && !counts->has_samples[view] &&
	       lh_table_head(rows))
		lh_table_delete_entry(rows, lh_table_head(rows));
	if (!name.size || name.size > NAME_SIZE_MAX)
		name = SPAN("\"(unknown)\"");
	if (!detail.size || detail.size > NAME_SIZE_MAX)
		detail = SPAN("null");
	at = mempcpy(at, name.text, name.size);
	*at++ = ',';
	memcpy(mempcpy(at, detail.text, detail.size), "]", 2);
	if (lh_table_length(rows) >= TOP_COUNTS_ROWS_MAX && !lh_table_lookup_ex(rows, key, NULL))
		row = row_get(rows, "[\"(others)\",null]");
	else
		row = row_get(rows, key);
	if (row) {
		row->total++;
		row->unticked++;
		/* The line goes on behind the number. */
		row->unticked_ns += duration.size ? (double)strtoull(duration.text, NULL, 10) : 0;
	}
	counts->has_waits[view] |= duration.size != 0;
	counts->has_samples[view] |= duration.size == 0;
}

static bool span_begins(struct span span, struct span prefix)
{
	return span.size >= prefix.size && memcmp(span.text, prefix.text, prefix.size) == 0;
}

/* Finds the symbol and file of the leaf. All waits have the same leaf in the kernel, so theirs is the first
 * frame of the program, if they have one. */
static void leaf_find(struct span stack, bool is_wait, struct span leaf[2])
{
	const struct span keys[] = { SPAN("\"symbol\""), SPAN("\"dso\""), SPAN("\"ip\"") };
	const char *end = stack.text + stack.size;

	for (const char *at = stack.text + 1; at < end; at = value_skip(at, end) + 1) {
		struct span frame[3] = { 0 };
		bool in_kernel;

		members_find((struct span){ at, (size_t)(end - at) }, keys, frame, 3);
		/* A session may show the kernel's addresses as 0. */
		in_kernel = frame[2].size == strlen("\"0xffffffffffffffff\"") ||
			    span_begins(frame[2], SPAN("\"0x0\""));
		if (at == stack.text + 1 || !in_kernel)
			memcpy(leaf, frame, 2 * sizeof(*leaf));
		if (!is_wait || !in_kernel)
			return;
	}
}

static void sample_add(struct top_counts *counts, struct span line)
{
	enum {
		EVENT,
		NAME,
		PID,
		COMM,
		UNIT,
		CGROUP,
		STACK,
		DURATION,
		FIELDS,
		KEYS
	};
	const struct span keys[KEYS] = { SPAN("\"event\""), SPAN("\"name\""),	  SPAN("\"pid\""),
					 SPAN("\"comm\""),  SPAN("\"unit\""),	  SPAN("\"cgroup\""),
					 SPAN("\"stack\""), SPAN("\"duration\""), SPAN("\"fields\"") };
	const struct span none = { 0 };
	struct span values[KEYS] = { 0 }, frame[2] = { 0 };

	members_find(line, keys, values, KEYS);
	row_count(counts, TOP_VIEW_EVENTS, values[values[EVENT].size ? EVENT : NAME], none, values[DURATION]);
	row_count(counts, TOP_VIEW_TASKS, values[COMM], values[PID], values[DURATION]);
	row_count(counts, TOP_VIEW_UNITS, values[values[UNIT].size ? UNIT : CGROUP], none, values[DURATION]);
	if (!values[STACK].size)
		return;
	if (span_begins(values[EVENT], SPAN("\"syscall:"))) {
		values[DURATION] = SPAN("0");
		/* The duration of `syscall:exited` is a process's age. */
		if (!span_begins(values[EVENT], SPAN("\"syscall:exited\"")))
			members_find(values[FIELDS], &keys[DURATION], &values[DURATION], 1);
	}
	leaf_find(values[STACK], values[DURATION].size, frame);
	row_count(counts, TOP_VIEW_SYMBOLS, frame[0], frame[1], values[DURATION]);
}

/* These rows need no limit: the daemon limits the live series, and a retired one is deleted here. */
void top_counts_add_metric(struct top_counts *counts, struct json_object *line)
{
	struct top_counts_row *row = NULL;
	char *key;

	if (line && asprintf(&key, "[%s,%s]", json_object_to_json_string(member(line, "name")),
			     json_object_to_json_string(member(line, "labels"))) >= 0) {
		if (member(line, "retired"))
			lh_table_delete(counts->views[TOP_VIEW_METRICS], key);
		else
			row = row_get(counts->views[TOP_VIEW_METRICS], key);
		free(key);
	}
	if (row) {
		json_object_put(row->line);
		row->line = json_object_get(line);
		row->weight = json_object_get_double(member(line, member(line, "count") ? "count" : "value"));
	}
}

void top_counts_add(struct top_counts *counts, const char *lines, size_t size)
{
	for (size_t length; size; lines += length, size -= length) {
		length = stream_line_size(lines, size);
		if (stream_line_is(lines, length, "sample") || stream_line_is(lines, length, "span")) {
			sample_add(counts, (struct span){ lines, length });
		} else if (stream_line_is(lines, length, "metric")) {
			struct json_object *line = json_parse_trusted(lines, length);

			top_counts_add_metric(counts, line);
			json_object_put(line);
		}
	}
}

void top_counts_tick(struct top_counts *counts, double seconds)
{
	double kept = exp2(-seconds / HALF_LIFE_SECONDS);

	for (int view = 0; view < TOP_VIEW_METRICS; view++) {
		struct lh_table *rows = counts->views[view];
		bool crowded = lh_table_length(rows) >= TOP_COUNTS_ROWS_MAX;

		for (struct lh_entry *entry = rows->head, *next; entry; entry = next) {
			struct top_counts_row *row = lh_entry_v(entry);

			next = entry->next;
			row->rate = (double)row->unticked / seconds;
			row->heat = row->heat * kept + row->rate * (1 - kept);
			row->waited = row->waited * kept + row->unticked_ns / seconds * (1 - kept);
			row->weight = top_counts_has_waits(counts, view) ? row->waited : row->heat;
			row->unticked = 0;
			row->unticked_ns = 0;
			if (crowded && row->rate == 0 && row->heat < COLD)
				lh_table_delete_entry(rows, entry);
		}
	}
}

static int row_compare(const void *left, const void *right)
{
	const struct top_counts_row *a = *(struct top_counts_row *const *)left,
				    *b = *(struct top_counts_row *const *)right;
	int order = strcmp(member_string(a->line, "name"), member_string(b->line, "name"));

	/* The values of two metrics cannot be compared. */
	if (order)
		return order;
	if (a->weight != b->weight)
		return a->weight < b->weight ? 1 : -1;
	return strcmp(a->key, b->key);
}

struct top_counts_row **top_counts_rows(const struct top_counts *counts, enum top_view view, size_t *count)
{
	struct top_counts_row **rows =
		calloc((size_t)lh_table_length(counts->views[view]) + 1, sizeof(*rows));

	*count = 0;
	if (!rows)
		return NULL;
	for (struct lh_entry *entry = counts->views[view]->head; entry; entry = entry->next)
		rows[(*count)++] = lh_entry_v(entry);
	qsort(rows, *count, sizeof(*rows), row_compare);
	return rows;
}

bool top_counts_has_waits(const struct top_counts *counts, enum top_view view)
{
	return counts->has_waits[view] && !counts->has_samples[view];
}

bool top_counts_has_rows(const struct top_counts *counts, enum top_view view)
{
	return lh_table_length(counts->views[view]) > 0;
}
