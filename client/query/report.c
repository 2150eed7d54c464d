#include "client/query/report.h"

#include "client/lib/escape.h"
#include "client/query/answer/answer.h"
#include "client/query/answer/gaps.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/param.h>

void report_start(struct report *report)
{
	const struct query *query = report->query;

	if (!query->question)
		return;
	report->answer = answer_new(query->question, report->out);
	answer_set_window(report->answer, query->window.since, query->window.until);
}

void report_release(struct report *report)
{
	answer_free(report->answer);
	free(report->session);
	free(report->end);
}

static void session_write(struct report *report)
{
	if (report->session && !report->session_is_written)
		fputs(report->session, report->out);
	report->session_is_written = report->wrote_any = true;
}

static int out_flush(struct report *report, struct error *error)
{
	if (fflush(report->out) != 0 || ferror(report->out))
		return error_set(error, ERROR_SYSTEM, "cannot write the output: %s", strerror(errno));
	return 0;
}

int report_take(struct report *report, struct sieve *sieve, struct error *error)
{
	if (report->answer && answer_merge(report->answer, sieve->tally, error) < 0)
		return -1;
	if (sieve->size) {
		session_write(report);
		fwrite(sieve->lines, 1, sieve->size, report->out);
		report->samples += sieve->samples;
		sieve->size = sieve->samples = 0;
	}
	return out_flush(report, error);
}

/* `selected` tells a reader that the holes in `seq` are meant. */
static char *session_mark_selected(const struct query *query, struct text session)
{
	char *text = NULL;
	size_t size;
	FILE *out = memory_check(open_memstream(&text, &size));

	fprintf(out, "%.*s,\"selected\":[", (int)session.size - 1, session.at);
	for (size_t i = 0; i < MAX(query->globs.count, 1); i++) {
		fputs(i ? ",\"" : "\"", out);
		escape_json(out, text_of(query->globs.count ? query->globs.items[i] : "*"));
		fputc('"', out);
	}
	fputs("]}\n", out);
	fclose(out);
	return memory_check(text);
}

static char *line_copy(const struct line *line)
{
	return memory_format("%.*s\n", (int)line->root->text.size, line->root->text.at);
}

void report_session(struct report *report, struct sieve *sieve, const struct line *line)
{
	const struct query *query = report->query;
	bool selects = query->globs.count || query->where || query_has_window(query);

	if (report->answer) {
		sieve_hold(sieve);
		return;
	}
	free(report->session);
	report->session = selects && !token_member(line->root, "selected")
				  ? session_mark_selected(query, line->root->text)
				  : line_copy(line);
	report->session_is_written = false;
	if (!selects)
		session_write(report);
}

void report_lost(struct report *report, struct sieve *sieve, const struct line *line)
{
	int64_t count = line_integer(line, "count", 0);

	report->lost += (uint64_t)MAX(count, 0);
	sieve_hold(sieve);
}

void report_set_clock(struct report *report, int64_t offset)
{
	if (report->answer)
		answer_set_clock(report->answer, offset);
}

void report_begin_midway(struct report *report)
{
	if (report->answer)
		answer_set_origin(report->answer, SERIES_FROM_MIDWAY);
}

void report_gap(struct report *report, int64_t since, int64_t until)
{
	since = MAX(since, report->query->window.since);
	until = MIN(until, report->query->window.until);
	if (since >= until)
		return;
	if (report->answer) {
		answer_add_unrecorded(report->answer, since, until);
		return;
	}
	session_write(report);
	unrecorded_write(report->out, since, until);
}

void report_keep_end(struct report *report, const struct line *line)
{
	free(report->end);
	report->end = line_copy(line);
}

void report_end_session(struct report *report, bool is_whole, bool is_last)
{
	if (is_last && !report->wrote_any)
		session_write(report);
	if (!report->answer && report->session_is_written && report->end)
		fputs(report->end, report->out);
	else if (!report->answer && report->session_is_written && is_whole)
		fprintf(report->out,
			"{\"type\":\"end\",\"samples\":%" PRIu64 ",\"lost\":%" PRIu64
			",\"reason\":\"eof\"}\n",
			report->samples, report->lost);
	free(report->end);
	report->end = NULL;
	report->samples = report->lost = 0;
}

int report_finish(struct report *report, const char *reason, struct error *error)
{
	if (report->answer && answer_finish(report->answer, reason, error) < 0)
		return -1;
	return out_flush(report, error);
}
