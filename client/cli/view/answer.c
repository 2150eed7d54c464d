#include "client/cli/view/answer.h"

#include "client/cli/view/amount.h"
#include "client/cli/view/table.h"
#include "client/lib/containers.h"
#include "client/lib/read/times.h"
#include "client/query/answer/calendar.h"
#include "client/query/answer/question.h"
#include "proto/util/array.h"
#include "proto/util/json_get.h"
#include "proto/util/moment.h"
#include "proto/util/text.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <sys/param.h>
#include <time.h>

#define HELD_MAX 2000
#define COLUMNS_MAX 24
#define GUTTER 2
#define PAGE_WIDTH 80 /* for bars, where there is no terminal */
#define KEY_WIDTH_MIN 8
#define KEY_PADDING_MAX 60
#define BAR_MAX 50
#define HISTOGRAMS_SHOWN 5
#define CUT_MARK "..."

enum column_kind {
	COLUMN_TIME,
	COLUMN_COUNT,
	COLUMN_AMOUNT,
	COLUMN_SOURCE, /* what a row counts, where that is not samples */
	COLUMN_KEY,
};

struct answer_column {
	enum column_kind kind;
	char *key, *title;
	bool is_time;
	size_t width; /* 0 while it is hidden */
};

struct answer_view {
	struct answer_layout layout;
	struct answer_column columns[COLUMNS_MAX];
	size_t column_count, first_key;
	struct json_object *held;
	char *section;		 /* without --every: the source of the rows so far */
	struct json_object *top; /* the section's first rows, whose histograms follow it */
	bool headed, printed, has_gaps;
	double step;	   /* what one mark of a bar stands for */
	int64_t last_time; /* of the last row */
	bool has_time;
	int day;      /* the last that was named */
	char *losses; /* for the last line */
};

static void column_add(struct answer_view *view, enum column_kind kind, struct text key, bool is_time)
{
	struct answer_column *column = &view->columns[view->column_count++];

	*column = (struct answer_column){ kind, memory_format("%.*s", (int)key.size, key.at), NULL, is_time };
	column->title = memory_format("%s", column->key);
	for (char *at = column->title; *at; at++)
		*at = (char)toupper((unsigned char)*at);
}

struct answer_view *answer_view_new(const struct answer_layout *layout)
{
	static const char *const measures[] = { "p50", "p90", "p99", "max" };
	struct answer_view *view = memory_zeroed(sizeof(*view));

	view->layout = *layout;
	view->held = memory_check(json_object_new_array());
	view->top = memory_check(json_object_new_array());
	if (layout->every)
		column_add(view, COLUMN_TIME, text_of("time"), false);
	column_add(view, COLUMN_COUNT, text_of("count"), false);
	if (layout->sum)
		column_add(view, COLUMN_AMOUNT, text_of("sum"), amount_is_time(layout->sum));
	for (size_t i = 0; layout->hist && i < ARRAY_LENGTH(measures); i++)
		column_add(view, COLUMN_AMOUNT, text_of(measures[i]), amount_is_time(layout->hist));
	if (layout->every)
		column_add(view, COLUMN_SOURCE, text_of("of"), false);
	view->first_key = view->column_count;
	for (const char *at = layout->by;
	     at && *(at += strspn(at, QUESTION_SEPARATORS)) && view->column_count < COLUMNS_MAX;) {
		size_t size = strcspn(at, QUESTION_SEPARATORS);

		column_add(view, COLUMN_KEY, (struct text){ at, size }, false);
		at += size;
	}
	return view;
}

void answer_view_free(struct answer_view *view)
{
	if (!view)
		return;
	for (size_t i = 0; i < view->column_count; i++) {
		free(view->columns[i].key);
		free(view->columns[i].title);
	}
	json_object_put(view->held);
	json_object_put(view->top);
	free(view->section);
	free(view->losses);
	free(view);
}

static struct tm local_time(int64_t moment)
{
	time_t seconds = moment / (int64_t)NS_PER_SECOND;
	struct tm parts = { 0 };

	localtime_r(&seconds, &parts);
	return parts;
}

