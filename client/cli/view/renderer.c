#include "client/cli/view/renderer.h"

#include "client/cli/view/amount.h"
#include "client/cli/view/answer.h"
#include "client/cli/view/call.h"
#include "client/cli/view/metric.h"
#include "client/cli/view/socket.h"
#include "client/cli/view/table.h"
#include "client/cli/view/top_counts.h"
#include "client/lib/read/times.h"
#include "client/lib/stream_reader.h"
#include "proto/util/json_get.h"
#include "proto/util/quantity.h"
#include "proto/util/text.h"

#include <inttypes.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <sys/param.h>
#include <time.h>

#define TIME_WIDTH 15
#define COMM_WIDTH 15
#define EVENT_WIDTH_MAX 32
#define METRIC_COLUMNS 79
#define DRAWN_SERIES_MAX 3 /* of one histogram; the bars of more would not fit a screen */
/* A narrower terminal needs the room of the columns CPU and TID for the details. */
#define WIDE_COLUMNS 132
/* A narrower one keeps no room for the names of events that may never come. */
#define ROOMY_COLUMNS 100

enum heading {
	HEADING_NONE,
	HEADING_EVENTS,
	HEADING_COUNTERS,
};

struct renderer {
	enum heading heading; /* the one that the last rows stand under */
	size_t event_width;
	size_t columns; /* of the terminal, or 0 */
	bool is_part;	/* of its session, whose metrics count all of it */
	bool told_of_narrow, told_of_minor;
	bool only_calls; /* all events are `syscall:` ones, which fill the last two columns as one */
	struct answer_view *answer;
	struct top_counts *metrics; /* each series' last line; NULL while there are none */
	struct json_object *last_metric;
	uint64_t complete_from;	      /* of a snapshot, until it is passed */
	struct json_object *counters; /* each event's last `counter` line */
};

struct renderer *renderer_new(struct answer_view *answer)
{
	struct renderer *renderer = calloc(1, sizeof(*renderer));

	if (!renderer) {
		answer_view_free(answer);
		return NULL;
	}
	renderer->counters = json_object_new_object();
	renderer->answer = answer;
	return renderer;
}

void renderer_free(struct renderer *renderer)
{
	if (!renderer)
		return;
	json_object_put(renderer->counters);
	json_object_put(renderer->last_metric);
	top_counts_free(renderer->metrics);
	answer_view_free(renderer->answer);
	free(renderer);
}

void renderer_set_columns(struct renderer *renderer, size_t columns)
{
	if (columns != renderer->columns && renderer->heading == HEADING_EVENTS)
		renderer->heading = HEADING_NONE;
	renderer->columns = columns;
}

static bool is_narrow(const struct renderer *renderer)
{
	return renderer->columns && renderer->columns < WIDE_COLUMNS;
}

static void plain_print(FILE *out, struct json_object *value)
{
	cell_print(out, value, CELL_TEXT, SIZE_MAX);
}

/* The local time of day, or the seconds of `ts` where the stream has no wall clock. */
static void time_print(FILE *out, struct json_object *line)
{
	struct tm parts = { 0 };
	int64_t time = 0;
	bool has_time = member_time(line, "time", &time);
	uint64_t ts = member_unsigned(line, "ts");
	time_t seconds = time / (int64_t)NS_PER_SECOND;

	if (has_time && localtime_r(&seconds, &parts))
		fprintf(out, "%02d:%02d:%02d.%06d", parts.tm_hour, parts.tm_min, parts.tm_sec,
			(int)(time % (int64_t)NS_PER_SECOND / 1000));
	else if (member(line, "ts"))
		fprintf(out, "%8" PRIu64 ".%06" PRIu64, (uint64_t)(ts / NS_PER_SECOND),
			(uint64_t)(ts % NS_PER_SECOND / 1000));
	else
		fprintf(out, "%*s", TIME_WIDTH, "");
}

static void number_print(FILE *out, struct json_object *value, int width)
{
	if (value)
		fprintf(out, " %*" PRId64, width, json_object_get_int64(value));
	else
		fprintf(out, " %*s", width, "-");
}

