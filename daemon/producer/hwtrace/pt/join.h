/* Synchronisation points in Intel PT data, and the overlap of two snapshots of it. */
#pragma once

#include "decode/event.h"

#include <stdbool.h>

#define PT_PSB_BYTES 16
/* A stored buffer may end in this many bytes that are not trace. */
#define PT_PADDING_MAX 7
#define PT_NOT_FOUND SIZE_MAX

/* The offset of the first PSB packet from `from` on, or PT_NOT_FOUND. */
size_t pt_find_sync(struct bytes trace, size_t from);

/* The time in the status packets that follow the PSB at `sync`, or 0 if they have none or are cut short. */
uint64_t pt_sync_time(struct bytes trace, size_t sync);

struct pt_overlap {
	size_t fresh; /* the first byte of the newer buffer that was not seen before */
	bool gap;     /* trace may be missing between the two buffers */
};

/* Finds where `newer` continues `older`. The first `sure` bytes of `older` are trace, and the rest may be
 * padding. `hint` is where `newer` begins in `older` by their stored offsets. Those can be wrong, so the hint
 * only chooses among overlaps whose bytes match. */
struct pt_overlap pt_join(struct bytes older, size_t sure, struct bytes newer, uint64_t hint);
