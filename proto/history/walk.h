/* Goes through the frames of a history's files by their indexes, without reading the frames themselves.
 *
 *	for each file, in the order of their names:
 *		history_walk_enter(walk, fd, size);
 *		if (history_walk_summary(walk, &frame) && !is_wanted(&frame))
 *			history_walk_skip(walk);
 *		while (history_walk_next(walk, &frame) > 0)
 *			if (is_wanted(&frame))
 *				history_unpack(unpacker, fd, &frame, &text);	// on any thread
 *
 * Damage needs no care from the caller. Whatever is missing between two good indexes, in one file or between
 * two, comes as a frame with HISTORY_DAMAGED, HISTORY_HAS_LOST and HISTORY_ANY_EVENT, and unpacks to a `lost`
 * line. Its numbers and times are those of its neighbours; without one they are HISTORY_UNKNOWN, and its
 *times reach to INT64_MIN or INT64_MAX. Its `id` is 0 only in a file without any good index.
 *
 * Each file repeats the `session` line. To make one stream, pass over a HISTORY_HAS_SESSION frame whose `id`
 *is that of the one before it.
 *
 * Nothing here needs libzstd. Files are read with pread, so a descriptor may be shared. */
#pragma once

#include "proto/history/index.h"

struct history_walk;

/* Returns NULL for lack of memory. */
struct history_walk *history_walk_new(void);
void history_walk_free(struct history_walk *walk);

/* Turns to the first `size` bytes of a file, which stays the caller's. Entering the same file again with a
 * greater size starts over; `history_walk_extend` goes on instead. */
void history_walk_enter(struct history_walk *walk, int fd, uint64_t size);
void history_walk_extend(struct history_walk *walk, uint64_t size);

/* False for a file that is still being written, or whose summary is damaged. */
bool history_walk_summary(struct history_walk *walk, struct history_frame *summary);

/* Leaves out all frames of a file that has a summary. */
void history_walk_skip(struct history_walk *walk);

/* Returns 1, 0 at the file's end, or -EPROTONOSUPPORT for a file of another version. What cannot be read
 * counts as damaged. `frame->events`, here and in a summary, lasts until the next call. */
int history_walk_next(struct history_walk *walk, struct history_frame *frame);