static void moment_print(FILE *out, const struct answer_view *view, int64_t moment)
{
	struct tm parts = local_time(moment);

	fprintf(out, "%02d:%02d:%02d", parts.tm_hour, parts.tm_min, parts.tm_sec);
	if (view->layout.every % NS_PER_SECOND)
		fprintf(out, ".%03d", (int)((uint64_t)moment % NS_PER_SECOND / NS_PER_MS));
}

static const char *source_of(struct json_object *row)
{
	return member(row, "name") ? member_string(row, "name") : member(row, "of") ? "spans" : "";
}

static void key_print(FILE *out, struct json_object *row, const char *key)
{
	struct json_object *value = member(member(row, "names"), key) ?: member(member(row, "by"), key);

	if (!value)
		fputc('-', out);
	else if (json_object_is_type(value, json_type_boolean))
		fputs(json_object_get_string(value), out);
	else if (json_object_is_type(value, json_type_string) && !json_object_get_string_len(value))
		fputs("\"\"", out);
	else if (!json_object_is_type(value, json_type_array))
		cell_print(out, value, CELL_TEXT, SIZE_MAX);
	for (size_t i = 0; i < array_length(value); i++) {
		fputs(i ? " " : "", out);
		cell_print(out, json_object_array_get_idx(value, i), CELL_TEXT, SIZE_MAX);
	}
}

/* The text is safe for a terminal. A NULL row is that of the titles. The caller frees the result. */
static char *cell_text(const struct answer_view *view, struct json_object *row, size_t index)
{
	const struct answer_column *column = &view->columns[index];
	struct json_object *value = member(row, column->key);
	char *text = NULL;
	size_t size;
	int64_t moment;
	FILE *out = memory_check(open_memstream(&text, &size));

	if (!row)
		cell_print_padded(out, column->title, 0);
	else if (column->kind == COLUMN_TIME && member_time(row, "time", &moment))
		moment_print(out, view, moment);
	else if (column->kind == COLUMN_TIME)
		fprintf(out, "%.3f", (double)member_unsigned(row, "ts") / NS_PER_SECOND);
	else if (column->kind == COLUMN_SOURCE)
		cell_print_padded(out, source_of(row), 0);
	else if (column->kind == COLUMN_KEY && member_bool(row, "overflow"))
		fputs(index == view->first_key ? "(other keys)" : "", out);
	else if (column->kind == COLUMN_KEY)
		key_print(out, row, column->key);
	else if (!value && json_object_object_get_ex(row, column->key, NULL))
		fputs("beyond", out);
	else
		fputs(amount_text(value, column->is_time).text, out);
	fclose(out);
	return memory_check(text);
}

static size_t text_width(const char *text)
{
	return text_print(NULL, text, strlen(text), SIZE_MAX);
}

/* Cuts the middle out of a text that is too wide, since paths and commands differ at both ends. */
static size_t cut_print(FILE *out, const char *text, size_t width)
{
	size_t size = strlen(text), tail = size, used;

	if (text_width(text) <= width)
		return text_print(out, text, size, SIZE_MAX);
	used = text_print(out, text, size, (width - strlen(CUT_MARK)) / 3);
	used += text_print(out, CUT_MARK, strlen(CUT_MARK), SIZE_MAX);
	for (size_t at = size; at-- > 0;) {
		if ((text[at] & 0xc0) == 0x80)
			continue;
		if (used + text_width(text + at) > width)
			break;
		tail = at;
	}
	return used + text_print(out, text + tail, size - tail, SIZE_MAX);
}

static size_t table_width(const struct answer_view *view)
{
	size_t width = 0;

	for (size_t i = 0; i < view->column_count; i++)
		width += view->columns[i].width ? view->columns[i].width + GUTTER : 0;
	return width - GUTTER;
}

static size_t page_width(const struct answer_view *view)
{
	return view->layout.columns ?: PAGE_WIDTH;
}

/* The course over time has bars, where an interval has one row. */
static size_t bar_room(const struct answer_view *view)
{
	size_t used = table_width(view) + GUTTER;

	return view->layout.every && !view->layout.by && page_width(view) > used
		       ? MIN(page_width(view) - used, BAR_MAX)
		       : 0;
}

