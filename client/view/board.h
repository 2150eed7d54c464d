/* The text of `top`'s page. */
#pragma once

#include "client/lib/stream_reader.h"
#include "client/view/tally.h"

#include <stdio.h>

#define BOARD_TITLES_ROW 2

/* By `enum tally_view`. Each one's first letter is its key. */
extern const char *const board_view_names[TALLY_VIEWS];

struct board {
	const char *title;
	const char *notice; /* shown instead of the keys unless empty; NULL leaves that row blank */
	const struct tally *tally;
	const struct stream_totals *totals;
	double sample_rate, loss_rate;
	enum tally_view view;
};

/* Writes about `rows` lines, laid out for `columns`; the screen cuts off what is more. */
void board_print(FILE *out, const struct board *board, size_t rows, size_t columns);