static void heading_print(struct renderer *renderer, FILE *out, enum heading heading)
{
	if (renderer->heading == heading)
		return;
	renderer->heading = heading;
	if (heading == HEADING_COUNTERS) {
		fprintf(out, "%-*s %20s  EVENT\n", TIME_WIDTH, "TIME", "COUNT");
		return;
	}
	if (is_narrow(renderer) && !renderer->told_of_narrow)
		fprintf(out, "--- CPU and TID are shown from %d columns on, and by --json\n", WIDE_COLUMNS);
	renderer->told_of_narrow |= is_narrow(renderer);
	fprintf(out, "%-*s %s %-*s ", TIME_WIDTH, "TIME",
		is_narrow(renderer) ? "    PID" : "CPU     PID     TID", COMM_WIDTH, "COMM");
	if (renderer->only_calls)
		fputs("CALL\n", out);
	else
		fprintf(out, "%-*s DETAILS\n", (int)renderer->event_width, "EVENT");
}

/* The columns before the event's. */
static void task_print(struct renderer *renderer, FILE *out, struct json_object *line)
{
	if (renderer->complete_from && member_unsigned(line, "ts") >= renderer->complete_from) {
		if (renderer->heading == HEADING_EVENTS)
			fputs("--- complete from here on; before, some CPUs' samples were overwritten\n",
			      out);
		renderer->complete_from = 0;
	}
	heading_print(renderer, out, HEADING_EVENTS);
	time_print(out, line);
	if (!is_narrow(renderer))
		number_print(out, member(line, "cpu"), 3);
	number_print(out, member(line, "pid"), 7);
	if (!is_narrow(renderer))
		number_print(out, member(line, "tid"), 7);
	fputc(' ', out);
	cell_print_padded(out, member(line, "comm") ? member_string(line, "comm") : "-", COMM_WIDTH);
	fputc(' ', out);
}

/* The columns that `row_begin` fills. */
static size_t row_begin_width(const struct renderer *renderer, const char *event)
{
	return TIME_WIDTH + strlen(is_narrow(renderer) ? "     PID " : " CPU     PID     TID ") + COMM_WIDTH +
	       1 + MAX(renderer->event_width, strlen(event));
}

static void row_begin(struct renderer *renderer, FILE *out, struct json_object *line, const char *event)
{
	renderer->event_width = MAX(renderer->event_width, MIN(strlen(event), EVENT_WIDTH_MAX));
	task_print(renderer, out, line);
	cell_print_padded(out, event, renderer->event_width);
}

/* A string is quoted where it could be taken for more than one value, or for none. */
static void value_print(FILE *out, struct json_object *value)
{
	const char *text = json_object_get_string(value);

	if (!json_object_is_type(value, json_type_string) || !*text || strpbrk(text, " =\""))
		text = json_object_to_json_string_ext(value, JSON_C_TO_STRING_NOSLASHESCAPE);
	text_print(out, text, strlen(text), SIZE_MAX);
}

/* `list` has keys between spaces. */
static bool is_listed(const char *list, const char *key)
{
	char word[32];

	snprintf(word, sizeof(word), " %s ", key);
	return strstr(list, word);
}

static void pair_print(FILE *out, const char *key, struct json_object *value, struct json_object *name)
{
	fputc(' ', out);
	cell_print_padded(out, key, 0);
	fputc('=', out);
	value_print(out, value);
	if (cell_print(NULL, name, CELL_TEXT, SIZE_MAX)) {
		fputc('(', out);
		plain_print(out, name);
		fputc(')', out);
	}
}

static void pairs_print(FILE *out, struct json_object *object, struct json_object *names, const char *skipped)
{
	if (!json_object_is_type(object, json_type_object))
		return;
	json_object_object_foreach(object, key, value)
	{
		if (!is_listed(skipped, key))
			pair_print(out, key, value, member(names, key));
	}
}

static void place_print(FILE *out, struct json_object *address, struct json_object *symbol,
			struct json_object *dso)
{
	plain_print(out, symbol ? symbol : address);
	if (dso) {
		fputs(" (", out);
		plain_print(out, dso);
		fputc(')', out);
	}
}

/* Ends the row of a frame or of an inlined function. */
static void source_print(FILE *out, struct json_object *place)
{
	if (member(place, "file")) {
		fputs(" at ", out);
		plain_print(out, member(place, "file"));
	}
	if (member(place, "line")) {
		fputc(':', out);
		plain_print(out, member(place, "line"));
	}
	fputc('\n', out);
}

static void inlined_print(FILE *out, struct json_object *functions)
{
	for (size_t i = 0; i < array_length(functions); i++) {
		struct json_object *function = json_object_array_get_idx(functions, i);

		fputs("        ", out);
		plain_print(out, member(function, "symbol"));
		fputs(" (inlined)", out);
		source_print(out, function);
	}
}

