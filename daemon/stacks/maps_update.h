/* Keeps the address spaces of maps.h up to date from side-band records. A live session also reads
 * /proc/PID/maps, for processes that are older than the session and where records are missing. */
#pragma once

#include "decode/record.h"
#include "stacks/maps.h"

#define PROCESS_ANCESTORS_MAX 4

struct maps_update;

/* One process at one time. */
struct process {
	const struct maps *maps;
	const struct space *space; /* NULL where nothing reliable is known */
	struct space_state state;
	int32_t pid, tid;
	uint64_t time;
};

/* Takes one part of the durable memory, of `maps_durable_size`. */
int maps_update_new(struct durable *durable, bool live, struct maps_update **update);
void maps_update_free(struct maps_update *update);

void maps_update_add(struct maps_update *update, int32_t pid, int32_t tid, uint64_t now);
void maps_update_record(struct maps_update *update, const struct record *record);
void maps_update_gap(struct maps_update *update);

/* The result is valid until the next call. */
struct process maps_update_find(struct maps_update *update, int32_t pid, int32_t tid, uint64_t time);

/* Reads the process from /proc again, after a sample's own address was in none of its mappings. Returns
 * whether it changed `*process`. */
bool maps_update_reread(struct maps_update *update, struct process *process);

/* Changes `*process` to the program that it ran before its recent exec, and returns whether there was one.
 * Until an exec returns, a sample in the kernel has the user registers of that program. */
bool maps_update_before_exec(struct maps_update *update, struct process *process);

/* For a caller's address outside all mappings: adds the code that /proc shows and no record announced, such
 * as what `mremap` moved or an untraced thread mapped. Returns whether there was any. */
bool maps_update_add_missing(struct maps_update *update, struct process *process);

/* False where records of its mappings may have been lost, so that code may lie outside the known ones. */
bool maps_update_knows_all_code(const struct maps_update *update, const struct process *process);

/* Fills in the parent, its parent and so on, and returns how many are known. */
size_t maps_update_ancestors(struct maps_update *update, int32_t pid,
			     int32_t ancestors[PROCESS_ANCESTORS_MAX]);

/* Returns false unless the record is of an executable mapping in user space. */
bool mapping_from_record(const struct record *record, struct mapping *mapping);
