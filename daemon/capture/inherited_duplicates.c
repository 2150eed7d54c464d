#include "capture/inherited_duplicates.h"

#include "base/clock.h"
#include "durable/durable.h"
#include "enrich/tasks.h"

#include <string.h>

#define KEPT_COUNT (sizeof(((struct duplicates *)0)->kept) / sizeof(struct duplicates_kept))
#define SIDE_BAND_KIND (1U << 31)
#define SIDE_BAND_SPREAD NS_PER_MS
#define NAMELESS_TASK (UINT64_C(1) << 63)

/* A sample's task is identified by its serial number in the task table, because a fork or an exec can give a
 * tid to another thread, with other events. Side-band records themselves change that number, so they are
 * matched by tid, and must be close in time. */
static struct duplicates_kept record_identify(struct tasks *tasks, const struct source_record *record,
					      int32_t root)
{
	const struct traced_event *event = record->event;
	bool is_sample = record->header->type == PERF_RECORD_SAMPLE;
	size_t time_offset =
		is_sample ? event->sample_time_offset : record->header->size - event->record_time_offset;
	const struct task *task;
	int32_t ids[2]; /* the pid and the tid come just before the time */

	memcpy(ids, (const char *)record->header + time_offset - sizeof(ids), sizeof(ids));
	if (!is_sample)
		return (struct duplicates_kept){ (uint32_t)ids[1], record->time,
						 SIDE_BAND_KIND | record->header->type, root };
	task = tasks_find(tasks, ids[0], ids[1], record->time);
	return (struct duplicates_kept){ task ? task->serial : NAMELESS_TASK | (uint32_t)ids[1], record->time,
					 event->index, root };
}

bool duplicates_is_repeat(struct duplicates *copies, struct durable *durable, struct tasks *tasks,
			  const struct source_record *record, int32_t root)
{
	struct duplicates_kept *slot = copies->kept, now;

	if (!root || !record->event)
		return false;
	now = record_identify(tasks, record, root);
	for (struct duplicates_kept *kept = copies->kept; kept < copies->kept + KEPT_COUNT; kept++) {
		if (kept->root && kept->kind == now.kind) {
			slot = kept;
			break;
		}
		if (kept->time < slot->time)
			slot = kept;
	}
	if (slot->root && slot->kind == now.kind && slot->task == now.task && slot->root != root &&
	    (!(now.kind & SIDE_BAND_KIND) || now.time < slot->time + SIDE_BAND_SPREAD))
		return true;
	if (durable)
		durable_touch(durable, slot, sizeof(*slot));
	*slot = now;
	return false;
}
