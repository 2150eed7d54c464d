#include "client/cli/asking.h"

#include "client/lib/read/globs.h"
#include "client/lib/read/times.h"
#include "client/lib/read/vocabulary.h"
#include "client/lib/read/where.h"
#include "client/query/answer/answer.h"
#include "proto/util/json_get.h"
#include "proto/util/json_parse.h"
#include "proto/util/moment.h"
#include "proto/util/quantity.h"

#include <sys/param.h>
#include <time.h>

#define PATIENCE_MS 200
/* An interval is over when the stream has got this far beyond it, or the clock this far with no line coming.
 */
#define LATE_NS ((int64_t)(100 * NS_PER_MS))
#define IDLE_NS ((int64_t)(700 * NS_PER_MS))
/* A value that no line has had for this long is pointed out, since the stream may go on for hours. */
#define DOUBT_MS 2000
#define SELECTED ",\"selected\":"

struct asking {
	struct picks *picks;
	struct picker *picker;
	struct vocabulary *vocabulary;
	struct globs globs; /* of `follow -e` */
	struct table verdicts;
	unsigned pick_name;
	struct where *where;	   /* or NULL */
	struct question *question; /* or NULL, like the next two */
	struct tally *tally;
	struct answer *answer;
	unsigned checked_picks; /* those of a condition that the daemon has checked as a prefilter */
	uint64_t samples;	/* that met the condition */
	FILE *out;
	char *text;
	size_t size;

	bool is_remote, from_start, from_now, is_recorder, has_session;
	int64_t last_time;	    /* of the last line, or where the window begins */
	uint64_t last_ms, doubt_ms; /* when that line came, and when to check the values */
	bool is_doubt_ahead;	    /* that check is to be made even if no further line comes */
	bool awaits_record;	    /* the time from `last_time` to the next line is not on record */
	char reason[16];
};

static int64_t clock_offset(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return moment_now() - now.tv_sec * (int64_t)NS_PER_SECOND - now.tv_nsec;
}

static void globs_read(struct asking *asking, const struct options *options)
{
	struct globs *globs = &asking->globs;

	globs->items = memory_zeroed((options->use_count + 1) * sizeof(*globs->items));
	for (size_t i = 0; i < options->use_count; i++)
		if (options->uses[i].entry->id == OPTION_EVENT)
			globs->items[globs->count++] = options->uses[i].value;
	if (globs->count)
		asking->pick_name = picks_add_key(asking->picks, "name");
}

int asking_new(const struct options *options, const char *from, struct asking **result, struct error *error)
{
	const char *condition = options_get(options, OPTION_WHERE);
	struct question_text text = { options_get(options, OPTION_BY), options_get(options, OPTION_SUM),
				      options_get(options, OPTION_HIST), options_get(options, OPTION_EVERY),
				      options_get(options, OPTION_TOP) };
	struct asking *asking;
	int status;

	if (!condition && !question_is_asked(&text))
		return 0;
	asking = memory_zeroed(sizeof(*asking));
	asking->picks = picks_new();
	status = condition ? where_new(condition, asking->picks, &asking->where, error) : 0;
	if (strcmp(options->command_name, "trace") == 0)
		asking->checked_picks = picks_count(asking->picks);
	else
		globs_read(asking, options);
	if (status < 0 ||
	    (question_is_asked(&text) && question_new(&text, asking->picks, &asking->question, error) < 0)) {
		asking_free(asking);
		return -1;
	}
	asking->picker = picker_new(asking->picks);
	asking->vocabulary = vocabulary_new(asking->picks, asking->where, NULL, 0);
	asking->out = memory_check(open_memstream(&asking->text, &asking->size));
	asking->is_remote = options->endpoint.host;
	asking->from_start = strcmp(from, "start") == 0;
	asking->from_now = strcmp(from, "now") == 0;
	asking->last_time = MOMENT_MIN;
	snprintf(asking->reason, sizeof(asking->reason), "stopped");
	*result = asking;
	if (!asking->question)
		return 0;
	asking->tally = tally_new(asking->question);
	asking->answer = answer_new(asking->question, asking->out);
	if (!asking->from_start)
		answer_set_origin(asking->answer, asking->from_now ? SERIES_FROM_NOW : SERIES_FROM_MIDWAY);
	if (!asking->is_remote)
		answer_set_clock(asking->answer, clock_offset());
	return 0;
}

