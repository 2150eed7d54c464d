#include "enrich/tasks.h"

#include "base/clock.h"
#include "base/fd.h"
#include "durable/durable.h"
#include "host/keeper_client.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#define NAMES_MAX (1U << 17)
#define BUCKETS 16384U
#define GAPS 16U
#define PAST_KEPT 8192U
#define PAST_KEPT_FOR_HISTORY 65536U

/* A task still runs for a moment after its EXIT record. Much later, its tid is someone else's. */
#define EXIT_GRACE (10 * NS_PER_SECOND)

/* How long a task may keep its former name after a rename that left no record. */
#define RENAME_DELAY_MAX (100 * NS_PER_MS)
/* The cause of a doubt is noticed a little late, so samples from this long before it are covered too. */
#define DOUBT_MARGIN (20 * NS_PER_MS)

/* One task under one name. Links are indexes, and 0 is none. */
struct name {
	struct task task;
	uint64_t since;
	uint64_t verified; /* when it was last known to be right */
	uint64_t checked;  /* when it last matched /proc; only a later `tasks_doubt` concerns it */
	uint64_t exited;
	uint32_t next;		    /* in its bucket, which holds only the newest name of each tid */
	uint32_t older;		    /* the same tid's name before this one, unless that entry was reused */
	uint32_t leap, leap_length; /* to the name that many before it; see `name_link_leap` */
	uint32_t next_past;	    /* in the queue of past names, whose entries are reused */
	bool known, from_proc;
	bool past;    /* the task has exited, or has a newer name */
	bool loading; /* see TASK_EXEC_LOADING */
};

struct table {
	struct {
		uint64_t serial;
		uint32_t used, past_first, past_last, past_count, victim;
	} head;
	/* When records were lost, newest first. The last one also stands for all before it. */
	struct {
		uint64_t from, until;
	} gaps[GAPS];
	/* The last two times given to `tasks_doubt`. Samples that waited in a ring may precede the newer. */
	uint64_t doubts[2];
	uint32_t buckets[BUCKETS];
	struct name names[NAMES_MAX];
};

DURABLE_LAYOUT(DURABLE_TASKS, struct table);

struct tasks {
	struct durable *durable;
	struct table *table;
	enum tasks_mode mode;
	const struct name *last; /* the next sample is usually of the same task */
	bool (*renamed)(void *context, int32_t tid, uint64_t ts);
	void *context;
	uint32_t turn, turns_left; /* of `tasks_check_some` */
	uint64_t rest_until;	   /* no name is compared for samples before this time */
};

static const struct task idle_task = { .serial = UINT64_MAX, .comm = "swapper" };

#define TOUCH(tasks, object) durable_touch((tasks)->durable, &(object), sizeof(object))

size_t tasks_durable_size(void)
{
	return sizeof(struct table);
}

size_t tasks_shrinking_size(void)
{
	return NAMES_MAX * sizeof(struct name);
}

struct tasks *tasks_new(struct durable *durable, enum tasks_mode mode)
{
	struct table *table = durable_part(durable, DURABLE_TASKS, sizeof(*table));
	struct tasks *tasks = table ? malloc(sizeof(*tasks)) : NULL;

	if (tasks)
		*tasks = (struct tasks){ durable, table, mode, table->names };
	return tasks;
}

void tasks_free(struct tasks *tasks)
{
	free(tasks);
}

void tasks_set_lookahead(struct tasks *tasks, bool (*renamed)(void *context, int32_t tid, uint64_t ts),
			 void *context)
{
	tasks->renamed = renamed;
	tasks->context = context;
}

/* The link that leads to the newest name of `tid`, or else the 0 at the end of its bucket. */
static uint32_t *link_find(struct table *table, int32_t tid)
{
	uint32_t *link = &table->buckets[(uint32_t)tid % BUCKETS];

	while (*link && table->names[*link].task.tid != tid)
		link = &table->names[*link].next;
	return link;
}

static struct name *name_newest(struct table *table, int32_t tid)
{
	uint32_t index = *link_find(table, tid);

	return index ? &table->names[index] : NULL;
}

/* Follows a link from `name` to one of the same tid's earlier names. NULL if that entry was reused. */
static struct name *name_earlier(struct table *table, const struct name *name, uint32_t link)
{
	struct name *earlier = &table->names[link];

	return link && earlier->task.tid == name->task.tid && earlier->task.serial < name->task.serial
		       ? earlier
		       : NULL;
}

