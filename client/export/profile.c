#include "client/export/profile.h"

#include "client/lib/escape.h"
#include "proto/util/quantity.h"

#include <stdlib.h>
#include <sys/param.h>

#define BOTH_SIDES (1U << PROFILE_INPUT | 1U << PROFILE_BASE)
#define SUBJECTS_LISTED 3

bool profile_item_read(const struct line *line, struct profile_item *item)
{
	uint64_t duration = 0;

	if (line->type == LINE_SPAN) {
		token_integer(token_member(line->root, "duration"), &duration);
		*item = (struct profile_item){ PROFILE_WAITS, line_string(line, "name"), { 1, duration } };
	} else if (line->type != LINE_SAMPLE) {
		return false;
	} else if (line_is_call(line)) {
		line_call_duration(line, &duration);
		*item = (struct profile_item){ PROFILE_WAITS, line->event, { 1, duration } };
	} else {
		*item = (struct profile_item){ PROFILE_SAMPLES, line->event, { 1, line->period ?: 1 } };
	}
	return true;
}

static void name_mark(struct table *names, struct text name, enum profile_side side)
{
	names->value_size = sizeof(unsigned);
	*(unsigned *)table_value(names, table_add_text(names, name, NULL)) |= 1U << side;
}

static unsigned name_sides(const struct table *names, uint32_t id)
{
	return *(const unsigned *)table_value(names, id);
}

void profile_count(struct profile *profile, const struct line *line)
{
	const struct token *events = line->type == LINE_SESSION ? token_member(line->root, "events") : NULL;
	struct profile_item item;
	struct profile_part *part;
	struct weight *total;

	if (events)
		token_for_each(event, events) name_mark(&profile->traced, token_string(event), profile->side);
	if (line->type == LINE_END)
		profile->ran_to_exit[profile->side] = text_is(line_string(line, "reason"), "exited");
	if (!profile_item_read(line, &item))
		return;
	part = &profile->parts[item.kind];
	total = &part->totals[profile->side];
	name_mark(&part->subjects, item.subject, profile->side);
	part->has_stacks |= line->depth > 0;
	part->lacks_period |= !line->period && event_is_clock(line->event);
	part->first_ts[profile->side] =
		total->count ? MIN(part->first_ts[profile->side], line->ts) : line->ts;
	part->last_ts[profile->side] = MAX(part->last_ts[profile->side], line->ts);
	total->count++;
	/* A graph adds up the two sides, and pprof's numbers have a sign. */
	part->overflows |= __builtin_add_overflow(total->amount, item.weight.amount, &total->amount) ||
			   total->amount > INT64_MAX;
}

/* Samples come first, unless only the waits have stacks. */
static enum profile_kind kind_choose(const struct profile *profile)
{
	const struct profile_part *samples = &profile->parts[PROFILE_SAMPLES],
				  *waits = &profile->parts[PROFILE_WAITS];

	if (profile->weight == WEIGHT_DURATION)
		return PROFILE_WAITS;
	if (!waits->subjects.count)
		return PROFILE_SAMPLES;
	if (!samples->totals[PROFILE_INPUT].count)
		return waits->totals[PROFILE_INPUT].count || !samples->subjects.count ? PROFILE_WAITS
										      : PROFILE_SAMPLES;
	return !profile->weight && waits->has_stacks && !samples->has_stacks ? PROFILE_WAITS
									     : PROFILE_SAMPLES;
}

static bool amount_choose(const struct profile *profile)
{
	const struct profile_part *part = &profile->parts[profile->kind];

	if (profile->weight)
		return profile->weight == (profile->kind == PROFILE_WAITS ? WEIGHT_DURATION : WEIGHT_PERIOD);
	if (profile->kind == PROFILE_WAITS)
		return part->totals[PROFILE_INPUT].amount || part->totals[PROFILE_BASE].amount;
	/* The two sides may have been sampled at different rates. */
	return profile->has_base && part->subjects.count == 1 && !part->lacks_period;
}

