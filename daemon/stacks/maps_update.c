#include "stacks/maps_update.h"

#include "base/fd.h"
#include "base/clock.h"
#include "host/keeper_client.h"
#include "host/proc_maps.h"
#include "privsep/build_id.h"
#include "proto/util/array.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

/* /proc shows the present, which says nothing about a sample that is older than this. */
#define PRESENT_NS (5 * NS_PER_SECOND)
#define READ_INTERVAL_NS NS_PER_SECOND
/* A task still runs for a moment after its exit record. Later, it is another thread or another process. */
#define EXIT_GRACE_NS NS_PER_SECOND
/* So many of the lowest mappings are read first: the program is among them. */
#define LOWEST_FIRST 16U
#define FAILURES_MAX 1024U
#define SEARCH_PAUSE_MAX_NS (64 * NS_PER_SECOND)
/* So that one search fits into the undo log. */
#define SEARCH_FINDS_MAX 64U

struct maps_update {
	struct maps *maps;
	bool live;
	uint64_t latest; /* the time of the last record or sample */
	struct {
		int32_t pid;
		uint64_t time;
	} failures[FAILURES_MAX], replaced[FAILURES_MAX]; /* by `maps_update_add` */
	struct {
		int32_t pid;
		uint64_t next, pause;
	} searches[FAILURES_MAX];
	uint64_t recorded_loss; /* the time of a recording's last LOST record, or 0 */
};

int maps_update_new(struct durable *durable, bool live, struct maps_update **update)
{
	struct maps_update *self = calloc(1, sizeof(*self));

	if (!self || maps_new(durable, &self->maps) < 0) {
		free(self);
		return -ENOMEM;
	}
	self->live = live;
	*update = self;
	return 0;
}

void maps_update_free(struct maps_update *update)
{
	if (!update)
		return;
	free(update->maps);
	free(update);
}

static bool mapping_from_line(char *line, struct mapping *mapping)
{
	struct proc_mapping parsed;

	if (!proc_maps_parse(line, &parsed))
		return false;
	mapping->start = parsed.start;
	mapping->end = parsed.end;
	mapping->offset = parsed.offset;
	map_file_init(&mapping->file, parsed.path, &parsed.identity);
	return true;
}

struct code_lines {
	char **lines;
	size_t count, capacity;
};

/* The lines of /proc/TID/maps that describe code, or as many as there is memory for. */
static struct code_lines code_lines_read(int32_t tid)
{
	FILE *stream = proc_maps_open(tid);
	struct code_lines code = { 0 };
	char *line = NULL;
	size_t size = 0;

	if (!stream)
		return code;
	while (getline(&line, &size, stream) > 0 &&
	       ARRAY_RESERVE(code.lines, code.capacity, code.count + 1) == 0) {
		char *copy = strdup(line);
		struct proc_mapping parsed;

		if (copy && proc_maps_parse(line, &parsed))
			code.lines[code.count++] = copy;
		else
			free(copy);
	}
	free(line);
	fclose(stream);
	return code;
}

/* Begins a space at `from` with what the thread `tid` has mapped now. A zombie has nothing, and gets none.
 * There may be no room for all. The kernel places mappings from the top down, so that is where the libraries
 * are that the program started with. */
static bool space_read(struct maps_update *update, int32_t pid, int32_t tid, uint64_t from)
{
	struct mapping mapping = { .time = from };
	uint64_t now = clock_now();
	struct code_lines code = code_lines_read(tid);
	struct space *space = code.count ? maps_begin(update->maps, pid, from, now) : NULL;
	bool has_room = true;

	for (size_t i = 0; i < code.count; i++) {
		char *line = code.lines[i < LOWEST_FIRST ? i : code.count - 1 - (i - LOWEST_FIRST)];

		if (has_room && mapping_from_line(line, &mapping))
			has_room = maps_add_more(update->maps, space, &mapping);
		free(line);
	}
	free(code.lines);
	return space != NULL;
}

void maps_update_add(struct maps_update *update, int32_t pid, int32_t tid, uint64_t now)
{
	bool known = maps_find_space(update->maps, pid, UINT64_MAX);

	/* A main thread that has exited shows no mappings, so another thread is read if nothing is known
	 * yet. A process's first space begins at time 0, because there is nothing better for older
	 * samples. */
	if (tid == pid || !known)
		space_read(update, pid, tid, known ? now : 0);
	if (tid == pid && known) {
		update->replaced[(uint32_t)pid % FAILURES_MAX].pid = pid;
		update->replaced[(uint32_t)pid % FAILURES_MAX].time = now;
	}
}