static double bar_amount(const struct answer_view *view, struct json_object *row)
{
	return json_object_get_double(member(row, view->layout.sum ? "sum" : "count"));
}

/* Takes from the widest column of text until the table fits. */
static void columns_fit(struct answer_view *view)
{
	while (view->layout.columns && table_width(view) > view->layout.columns) {
		struct answer_column *widest = NULL;

		for (size_t i = 0; i < view->column_count; i++)
			if (view->columns[i].kind >= COLUMN_SOURCE &&
			    view->columns[i].width > (widest ? widest->width : KEY_WIDTH_MIN))
				widest = &view->columns[i];
		if (!widest)
			return;
		widest->width--;
	}
}

/* Sizes columns and bars for the held rows. The titles come again when that changes anything. */
static void columns_size(struct answer_view *view)
{
	size_t before[COLUMNS_MAX] = { 0 };
	double highest = 0, step = view->step ?: 1;

	for (size_t i = 0; i < view->column_count; i++)
		before[i] = view->columns[i].width;
	for (size_t at = 0; at < array_length(view->held); at++) {
		struct json_object *row = json_object_array_get_idx(view->held, at);

		if (strcmp(member_string(row, "type"), "row") != 0)
			continue;
		highest = MAX(highest, bar_amount(view, row));
		for (size_t i = 0; i < view->column_count; i++) {
			struct answer_column *column = &view->columns[i];
			char *text = cell_text(view, row, i);
			size_t width = *text ? MAX(text_width(text), text_width(column->title)) : 0;

			column->width =
				MAX(column->width, MIN(width, view->layout.columns ?: KEY_PADDING_MAX));
			free(text);
		}
	}
	columns_fit(view);
	while (bar_room(view) && highest > step * (double)bar_room(view))
		step *= step / pow(10, floor(log10(step) + 0.01)) == 2 ? 2.5 : 2;
	for (size_t i = 0; i < view->column_count; i++)
		if (before[i] != view->columns[i].width && view->layout.every)
			view->headed = false;
	view->headed &= step == view->step;
	view->step = step;
}

static void bar_print(const struct answer_view *view, FILE *out, struct json_object *row, size_t owed)
{
	struct json_object *step;

	for (size_t i = 0; row && i < bar_room(view) && (double)i * view->step < bar_amount(view, row); i++)
		fprintf(out, "%*s#", i ? 0 : (int)owed, "");
	if (row || bar_room(view) < sizeof("# = 1,000,000"))
		return;
	step = json_object_new_uint64(view->step < 0x1p64 ? (uint64_t)view->step : UINT64_MAX);
	fprintf(out, "%*s# = %s", (int)owed, "", amount_text(step, amount_is_time(view->layout.sum)).text);
	json_object_put(step);
}

/* Padding is written only when more follows it, so that no row ends in spaces. */
static void row_print(const struct answer_view *view, FILE *out, struct json_object *row, bool with_time)
{
	size_t owed = 0;

	for (size_t i = 0; i < view->column_count; i++) {
		const struct answer_column *column = &view->columns[i];
		bool right = column->kind == COLUMN_COUNT || column->kind == COLUMN_AMOUNT;
		char *text;
		size_t used = 0;

		if (!column->width)
			continue;
		text = cell_text(view, row, i);
		if (right)
			used = column->width - MIN(text_width(text), column->width);
		if (*text && (with_time || column->kind != COLUMN_TIME)) {
			fprintf(out, "%*s", (int)(owed + used), "");
			used += cut_print(out, text,
					  view->layout.columns && column->kind >= COLUMN_SOURCE
						  ? column->width
						  : SIZE_MAX);
			owed = 0;
		}
		owed += column->width - MIN(used, column->width) + GUTTER;
		free(text);
	}
	bar_print(view, out, row, owed);
	fputc('\n', out);
}