/* Sets a skip link. Two leaps of equal length make one of twice that plus 1: 1, 1, 3, 1, 1, 3, 7. Any of a
 * tid's n names is then about log n steps away, however often it was renamed. */
static void name_link_leap(struct table *table, struct name *name)
{
	const struct name *older = name_earlier(table, name, name->older);
	const struct name *far = older ? name_earlier(table, older, older->leap) : NULL;
	bool joins = far && far->leap_length == older->leap_length && name_earlier(table, far, far->leap);

	name->leap = joins ? far->leap : name->older;
	name->leap_length = joins ? 2 * far->leap_length + 1 : 1;
}

static struct name *name_at(struct table *table, int32_t tid, uint64_t ts)
{
	struct name *name = name_newest(table, tid);

	while (name && name->since > ts) {
		struct name *far = name_earlier(table, name, name->leap);

		/* What /proc said at the start also covers the moments before it was asked. */
		if (!name->older)
			return name->from_proc ? name : NULL;
		name = far && far->since > ts ? far : name_earlier(table, name, name->older);
	}
	return name;
}

static void name_retire(struct tasks *tasks, struct name *name)
{
	struct table *table = tasks->table;
	uint32_t index = (uint32_t)(name - table->names);

	if (name->past)
		return;
	TOUCH(tasks, table->head);
	TOUCH(tasks, name->past);
	name->past = true;
	if (table->head.past_count++) {
		TOUCH(tasks, table->names[table->head.past_last].next_past);
		table->names[table->head.past_last].next_past = index;
	} else {
		table->head.past_first = index;
	}
	table->head.past_last = index;
}

static uint32_t name_allocate(struct tasks *tasks)
{
	struct table *table = tasks->table;
	uint32_t most = (uint32_t)durable_allowance(tasks->durable, NAMES_MAX) - 1, index, *link;
	uint32_t kept = tasks->mode == TASKS_HISTORY ? PAST_KEPT_FOR_HISTORY : PAST_KEPT;

	TOUCH(tasks, table->head);
	if (table->head.past_count < kept && table->head.used < most)
		return ++table->head.used;
	if (table->head.past_count) {
		index = table->head.past_first;
		table->head.past_first = table->names[index].next_past;
		table->head.past_count--;
	} else {
		/* Every name is a live task's. One is evicted, and is read from /proc when next needed. */
		index = table->head.victim = table->head.victim % most + 1;
	}
	link = link_find(table, table->names[index].task.tid);
	if (*link == index) {
		TOUCH(tasks, *link);
		*link = table->names[index].next;
	}
	return index;
}

/* Makes `name` the newest of its tid. */
static struct name *name_add(struct tasks *tasks, struct name name)
{
	struct table *table = tasks->table;
	uint32_t index, *link;

	assert(table); /* without it, clang's analyser infers a NULL table from a NULL name */
	index = name_allocate(tasks);
	link = link_find(table, name.task.tid);

	name.task.serial = ++table->head.serial;
	name.older = *link;
	name_link_leap(table, &name);
	if (*link) {
		name.next = table->names[*link].next;
		name_retire(tasks, &table->names[*link]);
	}
	TOUCH(tasks, table->names[index]);
	TOUCH(tasks, *link);
	table->names[index] = name;
	*link = index;
	return &table->names[index];
}

/* To the name of a workqueue's thread, /proc appends what it is working on: "kworker/0:1-events". */
static size_t comm_length(const char *text, size_t size)
{
	static const char worker[] = "kworker/";

	if (strncmp(text, worker, strlen(worker)) != 0 || text[strlen(worker)] == 'R')
		return size;
	return MIN(strcspn(text, "-+"), size);
}

static struct name name_read(int32_t pid, int32_t tid)
{
	struct name name = { .task = { .pid = pid, .tid = tid } };
	char path[64], text[256];
	ssize_t size;

	name.verified = name.checked = clock_now();
	snprintf(path, sizeof(path), "/proc/%d/task/%d/comm", pid, tid);
	size = fd_read_short(keeper_open_public(path), text, sizeof(text));
	name.known = size > 0;
	if (name.known)
		memcpy(name.task.comm, text, MIN(comm_length(text, (size_t)size - 1), TASK_COMM_BYTES - 1));
	return name;
}

static struct name *name_add_from_proc(struct tasks *tasks, int32_t pid, int32_t tid, uint64_t since)
{
	struct name name = name_read(pid, tid), *added;

	name.since = since;
	name.from_proc = true;
	added = name_add(tasks, name);
	/* No EXIT record will come for a task that is gone already. */
	if (!name.known)
		name_retire(tasks, added);
	return added;
}