/* How long after it was read a space is trusted. One that /proc gave just after an exec without records may
 * lack the libraries, so any later sample may have it read again. */
static uint64_t space_trust_ns(const struct maps_update *update, const struct process *process)
{
	__auto_type replaced = &update->replaced[(uint32_t)process->pid % FAILURES_MAX];

	return replaced->pid == process->pid && process->state.known < replaced->time + READ_INTERVAL_NS &&
			       process->state.known != process->state.began
		       ? 0
		       : READ_INTERVAL_NS;
}

static struct process process_at(struct maps_update *update, int32_t pid, int32_t tid, uint64_t time)
{
	struct process process = { update->maps, maps_find_space(update->maps, pid, time), .pid = pid,
				   .tid = tid > 0 ? tid : pid, .time = time };

	if (process.space)
		process.state = maps_state(update->maps, process.space, time);
	return process;
}

bool maps_update_reread(struct maps_update *update, struct process *process)
{
	const struct space *newest = maps_find_space(update->maps, process->pid, UINT64_MAX);
	__auto_type failure = &update->failures[(uint32_t)process->pid % FAILURES_MAX];
	uint64_t now;

	if (!update->live || process->pid <= 0 ||
	    newest != maps_find_space(update->maps, process->pid, process->time))
		return false;
	/* Do not replace a space that was complete a moment ago: an exec may be under way, with its
	 * mappings yet to be reported. */
	if (process->space && process->time < process->state.known + space_trust_ns(update, process))
		return false;
	now = clock_now();
	if (now > process->time + PRESENT_NS ||
	    (failure->pid == process->pid && now < failure->time + READ_INTERVAL_NS))
		return false;
	if (!space_read(update, process->pid, process->tid, process->time)) {
		failure->pid = process->pid;
		failure->time = now;
		return false;
	}
	*process = process_at(update, process->pid, process->tid, process->time);
	return true;
}

/* The space keeps what it has, because /proc may already show the next program. */
static size_t space_add_missing(struct maps_update *update, const struct process *process, FILE *stream)
{
	struct space *space = maps_find_space(update->maps, process->pid, process->time);
	struct mapping mapping = { .time = process->time }, known;
	size_t size = 0, found = 0;
	char *line = NULL;

	while (found < SEARCH_FINDS_MAX && getline(&line, &size, stream) > 0) {
		if (!mapping_from_line(line, &mapping) ||
		    (maps_find(update->maps, space, UINT64_MAX, mapping.start, &known) &&
		     maps_find(update->maps, space, UINT64_MAX, mapping.end - 1, &known)))
			continue;
		maps_add(update->maps, space, &mapping);
		found++;
	}
	free(line);
	return found;
}

/* Code without frame pointers asks for this with every sample, so the pause between searches doubles. */
bool maps_update_add_missing(struct maps_update *update, struct process *process)
{
	__auto_type search = &update->searches[(uint32_t)process->pid % FAILURES_MAX];
	FILE *stream;
	size_t found;

	if (!update->live || !process->space || process->state.ended ||
	    (search->pid == process->pid && process->time < search->next))
		return false;
	search->pause =
		search->pid == process->pid ? MIN(2 * search->pause, SEARCH_PAUSE_MAX_NS) : READ_INTERVAL_NS;
	search->next = process->time + search->pause;
	search->pid = process->pid;
	stream = clock_now() > process->time + PRESENT_NS ? NULL : proc_maps_open(process->tid);
	if (!stream)
		return false;
	found = space_add_missing(update, process, stream);
	fclose(stream);
	*process = process_at(update, process->pid, process->tid, process->time);
	return found;
}

bool maps_update_knows_all_code(const struct maps_update *update, const struct process *process)
{
	if (!process->space)
		return false;
	if (update->live)
		return process->state.known;
	return !update->recorded_loss || update->recorded_loss < process->state.began;
}

struct process maps_update_find(struct maps_update *update, int32_t pid, int32_t tid, uint64_t time)
{
	struct process process = process_at(update, pid, tid, time);