/* Names each new day, and the intervals that have no row. False if the last row had the same time. */
static bool time_pass(struct answer_view *view, FILE *out, struct json_object *line)
{
	int64_t moment, end;
	struct tm parts;

	if (!member_time(line, "time", &moment))
		return true;
	if (view->has_time && moment == view->last_time)
		return false;
	end = view->has_time && view->layout.every
		      ? calendar_end(view->last_time, (int64_t)view->layout.every, false)
		      : moment;
	if (moment > end) {
		fputs("--- no lines from ", out);
		moment_print(out, view, end);
		fputs(" to ", out);
		moment_print(out, view, moment);
		fputc('\n', out);
	}
	parts = local_time(moment);
	if (!view->day) {
		struct tm today = local_time(moment_now());

		view->day = today.tm_year * 400 + today.tm_yday;
	}
	if (view->day != parts.tm_year * 400 + parts.tm_yday)
		fprintf(out, "--- %d-%02d-%02d\n", parts.tm_year + 1900, parts.tm_mon + 1, parts.tm_mday);
	view->day = parts.tm_year * 400 + parts.tm_yday;
	view->last_time = moment;
	view->has_time = true;
	return true;
}

void answer_gap_print(FILE *out, struct json_object *line)
{
	const char *where = member_string(line, "where");
	int64_t since, until;
	bool has_since = member_time(line, "since", &since), has_until = member_time(line, "until", &until);

	fputs("--- not on record:", out);
	if (has_since)
		fprintf(out, " %s %s", has_until ? "from" : "after", moment_local_text(since).text);
	/* Times are shown in whole seconds, so both ends of a shorter gap might look the same. */
	if (has_since && has_until && (uint64_t)until - (uint64_t)since < NS_PER_SECOND)
		fprintf(out, " for %s", duration_text((uint64_t)until - (uint64_t)since).text);
	else if (has_until)
		fprintf(out, " %s %s", has_since ? "to" : "before", moment_local_text(until).text);
	if (strcmp(where, "unrecorded") != 0) {
		fputs(" (", out);
		cell_print_padded(out, where, 0);
		fputc(')', out);
	}
	fputc('\n', out);
}

static char *loss_text(struct json_object *line)
{
	const char *name = member_string(line, member(line, "name") ? "name" : "event");
	const char *group = member_string(line, member(line, "unit") ? "unit" : "cgroup");

	return memory_format("%s%s%s%s%s: %s%s", member_string(line, "where"), *name ? " " : "", name,
			     *group ? " of " : "", group, member_bool(line, "uncounted") ? "at least " : "",
			     member(line, "count") ? amount_text(member(line, "count"), false).text
						   : "an unknown number");
}

static void interval_loss_print(struct answer_view *view, FILE *out, struct json_object *line)
{
	char *text = loss_text(line);
	int64_t moment;

	time_pass(view, out, line);
	fputs("--- lost ", out);
	if (member_time(line, "time", &moment)) {
		fputs("in the interval of ", out);
		moment_print(out, view, moment);
		fputc(' ', out);
	}
	fputc('(', out);
	cell_print_padded(out, text, 0);
	fputs(")\n", out);
	free(text);
}

void answer_view_flush(struct answer_view *view, FILE *out)
{
	if (!array_length(view->held))
		return;
	columns_size(view);
	for (size_t i = 0; i < array_length(view->held); i++) {
		struct json_object *line = json_object_array_get_idx(view->held, i);
		const char *type = member_string(line, "type");

		if (strcmp(type, "gap") == 0) {
			answer_gap_print(out, line);
			view->has_time = false;
		} else if (strcmp(type, "lost") == 0) {
			interval_loss_print(view, out, line);
		} else {
			if (!view->headed)
				row_print(view, out, NULL, true);
			view->headed = true;
			row_print(view, out, line, time_pass(view, out, line));
		}
	}
	view->printed = true;
	json_object_array_del_idx(view->held, 0, array_length(view->held));
}

