/* Drops the repeated records of a thread that has two copies of an event.
 *
 * A thread that starts while its process is being attached can get an event of its own and also inherit its
 * parent's; producer/thread_attach.h says when. Both copies then write each hit into the same ring, one right
 * after the other. A record is dropped only if the last one of its kind in the ring is from the same task but
 * from another copy. So the copy that wrote first is the one that is kept. */
#pragma once

#include "source/source.h"

struct durable;
struct tasks;

/* The last record of each of four kinds in one ring. Four are enough, because records can come between two
 * copies only from a softirq, an interrupt or an NMI. It starts zeroed. */
struct duplicates {
	struct duplicates_kept {
		uint64_t task, time;
		uint32_t kind;
		int32_t root;
	} kept[4];
};

/* Call it for each record of the ring. `root` is the thread that its event was opened on. `durable` is NULL
 * where `copies` is not in durable memory. */
bool duplicates_is_repeat(struct duplicates *copies, struct durable *durable, struct tasks *tasks,
			  const struct source_record *record, int32_t root);
