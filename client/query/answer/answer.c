#include "client/query/answer/answer.h"

#include "client/query/answer/calendar.h"
#include "client/query/answer/gaps.h"
#include "client/query/answer/interval.h"
#include "client/query/answer/tally_internal.h"
#include "proto/util/moment.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/param.h>

/* Intervals stay open for lines that come late, as far as memory allows. */
#define OPEN_INTERVALS_MAX 4096
/* A longer run of empty intervals gets no rows, so that a wrong clock cannot flood the output. */
#define EMPTY_RUN_MAX 100000
#define LOSS_PLACES_MAX 1024

struct answer {
	const struct question *question;
	FILE *out;
	int64_t since, until;
	struct interval **open; /* the oldest first */
	size_t open_count, open_capacity;
	struct line_clock clock; /* of the latest line; its `time` may be 0 */
	struct key_head next;	 /* the first interval that has not been written */
	bool has_next;

	struct gaps gaps;
	struct series_list series;
	struct table labels; /* for each metric, a bit for each value of --by that a series has had */
	uint64_t session;
	struct number_use sum_use, hist_use;
	struct placement *placements;
	size_t placement_capacity;

	struct {
		uint64_t count;
		wide_int sum;
	} totals[GROUP_KINDS];
	uint64_t rows, omitted, lost, uncounted;
};

struct answer *answer_new(const struct question *question, FILE *out)
{
	struct answer *answer = memory_zeroed(sizeof(*answer));

	answer->question = question;
	answer->out = out;
	answer->labels.value_size = sizeof(uint32_t);
	answer_set_window(answer, MOMENT_MIN, MOMENT_MAX);
	return answer;
}

void answer_free(struct answer *answer)
{
	if (!answer)
		return;
	for (size_t i = 0; i < answer->open_count; i++)
		interval_free(answer->open[i]);
	series_forget(&answer->series);
	table_release(&answer->labels);
	free(answer->open);
	free(answer->placements);
	free(answer);
}

void answer_set_window(struct answer *answer, int64_t since, int64_t until)
{
	answer->since = since;
	answer->until = until;
	answer->series.origin = since == MOMENT_MIN ? SERIES_FROM_START : SERIES_FROM_MIDWAY;
	answer->has_next = answer->question->every && since != MOMENT_MIN;
	if (answer->has_next)
		answer->next.start = calendar_start(since, answer->question->every, false);
}

void answer_set_origin(struct answer *answer, enum series_origin origin)
{
	answer->series.origin = origin;
}

/* Without its first lines, a metric's total is still right for the whole session, but for no interval. */
static void start_miss(struct answer *answer)
{
	if (answer->question->every && !answer->series.first_ts && answer->series.origin == SERIES_FROM_START)
		answer->series.origin = SERIES_FROM_MIDWAY;
}

static void gap_add(struct answer *answer, int64_t since, int64_t until, const char *where)
{
	gaps_add(&answer->gaps, MAX(since, answer->since), MIN(until, answer->until), text_of(where));
}

void answer_set_clock(struct answer *answer, int64_t offset)
{
	answer->clock = (struct line_clock){ answer->clock.time, offset, true };
}

void answer_add_unrecorded(struct answer *answer, int64_t since, int64_t until)
{
	gap_add(answer, since, until, "unrecorded");
}

static int64_t interval_end(const struct answer *answer, struct key_head head)
{
	int64_t every = answer->question->every;

	return every ? calendar_end(head.start, every, head.no_clock) : MOMENT_MAX;
}

static bool head_precedes(struct key_head a, struct key_head b)
{
	return a.no_clock != b.no_clock ? b.no_clock : a.start < b.start;
}

static struct interval *interval_get(struct answer *answer, struct key_head head)
{
	size_t at = answer->open_count;

	while (at && head_precedes(head, answer->open[at - 1]->head))
		at--;
	if (at && !head_precedes(answer->open[at - 1]->head, head))
		return answer->open[at - 1];
	memory_reserve(answer->open, answer->open_capacity, answer->open_count + 1);
	memmove(&answer->open[at + 1], &answer->open[at], (answer->open_count++ - at) * sizeof(void *));
	return answer->open[at] = interval_new(head);
}

/* Writes the gaps up to the interval's end. True if one of them reaches into it. */
static bool gaps_pass(struct answer *answer, struct key_head head)
{
	int64_t end = interval_end(answer, head);
	bool overlap;

	if (head.no_clock)
		return false;
	overlap = answer->question->every ? gaps_overlap(&answer->gaps, head.start, end) : answer->gaps.any;
	if (answer->question->every)
		gaps_write(&answer->gaps, answer->out, end);
	return overlap;
}

