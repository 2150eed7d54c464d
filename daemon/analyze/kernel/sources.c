#include "analyze/kernel/source.h"

#include <string.h>

#define ENTRY_EVENT "raw_syscalls:sys_enter"
#define EXIT_EVENT "raw_syscalls:sys_exit"

/* Whether a side has just the one event with this name. */
static bool side_is_event(const struct pair_side *side, const char *name)
{
	const struct event_list *list = side->events.list;

	for (size_t i = 0; i < list->count; i++)
		if (side->events.chosen[i] && strcmp(list->events[i]->name, name) != 0)
			return false;
	return true;
}

static bool is_call(const struct traced_event *event)
{
	return plan_call(event->plan);
}

static bool is_call_exit(const struct traced_event *event)
{
	return !strcmp(event->name, EXIT_EVENT);
}

static bool is_call_span(const struct pair *pair)
{
	const struct pair_side *start = &pair->sides[0], *end = &pair->sides[1];

	return pair->side_count == 2 && start->by_thread && end->by_thread &&
	       side_is_event(start, ENTRY_EVENT) && side_is_event(end, EXIT_EVENT);
}

/* The fields of `syscall:` events are not here, because their `slot` tells their word. */
static const struct word_meaning call_words[] = {
	{ TALLY_WORD_PID, OF_BOTH, OPERAND_PID },
	{ TALLY_WORD_TID, OF_BOTH, OPERAND_TID },
	{ TALLY_WORD_CPU, OF_END, OPERAND_CPU },
	{ TALLY_WORD_CGROUP, OF_END, OPERAND_CGROUP },
	{ TALLY_WORD_COMM, OF_END, OPERAND_COMM },
	{ TALLY_WORD_ENTRY_ID, OF_START, OPERAND_FIELD, "id" },
	{ TALLY_WORD_EXIT_ID, OF_END, OPERAND_FIELD, "id" },
	{ TALLY_WORD_RET, OF_END, OPERAND_FIELD, "ret" },
	{ 0 },
};

const struct tally_description *const tally_sources[TALLY_SOURCES] = {
	[TALLY_CALL] = &(const struct tally_description){ .fits_event = is_call, .words = call_words },
	[TALLY_CALL_EXIT] =
		&(const struct tally_description){ .fits_event = is_call_exit, .words = call_words },
	[TALLY_CALL_SPAN] = &(const struct tally_description){ .fits_pair = is_call_span,
							       .lists_open = true,
							       .words = call_words },
	[TALLY_RUNQUEUE] = &runqueue_description,
	[TALLY_OFF_CPU] = &off_cpu_description,
};
