#include "server/prometheus/exposition.h"

#include "analyze/analysis.h"
#include "analyze/metric.h"
#include "history/histories.h"
#include "proto/spec.h"
#include "proto/util/array.h"
#include "proto/util/quantity.h"
#include "stream/encode/writer.h"

#include <errno.h>
#include <event2/buffer.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Escaping doubles a text at most. */
#define LABEL_TEXT_MAX (2 * LABELS_KEY_MAX + (LABELS_MAX + 2) * 128)
#define LINE_TAIL_MAX (16 + 3 * METRIC_NUMBER_MAX)

struct shown {
	const struct metric *metric;
	const struct metrics_session *session;
};

/* Help text is escaped as a label's value is, but for its quotes. */
static char *text_escape(char *to, const char *text, bool quoted)
{
	for (; *text; text++) {
		if (*text == '\\' || *text == '\n' || (quoted && *text == '"'))
			*to++ = '\\';
		*to++ = (char)(*text == '\n' ? 'n' : *text);
	}
	*to = '\0';
	return to;
}

static char *label_append(char *to, const char *name, const char *value)
{
	return stpcpy(text_escape(stpcpy(stpcpy(to, name), "=\""), value, true), "\"");
}

static void family_write(struct evbuffer *out, const char *name, const char *type, const char *help)
{
	char escaped[2 * METRIC_HELP_MAX + 1];

	text_escape(escaped, help, false);
	evbuffer_add_printf(out, "# HELP %s %s\n# TYPE %s %s\n", name, escaped, name, type);
}

static bool session_is_shown(const struct metrics_session *session)
{
	size_t count = 0;

	if (session->analysis)
		analysis_exposed(session->analysis, &count);
	return count > 0;
}

static void daemon_write(const struct metrics_view *view, struct evbuffer *out)
{
	const struct {
		const char *name, *type, *help;
		uint64_t value;
	} rows[] = {
		{ "perfstream_daemon_worker_restarts_total", "counter",
		  "Times that the worker was started anew.", view->worker_restarts },
		{ "perfstream_daemon_sessions", "gauge", "Sessions, shown here or not.",
		  view->session_count },
		{ "perfstream_daemon_connections", "gauge", "Connections to the control socket.",
		  view->connections },
		{ "perfstream_daemon_memory_used_bytes", "gauge",
		  "Memory reserved for rings, backlogs and tables.", view->memory_used },
		{ "perfstream_daemon_memory_budget_bytes", "gauge",
		  "The most memory that sessions may reserve.", view->memory_budget },
	};

	for (size_t i = 0; i < ARRAY_LENGTH(rows); i++) {
		family_write(out, rows[i].name, rows[i].type, rows[i].help);
		evbuffer_add_printf(out, "%s %" PRIu64 "\n", rows[i].name, rows[i].value);
	}
}

static void failed_write(const struct metrics_view *view, struct evbuffer *out)
{
	static const char name[] = "perfstream_session_failed";
	char label[2 * SPEC_NAME_MAX + 16];

	if (view->failed_count)
		family_write(out, name, "gauge",
			     "1 for a session whose file or saved state could not start.");
	for (size_t i = 0; i < view->failed_count; i++) {
		label_append(label, "session", view->failed[i]);
		evbuffer_add_printf(out, "%s{%s} 1\n", name, label);
	}
}

static void histories_write(const struct histories *histories, struct evbuffer *out)
{
	static const struct {
		const char *name, *type, *help;
	} rows[] = {
		{ "perfstream_history_bytes", "gauge", "The size of the history's files." },
		{ "perfstream_history_limit_bytes", "gauge", "The most that the history may keep." },
		{ "perfstream_history_oldest_timestamp_seconds", "gauge",
		  "How far back the history reaches." },
		{ "perfstream_history_failing", "gauge", "Whether the history cannot be written." },
		{ "perfstream_history_short_of_room", "gauge",
		  "Whether the history gives up files early, because the disk is nearly full." },
		{ "perfstream_history_lost_samples_total", "counter",
		  "Samples that the history missed. Subscribers and metrics are not affected." },
	};

	for (size_t row = 0; row < ARRAY_LENGTH(rows) && histories && histories_next(histories, NULL);
	     row++) {
		family_write(out, rows[row].name, rows[row].type, rows[row].help);
		for (struct history *history = NULL; (history = histories_next(histories, history));) {
			struct history_status status = history_status(history);
			const uint64_t values[ARRAY_LENGTH(rows)] = { status.extent.bytes,
								      status.limit,
								      (uint64_t)status.extent.earliest /
									      NS_PER_SECOND,
								      status.error != 0,
								      status.short_of_room && status.fed,
								      status.lost };
			char label[2 * SPEC_NAME_MAX + 16];

			label_append(label, "session", history_name(history));
			evbuffer_add_printf(out, "%s{%s} %" PRIu64 "\n", rows[row].name, label, values[row]);
		}
	}
}