static void row_write(struct answer *answer, struct text key, const struct group *group, bool incomplete)
{
	group_write(answer->out, answer->question, key, group);
	fputs(incomplete ? ",\"incomplete\":true}\n" : "}\n", answer->out);
	answer->rows++;
}

static void empty_row_write(struct answer *answer, struct key_head head, bool incomplete)
{
	row_write(answer, (struct text){ (const char *)&head, sizeof(head) }, &(struct group){ 0 },
		  incomplete);
}

/* Writes the empty intervals before `head`. One that lies wholly in a gap is not known to be empty. */
static void empty_intervals_write(struct answer *answer, struct key_head head)
{
	int64_t every = answer->question->every;
	struct key_head *next = &answer->next;

	if (!answer->has_next || next->no_clock != head.no_clock || answer->question->by_count)
		return;
	while (next->start < head.start) {
		int64_t known = next->no_clock ? next->start
					       : gaps_skip(&answer->gaps, MAX(next->start, answer->since));

		if (known >= MIN(interval_end(answer, *next), answer->until)) {
			next->start = known >= answer->until ? head.start
							     : calendar_start(known, every, next->no_clock);
			next->start = MIN(next->start, head.start);
		} else if (((wide_int)head.start - next->start) / every > EMPTY_RUN_MAX) {
			next->start = head.start;
		} else {
			empty_row_write(answer, *next, gaps_pass(answer, *next));
			next->start = interval_end(answer, *next);
		}
	}
}

static void losses_write(struct answer *answer, const struct interval *interval)
{
	for (uint32_t id = 1; id <= interval->losses.count; id++) {
		const struct loss_note *loss = table_value(&interval->losses, id);

		fprintf(answer->out, "{\"type\":\"lost\",%s", table_key(&interval->losses, id).at);
		if (loss->count || !loss->uncounted)
			fprintf(answer->out, ",\"count\":%" PRIu64 "%s", loss->count,
				loss->uncounted ? ",\"uncounted\":true" : "");
		else
			fputs(",\"count\":null", answer->out);
		if (loss->to_seq)
			fprintf(answer->out, ",\"from_seq\":%" PRIu64 ",\"to_seq\":%" PRIu64, loss->from_seq,
				loss->to_seq);
		if (answer->question->every && interval->head.start)
			start_write(answer->out, interval->head);
		fputs("}\n", answer->out);
	}
}

static bool interval_lacks_lines(const struct interval *interval)
{
	for (uint32_t id = 1; id <= interval->losses.count; id++) {
		const struct loss_note *loss = table_value(&interval->losses, id);

		if (loss->count || loss->uncounted)
			return true;
	}
	return false;
}

static uint32_t *metric_labels(struct answer *answer, uint64_t metric)
{
	return table_value(&answer->labels, table_add(&answer->labels, &metric, sizeof(metric), NULL));
}

/* A metric can answer only if it has a label for each value of --by. It counts the same events as the samples
 * do, so a plain count leaves it out where there are samples. */
static bool metric_answers(struct answer *answer, struct text name)
{
	const struct question *question = answer->question;

	return *metric_labels(answer, text_hash(name)) == (1U << question->by_count) - 1 &&
	       (question->sum.typed || question->hist.typed || !answer->totals[GROUP_SAMPLES].count);
}

static void interval_write(struct answer *answer, const struct interval *interval)
{
	const struct question *question = answer->question;
	size_t count, rank = 0;
	struct sorted_group *groups = interval_sort(interval, question->sum.typed, &count);
	uint64_t rows_before = answer->rows;
	bool incomplete = gaps_pass(answer, interval->head) | interval_lacks_lines(interval);

	for (size_t i = 0; i < count; i++) {
		struct key_parts parts = key_split(groups[i].key);
		struct key_head head = parts.head;

		if (head.kind == GROUP_METRIC && !metric_answers(answer, parts.metric))
			continue;
		answer->totals[head.kind].count += groups[i].group->count;
		answer->totals[head.kind].sum += groups[i].group->sum;
		rank = i && groups_are_alike(&groups[i - 1], &groups[i]) ? rank + 1 : 0;
		if (question->top && rank >= question->top && !head.overflow)
			answer->omitted++;
		else
			row_write(answer, groups[i].key, groups[i].group, incomplete);
	}
	if (answer->rows == rows_before && !question->by_count && (!question->every || interval->head.start))
		empty_row_write(answer, interval->head, incomplete);
	losses_write(answer, interval);
	free(groups);
}

static void next_reach(struct answer *answer, struct key_head head)
{
	if (!answer->has_next || head_precedes(answer->next, head))
		answer->next = head;
	answer->has_next = true;
}

