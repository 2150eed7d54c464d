#include "client/query/sequence.h"

#include "client/lib/read/times.h"
#include "client/lib/stream_reader.h"
#include "proto/util/text.h"

#include <stdlib.h>
#include <sys/param.h>

struct held_miss {
	char *line;
	uint64_t first, last;
};

void sequence_start(struct sequence *sequence)
{
	sequence->recorded_until = sequence->session.started = sequence->session.time = MOMENT_MIN;
}

void sequence_release(struct sequence *sequence)
{
	scanner_release(&sequence->scanner);
	line_reader_release(&sequence->reader);
	pieces_release(&sequence->pieces);
	for (size_t i = 0; i < sequence->miss_count; i++)
		free(sequence->misses[i].line);
	free(sequence->misses);
}

static int64_t moment_of_member(const struct line *line, const char *key, int64_t otherwise)
{
	time_parse(line_string(line, key), &otherwise);
	return otherwise;
}

/* A session is on record from its start if its first line is, and else from the first line there is. */
static void record_extend(struct sequence *sequence, struct period period)
{
	if (period.earliest > period.latest)
		return;
	if (!sequence->session.is_placed) {
		bool is_from_start =
			sequence->session.first_seq <= 1 && sequence->session.started != MOMENT_MIN;

		if (sequence->recorded_until != MOMENT_MIN || sequence->query->window.since != MOMENT_MIN ||
		    sequence->query->window.until <= period.earliest)
			report_gap(sequence->report, sequence->recorded_until,
				   is_from_start ? MIN(sequence->session.started, period.earliest)
						 : period.earliest);
		if (sequence->session.first_seq > 1)
			report_begin_midway(sequence->report);
		sequence->session.is_placed = true;
	}
	sequence->recorded_until =
		MAX(sequence->recorded_until, period.latest + (period.latest < MOMENT_MAX));
}

/* Notes the number and the time of the picker's line. False if it has no time. */
static bool line_observe(struct sequence *sequence, struct picker *picker)
{
	int64_t time;
	uint64_t ts;

	sequence->session.is_rejoined = false;
	if (!sequence->session.first_seq)
		token_integer(picker_value(picker, sequence->query->pick_seq), &sequence->session.first_seq);
	if (!picker_time(picker, &time))
		return false;
	sequence->session.time = time;
	if (token_integer(picker_value(picker, sequence->query->pick_ts), &ts))
		sequence->session.wall_offset = (int64_t)((uint64_t)time - ts);
	record_extend(sequence, (struct period){ time, time });
	return true;
}

/* For a line that is not part of a block. */
static int lost_report(struct sequence *sequence, struct sieve *sieve, const char *text, struct error *error)
{
	struct text lines = text_of(text);
	struct line line = { .root = scanner_run(&sequence->scanner, (struct text){ text, lines.size - 1 }) };

	if (sieve->tally)
		tally_begin(sieve->tally, lines);
	picker_next(sieve->picker, &lines);
	report_lost(sequence->report, sieve, &line);
	return report_take(sequence->report, sieve, error);
}

static int misses_settle(struct sequence *sequence, struct sieve *sieve, struct error *error)
{
	int result = report_take(sequence->report, sieve, error);

	for (size_t i = 0; i < sequence->miss_count; i++) {
		const struct held_miss *miss = &sequence->misses[i];

		if (result == 0 && !pieces_have(&sequence->pieces, miss->first, miss->last))
			result = lost_report(sequence, sieve, miss->line, error);
		free(miss->line);
	}
	sequence->miss_count = 0;
	return result;
}

/* A history has no `end` line while it grows, yet what was read of it is all there is. */
static void session_end(struct sequence *sequence, bool is_last)
{
	report_end_session(sequence->report, sequence->session.has_ended || !sequence->has_pieces, is_last);
}

static int session_take(struct sequence *sequence, struct sieve *sieve, const struct block *block,
			struct line *line, struct error *error)
{
	uint64_t id = text_hash(line_string(line, "id"));
	bool is_same = sequence->session.is_open && id == sequence->session.id;
	struct text text = picker_line(sieve->picker);

