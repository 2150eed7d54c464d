#include "client/query/answer/tally_internal.h"

#include "client/query/answer/calendar.h"

#include <stdlib.h>

struct tally *tally_new(const struct question *question)
{
	struct tally *tally = memory_zeroed(sizeof(*tally));

	tally->question = question;
	tally->groups.value_size = sizeof(struct group);
	return tally;
}

void tally_clear(struct tally *tally)
{
	groups_release(&tally->groups);
	table_release(&tally->subjects);
	tally->measure_count = tally->note_count = tally->bucket_count = 0;
	tally->clock = (struct line_clock){ 0 };
}

void tally_free(struct tally *tally)
{
	if (!tally)
		return;
	tally_clear(tally);
	scanner_release(&tally->scanner);
	free(tally->measures);
	table_release(&tally->subjects);
	free(tally->notes);
	free(tally->buckets);
	free(tally->key);
	free(tally);
}

void tally_begin(struct tally *tally, struct text block)
{
	tally->block = block;
	tally->clock = clock_before(block, block.at + block.size);
}

void key_begin(struct tally *tally, struct picker *picker, enum group_kind kind)
{
	int64_t every = tally->question->every, time;
	struct key_head head = { .kind = kind };

	if (every) {
		head.no_clock = !picker_time(picker, &time);
		if (head.no_clock)
			time = line_ts(picker_line(picker));
		/* Most lines are in the interval of the one before, which spares the calendar. */
		if (time < tally->last.start || time >= tally->last_end ||
		    head.no_clock != tally->last.no_clock) {
			tally->last.no_clock = head.no_clock;
			tally->last.start = calendar_start(time, every, head.no_clock);
			tally->last_end = calendar_end(time, every, head.no_clock);
		}
		head.start = tally->last.start;
	}
	memory_reserve(tally->key, tally->key_capacity, sizeof(head));
	memcpy(tally->key, &head, sizeof(head));
	tally->key_size = sizeof(head);
}

void key_append(struct tally *tally, struct piece piece)
{
	uint32_t word = (uint32_t)piece.text.size << PIECE_FORM_BITS | piece.form;

	memory_reserve(tally->key, tally->key_capacity, tally->key_size + sizeof(word) + piece.text.size);
	memcpy(tally->key + tally->key_size, &word, sizeof(word));
	if (piece.text.size)
		memcpy(tally->key + tally->key_size + sizeof(word), piece.text.at, piece.text.size);
	tally->key_size += sizeof(word) + piece.text.size;
}

/* A `ret` of -2 is ENOENT in every line, but an `fd` of 3 may be another file in each. So a group keeps a
 * name only while all its lines agree on it. */
static void names_compare(struct tally *tally, struct picker *picker, struct group *group)
{
	struct text names = { group->names, group->names_size };

	for (unsigned i = 0; group->named >> i; i++) {
		struct text name = piece_take(&names).text;

		if (group->named >> i & 1 &&
		    !text_equal(name, picker_name(picker, tally->question->by[i].pick)))
			group->named &= ~(1U << i);
	}
}

static void names_keep(struct tally *tally, struct picker *picker, struct group *group)
{
	tally->key_size = 0;
	for (size_t i = 0; i < tally->question->by_count; i++) {
		const struct question_value *value = &tally->question->by[i];
		struct text name = value->term.kind == TERM_SYMBOL ? (struct text){ 0 }
								   : picker_name(picker, value->pick);

		key_append(tally, (struct piece){ name, PIECE_STRING });
		group->named |= (uint32_t)(name.size > 0) << i;
	}
	if (!group->named)
		return;
	group->names = memcpy(memory_check(malloc(tally->key_size)), tally->key, tally->key_size);
	group->names_size = (uint32_t)tally->key_size;
}

static bool number_get(struct picker *picker, const struct question_value *value, struct number_use *use,
		       __int128_t *number)
{
	if (!value->typed)
		return false;
	if (picker_integer(picker, value->pick, number))
		return use->as_number = true;
	use->as_other = use->as_other || picker_value(picker, value->pick);
	return false;
}

static void line_count(struct tally *tally, struct picker *picker, enum group_kind kind)
{
	const struct question *question = tally->question;
	struct group *group;
	__int128_t number;
	uint32_t id;
	bool added;

	key_begin(tally, picker, kind);
	for (size_t i = 0; i < question->by_count; i++)
		key_append(tally, piece_of(picker_value(picker, question->by[i].pick)));
	id = table_add(&tally->groups, tally->key, tally->key_size, &added);
	group = table_value(&tally->groups, id);
	if (added)
		names_keep(tally, picker, group);
	else if (group->named)
		names_compare(tally, picker, group);
	group->count++;
	if (number_get(picker, &question->sum, &tally->sum_use, &number))
		group->sum += number;
	if (!number_get(picker, &question->hist, &tally->hist_use, &number))
		return;
	if (!group->measured || number < group->min)
		group->min = number;
	if (!group->measured++ || number > group->max)
		group->max = number;
	memory_reserve(tally->measures, tally->measure_capacity, tally->measure_count + 1);
	tally->measures[tally->measure_count++] = (struct measure){ id, histogram_bucket(number) };
}

void tally_add(struct tally *tally, struct picker *picker)
{
	struct text type = picker_type(picker);

	if (text_is(type, "sample") || text_is(type, "branch"))
		line_count(tally, picker, GROUP_SAMPLES);
	else if (text_is(type, "span"))
		line_count(tally, picker, GROUP_SPANS);
	else if (text_is(type, "metric"))
		note_metric(tally, picker);
	else if (text_is(type, "lost"))
		note_loss(tally, picker_line(picker));
	else if (text_is(type, "session"))
		note_session(tally, picker_line(picker));
}