enum health {
	HEALTH_PAUSED,
	HEALTH_SUBSCRIBERS,
	HEALTH_AGE,
	HEALTH_SAMPLES,
	HEALTH_LATE,
	HEALTH_SUBSCRIBER_LOST,
	HEALTH_OVERFLOW, /* one series for each metric */
	HEALTH_LOST,	 /* from here on, one series for each kind of loss */
	HEALTH_GAPS,
	HEALTH_GAP_TIME,
	HEALTH_ROWS,
};

static const struct {
	const char *name, *type, *help;
} health_rows[HEALTH_ROWS] = {
	{ "perfstream_session_paused", "gauge", "Whether the session is paused." },
	{ "perfstream_session_subscribers", "gauge", "Subscribers to the session's stream." },
	{ "perfstream_session_age_seconds", "gauge", "Time since the session's counters began at zero." },
	{ "perfstream_session_samples_total", "counter", "Samples that were read." },
	{ "perfstream_session_late_samples_total", "counter", "Samples that arrived after later ones." },
	{ "perfstream_session_subscriber_lost_samples_total", "counter",
	  "Samples that slow subscribers missed. Metrics are not affected." },
	{ "perfstream_session_overflow_total", "counter",
	  "Events whose labels found no room among a metric's series." },
	{ "perfstream_session_lost_samples_total", "counter", "Samples that are known to be missing." },
	{ "perfstream_session_gaps_total", "counter", "Times that samples went missing, counted or not." },
	{ "perfstream_session_gap_seconds_total", "counter", "Time during which the session was blind." },
};

static void overflow_write(const struct metrics_session *session, const char *label, struct evbuffer *out)
{
	size_t count;
	const struct metric *metrics = analysis_exposed(session->analysis, &count);

	analysis_lock(session->analysis);
	for (const struct metric *metric = metrics; metric < metrics + count; metric++) {
		const struct series *series;

		if (!metric->max_idle_ns || !metric_series_count(metric))
			continue;
		series = metric_series(metric, SERIES_OVERFLOW);
		evbuffer_add_printf(out, "%s{%s,metric=\"%s\"} %" PRIu64 "\n",
				    health_rows[HEALTH_OVERFLOW].name, label, metric->name,
				    series ? series->count : 0);
	}
	analysis_unlock(session->analysis);
}

static void health_write(const struct metrics_session *session, enum health row, struct evbuffer *out)
{
	const uint64_t values[HEALTH_OVERFLOW] = {
		session->paused,  session->subscribers, session->age_ns / NS_PER_SECOND,
		session->samples, session->late,	session->subscriber_lost
	};
	const char *name = health_rows[row].name;
	char label[2 * SPEC_NAME_MAX + 16];

	label_append(label, "session", session->name);
	if (row == HEALTH_OVERFLOW) {
		overflow_write(session, label, out);
		return;
	}
	if (row < HEALTH_OVERFLOW) {
		evbuffer_add_printf(out, "%s{%s} %" PRIu64 "\n", name, label, values[row]);
		return;
	}
	for (enum loss_kind kind = LOSS_KERNEL; kind < LOSS_SUBSCRIBER; kind++) {
		evbuffer_add_printf(out, "%s{%s,where=\"%s\"} ", name, label, loss_kind_names[kind]);
		if (row == HEALTH_GAP_TIME)
			evbuffer_add_printf(out, "%.15g\n", (double)session->losses[kind].gap_ns / 1e9);
		else
			evbuffer_add_printf(out, "%" PRIu64 "\n",
					    row == HEALTH_LOST ? session->losses[kind].samples
							       : session->losses[kind].gaps);
	}
}

static void sessions_write(const struct metrics_view *view, struct evbuffer *out)
{
	for (enum health row = 0; row < HEALTH_ROWS; row++) {
		bool first = true;

		for (size_t i = 0; i < view->session_count; i++) {
			if (!session_is_shown(&view->sessions[i]))
				continue;
			if (first)
				family_write(out, health_rows[row].name, health_rows[row].type,
					     health_rows[row].help);
			first = false;
			health_write(&view->sessions[i], row, out);
		}
	}
}

/* Leaves the braces open. */
static void line_begin(struct json *text, const char *name, const char *suffix, struct bytes labels)
{
	json_raw(text, name, strlen(name));
	json_raw(text, suffix, strlen(suffix));
	json_raw(text, labels.data, labels.size);
}

static void buckets_write(const struct metric *metric, const struct series *series, struct bytes labels,
			  struct json *text)
{
	uint64_t count = 0;

	for (size_t i = 0; i < metric->bucket_count; i++) {
		const char *bound = i + 1 < metric->bucket_count ? metric->bound_texts[i] : "+Inf";

		count += series->buckets[i];
		line_begin(text, metric->name, "_bucket", labels);
		json_literal(text, ",le=\"");
		json_raw(text, bound, strlen(bound));
		json_literal(text, "\"} ");
		json_bare(text, count);
		json_literal(text, "\n");
	}
	line_begin(text, metric->name, "_count", labels);
	json_literal(text, "} ");
	json_bare(text, count);
	json_literal(text, "\n");
}