static void histogram_print(const struct answer_view *view, FILE *out, struct json_object *row)
{
	char *title = memory_format("%s", view->layout.hist);

	for (size_t i = view->first_key; i < view->column_count; i++) {
		char *text = cell_text(view, row, i);

		memory_append(&title, memory_format("%s%s", i == view->first_key ? " of " : " ", text));
		free(text);
	}
	fputc('\n', out);
	cut_print(out, title, view->layout.columns > KEY_WIDTH_MIN ? view->layout.columns - 1 : SIZE_MAX);
	fputs(":\n", out);
	amount_bars_print(out, row, amount_is_time(view->layout.hist), page_width(view));
	free(title);
}

static void section_end(struct answer_view *view, FILE *out)
{
	answer_view_flush(view, out);
	for (size_t i = 0; i < array_length(view->top); i++)
		histogram_print(view, out, json_object_array_get_idx(view->top, i));
	if (array_length(view->top))
		json_object_array_del_idx(view->top, 0, array_length(view->top));
}

static void section_begin(struct answer_view *view, FILE *out, struct json_object *row)
{
	section_end(view, out);
	free(view->section);
	view->section = memory_format("%s", source_of(row));
	view->headed = false;
	for (size_t i = 0; i < view->column_count; i++)
		view->columns[i].width = 0;
	if (!*view->section)
		return;
	fputs(view->printed ? "\n--- " : "--- ", out);
	cell_print_padded(out, view->section, 0);
	fputs(member(row, "name") && view->layout.hist ? " (percentiles are upper bounds)\n" : "\n", out);
}

static void count_print(FILE *out, struct json_object *line, const char *key, const char *thing,
			const char *after)
{
	fprintf(out, "%s %s%s%s", amount_text(member(line, key), false).text, thing,
		member_unsigned(line, key) == 1 ? "" : "s", after);
}

static void end_print(struct answer_view *view, FILE *out, struct json_object *line)
{
	bool only_metrics = view->section && *view->section && !member_unsigned(line, "samples");

	section_end(view, out);
	if (member(line, "unknown_increases")) {
		fputs("--- not counted: what ", out);
		count_print(out, line, "unknown_increases", "metric line",
			    " added, for want of an earlier total\n");
	}
	fputs(view->printed ? "\n" : "", out);
	if (member_unsigned(line, "samples") || !(member(line, "spans") || only_metrics))
		count_print(out, line, "samples", "sample", ", ");
	if (member(line, "spans"))
		count_print(out, line, "spans", "span", ", ");
	if (member(line, "sum"))
		fprintf(out, "sum %s, ",
			amount_text(member(line, "sum"), amount_is_time(view->layout.sum)).text);
	if (member(line, "omitted_rows"))
		count_print(out, line, "omitted_rows", "more row", ", ");
	fputs(amount_lost(amount_text(member(line, "lost"), false).text, member(line, "uncounted")).text,
	      out);
	if (view->losses) {
		cell_print_padded(out, view->losses, 0);
		fputc(')', out);
	}
	fputs(view->has_gaps ? "; not all of the time is on record\n" : "\n", out);
}

void answer_view_print(struct answer_view *view, FILE *out, struct json_object *line)
{
	const char *type = member_string(line, "type");
	bool is_row = strcmp(type, "row") == 0, is_gap = strcmp(type, "gap") == 0,
	     is_loss = strcmp(type, "lost") == 0;

	if (strcmp(type, "end") == 0)
		end_print(view, out, line);
	if (is_loss && !view->layout.every) {
		char *text = loss_text(line);

		memory_append(&view->losses, memory_format("%s%s", view->losses ? ", " : " (", text));
		free(text);
		return;
	}
	if (!is_row && !is_gap && !is_loss)
		return;
	view->has_gaps |= is_gap;
	if (is_gap && !view->layout.every)
		section_end(view, out);
	if (is_row && !view->layout.every) {
		if (!view->section || strcmp(view->section, source_of(line)) != 0)
			section_begin(view, out, line);
		if (member(line, "buckets") &&
		    array_length(view->top) < (view->layout.has_top ? HELD_MAX : HISTOGRAMS_SHOWN))
			json_object_array_add(view->top, json_object_get(line));
	}
	json_object_array_add(view->held, json_object_get(line));
	if (array_length(view->held) >= HELD_MAX)
		answer_view_flush(view, out);
}
