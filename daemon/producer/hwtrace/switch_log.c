#include "producer/hwtrace/switch_log.h"

#include "proto/util/cpu_set.h"
#include "base/address_search.h"

#include <stdlib.h>
#include <string.h>

#define TID_BETWEEN (-1) /* no traced thread */
#define TID_UNKNOWN (-2)

/* One thread's stay on a CPU. It lasts until the next turn. */
struct turn {
	uint64_t since; /* first, for `address_search` */
	int32_t pid, tid;
};

_Static_assert(sizeof(struct turn) == SWITCH_LOG_SWITCH_BYTES, "the budget counts on it");

struct turns {
	struct turn *all;
	size_t count, room;
	bool expected; /* the last turn is a guess: a switch-out record named the next thread */
};

struct switch_log {
	size_t limit, cpu_count;
	struct turns *cpus;
};

struct switch_log *switch_log_new(size_t limit)
{
	struct switch_log *log = calloc(1, sizeof(*log));

	if (log)
		log->limit = limit;
	return log;
}

void switch_log_free(struct switch_log *log)
{
	if (!log)
		return;
	for (size_t cpu = 0; cpu < log->cpu_count; cpu++)
		free(log->cpus[cpu].all);
	free(log->cpus);
	free(log);
}

static struct turns *turns_of(struct switch_log *log, size_t cpu)
{
	if (cpu >= log->cpu_count) {
		struct turns *cpus = reallocarray(log->cpus, cpu + 1, sizeof(*cpus));

		if (!cpus)
			return NULL;
		memset(cpus + log->cpu_count, 0, (cpu + 1 - log->cpu_count) * sizeof(*cpus));
		log->cpus = cpus;
		log->cpu_count = cpu + 1;
	}
	return &log->cpus[cpu];
}

struct switch_log *switch_log_copy(const struct switch_log *log)
{
	struct switch_log *copy = switch_log_new(log->limit);

	for (size_t cpu = 0; copy && cpu < log->cpu_count; cpu++) {
		const struct turns *from = &log->cpus[cpu];
		struct turns *to = turns_of(copy, cpu);

		if (to)
			to->all = calloc(from->count + 1, sizeof(struct turn));
		if (!to || !to->all) {
			switch_log_free(copy);
			return NULL;
		}
		to->count = to->room = from->count;
		to->expected = from->expected;
		if (from->count)
			memcpy(to->all, from->all, from->count * sizeof(struct turn));
	}
	return copy;
}

/* If the array cannot grow, its older half is replaced by one turn of TID_UNKNOWN. */
static bool make_room(struct turns *turns, size_t limit)
{
	size_t room = turns->room ? 2 * turns->room : 16, dropped = turns->count / 2;
	struct turn *all;

	if (turns->count < turns->room)
		return true;
	all = room <= 2 * limit ? reallocarray(turns->all, room, sizeof(*all)) : NULL;
	if (all) {
		turns->all = all;
		turns->room = room;
	} else if (dropped) {
		turns->count -= dropped;
		memmove(turns->all, turns->all + dropped, turns->count * sizeof(*all));
		turns->all[0] = (struct turn){ 0, -1, TID_UNKNOWN };
	}
	return turns->count < turns->room;
}

static void add_turn(struct switch_log *log, struct turns *turns, struct turn turn)
{
	if (turns->count && turns->all[turns->count - 1].tid == turn.tid)
		return;
	if (make_room(turns, log->limit))
		turns->all[turns->count++] = turn;
}

void switch_log_record(struct switch_log *log, const struct record *record)
{
	const uint32_t type = record->type;
	struct turn turn = { record->time, record->pid, record->tid };
	const bool leaves = (type == PERF_RECORD_SWITCH || type == PERF_RECORD_SWITCH_CPU_WIDE) &&
			    record->context_switch.out;
	struct turns *turns;

	if (type != PERF_RECORD_SWITCH && type != PERF_RECORD_SWITCH_CPU_WIDE &&
	    type != PERF_RECORD_ITRACE_START && type != PERF_RECORD_LOST)
		return;
	turns = record->cpu >= 0 && record->cpu < CPU_SET_MAX ? turns_of(log, (size_t)record->cpu) : NULL;
	if (!turns)
		return;
	if (type == PERF_RECORD_LOST) {
		turn = (struct turn){ turns->count ? turns->all[turns->count - 1].since : 0, -1,
				      TID_UNKNOWN };
	} else if (type == PERF_RECORD_ITRACE_START) {
		turn = (struct turn){ record->time, record->itrace_start.pid, record->itrace_start.tid };
	} else if (leaves) {
		if (!turns->count)
			add_turn(log, turns, turn);
		turn = (struct turn){ record->time, record->context_switch.other_pid,
				      record->context_switch.other_tid };
	}
	/* No record showed the expected thread coming in, so it is not traced. This thread gets its time. */
	if (turns->expected && turns->count && type != PERF_RECORD_LOST && !leaves)
		turn.since = turns->all[--turns->count].since;
	turns->expected = leaves;
	add_turn(log, turns, turn);
}

enum switch_log_answer switch_log_find(const struct switch_log *log, int cpu, uint64_t time, int32_t *pid,
				       int32_t *tid)
{
	const struct turns *turns = cpu >= 0 && (size_t)cpu < log->cpu_count ? &log->cpus[cpu] : NULL;
	size_t low;

	if (!turns || !turns->count)
		return SWITCH_LOG_NOT_YET;
	/* The last turn that began by then, or else the first. */
	low = address_search(turns->all + 1, turns->count - 1, sizeof(struct turn), time);
	if (turns->all[low].tid == TID_BETWEEN && ++low == turns->count)
		return SWITCH_LOG_NOT_YET;
	if (turns->all[low].tid < 0)
		return SWITCH_LOG_UNKNOWN;
	*pid = turns->all[low].pid;
	*tid = turns->all[low].tid;
	return SWITCH_LOG_KNOWN;
}