void asking_free(struct asking *asking)
{
	if (!asking)
		return;
	answer_free(asking->answer);
	tally_free(asking->tally);
	vocabulary_free(asking->vocabulary);
	picker_free(asking->picker);
	picks_free(asking->picks);
	question_free(asking->question);
	where_free(asking->where);
	table_release(&asking->verdicts);
	free(asking->globs.items);
	if (asking->out)
		fclose(asking->out);
	free(asking->text);
	free(asking);
}

static struct text lines_lend(struct asking *asking)
{
	struct text lines;

	memory_check(fflush(asking->out) == 0 && !ferror(asking->out) ? asking->text : NULL);
	lines = (struct text){ asking->text, asking->size };
	rewind(asking->out);
	return lines;
}

static void session_read(struct asking *asking, struct json_object *line)
{
	int64_t started = MOMENT_MIN;
	bool has_start = member_time(line, "started", &started);

	asking->is_recorder = member_bool(line, "recorder");
	if (!asking->has_session && member_time(line, "since", &asking->last_time))
		answer_set_window(asking->answer, asking->last_time, MOMENT_MAX);
	else if (!asking->has_session && asking->from_start && has_start && !asking->is_recorder)
		answer_advance(asking->answer, started);
	else if (!asking->has_session && asking->from_now && !asking->is_remote)
		answer_advance(asking->answer, moment_now());
	asking->has_session = true;
	if (started <= asking->last_time)
		return;
	/* After a restart, a `lost` line tells of the gap. */
	if (asking->last_time != MOMENT_MIN && !(member_bool(line, "restarted") && asking->last_ms))
		answer_add_unrecorded(asking->answer, asking->last_time, started);
	asking->last_time = started;
}

/* Learns from `session`, `lost` and `end` lines which time the answer covers. */
static void frame_read(struct asking *asking, struct text type, struct text text)
{
	struct json_object *line = json_parse_trusted(text.at, text.size);

	if (text_is(type, "session"))
		session_read(asking, line);
	else if (text_is(type, "lost"))
		asking->awaits_record |= member_unsigned(line, "from_seq") == 1;
	else if (!member_bool(line, "continued"))
		snprintf(asking->reason, sizeof(asking->reason), "%.*s",
			 (int)strspn(member_string(line, "reason"), "abcdefghijklmnopqrstuvwxyz"),
			 member_string(line, "reason"));
	json_object_put(line);
}

static void time_pass(struct asking *asking, uint64_t now_ms)
{
	int64_t time;

	if (!picker_time(asking->picker, &time))
		return;
	if (asking->awaits_record)
		answer_add_unrecorded(asking->answer, asking->last_time, time);
	asking->awaits_record = false;
	asking->last_time = time;
	asking->last_ms = now_ms;
}

/* The kernel may have dropped all the lines that have a value of the prefilter. */
static int values_check(struct asking *asking, struct error *error)
{
	if (!asking->is_recorder)
		vocabulary_trust(asking->vocabulary, asking->checked_picks);
	return vocabulary_check(asking->vocabulary, error);
}

static void values_doubt(struct asking *asking, uint64_t now_ms)
{
	struct error error;

	asking->doubt_ms = asking->doubt_ms ?: now_ms + DOUBT_MS;
	asking->is_doubt_ahead = now_ms < asking->doubt_ms && asking->doubt_ms != UINT64_MAX &&
				 !vocabulary_is_settled(asking->vocabulary);
	if (now_ms < asking->doubt_ms || vocabulary_is_settled(asking->vocabulary) ||
	    (values_check(asking, &error) == 0 && vocabulary_remark(asking->vocabulary, &error) == 0))
		return;
	text_complain("so far, %s", error.message);
	asking->doubt_ms = UINT64_MAX;
}