static int series_write(const struct shown *shown, uint32_t index, uint64_t births, struct evbuffer *out)
{
	const struct metric *metric = shown->metric;
	const struct series *series = metric_series(metric, index);
	char label_text[LABEL_TEXT_MAX], sum[METRIC_NUMBER_MAX], *end;
	const struct label_names *names;
	struct evbuffer_iovec room;
	struct bytes labels;
	struct json text;
	const char *value;
	size_t most;

	/* SERIES_IDLE sums up the series that were retired. Prometheus has already counted those, so it is
	 * left out. */
	if (!series || index == SERIES_IDLE || series->birth > births)
		return 0;
	value = metric_series_key(metric, index, &names);
	end = label_append(label_text, "{session", shown->session->name);
	for (size_t i = 0; i < names->count; i++, value += strlen(value) + 1)
		if (*value)
			end = label_append(stpcpy(end, ","), names->names[i], value);
	labels = (struct bytes){ (const unsigned char *)label_text, (size_t)(end - label_text) };

	most = (metric->bucket_count + 2) * (strlen(metric->name) + labels.size + LINE_TAIL_MAX);
	if (evbuffer_reserve_space(out, (ev_ssize_t)most, &room, 1) < 0)
		return -ENOMEM;
	text = (struct json){ room.iov_base, (char *)room.iov_base + room.iov_len };
	if (metric->bucket_count)
		buckets_write(metric, series, labels, &text);
	line_begin(&text, metric->name, metric->bucket_count ? "_sum" : "", labels);
	json_literal(&text, "} ");
	json_raw(&text, sum, metric_format_sum(metric, series, sum));
	json_literal(&text, "\n");
	room.iov_len = (size_t)(text.at - (char *)room.iov_base);
	return evbuffer_commit_space(out, &room, 1) < 0 ? -ENOMEM : 0;
}

static int names_compare(const struct shown *shown, const char *metric, const char *session)
{
	int order = strcmp(shown->metric->name, metric);

	return order ? order : strcmp(shown->session->name, session);
}

static int shown_compare(const void *one, const void *other)
{
	const struct shown *second = other;

	return names_compare(one, second->metric->name, second->session->name);
}

/* The metrics that the cursor has not passed. With a NULL `list` it only counts them. */
static size_t shown_collect(const struct metrics_view *view, const struct metrics_cursor *cursor,
			    struct shown *list)
{
	size_t total = 0;

	for (size_t i = 0; i < view->session_count; i++) {
		const struct metrics_session *session = &view->sessions[i];
		size_t count = 0;
		const struct metric *metrics =
			session->analysis ? analysis_exposed(session->analysis, &count) : NULL;

		for (size_t j = 0; j < count; j++) {
			struct shown shown = { &metrics[j], session };
			int order = names_compare(&shown, cursor->metric, cursor->session);

			/* A new session under the name of one that is half written would repeat its series.
			 */
			if (order < 0 || (order == 0 && analysis_id(session->analysis) != cursor->analysis))
				continue;
			if (list)
				list[total] = shown;
			total++;
		}
	}
	return total;
}

static int shown_write(const struct shown *shown, struct metrics_cursor *cursor, size_t until,
		       struct evbuffer *out)
{
	const struct metric *metric = shown->metric;
	int result = 0;

	if (strcmp(metric->name, cursor->metric) != 0)
		family_write(out, metric->name, metric->bucket_count ? "histogram" : "counter",
			     *metric->help ? metric->help : "Defined by a perfstream session.");
	if (names_compare(shown, cursor->metric, cursor->session) != 0) {
		snprintf(cursor->metric, sizeof(cursor->metric), "%s", metric->name);
		snprintf(cursor->session, sizeof(cursor->session), "%s", shown->session->name);
		cursor->analysis = analysis_id(shown->session->analysis);
		cursor->series = 0;
	}
	analysis_lock(shown->session->analysis);
	if (!cursor->series)
		cursor->births = metric_births(metric);
	while (!result && cursor->series < metric_series_count(metric))
		result = evbuffer_get_length(out) >= until
				 ? 1
				 : series_write(shown, cursor->series++, cursor->births, out);
	analysis_unlock(shown->session->analysis);
	return result;
}

int metrics_text_write(const struct metrics_view *view, struct metrics_cursor *cursor, size_t size,
		       struct evbuffer *out)
{
	size_t count = shown_collect(view, cursor, NULL), until = evbuffer_get_length(out) + size;
	struct shown *list = calloc(count + 1, sizeof(*list));
	int result = 0;

	if (!list)
		return -ENOMEM;
	if (!cursor->begun) {
		daemon_write(view, out);
		failed_write(view, out);
		histories_write(view->histories, out);
		sessions_write(view, out);
		cursor->begun = true;
	}
	shown_collect(view, cursor, list);
	qsort(list, count, sizeof(*list), shown_compare);
	for (size_t i = 0; i < count && !result; i++)
		result = shown_write(&list[i], cursor, until, out);
	free(list);
	return result;
}
