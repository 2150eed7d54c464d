#include "client/cli/view/table.h"

#include "client/lib/read/times.h"
#include "proto/util/json_get.h"
#include "proto/util/quantity.h"
#include "proto/util/text.h"

#include <ctype.h>
#include <string.h>
#include <sys/param.h>
#include <time.h>

#define COLUMNS_MAX 16
#define GUTTER 2
#define BRIEF_ITEMS_MAX 2
#define SOME_ITEMS 12

static size_t string_print(FILE *out, const char *text, size_t max_columns)
{
	return text_print(out, text, strlen(text), max_columns);
}

static size_t scalar_print(FILE *out, struct json_object *value, size_t max_columns)
{
	if (json_object_is_type(value, json_type_string))
		return text_print(out, json_object_get_string(value),
				  (size_t)json_object_get_string_len(value), max_columns);
	if (json_object_is_type(value, json_type_boolean))
		return string_print(out, json_object_get_boolean(value) ? "yes" : "", max_columns);
	return value ? string_print(out, json_object_get_string(value), max_columns) : 0;
}

static size_t time_print(FILE *out, struct json_object *value, size_t max_columns)
{
	struct tm parts = { 0 };
	char text[64];
	time_t seconds;
	int64_t time;

	if (!time_parse(text_of(json_object_get_string(value)), &time))
		return scalar_print(out, value, max_columns);
	seconds = time / (int64_t)NS_PER_SECOND;
	strftime(text, sizeof(text), "%Y-%m-%d %H:%M:%S", localtime_r(&seconds, &parts));
	return string_print(out, text, max_columns);
}

size_t cell_print(FILE *out, struct json_object *value, enum cell_format format, size_t max_columns)
{
	size_t count = array_length(value), used = 0;
	char more[48] = "";

	if (value && format == CELL_TIME)
		return time_print(out, value, max_columns);
	if (value && format == CELL_SIZE)
		return string_print(out, size_text(json_object_get_uint64(value)).text, max_columns);
	if (value && format == CELL_SECONDS)
		return string_print(
			out,
			json_object_get_uint64(value)
				? duration_text(json_object_get_uint64(value) * NS_PER_SECOND).text
				: "0 s",
			max_columns);
	if (!json_object_is_type(value, json_type_array))
		return scalar_print(out, value, max_columns);
	if (format == CELL_BRIEF && count > BRIEF_ITEMS_MAX) {
		snprintf(more, sizeof(more), " and %zu more", count - 1);
		count = 1;
	} else if (format == CELL_SOME && count > 2 * SOME_ITEMS) {
		snprintf(more, sizeof(more), " and %zu more (see --json)", count - SOME_ITEMS);
		count = SOME_ITEMS;
	}
	for (size_t i = 0; i < count; i++) {
		used += string_print(out, i ? ", " : "", max_columns - used);
		used += scalar_print(out, json_object_array_get_idx(value, i), max_columns - used);
	}
	return used + string_print(out, more, max_columns - used);
}

void cell_print_padded(FILE *out, const char *text, size_t width)
{
	size_t used = string_print(out, text, SIZE_MAX);

	fprintf(out, "%*s", used < width ? (int)(width - used) : 0, "");
}

static struct json_object *cell_value(struct json_object *row, const struct column *column)
{
	const char *dot = strchr(column->key, '.');
	char outer[32];

	if (!dot)
		return member(row, column->key);
	snprintf(outer, sizeof(outer), "%.*s", (int)(dot - column->key), column->key);
	return member(member(row, outer), dot + 1);
}

/* A NULL row is that of the titles. */
static size_t row_cell_print(FILE *out, struct json_object *row, const struct column *column)
{
	return row ? cell_print(out, cell_value(row, column), column->format, SIZE_MAX)
		   : string_print(out, column->title, SIZE_MAX);
}

/* Padding is written only when another cell follows it, so that no row ends in spaces. */
static void row_print(FILE *out, struct json_object *row, const struct column *columns, const size_t *widths)
{
	size_t owed = 0;

	for (size_t i = 0; i < COLUMNS_MAX && columns[i].title; i++) {
		size_t width = row_cell_print(NULL, row, &columns[i]);
		size_t before = columns[i].format >= CELL_NUMBER ? widths[i] - width : 0;

		if (width) {
			fprintf(out, "%*s", (int)(owed + before), "");
			row_cell_print(out, row, &columns[i]);
			owed = widths[i] - width - before + GUTTER;
		} else {
			owed += widths[i] + GUTTER;
		}
	}
	fputc('\n', out);
}

/* Prints nothing if the row has no value in these columns. */
static void overflow_print(FILE *out, struct json_object *row, const struct column *columns)
{
	bool first = true;

	for (const struct column *column = columns; column->title; column++) {
		if (!row_cell_print(NULL, row, column))
			continue;
		fputs("  ", out);
		for (const char *letter = column->title; *letter; letter++)
			fputc(tolower((unsigned char)*letter), out);
		fputs(": ", out);
		row_cell_print(out, row, column);
		first = false;
	}
	fputs(first ? "" : "\n", out);
}

static size_t cells_width(struct json_object *rows, const struct column *column)
{
	size_t widest = 0;

	for (size_t row = 0; row < array_length(rows); row++) {
		size_t width = row_cell_print(NULL, json_object_array_get_idx(rows, row), column);

		widest = MAX(widest, width);
	}
	return widest;
}

void table_print_fitted(FILE *out, struct json_object *rows, const struct column *columns,
			const char *if_empty, size_t width)
{
	struct column shown[COLUMNS_MAX + 1] = { 0 };
	size_t widths[COLUMNS_MAX] = { 0 }, count = 0, used = 0;

	if (!array_length(rows)) {
		fprintf(out, "%s\n", if_empty);
		return;
	}
	for (; count < COLUMNS_MAX && columns->title; columns++) {
		size_t cells = cells_width(rows, columns);

		if (width && !cells)
			continue;
		widths[count] = MAX(cells, strlen(columns->title));
		if (width && count && used + widths[count] > width)
			break;
		used += widths[count] + GUTTER;
		shown[count++] = *columns;
	}
	row_print(out, NULL, shown, widths);
	for (size_t row = 0; row < array_length(rows); row++) {
		row_print(out, json_object_array_get_idx(rows, row), shown, widths);
		overflow_print(out, json_object_array_get_idx(rows, row), columns);
	}
}

void table_print(FILE *out, struct json_object *rows, const struct column *columns, const char *if_empty)
{
	table_print_fitted(out, rows, columns, if_empty, 0);
}

void table_print_details(FILE *out, struct json_object *object, const struct column *columns)
{
	size_t width = 0;

	for (const struct column *column = columns; column->title; column++)
		width = MAX(width, strlen(column->title));
	for (const struct column *column = columns; column->title; column++) {
		if (!row_cell_print(NULL, object, column))
			continue;
		cell_print_padded(out, column->title, width + GUTTER);
		row_cell_print(out, object, column);
		fputc('\n', out);
	}
}
