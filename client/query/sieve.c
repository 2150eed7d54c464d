#include "client/query/sieve.h"

#include "client/lib/read/line.h"

#include <stdlib.h>
#include <sys/param.h>

void sieve_init(struct sieve *sieve, const struct query *query)
{
	*sieve = (struct sieve){ .query = query,
				 .picker = picker_new(query->picks),
				 .vocabulary = vocabulary_new(query->picks, query->where, query->globs.items,
							      query->globs.count),
				 .tally = query->question ? tally_new(query->question) : NULL };
}

void sieve_release(struct sieve *sieve)
{
	picker_free(sieve->picker);
	vocabulary_free(sieve->vocabulary);
	table_release(&sieve->events);
	if (sieve->tally)
		tally_free(sieve->tally);
	free(sieve->lines);
}

static bool event_is_wanted(struct sieve *sieve, const char *event)
{
	const struct query *query = sieve->query;

	return globs_select(&query->globs, &sieve->events, text_of(event)) &&
	       (!query->where || where_admits_event(query->where, event));
}

bool sieve_wants_loss(struct sieve *sieve, const struct line *line)
{
	struct text event = line_string(line, "event");
	char *name = event.size ? memory_format("%.*s", (int)event.size, event.at) : NULL;
	bool wanted = !name || event_is_wanted(sieve, name);

	free(name);
	return wanted;
}

bool sieve_wants_frame(void *context, const struct history_frame *frame)
{
	struct sieve *sieve = context;
	const struct query *query = sieve->query;
	bool wanted =
		frame->flags & (HISTORY_HAS_LOST | HISTORY_HAS_END | HISTORY_HAS_OTHER | HISTORY_ANY_EVENT);

	if (!query_overlaps(query, (struct period){ frame->earliest, frame->latest }))
		return false;
	for (const char *event = NULL; !wanted && (event = history_frame_next_event(frame, event));)
		wanted = event_is_wanted(sieve, event);
	return wanted;
}

void sieve_hold(struct sieve *sieve)
{
	struct text line, type;

	if (sieve->tally) {
		tally_add(sieve->tally, sieve->picker);
		return;
	}
	line = picker_line(sieve->picker);
	type = picker_type(sieve->picker);
	memory_reserve(sieve->lines, sieve->capacity, sieve->size + line.size);
	memcpy(sieve->lines + sieve->size, line.at, line.size);
	sieve->size += line.size;
	if (line.at[line.size - 2] == '\r')
		sieve->lines[--sieve->size - 1] = '\n';
	sieve->samples += text_is(type, "sample") || text_is(type, "branch");
}

void sieve_offer(struct sieve *sieve)
{
	const struct query *query = sieve->query;

	if (query->globs.count) {
		struct text event = token_string(picker_value(sieve->picker, PICK_EVENT));
		struct text type = picker_type(sieve->picker);

		if (text_is(type, "span") || text_is(type, "metric"))
			event = token_string(picker_value(sieve->picker, query->pick_name));
		if (event.at && !globs_select(&query->globs, &sieve->events, event))
			return;
	}
	if (!query->where || where_holds(query->where, sieve->picker))
		sieve_hold(sieve);
}

bool type_is_about_stream(struct text type)
{
	return text_is(type, "lost") || text_is(type, "session") || text_is(type, "end") ||
	       text_is(type, "gap");
}

static bool run_extend_range(struct run *run, struct sieve *sieve)
{
	struct range *range = &run->range;
	uint64_t seq, ts;

	if (!token_integer(picker_value(sieve->picker, sieve->query->pick_seq), &seq) ||
	    !token_integer(picker_value(sieve->picker, sieve->query->pick_ts), &ts) || !seq ||
	    seq > INT64_MAX || (run->count && seq != range->last + 1))
		return false;
	if (!run->count)
		*range = (struct range){ seq, seq, ts, ts, ts };
	range->last = seq;
	range->min_ts = MIN(range->min_ts, ts);
	range->max_ts = MAX(range->max_ts, ts);
	return true;
}

void sieve_take_run(struct sieve *sieve, const struct block *block, bool is_piece, struct run *run)
{
	const struct query *query = sieve->query;
	bool clips = query_has_window(query) &&
		     !(block->is_frame &&
		       query_contains(query, (struct period){ block->frame.earliest, block->frame.latest }));
	struct text lines = sieve->block = block->lines;

	*run = (struct run){ .rest = lines };
	if (sieve->tally)
		tally_begin(sieve->tally, lines);
	picker_met_damage(sieve->picker);
	while (lines.size && picker_next(sieve->picker, &lines)) {
		struct text type = picker_type(sieve->picker);
		int64_t time = 0;

		if (!text_is(type, "sample") && (type_is_about_stream(type) || !line_type_is_plausible(type)))
			break;
		if ((clips && !picker_time(sieve->picker, &time)) ||
		    (is_piece && !run_extend_range(run, sieve)))
			break;
		vocabulary_learn(sieve->vocabulary, sieve->picker);
		if (!clips || query_overlaps(query, (struct period){ time, time }))
			sieve_offer(sieve);
		run->last = (struct text){ run->rest.at, run->rest.size - lines.size };
		run->first = run->count++ ? run->first : run->last;
		run->rest = lines;
	}
	if (picker_met_damage(sieve->picker))
		sieve_undo_run(sieve, run);
}

void sieve_undo_run(struct sieve *sieve, struct run *run)
{
	*run = (struct run){ .rest = sieve->block };
	sieve->size = sieve->samples = 0;
	if (!sieve->tally)
		return;
	tally_free(sieve->tally);
	sieve->tally = tally_new(sieve->query->question);
	tally_begin(sieve->tally, sieve->block);
}
