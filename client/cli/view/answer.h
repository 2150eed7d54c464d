/* The lines of an answer as text for people: tables of `row` lines, bars, and what the answer lacks. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

struct answer_view;
struct json_object;

/* The question, as it was typed. The strings outlive the view. */
struct answer_layout {
	const char *by, *sum, *hist; /* or NULL */
	uint64_t every;		     /* in nanoseconds, or 0 */
	bool has_top;
	size_t columns; /* of the terminal; 0 where nothing is to be cut */
};

struct answer_view *answer_view_new(const struct answer_layout *layout);
void answer_view_free(struct answer_view *view);

/* Takes any line of an answer. Rows are held back, to size their columns, until `answer_view_flush`, the
 * `end` line, or there are many. */
void answer_view_print(struct answer_view *view, FILE *out, struct json_object *line);
void answer_view_flush(struct answer_view *view, FILE *out);

/* A `gap` line, which a plain stream may have too. */
void answer_gap_print(FILE *out, struct json_object *line);