static void stack_print(FILE *out, struct json_object *line)
{
	struct json_object *stack = member(line, "stack");

	for (size_t i = 0; i < array_length(stack); i++) {
		struct json_object *frame = json_object_array_get_idx(stack, i);

		inlined_print(out, member(frame, "inlined"));
		fputs("        ", out);
		place_print(out, member(frame, "ip"), member(frame, "symbol"), member(frame, "dso"));
		source_print(out, frame);
	}
	if (member_bool(line, "stack_truncated"))
		fputs("        ... (the stack is cut short)\n", out);
}

#define ROW_KEYS                                                                                             \
	" type seq ts time cpu pid tid comm event fields names bytes stack stack_truncated unit cgroup container "

static void call_row_print(struct renderer *renderer, FILE *out, struct json_object *line)
{
	task_print(renderer, out, line);
	call_print(out, line);
	pairs_print(out, line, NULL,
		    member(line, "stack") ? ROW_KEYS "cut unfinished ip " : ROW_KEYS "cut unfinished ");
	fputc('\n', out);
	stack_print(out, line);
}

/* An address in the kernel that has no name tells a reader little, and so does TCP's protocol number. */
static bool is_minor(struct json_object *line, const char *key)
{
	const char *text = member_string(member(line, "fields"), key);

	if (!strcmp(key, "protocol"))
		return socket_is_in(line) && member_unsigned(member(line, "fields"), key) == IPPROTO_TCP;
	return strlen(text) == strlen("0xffffffffffffffff") && !strncmp(text, "0xff", strlen("0xff")) &&
	       !member(member(line, "names"), key);
}

/* Prints either the minor fields or the others, and returns how many. */
static size_t fields_print(FILE *out, struct json_object *line, bool minor)
{
	struct json_object *fields = member(line, "fields");
	const char *skipped = socket_is_in(line) ? SOCKET_FIELDS : " __syscall_nr ";
	size_t count = 0;

	if (!json_object_is_type(fields, json_type_object))
		return 0;
	json_object_object_foreach(fields, key, value)
	{
		if (is_listed(skipped, key) || is_minor(line, key) != minor)
			continue;
		count++;
		pair_print(out, key, value, member(member(line, "names"), key));
	}
	return count;
}

static void other_keys_print(FILE *out, struct json_object *line)
{
	pairs_print(out, line, NULL, member(line, "stack") ? ROW_KEYS "ip " : ROW_KEYS);
}

/* Minor fields come last. They give way to their count where the row would not fit with them, unless they
 * are all that it has. Returns whether they did. */
static bool details_fit(FILE *out, struct json_object *line, size_t room)
{
	char *text = NULL;
	size_t size = 0, telling, minor;
	FILE *details = open_memstream(&text, &size);
	bool cut;

	if (!details) {
		fputs(" (out of memory)", out);
		return false;
	}
	if (socket_is_in(line))
		socket_print(details, line);
	fields_print(details, line, false);
	other_keys_print(details, line);
	telling = (size_t)ftell(details);
	minor = fields_print(details, line, true);
	fclose(details);
	cut = minor && telling && text_print(NULL, text, size, SIZE_MAX) > room;
	fwrite(text, 1, cut ? MIN(telling, size) : size, out);
	if (cut)
		fprintf(out, " +%zu", minor);
	free(text);
	return cut;
}

static void record_print(struct renderer *renderer, FILE *out, struct json_object *line)
{
	const char *event = member_string(line, member(line, "event") ? "event" : "type");
	bool cut = false;

	if (call_is_event(member_string(line, "event"))) {
		call_row_print(renderer, out, line);
		return;
	}
	row_begin(renderer, out, line, event);
	if (renderer->columns) {
		cut = details_fit(out, line,
				  renderer->columns -
					  MIN(renderer->columns, row_begin_width(renderer, event)));
	} else {
		pairs_print(out, member(line, "fields"), member(line, "names"), " __syscall_nr ");
		other_keys_print(out, line);
	}
	fputc('\n', out);
	stack_print(out, line);
	if (cut && !renderer->told_of_minor)
		fputs("--- +N counts minor fields that did not fit; --json has them\n", out);
	renderer->told_of_minor |= cut;
}

