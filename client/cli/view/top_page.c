#include "client/cli/view/top_page.h"

#include "client/cli/view/metric.h"
#include "client/cli/view/table.h"
#include "proto/util/json_get.h"
#include "proto/util/text.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/param.h>

#define NUMBERS_WIDTH 29
#define FILE_WIDTH_MAX 24

const char *const top_view_names[TOP_VIEWS] = { "symbols", "tasks", "units", "events", "metrics" };

static void heading_print(FILE *out, const struct top_page *page)
{
	cell_print_padded(out, page->title, 0);
	fputs(": ", out);
	if (stream_totals_count_samples(page->totals))
		fprintf(out, "%.0f samples/s, %" PRIu64 " in all; ", page->sample_rate,
			page->totals->samples);
	if (page->totals->gaps && !page->totals->lost)
		fputs("some may be lost", out);
	else
		fprintf(out, "lost %s%" PRIu64, page->totals->gaps ? "at least " : "", page->totals->lost);
	if (page->loss_rate > 0)
		fprintf(out, " (%.0f/s)", page->loss_rate);
	fputc('\n', out);
	if (page->notice && !*page->notice) {
		for (enum top_view view = 0; view < TOP_VIEWS; view++)
			fprintf(out, view == page->view ? "[%c %s] " : " %c %s  ", *top_view_names[view],
				top_view_names[view]);
		fputs(" q quit", out);
	} else if (page->notice) {
		cell_print_padded(out, page->notice, 0);
	}
	fputc('\n', out);
}

static void row_print(FILE *out, enum top_view view, const struct top_counts_row *row, double heat,
		      size_t detail_width)
{
	struct json_object *key = json_tokener_parse(row->key);
	const char *detail;

	if (array_length(key) == 2) {
		fprintf(out, "%5.1f%% %9.0f %10" PRIu64 "  ", heat > 0 ? 100 * row->weight / heat : 0,
			row->rate, row->total);
		detail = json_object_get_string(json_object_array_get_idx(key, 1));
		if (!detail)
			detail = "-";
		if (view == TOP_VIEW_SYMBOLS && strrchr(detail, '/'))
			detail = strrchr(detail, '/') + 1;
		if (detail_width)
			fprintf(out, "%*s",
				(int)(detail_width + 2 -
				      text_print(out, detail, strlen(detail), detail_width)),
				"");
		cell_print(out, json_object_array_get_idx(key, 0), CELL_TEXT, SIZE_MAX);
		fputc('\n', out);
	}
	json_object_put(key);
}

static void counts_print(FILE *out, enum top_view view, struct top_counts_row **rows, size_t count,
			 size_t room, size_t columns, bool waits)
{
	static const char *const titles[] = { "SYMBOL", "COMM", "UNIT OR CGROUP", "EVENT" };
	size_t detail_width = view == TOP_VIEW_TASKS ? 7 : 0;
	double heat = 0;

	if (view == TOP_VIEW_SYMBOLS)
		detail_width = MIN(FILE_WIDTH_MAX, (MAX(columns, NUMBERS_WIDTH + 24) - NUMBERS_WIDTH) / 3);
	fprintf(out, "%6s %9s %10s  ", waits ? "WAITED" : "SHARE", "PER SEC", "TOTAL");
	if (detail_width)
		cell_print_padded(out, view == TOP_VIEW_TASKS ? "PID" : "FILE", detail_width + 2);
	fprintf(out, "%s\n", titles[view]);
	for (size_t i = 0; i < count; i++)
		heat += rows[i]->weight;
	for (size_t i = 0; i < MIN(count, room); i++)
		row_print(out, view, rows[i], heat, detail_width);
}

void top_page_print(FILE *out, const struct top_page *page, size_t rows, size_t columns)
{
	size_t count, room = rows > TOP_PAGE_TITLES_ROW + 1 ? rows - TOP_PAGE_TITLES_ROW - 1 : 0;
	struct top_counts_row **list = top_counts_rows(page->counts, page->view, &count);

	heading_print(out, page);
	if (page->view == TOP_VIEW_METRICS) {
		fputs("METRICS SINCE THE SESSION BEGAN\n", out);
		for (size_t i = 0; i < MIN(count, room); i++)
			metric_print(out, list[i]->line, columns);
	} else {
		counts_print(out, page->view, list, count, room, columns,
			     top_counts_has_waits(page->counts, page->view));
	}
	if (!count && page->view == TOP_VIEW_METRICS)
		fputs("No metric has changed yet. They come from a recipe or a session file.\n", out);
	else if (!count && page->totals->samples)
		fputs("These samples have no stacks. Start the session with -g.\n", out);
	else if (!count)
		fputs("No samples yet.\n", out);
	free(list);
}
