/* Stream lines as text for people. A line of an unknown type is shown by its keys, like any record. */
#pragma once

#include <stddef.h>
#include <stdio.h>

struct answer_view;
struct renderer;

/* Takes over `answer`, which is NULL unless the lines are an answer. */
struct renderer *renderer_new(struct answer_view *answer);
void renderer_free(struct renderer *renderer);

/* Tells the terminal's width, or 0 for none. On a terminal, rows put the telling fields first, and say what
 * they leave out. They may still be too wide, and are meant to go through `wrap_print`. */
void renderer_set_columns(struct renderer *renderer, size_t columns);

/* Takes whole lines. Metrics are totals, so it holds them back until their session ends. */
void renderer_print(struct renderer *renderer, FILE *out, const char *lines, size_t size);
/* Prints what was held back. */
void renderer_flush(struct renderer *renderer, FILE *out);