static bool sides_agree(const struct table *names)
{
	for (uint32_t id = 1; id <= names->count; id++)
		if (name_sides(names, id) != BOTH_SIDES)
			return false;
	return names->count > 0;
}

/* The caller frees the result. */
static char *subjects_list(const struct profile *profile, enum profile_side side)
{
	char *list = NULL;
	size_t found = 0;

	for (enum profile_kind kind = 0; kind < PROFILE_KINDS; kind++) {
		const struct table *subjects = &profile->parts[kind].subjects;

		for (uint32_t id = 1; id <= subjects->count; id++) {
			if (!(name_sides(subjects, id) >> side & 1) || ++found > SUBJECTS_LISTED)
				continue;
			memory_append(&list, memory_format("%s", found > 1 ? ", " : ""));
			memory_append(&list, escape_plain(table_key(subjects, id)));
		}
	}
	if (found > SUBJECTS_LISTED)
		memory_append(&list, memory_format(" and %zu more", found - SUBJECTS_LISTED));
	return list ?: memory_format("nothing");
}

/* Where both sessions traced the same events, one that never came on one side has really vanished. */
static int base_check(const struct profile *profile, struct error *error)
{
	char *base, *input;

	if (sides_agree(&profile->traced) || sides_agree(&profile->parts[profile->kind].subjects))
		return 0;
	base = subjects_list(profile, PROFILE_BASE);
	input = subjects_list(profile, PROFILE_INPUT);
	error_set(
		error, ERROR_STATE,
		"the base is a profile of %s, and the input of %s; trace the same events for both, or pick one that they share with -e",
		base, input);
	free(base);
	free(input);
	return -1;
}

int profile_choose(struct profile *profile, struct error *error)
{
	profile->kind = kind_choose(profile);
	profile->by_amount = amount_choose(profile);
	if (profile->by_amount && profile->parts[profile->kind].overflows)
		return error_set(error, ERROR_LIMIT, "the %s add up to more than 2^63; use --weight samples",
				 profile->kind == PROFILE_WAITS ? "durations" : "periods");
	return profile->has_base ? base_check(profile, error) : 0;
}

uint64_t profile_weigh_side(const struct profile *profile, enum profile_side side, struct weight weight)
{
	const struct weight *totals = profile->parts[profile->kind].totals;
	uint64_t input = profile_weigh(profile, totals[PROFILE_INPUT]);
	uint64_t base = profile_weigh(profile, totals[PROFILE_BASE]), plain = profile_weigh(profile, weight);

	if (side != PROFILE_BASE || !profile->scales || !input || !base)
		return plain;
	return (uint64_t)((double)plain / (double)base * (double)input + 0.5);
}

uint64_t profile_length(const struct profile *profile, enum profile_side side)
{
	const struct profile_part *part = &profile->parts[profile->kind];

	return part->last_ts[side] - part->first_ts[side];
}

bool profile_lengths_differ(const struct profile *profile)
{
	uint64_t input = profile_length(profile, PROFILE_INPUT), base = profile_length(profile, PROFILE_BASE);
	uint64_t shorter = MIN(input, base), more = MAX(input, base) - shorter;

	return !(profile->ran_to_exit[PROFILE_INPUT] && profile->ran_to_exit[PROFILE_BASE]) && shorter &&
	       more > MAX(shorter / 10, NS_PER_SECOND);
}

bool profile_is_time(const struct profile *profile)
{
	const struct profile_part *part = &profile->parts[profile->kind];

	return profile->by_amount &&
	       (profile->kind == PROFILE_WAITS || (part->subjects.count == 1 && !part->lacks_period &&
						   event_is_clock(table_key(&part->subjects, 1))));
}

void profile_release(struct profile *profile)
{
	for (enum profile_kind kind = 0; kind < PROFILE_KINDS; kind++)
		table_release(&profile->parts[kind].subjects);
	table_release(&profile->traced);
}
