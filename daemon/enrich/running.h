/* Which thread ran on a CPU at a given time, from the records of context switches. Each CPU's latest
 * `limit` switches are kept. */
#pragma once

#include "decode/record.h"

#define RUNNING_SWITCH_BYTES 16 /* and there is room for twice the limit */

struct running;

/* Both return NULL for lack of memory. */
struct running *running_new(size_t limit);
struct running *running_copy(const struct running *running);
void running_free(struct running *running);

/* Takes every record that is no sample, each CPU's in time order. */
void running_record(struct running *running, const struct record *record);

enum running_answer {
	RUNNING_KNOWN,
	RUNNING_NOT_YET, /* a later record may tell */
	RUNNING_UNKNOWN,
};

/* A trace starts a little before the record that a thread came in, so the time in which no traced thread ran
 * counts as that of the next one. */
enum running_answer running_find(const struct running *running, int cpu, uint64_t time, int32_t *pid,
				 int32_t *tid);
