/* Which thread ran on a CPU at a given time, from the records of context switches. Each CPU's latest
 * `limit` switches are kept. */
#pragma once

#include "decode/record.h"

#define SWITCH_LOG_SWITCH_BYTES 16 /* and there is room for twice the limit */

struct switch_log;

/* Both return NULL for lack of memory. */
struct switch_log *switch_log_new(size_t limit);
struct switch_log *switch_log_copy(const struct switch_log *running);
void switch_log_free(struct switch_log *running);

/* Takes every record that is no sample, each CPU's in time order. */
void switch_log_record(struct switch_log *running, const struct record *record);

enum switch_log_answer {
	RUNNING_KNOWN,
	RUNNING_NOT_YET, /* a later record may tell */
	RUNNING_UNKNOWN,
};

/* A trace starts a little before the record that a thread came in, so the time in which no traced thread ran
 * counts as that of the next one. */
enum switch_log_answer switch_log_find(const struct switch_log *running, int cpu, uint64_t time, int32_t *pid,
				       int32_t *tid);