static void span_print(struct renderer *renderer, FILE *out, struct json_object *line)
{
	row_begin(renderer, out, line, member_string(line, "name"));
	fprintf(out, " %s %s", member_bool(line, "unfinished") ? "unfinished after" : "took",
		duration_text(member_unsigned(line, "duration")).text);
	/* The scheduler's events know a waiting task only by its thread. */
	if (is_narrow(renderer) && !member(line, "pid") && member(line, "tid"))
		pair_print(out, "tid", member(line, "tid"), NULL);
	pairs_print(out, member(line, "labels"), NULL, "");
	pairs_print(out, line, NULL, ROW_KEYS "name start duration unfinished labels ");
	fputc('\n', out);
	stack_print(out, line);
}

static void branch_print(struct renderer *renderer, FILE *out, struct json_object *line)
{
	row_begin(renderer, out, line, member_string(line, "kind"));
	fputc(' ', out);
	place_print(out, member(line, "from"), member(line, "from_symbol"), NULL);
	fputs(" => ", out);
	place_print(out, member(line, "to"), member(line, "to_symbol"), member(line, "to_dso"));
	fputc('\n', out);
}

static void thinned_print(FILE *out, struct json_object *line, struct json_object *subject)
{
	struct json_object *group = member(line, "unit") ?: member(line, "cgroup");

	fprintf(out, "--- thinned out of a flood: %s ", amount_text(member(line, "count"), false).text);
	plain_print(out, subject);
	fputs(group ? " of " : "", out);
	plain_print(out, group);
	fputc('\n', out);
}

static void lost_print(struct renderer *renderer, FILE *out, struct json_object *line)
{
	struct json_object *subject = member(line, "event") ?: member(line, "name");

	(void)renderer;
	if (subject && strcmp(member_string(line, "where"), "thinned") == 0) {
		thinned_print(out, line, subject);
		return;
	}
	if (member_bool(line, "uncounted"))
		fprintf(out, "--- lost at least %" PRIu64 " samples: ", member_unsigned(line, "count"));
	else if (member(line, "count") && !member_unsigned(line, "count"))
		fputs("--- lost records, but no samples: ", out);
	else if (member(line, "count"))
		fprintf(out, "--- lost %" PRIu64 " samples: ", member_unsigned(line, "count"));
	else
		fputs("--- lost an unknown number of samples: ", out);
	plain_print(out, member(line, "where"));
	pairs_print(out, line, NULL, " type seq where count uncounted ts until from_seq to_seq ");
	fputc('\n', out);
}

static void snapshot_print(struct renderer *renderer, FILE *out, struct json_object *line)
{
	(void)renderer;
	fputs("--- the trigger ", out);
	plain_print(out, member(line, "trigger"));
	if (member(line, "error")) {
		fputs(" could not take a snapshot: ", out);
		plain_print(out, member(line, "error"));
		fputc('\n', out);
		return;
	}
	fprintf(out, " took a snapshot of %s: perfstream snapshot --fetch ",
		size_text(member_unsigned(line, "bytes")).text);
	value_print(out, member(line, "snapshot"));
	fputc('\n', out);
}

static void count_print(FILE *out, struct json_object *line, const char *key)
{
	if (json_object_is_type(member(line, key), json_type_double))
		fprintf(out, " %20.2f  ", json_object_get_double(member(line, key)));
	else
		fprintf(out, " %20s  ",
			member(line, key) ? amount_text(member(line, key), false).text : "not counted");
	plain_print(out, member(line, "event"));
	if (member(line, "unit")) {
		fputs(" (", out);
		plain_print(out, member(line, "unit"));
		fputc(')', out);
	}
	if (member_bool(line, "scaled") && member_unsigned(line, "enabled"))
		fprintf(out, ", scaled: it ran %.0f%% of the time",
			100.0 * (double)member_unsigned(line, "running") /
				(double)member_unsigned(line, "enabled"));
	fputc('\n', out);
}

static void counter_print(struct renderer *renderer, FILE *out, struct json_object *line)
{
	heading_print(renderer, out, HEADING_COUNTERS);
	time_print(out, line);
	count_print(out, line, "value");
	json_object_object_add(renderer->counters, member_string(line, "event"), json_object_get(line));
}

static void metric_keep(struct renderer *renderer, FILE *out, struct json_object *line)
{
	(void)out;
	if (!renderer->metrics)
		renderer->metrics = top_counts_new();
	if (renderer->metrics)
		top_counts_add_metric(renderer->metrics, line);
	json_object_put(renderer->last_metric);
	renderer->last_metric = json_object_get(line);
}