static void intervals_close(struct answer *answer, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		struct key_head head = answer->open[i]->head;

		empty_intervals_write(answer, head);
		interval_write(answer, answer->open[i]);
		interval_free(answer->open[i]);
		if (!head.start)
			continue;
		head.start = interval_end(answer, head);
		next_reach(answer, head);
	}
	answer->open_count -= count;
	if (count)
		memmove(answer->open, answer->open + count, answer->open_count * sizeof(void *));
}

static void intervals_trim(struct answer *answer)
{
	size_t bytes = 0, closed = 0;

	for (size_t i = 0; i < answer->open_count; i++) {
		interval_trim(answer->open[i]);
		bytes += answer->open[i]->bytes;
	}
	while (closed + 1 < answer->open_count &&
	       (bytes > INTERVAL_BYTES_MAX || answer->open_count - closed > OPEN_INTERVALS_MAX))
		bytes -= answer->open[closed++]->bytes;
	intervals_close(answer, closed);
}

static int64_t moment_add(int64_t moment, int64_t more)
{
	return __builtin_add_overflow(moment, more, &moment) ? more < 0 ? MOMENT_MIN : MOMENT_MAX : moment;
}

/* Notes the gap that a loss of unknown size leaves, and returns the loss's interval. It has no start if
 * nothing tells when the loss was. */
static struct key_head loss_place(struct answer *answer, const struct loss_note *note)
{
	struct line_clock clock = note->clock.known	? note->clock
				  : answer->clock.known ? answer->clock
							: note->ahead;
	int64_t every = answer->question->every, ts = note->until ?: note->ts, time;

	if (!clock.known)
		return every && ts ? (struct key_head){ .start = calendar_start(ts, every, true),
							.no_clock = true }
				   : answer->next;
	time = ts ? moment_add(ts, clock.offset) : clock.time ?: note->ahead.time;
	if (note->uncounted && note->until && (note->ts || note->duration))
		gap_add(answer, moment_add(time, note->duration ? -note->duration : note->ts - note->until),
			time, note->where);
	if (!every || !time)
		return answer->next;
	return (struct key_head){ .start = calendar_start(MIN(MAX(time, answer->since), answer->until - 1),
							  every, false) };
}

static void loss_merge(struct answer *answer, const struct tally *tally, const struct loss_note *note)
{
	struct table *losses = &interval_get(answer, loss_place(answer, note))->losses;
	/* The key is the members of the answer's line that say which loss it is. */
	char *key = memory_format("\"where\":\"%s\"%s", note->where,
				  note->subject ? table_key(&tally->subjects, note->subject).at : "");
	struct text where = text_of(key);
	struct loss_note *loss;

	if (losses->count >= LOSS_PLACES_MAX && !table_find(losses, where.at, where.size))
		where = text_of(note->subject ? "\"where\":\"thinned\"" : "\"where\":\"decoder\"");
	losses->value_size = sizeof(*loss);
	loss = table_value(losses, table_add_text(losses, where, NULL));
	free(key);
	loss->count += note->count;
	loss->uncounted |= note->uncounted;
	loss->from_seq = loss->from_seq ?: note->from_seq;
	loss->to_seq = note->to_seq ?: loss->to_seq;
	answer->lost += note->count;
	answer->uncounted += note->uncounted;
	if (note->from_seq == 1)
		start_miss(answer);
}

static void reading_merge(struct answer *answer, struct tally *tally, const struct reading *reading)
{
	const struct placement *placement = &answer->placements[reading->group];
	struct series_reading gain = reading->totals;
	uint64_t *buckets = gain.bucket_count ? tally->buckets + reading->first_bucket : NULL;
	struct group increase = { 0 };

	*metric_labels(answer, reading->metric) |= reading->labels;
	if (!series_read(&answer->series, &gain, buckets))
		return;
	increase.count = gain.count;
	increase.sum = gain.sum;
	for (uint32_t i = 0; buckets && i < gain.bucket_count; i++) {
		if (buckets[i])
			histogram_add(&increase.histogram, (int)i, buckets[i]);
		increase.measured += buckets[i];
	}
	placement_grow(placement, group_add(placement->group, &increase));
	free(increase.histogram.counts);
}

/* A session's line comes again where a file of its history begins. */
static void session_merge(struct answer *answer, uint64_t id, int64_t started)
{
	bool replaces = answer->session && id != answer->session;

	if (replaces) {
		series_forget(&answer->series);
		answer->clock.known = false;
	}
	if (id != answer->session && answer->since != MOMENT_MIN && started >= answer->since)
		answer->series.origin = SERIES_FROM_START;
	else if (replaces)
		answer->series.origin = answer->since == MOMENT_MIN ? SERIES_FROM_START : SERIES_FROM_MIDWAY;
	answer->session = id;
}