/* `selected` tells a reader that the holes in `seq` are meant. */
static void line_pass(struct asking *asking, struct text type, struct text line)
{
	bool marks = text_is(type, "session") && !memmem(line.at, line.size, SELECTED, strlen(SELECTED));

	asking->samples += text_is(type, "sample") || text_is(type, "branch");
	fwrite_unlocked(line.at, 1, marks ? line.size - strlen("}\n") : line.size, asking->out);
	if (marks)
		fputs(SELECTED "[\"*\"]}\n", asking->out);
}

/* The daemon applies -e to samples alone. `query` also applies it to the names of spans and metrics. */
static bool line_is_wanted(struct asking *asking, struct text type)
{
	struct picker *picker = asking->picker;

	if (asking->globs.count && (text_is(type, "span") || text_is(type, "metric")) &&
	    !globs_select(&asking->globs, &asking->verdicts,
			  token_string(picker_value(picker, asking->pick_name))))
		return false;
	return !asking->where || where_holds(asking->where, picker);
}

struct text asking_take(struct asking *asking, struct text lines)
{
	struct picker *picker = asking->picker;
	uint64_t now_ms = monotonic_ms();
	struct error ignored;

	if (asking->answer)
		tally_begin(asking->tally, lines);
	while (lines.size) {
		struct text type;
		bool frames;

		if (!picker_next(picker, &lines))
			continue;
		type = picker_type(picker);
		frames = text_is(type, "session") || text_is(type, "lost") || text_is(type, "end");
		vocabulary_learn(asking->vocabulary, picker);
		/* A session with pairs or metrics ignores its prefilter. */
		if (text_is(type, "metric") || text_is(type, "span"))
			asking->checked_picks = 0;
		if (asking->answer && frames)
			frame_read(asking, type, picker_line(picker));
		else if (asking->answer)
			time_pass(asking, now_ms);
		if (!frames && !line_is_wanted(asking, type))
			continue;
		if (asking->answer)
			tally_add(asking->tally, picker);
		else
			line_pass(asking, type, picker_line(picker));
	}
	values_doubt(asking, now_ms);
	if (asking->answer)
		answer_merge(asking->answer, asking->tally, &ignored);
	if (asking->answer && asking->last_ms == now_ms && asking->last_time > MOMENT_MIN + LATE_NS)
		answer_advance(asking->answer, asking->last_time - LATE_NS);
	return lines_lend(asking);
}

uint64_t asking_samples(const struct asking *asking)
{
	return asking->samples;
}

bool asking_is_current(const struct asking *asking)
{
	return asking->is_remote || asking->last_time > moment_now() - IDLE_NS;
}

int asking_patience_ms(const struct asking *asking)
{
	return asking->is_doubt_ahead || (asking->question && asking->question->every) ? PATIENCE_MS : -1;
}

/* Another host's clock is known only from its lines. A recorder's lines all come at its end. */
struct text asking_idle(struct asking *asking)
{
	int64_t since_line = (int64_t)((monotonic_ms() - asking->last_ms) * NS_PER_MS);

	values_doubt(asking, monotonic_ms());
	if (asking->answer && !asking->is_recorder &&
	    (asking->last_ms || (asking->has_session && !asking->is_remote)))
		answer_advance(asking->answer,
			       (asking->is_remote ? asking->last_time + since_line : moment_now()) - IDLE_NS);
	return lines_lend(asking);
}

int asking_finish(struct asking *asking, struct text *lines, struct error *error)
{
	struct error remark;

	if (values_check(asking, error) < 0 ||
	    (asking->answer && answer_finish(asking->answer, asking->reason, error) < 0))
		return -1;
	if (vocabulary_remark(asking->vocabulary, &remark) < 0)
		text_complain("%s", remark.message);
	*lines = lines_lend(asking);
	return 0;
}