void tasks_add_running(struct tasks *tasks, int32_t pid, int32_t tid)
{
	name_add_from_proc(tasks, pid, tid, clock_now());
}

void tasks_visit_running(const struct tasks *tasks, void (*visit)(void *context, const struct task *task),
			 void *context)
{
	for (uint32_t i = 1; i <= tasks->table->head.used; i++)
		if (!tasks->table->names[i].past)
			visit(context, &tasks->table->names[i].task);
}

static bool name_is_stale(const struct table *table, const struct name *name, uint64_t ts)
{
	if (name->exited && ts > name->exited + EXIT_GRACE)
		return true;
	for (size_t i = 0; i < GAPS && name->verified < table->gaps[i].until; i++)
		if (ts >= table->gaps[i].from)
			return true;
	return false;
}

/* Compares the newest name of a task with /proc. */
static void name_check(struct tasks *tasks, struct name *name, uint64_t doubt)
{
	struct name now = name_read(name->task.pid, name->task.tid);

	if (!now.known || !strcmp(now.task.comm, name->task.comm)) {
		TOUCH(tasks, name->checked);
		name->checked = now.checked;
		if (!now.known)
			name_retire(tasks, name);
	} else if (tasks->renamed && tasks->renamed(tasks->context, name->task.tid, name->since)) {
		/* A record that is still to come may explain the change, and give its exact time. */
		tasks->rest_until = now.checked;
	} else {
		/* The time of the rename is unknown. Assume the latest that RENAME_DELAY_MAX allows. */
		now.since = MIN(now.checked, MAX(doubt - DOUBT_MARGIN, name->checked + RENAME_DELAY_MAX));
		now.since = MAX(now.since, name->since);
		name_add(tasks, now);
	}
}

/* As `name_at`, but a name that is in doubt is first compared with /proc. */
static struct name *name_checked_at(struct tasks *tasks, int32_t tid, uint64_t ts)
{
	struct table *table = tasks->table;
	struct name *name = name_at(table, tid, ts);
	uint64_t doubt = table->doubts[ts + DOUBT_MARGIN < table->doubts[0]];

	if (!name || !name->known || name->past || name->checked >= doubt || ts + DOUBT_MARGIN < doubt ||
	    ts < tasks->rest_until)
		return name;
	name_check(tasks, name, doubt);
	return name_at(table, tid, ts);
}

void tasks_doubt(struct tasks *tasks, uint64_t at)
{
	struct table *table = tasks->table;

	TOUCH(tasks, table->doubts);
	table->doubts[1] = table->doubts[0];
	table->doubts[0] = at;
	tasks->turns_left = table->head.used;
}

uint64_t tasks_doubted(const struct tasks *tasks)
{
	return tasks->table->doubts[0];
}

/* Returns whether it read /proc. */
static bool name_check_early(struct tasks *tasks, struct name *name)
{
	if (!name || !name->known || name->past || name->checked >= tasks_doubted(tasks))
		return false;
	name_check(tasks, name, tasks_doubted(tasks));
	return true;
}

void tasks_check(struct tasks *tasks, int32_t tid)
{
	name_check_early(tasks, name_newest(tasks->table, tid));
}

bool tasks_check_some(struct tasks *tasks, unsigned int count)
{
	for (; count && tasks->turns_left; tasks->turns_left--) {
		tasks->turn = tasks->turn % tasks->table->head.used + 1;
		count -= name_check_early(tasks, &tasks->table->names[tasks->turn]);
	}
	return tasks->turns_left > 0;
}

static void name_set_loading(struct tasks *tasks, struct name *name, bool loading)
{
	if (!name || name->loading == loading)
		return;
	TOUCH(tasks, name->loading);
	name->loading = loading;
}

static void tasks_rename(struct tasks *tasks, const struct record *record)
{
	struct name *newest = name_newest(tasks->table, record->comm.tid);
	struct name name = { .task = { .pid = record->comm.pid, .tid = record->comm.tid }, .known = true };

	if (newest && newest->from_proc && newest->known && record->time < newest->since) {
		name_set_loading(tasks, name_at(tasks->table, record->comm.tid, record->time),
				 record->comm.exec);
		return;
	}
	name.since = name.verified = name.checked = record->time;
	name.loading = record->comm.exec;
	memcpy(name.task.comm, record->comm.name, strnlen(record->comm.name, TASK_COMM_BYTES - 1));
	name_add(tasks, name);
}