static int out_check(struct answer *answer, struct error *error)
{
	return ferror(answer->out)
		       ? error_set(error, ERROR_SYSTEM, "cannot write the answer: %s", strerror(errno))
		       : 0;
}

static void use_add(struct number_use *use, struct number_use more)
{
	use->as_number |= more.as_number;
	use->as_other |= more.as_other;
}

static int use_check(struct number_use use, const char *option, const char *typed, struct error *error)
{
	return use.as_other && !use.as_number
		       ? error_set(error, ERROR_PARAMS,
				   "%s needs a number, and \"%s\" is none; count by it with --by", option,
				   typed)
		       : 0;
}

int answer_merge(struct answer *answer, struct tally *tally, struct error *error)
{
	memory_reserve(answer->placements, answer->placement_capacity, (size_t)tally->groups.count + 1);
	for (uint32_t id = 1; id <= tally->groups.count; id++) {
		struct text key = table_key(&tally->groups, id);
		struct interval *interval = interval_get(answer, key_split(key).head);

		answer->placements[id] = interval_add(interval, key, table_value(&tally->groups, id));
	}
	for (size_t i = 0; i < tally->measure_count; i++) {
		const struct placement *placement = &answer->placements[tally->measures[i].group];

		placement_grow(placement,
			       histogram_add(&placement->group->histogram, tally->measures[i].bucket, 1));
	}
	for (const struct note *note = tally->notes; note && note < tally->notes + tally->note_count;
	     note++) {
		if (note->kind == NOTE_READING)
			reading_merge(answer, tally, &note->reading);
		else if (note->kind == NOTE_LOSS)
			loss_merge(answer, tally, &note->loss);
		else
			session_merge(answer, note->session.id, note->session.started);
	}
	if (tally->clock.known)
		answer->clock = tally->clock;
	use_add(&answer->sum_use, tally->sum_use);
	use_add(&answer->hist_use, tally->hist_use);
	tally_clear(tally);
	intervals_trim(answer);
	return out_check(answer, error);
}

void answer_advance(struct answer *answer, int64_t moment)
{
	struct key_head head = { 0 };
	size_t count = 0;

	if (!answer->question->every)
		return;
	head.start = calendar_start(moment, answer->question->every, false);
	while (count < answer->open_count && head_precedes(answer->open[count]->head, head))
		count++;
	intervals_close(answer, count);
	empty_intervals_write(answer, head);
	next_reach(answer, head);
	answer->clock.time = MAX(answer->clock.time, moment);
}

static void end_write(struct answer *answer, const char *reason)
{
	enum group_kind summed = answer->totals[GROUP_SAMPLES].count ? GROUP_SAMPLES : GROUP_SPANS;
	FILE *out = answer->out;

	fprintf(out, "{\"type\":\"end\",\"samples\":%" PRIu64, answer->totals[GROUP_SAMPLES].count);
	if (answer->totals[GROUP_SPANS].count)
		integer_write(out, "spans", answer->totals[GROUP_SPANS].count);
	if (answer->question->sum.typed && answer->totals[summed].count)
		integer_write(out, "sum", answer->totals[summed].sum);
	if (answer->omitted)
		integer_write(out, "omitted_rows", answer->omitted);
	fprintf(out, ",\"lost\":%" PRIu64, answer->lost);
	if (answer->uncounted)
		integer_write(out, "uncounted", answer->uncounted);
	if (answer->series.unknown)
		integer_write(out, "unknown_increases", answer->series.unknown);
	if (answer->since != MOMENT_MIN)
		fprintf(out, ",\"since\":\"%s\"", moment_text(answer->since).text);
	if (answer->until != MOMENT_MAX)
		fprintf(out, ",\"until\":\"%s\"", moment_text(answer->until).text);
	fprintf(out, ",\"reason\":\"%s\"}\n", reason);
}

int answer_finish(struct answer *answer, const char *reason, struct error *error)
{
	int64_t every = answer->question->every;

	if (use_check(answer->sum_use, "--sum", answer->question->sum.typed, error) < 0 ||
	    use_check(answer->hist_use, "--hist", answer->question->hist.typed, error) < 0)
		return -1;
	if (!every)
		interval_get(answer, (struct key_head){ 0 });
	intervals_close(answer, answer->open_count);
	/* After an interrupt, the rest of the window was not read. */
	if (every && answer->until != MOMENT_MAX && strcmp(reason, "eof") == 0)
		answer_advance(answer, MIN(calendar_end(answer->until - 1, every, false), moment_now()));
	gaps_write(&answer->gaps, answer->out, MOMENT_MAX);
	end_write(answer, reason);
	fflush(answer->out);
	return out_check(answer, error);
}