	if (sequence->miss_count && !is_same) {
		if (misses_settle(sequence, sieve, error) < 0)
			return -1;
		/* That has used the scanner and the picker. */
		line->root = scanner_run(&sequence->scanner, (struct text){ text.at, text.size - 1 });
		picker_next(sieve->picker, &text);
	}
	if (!(sequence->has_pieces && pieces_take(&sequence->pieces, line)) && is_same) {
		sequence->session.is_rejoined = true;
		return 0;
	}
	if (report_take(sequence->report, sieve, error) < 0)
		return -1;
	session_end(sequence, false);
	sequence->session =
		(typeof(sequence->session)){ .is_open = true,
					     .id = id,
					     .time = MOMENT_MIN,
					     .started = moment_of_member(line, "started", MOMENT_MIN),
					     .first_seq = block->is_frame ? block->frame.first_seq : 0 };
	/* A recorder has overwritten its earlier events. */
	if (text_is(line_string(line, "source"), "snapshot"))
		sequence->session.started = MOMENT_MIN;
	if (sieve->tally)
		tally_begin(sieve->tally, block->lines);
	report_session(sequence->report, sieve, line);
	return report_take(sequence->report, sieve, error);
}

/* The latest that a `lost` line without a time can have ended. */
static int64_t next_time_find(struct sequence *sequence, const struct block *block, struct text rest)
{
	if (sequence->next_timed >= rest.at)
		return sequence->next_time;
	sequence->next_time = block->is_frame ? block->frame.latest : MOMENT_MAX;
	for (size_t size; rest.size; rest = (struct text){ rest.at + size, rest.size - size }) {
		size = stream_line_size(rest.at, rest.size);
		if (moment_of_line(rest.at, size, &sequence->next_time))
			break;
		if (stream_line_is(rest.at, size, "end") && !block->is_frame) {
			sequence->next_time =
				sequence->session.time == MOMENT_MIN ? MOMENT_MAX : sequence->session.time;
			break;
		}
	}
	sequence->next_timed = rest.at;
	return sequence->next_time;
}

/* A loss lies where its `ts` and `until` say, and else between the lines around it. */
static bool lost_is_in_window(struct sequence *sequence, const struct block *block, const struct line *line,
			      struct text rest)
{
	int64_t offset = block->is_frame ? block->frame.wall_offset : sequence->session.wall_offset;
	int64_t until = line_integer(line, "until", 0), end;
	struct period period = { MAX(sequence->session.time, sequence->session.started) };

	if (!query_has_window(sequence->query) ||
	    (block->is_frame &&
	     query_contains(sequence->query, (struct period){ block->frame.earliest, block->frame.latest })))
		return true;
	if (block->is_frame)
		period.earliest = MAX(sequence->session.time, block->frame.earliest);
	else if (text_is(line_string(line, "where"), "restart"))
		period.earliest = MAX(sequence->session.time,
				      sequence->session.is_placed ? MOMENT_MIN : sequence->recorded_until);
	period.latest = next_time_find(sequence, block, rest);
	if (offset && line->ts)
		period_extend(&period, (struct period){ (int64_t)(line->ts + (uint64_t)offset), MOMENT_MIN });
	if (offset && until && !__builtin_add_overflow(until, offset, &end))
		period = (struct period){ line->ts ? (int64_t)(line->ts + (uint64_t)offset) : period.earliest,
					  end };
	return query_overlaps(sequence->query, (struct period){ MIN(period.earliest, period.latest),
								MAX(period.earliest, period.latest) });
}

