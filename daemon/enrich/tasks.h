/* Which name each task had at which time, across fork, exec, rename and pid reuse.
 *
 * The table lives in durable memory, and is bounded: it keeps every live task, and the latest of the names
 * that were given up by a rename or an exit. */
#pragma once

#include "decode/record.h"
#include "enrich/sample_context.h"

struct durable;
struct tasks;

size_t tasks_durable_size(void);
/* The part of that which keeps within `durable_allowance`. */
size_t tasks_shrinking_size(void);

enum tasks_mode {
	TASKS_RECORDED, /* only records name tasks */
	TASKS_LIVE,	/* /proc is asked about a task that no record named */
	TASKS_HISTORY,	/* as live, with more of the past, for samples that are read long after the fact */
};

/* Takes one part of the durable memory. Returns NULL for lack of memory. */
struct tasks *tasks_new(struct durable *durable, enum tasks_mode mode);
void tasks_free(struct tasks *tasks);

/* /proc has a task's name of now, which may be newer than the sample. `renamed` says whether a ring holds a
 * COMM record for the task from after `ts`, in which case the name from /proc is not used. */
void tasks_set_lookahead(struct tasks *tasks, bool (*renamed)(void *context, int32_t tid, uint64_t ts),
			 void *context);

/* Reads the name of a running task from /proc. */
void tasks_add_running(struct tasks *tasks, int32_t pid, int32_t tid);

/* Calls `visit` for each task for which no EXIT record has come. */
void tasks_visit_running(const struct tasks *tasks, void (*visit)(void *context, const struct task *task),
			 void *context);

/* Takes every record that is no sample. */
void tasks_record(struct tasks *tasks, const struct record *record);

/* Records between these times were lost, so no name from before can be trusted after. */
void tasks_gap(struct tasks *tasks, uint64_t from, uint64_t until);

/* NULL where the name is unknown. The result is valid until the next call on the table. */
const struct task *tasks_find(struct tasks *tasks, int32_t pid, int32_t tid, uint64_t ts);

/* How far a task had got with its last exec. It is right only if `tasks_record` gets MMAP records. */
enum task_exec {
	TASK_EXEC_DONE,	   /* it has mapped code since, or no exec was seen */
	TASK_EXEC_LOADING, /* it has its new name, and no code yet */
	TASK_EXEC_UNSURE,  /* it seems to be loading, but records were lost */
};

enum task_exec tasks_exec_at(const struct tasks *tasks, int32_t tid, uint64_t ts);

/* Puts every name in doubt: some task may have been renamed before `at` without a record. Each name is
 * compared with /proc when it is next needed. Unlike after a gap, a task that is gone by then keeps its name.
 */
void tasks_doubt(struct tasks *tasks, uint64_t at);

/* The latest time that was given to `tasks_doubt`, or 0. */
uint64_t tasks_doubted(const struct tasks *tasks);

/* Compare names that are in doubt now, before they are needed: one task's, or those of the next `count` tasks
 * in turn. `tasks_check_some` returns whether any may be left. */
void tasks_check(struct tasks *tasks, int32_t tid);
bool tasks_check_some(struct tasks *tasks, unsigned int count);