/* Prints the first row and those after it that are of the same metric. Returns their number. */
static size_t series_print(struct renderer *renderer, FILE *out, struct top_counts_row **rows, size_t most)
{
	const char *name = member_string(rows[0]->line, "name");
	size_t count = 1;
	bool is_table;

	while (count < most && strcmp(member_string(rows[count]->line, "name"), name) == 0)
		count++;
	is_table = count > DRAWN_SERIES_MAX && member(rows[0]->line, "buckets");
	if (is_table)
		metric_print_titles(out, rows[0]->line);
	for (size_t i = 0; i < count; i++) {
		if (is_table)
			metric_print_row(out, rows[i]->line);
		else
			metric_print(out, rows[i]->line, MIN(renderer->columns ?: SIZE_MAX, METRIC_COLUMNS));
	}
	return count;
}

static void totals_print(struct renderer *renderer, FILE *out)
{
	struct top_counts_row **rows;
	size_t count;

	if (!renderer->metrics)
		return;
	fputs("\n--- totals at ", out);
	time_print(out, renderer->last_metric);
	fputs(renderer->is_part ? ", of the whole session\n" : "\n", out);
	rows = top_counts_rows(renderer->metrics, TOP_VIEW_METRICS, &count);
	for (size_t i = 0; i < count;)
		i += series_print(renderer, out, rows + i, count - i);
	free(rows);
	top_counts_free(renderer->metrics);
	renderer->metrics = NULL;
	renderer->heading = HEADING_NONE;
}

static void gap_print(struct renderer *renderer, FILE *out, struct json_object *line)
{
	(void)renderer;
	answer_gap_print(out, line);
}

static void session_print(struct renderer *renderer, FILE *out, struct json_object *line)
{
	struct json_object *events = member(line, "events");

	totals_print(renderer, out);
	renderer->event_width = strlen("EVENT");
	renderer->only_calls = array_length(events) > 0;
	for (size_t i = 0; i < array_length(events); i++) {
		const char *event = json_object_get_string(json_object_array_get_idx(events, i)) ?: "";

		if (call_is_event(event))
			continue;
		renderer->only_calls = false;
		if (!renderer->columns || renderer->columns >= ROOMY_COLUMNS)
			renderer->event_width =
				MAX(renderer->event_width, MIN(strlen(event), EVENT_WIDTH_MAX));
	}
	renderer->is_part = member(line, "selected") || member(line, "since");
	renderer->complete_from = member_unsigned(line, "complete_from");
	if (member_bool(line, "recorder") && strcmp(member_string(line, "source"), "live") == 0)
		fputs("--- a flight recorder: \"perfstream snapshot\" reads out its samples\n", out);
}

/* The totals of counters are worth a row each only if there was more than one interval. */
static void end_print(struct renderer *renderer, FILE *out, struct json_object *line)
{
	bool repeats = true;

	(void)line;
	totals_print(renderer, out);
	json_object_object_foreach(renderer->counters, name, last)
	{
		(void)name;
		repeats &= json_object_equal(member(last, "total"), member(last, "value"));
	}
	if (repeats)
		return;
	fputc('\n', out);
	json_object_object_foreach(renderer->counters, event, counter)
	{
		(void)event;
		fprintf(out, "%-*s", TIME_WIDTH, "total");
		count_print(out, counter, "total");
	}
}

static const struct {
	const char *type;
	void (*print)(struct renderer *renderer, FILE *out, struct json_object *line);
} printers[] = {
	{ "session", session_print }, { "end", end_print },	  { "lost", lost_print },
	{ "span", span_print },	      { "branch", branch_print }, { "snapshot", snapshot_print },
	{ "counter", counter_print }, { "metric", metric_keep },  { "gap", gap_print },
	{ NULL, record_print },
};

void renderer_print(struct renderer *renderer, FILE *out, const char *lines, size_t size)
{
	for (size_t length; size; lines += length, size -= length) {
		struct json_object *line;
		size_t i = 0;

		length = stream_line_size(lines, size);
		line = json_parse_trusted(lines, length);
		while (printers[i].type && strcmp(printers[i].type, member_string(line, "type")) != 0)
			i++;
		if (line && renderer->answer) {
			answer_view_print(renderer->answer, out, line);
		} else if (line) {
			printers[i].print(renderer, out, line);
		} else {
			text_print(out, lines, length - 1, SIZE_MAX);
			fputc('\n', out);
		}
		json_object_put(line);
	}
}

void renderer_flush(struct renderer *renderer, FILE *out)
{
	if (renderer->answer)
		answer_view_flush(renderer->answer, out);
	totals_print(renderer, out);
}