static void tasks_fork(struct tasks *tasks, const struct record *record)
{
	struct name *parent = name_checked_at(tasks, record->task.ptid, record->time);
	struct name *newest = name_newest(tasks->table, record->task.tid);
	struct name name = { .task = { .pid = record->task.pid, .tid = record->task.tid } };

	/* /proc was read after this fork; or a recorder made the record up, after the COMM of a running task.
	 */
	if (newest && (newest->from_proc ? record->time < newest->since : !record->time && !newest->exited))
		return;
	name.since = name.verified = record->time;
	if (parent) {
		name.checked = parent->checked;
		name.known = parent->known && !name_is_stale(tasks->table, parent, record->time);
		memcpy(name.task.comm, parent->task.comm, TASK_COMM_BYTES);
	}
	name_add(tasks, name);
}

static void tasks_exit(struct tasks *tasks, const struct record *record)
{
	struct name *name = name_at(tasks->table, record->task.tid, record->time);

	if (!name)
		return;
	TOUCH(tasks, name->exited);
	name->exited = record->time;
	name_retire(tasks, name);
}

void tasks_record(struct tasks *tasks, const struct record *record)
{
	if (record->type == PERF_RECORD_COMM)
		tasks_rename(tasks, record);
	else if (record->type == PERF_RECORD_FORK)
		tasks_fork(tasks, record);
	else if (record->type == PERF_RECORD_EXIT)
		tasks_exit(tasks, record);
	else if (record->type == PERF_RECORD_MMAP || record->type == PERF_RECORD_MMAP2)
		name_set_loading(tasks, name_at(tasks->table, record->mmap.tid, record->time), false);
}

void tasks_gap(struct tasks *tasks, uint64_t from, uint64_t until)
{
	struct table *table = tasks->table;

	TOUCH(tasks, table->gaps);
	if (table->gaps[GAPS - 1].until)
		table->gaps[GAPS - 2].from = MIN(table->gaps[GAPS - 2].from, table->gaps[GAPS - 1].from);
	memmove(table->gaps + 1, table->gaps, sizeof(table->gaps) - sizeof(table->gaps[0]));
	table->gaps[0].from = from;
	table->gaps[0].until = MAX(table->gaps[1].until, until);
}

static __attribute__((noinline)) const struct task *tasks_search(struct tasks *tasks, int32_t pid,
								 int32_t tid, uint64_t ts)
{
	struct name *name, *newest;
	bool stale;

	if (tid <= 0)
		return tid == 0 ? &idle_task : NULL;
	name = name_checked_at(tasks, tid, ts);
	stale = !name || name_is_stale(tasks->table, name, ts);
	if (!stale && name->known)
		return &name->task;
	if (tasks->mode == TASKS_RECORDED || pid <= 0 || (!stale && name->from_proc))
		return NULL;
	/* /proc has the current name, which says nothing about a time before the last change we know of. */
	newest = name_newest(tasks->table, tid);
	if (newest && newest != name)
		return NULL;
	name = name_add_from_proc(tasks, pid, tid, ts);
	/* This entry is new, so the undo log holds its old bytes already. */
	if (name->known && tasks->renamed && tasks->renamed(tasks->context, tid, ts))
		name->known = false;
	return name->known ? &name->task : NULL;
}

/* It is the newest name of a running task, and nothing has put it in doubt since it was known to be right. */
static bool name_is_current(const struct table *table, const struct name *name, int32_t tid, uint64_t ts)
{
	return name->task.tid == tid && name->known && !name->past && name->since <= ts &&
	       name->verified >= table->gaps[0].until && name->checked >= table->doubts[0] && tid > 0;
}

const struct task *tasks_find(struct tasks *tasks, int32_t pid, int32_t tid, uint64_t ts)
{
	const struct table *table = tasks->table;

	if (name_is_current(table, tasks->last, tid, ts))
		return &tasks->last->task;
	tasks->last = &table->names[table->buckets[(uint32_t)tid % BUCKETS]];
	if (name_is_current(table, tasks->last, tid, ts))
		return &tasks->last->task;
	return tasks_search(tasks, pid, tid, ts);
}

enum task_exec tasks_exec_at(const struct tasks *tasks, int32_t tid, uint64_t ts)
{
	const struct name *name = name_at(tasks->table, tid, ts);

	if (!name || !name->loading || name->exited)
		return TASK_EXEC_DONE;
	return name_is_stale(tasks->table, name, ts) ? TASK_EXEC_UNSURE : TASK_EXEC_LOADING;
}