static void lost_take(struct sequence *sequence, struct sieve *sieve, const struct block *block,
		      const struct line *line, struct text rest)
{
	uint64_t first = (uint64_t)line_integer(line, "from_seq", 0),
		 last = (uint64_t)line_integer(line, "to_seq", 0);
	struct text text = picker_line(sieve->picker);

	sequence->session.first_seq = sequence->session.first_seq ?: line->seq ?: first;
	/* A reader that joins late gets the totals of earlier losses, which the previous piece has reported
	 * already. */
	if (sequence->has_pieces && sequence->session.is_rejoined && !line->seq && !first && !block->is_frame)
		return;
	if (!lost_is_in_window(sequence, block, line, rest) || !sieve_wants_loss(sieve, line))
		return;
	/* On a quiet target, the line of a restart is alone in the session's first frame. */
	if (block->is_frame && block->frame.wall_offset && sequence->session.time == MOMENT_MIN &&
	    line_integer(line, "until", 0))
		report_set_clock(sequence->report, block->frame.wall_offset);
	if (!sequence->has_pieces || line->seq || !first || last < MAX(first, block->next_seq)) {
		report_lost(sequence->report, sieve, line);
		return;
	}
	memory_reserve(sequence->misses, sequence->miss_capacity, sequence->miss_count + 1);
	sequence->misses[sequence->miss_count++] =
		(struct held_miss){ memory_format("%.*s", (int)text.size, text.at), first, last };
}

/* The totals of the session's own `end` line hold only where all of the session is reported. */
static void end_take(struct sequence *sequence, const struct line *line)
{
	sequence->session.has_ended = true;
	if (!query_has_window(sequence->query) && (sequence->has_pieces || sequence->session.first_seq <= 1))
		report_keep_end(sequence->report, line);
}

static int event_take(struct sequence *sequence, struct sieve *sieve, const struct block *block,
		      struct error *error)
{
	const struct query *query = sequence->query;
	int64_t time;

	/* The gap before a session's first line follows the `lost` lines that precede that line. */
	if (!sequence->session.is_placed && report_take(sequence->report, sieve, error) < 0)
		return -1;
	if (!line_observe(sequence, sieve->picker) && sequence->session.time == MOMENT_MIN &&
	    query_has_window(query) && text_is(picker_type(sieve->picker), "sample"))
		return error_set(error, ERROR_PARSE, "it has no \"time\", which --since and --until need");
	time = MAX(sequence->session.time, block->is_frame ? block->frame.earliest : MOMENT_MIN);
	if (query_overlaps(query, (struct period){ time, time }))
		sieve_offer(sieve);
	return 0;
}

/* Parses a line fully. Returns 0 for one that is to be left out. */
static int line_check(struct sequence *sequence, const struct block *block, struct text text,
		      struct line *line, struct error *error)
{
	const struct token *root = scanner_run(&sequence->scanner, text);

	if (root)
		return line_read(&sequence->reader, root, line, error) < 0 ? -1 : 1;
	if (strspn(text.at, " \t\r") == text.size)
		return 0;
	if (!block->unterminated || !sequence->line_count)
		return line_refuse_syntax(&sequence->scanner, text, error);
	text_complain("%s:%llu: the last line is cut off, and is left out", block->name,
		      (unsigned long long)sequence->line_number);
	return 0;
}

static int line_take(struct sequence *sequence, struct sieve *sieve, const struct block *block,
		     struct text *rest, struct error *error)
{
	struct text text;
	struct line line = { 0 };
	bool is_object;
	int result;

	/* Joined files have their byte-order marks in the middle. */
	if (rest->size > 3 && memcmp(rest->at, "\xef\xbb\xbf", 3) == 0)
		*rest = (struct text){ rest->at + 3, rest->size - 3 };
	is_object = picker_next(sieve->picker, rest);
	text = picker_line(sieve->picker);
	if (is_object && !sequence->has_pieces && !type_is_about_stream(picker_type(sieve->picker))) {
		vocabulary_learn(sieve->vocabulary, sieve->picker);
		return event_take(sequence, sieve, block, error);
	}
	result = line_check(sequence, block, (struct text){ text.at, text.size - 1 }, &line, error);
	if (result <= 0)
		return result;
	sequence->line_count++;
	vocabulary_learn(sieve->vocabulary, sieve->picker);
	if (line.type == LINE_SESSION)
		return session_take(sequence, sieve, block, &line, error);
	if (sequence->has_pieces && !pieces_take(&sequence->pieces, &line))
		return 0;
	if (line.type == LINE_LOST)
		lost_take(sequence, sieve, block, &line, *rest);
	else if (line.type == LINE_END)
		end_take(sequence, &line);
	else if (!text_is(line.type_name, "gap"))
		return event_take(sequence, sieve, block, error);
	else if (report_take(sequence->report, sieve, error) < 0)
		return -1;
	else
		report_gap(sequence->report, moment_of_member(&line, "since", MOMENT_MIN),
			   moment_of_member(&line, "until", MOMENT_MAX));
	return 0;
}

