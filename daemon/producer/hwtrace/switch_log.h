/* Which thread ran on a CPU at a given time, from the records of context switches. Each CPU's latest
 * `limit` switches are kept. */
#pragma once

#include "decode/record.h"

#define SWITCH_LOG_SWITCH_BYTES                                                                              \
	16 /* for each switch; a CPU's log grows to twice `limit` before its older half is dropped */

struct switch_log;

/* Both return NULL for lack of memory. */
struct switch_log *switch_log_new(size_t limit);
struct switch_log *switch_log_copy(const struct switch_log *log);
void switch_log_free(struct switch_log *log);

/* Takes every record that is no sample, each CPU's in time order. */
void switch_log_record(struct switch_log *log, const struct record *record);

enum switch_log_answer {
	SWITCH_LOG_KNOWN,
	SWITCH_LOG_NOT_YET, /* a later record may tell */
	SWITCH_LOG_UNKNOWN,
};

/* A trace starts a little before the record of its thread's switch. So for a time at which no traced thread
 * ran, this answers with the next thread that did. */
enum switch_log_answer switch_log_find(const struct switch_log *log, int cpu, uint64_t time, int32_t *pid,
				       int32_t *tid);
