/* Keeps address spaces up to date: from side-band records and, in a live session, from /proc wherever those
 * do not tell the whole story. */
#pragma once

#include "decode/record.h"
#include "stacks/maps.h"

#define PROCESS_ANCESTORS_MAX 4

struct processes;

/* One process at one time. */
struct process {
	const struct maps *maps;
	const struct space *space; /* NULL where nothing reliable is known */
	struct space_state state;
	int32_t pid, tid;
	uint64_t time;
};

/* Takes one part of the durable memory, of `maps_durable_size`. */
int processes_new(struct durable *durable, bool live, struct processes **processes);
void processes_free(struct processes *processes);

void processes_add(struct processes *processes, int32_t pid, int32_t tid, uint64_t now);
void processes_record(struct processes *processes, const struct record *record);
void processes_gap(struct processes *processes);

/* The result is valid until the next call. */
struct process processes_find(struct processes *processes, int32_t pid, int32_t tid, uint64_t time);

/* For a process that was seen to run outside all its mappings. Returns whether `*process` is a new one. */
bool processes_read_again(struct processes *processes, struct process *process);

/* For the same, in the kernel. Until an exec returns, the user registers are those of the program before. */
bool processes_step_back(struct processes *processes, struct process *process);

/* For a caller's address outside all mappings: adds the code that /proc shows and no record announced, such
 * as what `mremap` moved or an untraced thread mapped. Returns whether there was any. */
bool processes_search(struct processes *processes, struct process *process);

/* False where records of its mappings may have been lost, so that code may lie outside those that are known.
 */
bool processes_know_all_code(const struct processes *processes, const struct process *process);

/* Fills in the parent, its parent and so on, and returns how many are known. */
size_t processes_ancestors(struct processes *processes, int32_t pid,
			   int32_t ancestors[PROCESS_ANCESTORS_MAX]);

/* Returns false unless the record is of an executable mapping in user space. */
bool mapping_from_record(const struct record *record, struct mapping *mapping);
