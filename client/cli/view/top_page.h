/* The text of `top`'s page. */
#pragma once

#include "client/cli/view/top_counts.h"
#include "client/lib/stream_reader.h"

#include <stdio.h>

#define TOP_PAGE_TITLES_ROW 2

/* By `enum top_view`. Each one's first letter is its key. */
extern const char *const top_view_names[TOP_VIEWS];

struct top_page {
	const char *title;
	const char *notice; /* shown instead of the keys unless empty; NULL leaves that row blank */
	const struct top_counts *counts;
	const struct stream_totals *totals;
	double sample_rate, loss_rate;
	enum top_view view;
};

/* Writes about `rows` lines, laid out for `columns`; the screen cuts off what is more. */
void top_page_print(FILE *out, const struct top_page *page, size_t rows, size_t columns);
