#include "client/cli/view/top_page.h"

#include "client/cli/view/metric.h"
#include "client/cli/view/table.h"
#include "proto/json_get.h"
#include "proto/text.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/param.h>

#define NUMBERS_WIDTH 29
#define FILE_WIDTH_MAX 24

const char *const board_view_names[TALLY_VIEWS] = { "symbols", "tasks", "units", "events", "metrics" };

static void heading_print(FILE *out, const struct top_page *board)
{
	cell_print_padded(out, board->title, 0);
	fputs(": ", out);
	if (stream_totals_count_samples(board->totals))
		fprintf(out, "%.0f samples/s, %" PRIu64 " in all; ", board->sample_rate,
			board->totals->samples);
	fprintf(out, "lost %s%" PRIu64, board->totals->gaps ? "at least " : "", board->totals->lost);
	if (board->loss_rate > 0)
		fprintf(out, " (%.0f/s)", board->loss_rate);
	fputc('\n', out);
	if (board->notice && !*board->notice) {
		for (enum top_counts_view view = 0; view < TALLY_VIEWS; view++)
			fprintf(out, view == board->view ? "[%c %s] " : " %c %s  ", *board_view_names[view],
				board_view_names[view]);
		fputs(" q quit", out);
	} else if (board->notice) {
		cell_print_padded(out, board->notice, 0);
	}
	fputc('\n', out);
}

static void row_print(FILE *out, enum top_counts_view view, const struct top_counts_row *row, double heat,
		      size_t detail_width)
{
	struct json_object *key = json_tokener_parse(row->key);
	const char *detail;

	if (array_length(key) == 2) {
		fprintf(out, "%5.1f%% %9.0f %10" PRIu64 "  ", heat > 0 ? 100 * row->heat / heat : 0,
			row->rate, row->total);
		detail = json_object_get_string(json_object_array_get_idx(key, 1));
		if (!detail)
			detail = "-";
		if (view == TALLY_SYMBOLS && strrchr(detail, '/'))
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

static void counts_print(FILE *out, enum top_counts_view view, struct top_counts_row **rows, size_t count,
			 size_t room, size_t columns)
{
	static const char *const titles[] = { "SYMBOL", "COMM", "UNIT OR CGROUP", "EVENT" };
	size_t detail_width = view == TALLY_TASKS ? 7 : 0;
	double heat = 0;

	if (view == TALLY_SYMBOLS)
		detail_width = MIN(FILE_WIDTH_MAX, (MAX(columns, NUMBERS_WIDTH + 24) - NUMBERS_WIDTH) / 3);
	fprintf(out, "%6s %9s %10s  ", "SHARE", "PER SEC", "TOTAL");
	if (detail_width)
		cell_print_padded(out, view == TALLY_TASKS ? "PID" : "FILE", detail_width + 2);
	fprintf(out, "%s\n", titles[view]);
	for (size_t i = 0; i < count; i++)
		heat += rows[i]->heat;
	for (size_t i = 0; i < MIN(count, room); i++)
		row_print(out, view, rows[i], heat, detail_width);
}

void top_page_print(FILE *out, const struct top_page *board, size_t rows, size_t columns)
{
	size_t count, room = rows > TOP_PAGE_TITLES_ROW + 1 ? rows - TOP_PAGE_TITLES_ROW - 1 : 0;
	struct top_counts_row **list = top_counts_rows(board->tally, board->view, &count);

	heading_print(out, board);
	if (board->view == TALLY_METRICS) {
		fputs("METRICS SINCE THE SESSION BEGAN\n", out);
		for (size_t i = 0; i < MIN(count, room); i++)
			metric_print(out, list[i]->line, columns);
	} else {
		counts_print(out, board->view, list, count, room, columns);
	}
	if (!count && board->view == TALLY_METRICS)
		fputs("No metric has changed yet. They come from a recipe or a session file.\n", out);
	else if (!count && board->totals->samples)
		fputs("These samples have no stacks. Start the session with -g.\n", out);
	else if (!count)
		fputs("No samples yet.\n", out);
	free(list);
}
