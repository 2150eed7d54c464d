/* A thread that starts while its process is being attached can end up with two copies of an event: its own,
 * and one that it inherited. For samples that is a last resort; see session/thread_targets.h. Both then write
 * each hit into the same ring, one right after the other. Of the copies that a task is seen to have, the
 * first to write is kept.
 *
 * Nothing is dropped on a prediction, only next to the record that it repeats. */
#pragma once

#include "source/source.h"

struct durable;
struct tasks;

/* What one ring held last, for as many kinds of record as can interrupt each other. Zeroed at first. */
struct duplicates {
	struct duplicates_kept {
		uint64_t task, time;
		uint32_t kind;
		int32_t root;
	} kept[4];
};

/* Takes each record of the ring, with the thread that its event was opened on. `durable` is NULL where
 * `copies` is not in durable memory. */
bool duplicates_is_repeat(struct duplicates *copies, struct durable *durable, struct tasks *tasks,
			  const struct source_record *record, int32_t root);