	if (time > update->latest)
		update->latest = time;
	if (process.state.stale ||
	    (update->live && process.state.ended && time > process.state.ended + EXIT_GRACE_NS))
		process.space = NULL;
	if (!process.space)
		maps_update_reread(update, &process);
	return process;
}

bool maps_update_before_exec(struct maps_update *update, struct process *process)
{
	uint64_t began = process->state.began;
	struct process before;

	/* Only an exec makes a space that is known from its first moment. */
	if (!process->space || !began || process->state.known != began ||
	    process->time > began + READ_INTERVAL_NS)
		return false;
	before = process_at(update, process->pid, process->tid, began - 1);
	if (!before.space || before.state.stale)
		return false;
	*process = before;
	return true;
}

size_t maps_update_ancestors(struct maps_update *update, int32_t pid,
			     int32_t ancestors[PROCESS_ANCESTORS_MAX])
{
	size_t count = 0;

	while (count < PROCESS_ANCESTORS_MAX) {
		pid = process_at(update, pid, pid, UINT64_MAX).state.parent;
		if (pid <= 0)
			break;
		ancestors[count++] = pid;
	}
	return count;
}

bool mapping_from_record(const struct record *record, struct mapping *mapping)
{
	struct file_identity identity = { 0 };

	if ((record->type != PERF_RECORD_MMAP && record->type != PERF_RECORD_MMAP2) ||
	    (record->misc & PERF_RECORD_MISC_MMAP_DATA) || record->mmap.pid <= 0 ||
	    (record->misc & PERF_RECORD_MISC_CPUMODE_MASK) > PERF_RECORD_MISC_USER)
		return false;
	if (record->mmap.build_id.size)
		identity.build_id =
			build_id_from_bytes(record->mmap.build_id.data, record->mmap.build_id.size);
	else if (record->type == PERF_RECORD_MMAP2)
		identity = (struct file_identity){ .major = record->mmap.major,
						   .minor = record->mmap.minor,
						   .inode = record->mmap.inode,
						   .generation = record->mmap.generation };
	/* `perf inject --jit` makes up the records of the files that it writes, each with this generation. */
	if (identity.generation == 1 && strstr(record->mmap.path, "/jitted-"))
		identity.generation = 0;
	mapping->start = record->mmap.address;
	mapping->end = record->mmap.address + record->mmap.length;
	mapping->offset = record->mmap.offset;
	mapping->time = record->time;
	map_file_init(&mapping->file, record->mmap.path, &identity);
	return true;
}

static void record_mapping(struct maps_update *update, const struct record *record)
{
	struct mapping mapping;
	struct space *space;

	if (!mapping_from_record(record, &mapping))
		return;
	space = maps_find_space(update->maps, record->mmap.pid, record->time);
	if (!space)
		space = maps_begin(update->maps, record->mmap.pid, record->time, 0);
	maps_add(update->maps, space, &mapping);
}

static void record_fork(struct maps_update *update, const struct record *record)
{
	/* perf makes up a fork for each process that it finds running, and marks it. */
	if (record->task.pid == record->task.ppid || record->task.pid != record->task.tid ||
	    (record->misc & PERF_RECORD_MISC_FORK_EXEC))
		return;
	maps_update_find(update, record->task.ppid, record->task.ptid, record->time);
	maps_fork(update->maps, record->task.pid, record->task.ppid, record->time);
}

void maps_update_record(struct maps_update *update, const struct record *record)
{
	if (record->time > update->latest)
		update->latest = record->time;
	switch (record->type) {
	case PERF_RECORD_COMM:
		if (record->comm.exec)
			maps_begin(update->maps, record->comm.pid, record->time, record->time);
		break;
	case PERF_RECORD_LOST:
		update->recorded_loss = update->latest;
		break;
	case PERF_RECORD_FORK:
		record_fork(update, record);
		break;
	case PERF_RECORD_EXIT:
		if (record->task.pid == record->task.tid)
			maps_end(update->maps, record->task.pid, record->time);
		break;
	default:
		record_mapping(update, record);
	}
}

void maps_update_gap(struct maps_update *update)
{
	/* A replay keeps its spaces: it has no /proc to read them from again, and what a recording loses
	 * is nearly always samples. */
	if (update->live)
		maps_mark_stale(update->maps, update->latest);
}
