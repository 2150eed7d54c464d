/* Aligned text from JSON values. Every string goes through `text_print`. */
#pragma once

#include <stdint.h>
#include <stdio.h>

struct json_object;

enum cell_format {
	CELL_TEXT,   /* a list is joined with commas, and true and false are "yes" and nothing */
	CELL_BRIEF,  /* the same, but a long list is its first item and a count */
	CELL_SOME,   /* the same, but a very long list is its first dozen items and a count */
	CELL_NUMBER, /* aligned to the right */
	CELL_SIZE,
	CELL_SECONDS,
	CELL_TIME, /* RFC 3339 in UTC, shown as local time */
};

/* A list of columns ends with a NULL title. A key may name a member's member: "memory.used". */
struct column {
	const char *title, *key;
	enum cell_format format;
};

/* Returns the columns used. With a NULL `out` it only measures. */
size_t cell_print(FILE *out, struct json_object *value, enum cell_format format, size_t max_columns);
/* Pads to `width`, and never cuts. */
void cell_print_padded(FILE *out, const char *text, size_t width);

/* A row for each object of the array, under a row of titles; or `if_empty`. */
void table_print(FILE *out, struct json_object *rows, const struct column *columns, const char *if_empty);
/* The same within `width`, unless that is 0. Empty columns are left out, and those that do not fit go below
 * their row as "title: value". */
void table_print_fitted(FILE *out, struct json_object *rows, const struct column *columns,
			const char *if_empty, size_t width);
/* A row for each column that the object has a value for. */
void table_print_details(FILE *out, struct json_object *object, const struct column *columns);
