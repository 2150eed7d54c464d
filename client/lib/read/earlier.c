#include "client/lib/read/earlier.h"

#include <stdlib.h>
#include <sys/param.h>

struct numbered_loss {
	uint64_t seq;
	int64_t count;
	enum loss_kind kind;
};

enum loss_kind loss_kind_of_text(struct text where)
{
	for (enum loss_kind kind = LOSS_KERNEL; kind < LOSS_KINDS; kind++)
		if (text_is(where, loss_kind_names[kind]))
			return kind;
	return LOSS_NONE;
}

bool earlier_add_total(struct earlier *earlier, enum loss_kind kind, int64_t count, bool uncounted)
{
	if (kind == LOSS_NONE || kind >= LOSS_SUBSCRIBER)
		return false;
	earlier->unplaced[kind].samples += (uint64_t)MAX(count, 0);
	earlier->unplaced[kind].uncounted |= uncounted || count < 0;
	earlier->unplaced[kind].before = UINT64_MAX;
	earlier->has_unplaced = true;
	return true;
}

void earlier_add_numbered(struct earlier *earlier, enum loss_kind kind, int64_t count, uint64_t seq)
{
	if (kind >= LOSS_SUBSCRIBER) /* these have no totals */
		kind = LOSS_NONE;
	memory_reserve(earlier->losses, earlier->capacity, earlier->count + 1);
	earlier->losses[earlier->count++] = (struct numbered_loss){ seq, count, kind };
}

void earlier_place(struct earlier *earlier, uint64_t seq)
{
	if (!earlier->has_unplaced)
		return;
	for (enum loss_kind kind = LOSS_KERNEL; kind < LOSS_SUBSCRIBER; kind++) {
		struct earlier_total *total = &earlier->unplaced[kind], *latest = &earlier->latest[kind];

		if (!total->before)
			continue;
		if (!latest->before || total->samples > latest->samples)
			latest->before = seq;
		latest->samples = MAX(latest->samples, total->samples);
		latest->uncounted |= total->uncounted;
		*total = (struct earlier_total){ 0 };
	}
	earlier->has_unplaced = false;
}

uint64_t earlier_settle(struct earlier *earlier, struct loss *loss)
{
	uint64_t added = 0;

	earlier_place(earlier, UINT64_MAX);
	for (size_t i = 0; i < earlier->count; i++) {
		const struct numbered_loss *told = &earlier->losses[i];
		struct earlier_total *total = &earlier->latest[told->kind];

		if (told->seq >= total->before)
			continue;
		if (told->count < 0)
			total->uncounted = false;
		else
			total->samples -= MIN(total->samples, (uint64_t)told->count);
	}
	for (enum loss_kind kind = LOSS_KERNEL; kind < LOSS_SUBSCRIBER; kind++) {
		const struct earlier_total *total = &earlier->latest[kind];

		if (total->samples)
			loss_add(loss, text_of(loss_kind_names[kind]), (int64_t)total->samples);
		if (total->uncounted)
			loss_add(loss, text_of(loss_kind_names[kind]), -1);
		added += total->samples;
	}
	return added;
}

void earlier_release(struct earlier *earlier)
{
	free(earlier->losses);
}