static void run_take(struct sequence *sequence, struct sieve *sieve, struct run *run)
{
	if (run->count && sequence->has_pieces && !pieces_take_range(&sequence->pieces, run->range))
		sieve_undo_run(sieve, run);
	if (!run->count)
		return;
	picker_next(sieve->picker, &run->first);
	line_observe(sequence, sieve->picker);
	picker_next(sieve->picker, &run->last);
	line_observe(sequence, sieve->picker);
	sequence->line_number += run->count;
	sequence->line_count += run->count;
}

int sequence_take(struct sequence *sequence, struct sieve *sieve, const struct block *block, struct run *run,
		  struct error *error)
{
	if (block->begins_file) {
		sequence->line_number = 0;
		pieces_begin_file(&sequence->pieces);
	}
	sequence->next_timed = block->lines.at;
	record_extend(sequence, block->passed);
	if (block->is_frame && !(block->frame.flags & (HISTORY_HAS_SESSION | HISTORY_DAMAGED)))
		record_extend(sequence, (struct period){ block->frame.earliest, block->frame.latest });
	run_take(sequence, sieve, run);
	while (run->rest.size) {
		struct error cause;

		sequence->line_number++;
		if (line_take(sequence, sieve, block, &run->rest, &cause) == 0)
			continue;
		if (cause.code != ERROR_PARSE && cause.code != ERROR_UNSUPPORTED)
			return error_set(error, cause.code, "%s", cause.message);
		return error_set(error, cause.code, "%s:%llu: %s", block->name,
				 (unsigned long long)sequence->line_number, cause.message);
	}
	return report_take(sequence->report, sieve, error);
}

static int faults_report(struct sequence *sequence, struct sieve *sieve, struct error *error)
{
	bool has_holes;
	char *faults = pieces_describe_faults(&sequence->pieces, &has_holes);

	if (faults)
		text_complain("the input is incomplete: %s", faults);
	free(faults);
	if (!has_holes)
		return 0;
	return lost_report(
		sequence, sieve,
		"{\"type\":\"lost\",\"where\":\"history\",\"count\":null,\"reason\":\"numbered lines are missing from the input\"}\n",
		error);
}

int sequence_finish(struct sequence *sequence, struct sieve *sieve, const struct source *source,
		    struct error *error)
{
	const struct time_window *window = &sequence->query->window;
	int64_t watched = source->past ? past_watched_until(source->past) : 0;
	int64_t until = MIN(window->until, moment_now());

	if (source->files && !sequence->line_count && !source->input.interrupted)
		return error_set(error, ERROR_PARSE, "%s is empty, so there is nothing to query",
				 source->input.name);
	if (misses_settle(sequence, sieve, error) < 0 ||
	    (sequence->has_pieces && faults_report(sequence, sieve, error) < 0))
		return -1;
	record_extend(sequence, source->passed);
	if (watched)
		record_extend(sequence, (struct period){ watched, watched });
	/* The time after a file's last line is a gap only if a window asks for it. */
	if (!watched && query_has_window(sequence->query) &&
	    (window->until != MOMENT_MAX || source->past || window->since >= sequence->recorded_until))
		report_gap(sequence->report, sequence->recorded_until,
			   window->since < until ? until : window->until);
	session_end(sequence, true);
	return 0;
}
