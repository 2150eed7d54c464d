/* The pairs of the recipes runqueue-latency and off-cpu, as the programs in bpf/scheduler.h find them. */
#include "analyze/kernel/source.h"

#include "proto/util/array.h"

#include <string.h>

#define SWITCH "sched:sched_switch"
/* Of `prev_state`. */
#define NOT_RUNNABLE 0xff
#define BLOCKED 0xf

/* One event of a side, as a recipe has it. */
struct expected {
	enum pair_role role;
	const char *event;
	const char *key;     /* a field, or NULL for the running thread */
	uint32_t state_bits; /* its `where` asks for one of these in `prev_state`; 0 if it has none */
	bool negated;	     /* or for none of them */
};

static bool is_field(const struct operand *operand, size_t event, const char *name)
{
	return operand->source == OPERAND_FIELD && operand->fields[event].layout &&
	       !strcmp(operand->fields[event].layout->info.name, name);
}

static bool where_is_expected(const struct condition *where, size_t event, const struct expected *expected)
{
	const struct operand *tested;

	if (!where || !expected->state_bits)
		return !where && !expected->state_bits;
	tested = condition_bit_test(where, expected->state_bits, expected->negated);
	return tested && is_field(tested, event, "prev_state");
}

static bool side_is_expected(const struct pair_side *side, size_t event, const struct expected *expected)
{
	return side->role == expected->role &&
	       !strcmp(side->events.list->events[event]->name, expected->event) && side->key_count == 1 &&
	       (expected->key ? is_field(&side->key[0], event, expected->key) : side->by_thread) &&
	       where_is_expected(side->where, event, expected);
}

/* Whether the pair has each of these, and nothing else. */
static bool sides_are(const struct pair *pair, const struct expected *list, size_t count)
{
	unsigned int found = 0;

	for (const struct pair_side *side = pair->sides; side < pair->sides + pair->side_count; side++) {
		for (size_t event = 0; event < side->events.list->count; event++) {
			size_t i = 0;

			if (!side->events.chosen[event])
				continue;
			while (i < count && !side_is_expected(side, event, &list[i]))
				i++;
			found |= 1U << i;
		}
	}
	return found == (1U << count) - 1 && !pair->concurrent;
}

bool pair_waits_for_cpu(const struct pair *pair)
{
	static const struct expected sides[] = {
		{ PAIR_START, "sched:sched_wakeup", "pid" },
		{ PAIR_START, "sched:sched_wakeup_new", "pid" },
		{ PAIR_START, SWITCH, "prev_pid", NOT_RUNNABLE, true },
		{ PAIR_END, SWITCH, "next_pid" },
		{ PAIR_CANCEL, SWITCH, "prev_pid" },
	};

	return sides_are(pair, sides, ARRAY_LENGTH(sides));
}

/* The stack of such a wait is that of the waker, which has moved on when the wait turns out to be long. */
static bool runqueue_fits(const struct pair *pair)
{
	return pair_waits_for_cpu(pair) && !pair->keeps_stacks;
}

static bool off_cpu_fits(const struct pair *pair)
{
	static const struct expected sides[] = {
		{ PAIR_START, SWITCH, NULL, BLOCKED },
		{ PAIR_END, "switch-in" },
	};

	return sides_are(pair, sides, ARRAY_LENGTH(sides));
}

const struct tally_description runqueue_description = {
	.fits_pair = runqueue_fits,
	.checks_sides = true,
	.words =
		(const struct word_meaning[]){
			{ TALLY_WORD_TID, OF_END, OPERAND_FIELD, "next_pid" },
			{ TALLY_WORD_COMM, OF_END, OPERAND_FIELD, "next_comm" },
			{ TALLY_WORD_CGROUP, OF_TASK, OPERAND_CGROUP },
			{ TALLY_WORD_CPU, OF_END, OPERAND_CPU },
			{ TALLY_WORD_PREVIOUS_COMM, OF_END, OPERAND_FIELD, "prev_comm" },
			{ TALLY_WORD_PREVIOUS_CGROUP, OF_END, OPERAND_CGROUP },
			{ 0 },
		},
};

const struct tally_description off_cpu_description = {
	.fits_pair = off_cpu_fits,
	.checks_sides = true,
	.filter = "prev_state & 0xf",
	.lists_open = true,
	.has_kernel_stack = true,
	.words =
		(const struct word_meaning[]){
			{ TALLY_WORD_PID, OF_BOTH, OPERAND_PID },
			{ TALLY_WORD_TID, OF_BOTH, OPERAND_TID },
			{ TALLY_WORD_COMM, OF_BOTH, OPERAND_COMM },
			{ TALLY_WORD_CGROUP, OF_BOTH, OPERAND_CGROUP },
			{ TALLY_WORD_CPU, OF_END, OPERAND_CPU },
			{ TALLY_WORD_STATE, OF_START, OPERAND_FIELD, "prev_state" },
			{ 0 },
		},
};
