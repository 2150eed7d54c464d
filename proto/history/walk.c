#include "proto/history/walk.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#define WINDOW_SIZE (64U << 10)
#define GLANCE_SIZE 2048U /* holds most indexes */
#define SMALL_FRAME 4096U /* after one, more are likely, and one read takes in many of them */
#define GAP_FLAGS (HISTORY_DAMAGED | HISTORY_HAS_LOST | HISTORY_ANY_EVENT)

struct history_walk {
	int fd;
	uint64_t size, at;
	bool small_frames;
	bool skipped;		   /* bytes since `last` that were no index */
	bool began;		   /* this file has given a frame */
	struct history_frame last; /* what was given last, also of an earlier file; `end_seq` is 0 for none */
	struct history_frame
		torn; /* takes the place of `last` when the file is left, unless `end_seq` is 0 */

	uint64_t window_at;
	size_t window_size;
	unsigned char window[WINDOW_SIZE];
};

struct history_walk *history_walk_new(void)
{
	return calloc(1, sizeof(struct history_walk));
}

void history_walk_free(struct history_walk *walk)
{
	free(walk);
}

void history_walk_enter(struct history_walk *walk, int fd, uint64_t size)
{
	if (walk->torn.end_seq)
		walk->last = walk->torn;
	walk->fd = fd;
	walk->at = 0;
	walk->skipped = walk->began = walk->small_frames = false;
	history_walk_extend(walk, size);
}

void history_walk_extend(struct history_walk *walk, uint64_t size)
{
	walk->size = size;
	walk->window_size = 0;
	walk->torn.end_seq = 0;
}

/* Gives the bytes at `offset`: `wanted` or more of them, unless the file ends or cannot be read. */
static const unsigned char *window_at(struct history_walk *walk, uint64_t offset, size_t wanted, size_t *size)
{
	wanted = MIN(wanted, walk->size - offset);
	if (offset < walk->window_at || offset + wanted > walk->window_at + walk->window_size) {
		size_t ahead = MIN(walk->small_frames ? WINDOW_SIZE : GLANCE_SIZE, walk->size - offset);
		ssize_t got = pread(walk->fd, walk->window, MAX(wanted, ahead), (off_t)offset);

		walk->window_at = offset;
		walk->window_size = (size_t)MAX(got, 0);
	}
	*size = walk->window_size - (offset - walk->window_at);
	return walk->window + (offset - walk->window_at);
}

static uint32_t word_at(const unsigned char *at)
{
	return at[0] | at[1] << 8 | at[2] << 16 | (uint32_t)at[3] << 24;
}

static int index_at(struct history_walk *walk, uint64_t offset, struct history_frame *frame)
{
	size_t size;
	const unsigned char *bytes = window_at(walk, offset, HISTORY_INDEX_MIN, &size);
	int result;

	if (!history_index_begins(bytes, size))
		return -EBADMSG;
	bytes = window_at(walk, offset, MIN(word_at(bytes + 4), HISTORY_INDEX_MAX) + 8, &size);
	result = history_index_read(bytes, size, frame);
	if (result == 0)
		frame->offset = offset + history_index_size(frame);
	return result;
}

/* Where an index may begin after `offset`, or the file's size. */
static uint64_t index_search(struct history_walk *walk, uint64_t offset)
{
	for (offset++; offset + HISTORY_INDEX_MIN <= walk->size;) {
		size_t size;
		const unsigned char *bytes = window_at(walk, offset, HISTORY_INDEX_MIN, &size);

		if (size < HISTORY_MARK_SIZE) {
			offset = roundup(offset + 1, GLANCE_SIZE);
			continue;
		}
		for (; size >= HISTORY_MARK_SIZE; bytes++, size--, offset++)
			if (history_index_begins(bytes, size))
				return offset;
	}
	return walk->size;
}

bool history_walk_summary(struct history_walk *walk, struct history_frame *summary)
{
	const unsigned char *trailer;
	uint64_t whole;
	size_t size;

	if (walk->size < HISTORY_INDEX_MIN)
		return false;
	trailer = window_at(walk, walk->size - 8, 8, &size);
	whole = size < 8 ? UINT64_MAX : word_at(trailer);
	/* Where files were joined with cat, the last summary does not cover them all. */
	return whole <= walk->size && index_at(walk, walk->size - whole, summary) == 0 &&
	       summary->flags & HISTORY_SUMMARY && summary->offset == walk->size &&
	       summary->packed_size == walk->size - whole;
}

void history_walk_skip(struct history_walk *walk)
{
	struct history_frame summary;

	if (!history_walk_summary(walk, &summary))
		return;
	walk->last = summary;
	walk->at = walk->size;
}

/* What is missing before `next`, a good index. */
static bool gap_before(const struct history_walk *walk, const struct history_frame *next,
		       struct history_frame *gap)
{
	const struct history_frame *last = &walk->last;
	bool is_summary = next->flags & HISTORY_SUMMARY;
	bool follows = last->end_seq && last->id == next->id && last->end_seq != HISTORY_UNKNOWN;

	*gap = (struct history_frame){
		.flags = GAP_FLAGS,
		.id = next->id,
		.first_seq = follows ? last->end_seq : HISTORY_UNKNOWN,
		.end_seq = is_summary ? next->end_seq : next->first_seq,
		.accounted_before = follows ? last->accounted_after : HISTORY_UNKNOWN,
		.accounted_after = is_summary ? next->accounted_after : next->accounted_before,
		.earliest = INT64_MIN,
		.latest = is_summary ? next->latest : next->earliest,
		.wall_offset = next->wall_offset,
	};
	if (follows) {
		gap->earliest = MIN(last->latest, gap->latest);
		gap->latest = MAX(last->latest, gap->latest);
		if (gap->first_seq < gap->end_seq)
			return true;
	}
	/* Only lines without a number are missing: a mark of a gap, perhaps. */
	gap->flags |= HISTORY_HAS_UNCOUNTED;
	if (!follows) {
		gap->first_seq = gap->end_seq;
		gap->accounted_before = HISTORY_UNKNOWN;
	}
	return walk->skipped && (!follows || gap->first_seq == gap->end_seq);
}

/* Stands in for the `session` line of a file whose first index is damaged. The summary says where it began.
 */
static void session_make_up(struct history_walk *walk, const struct history_frame *next,
			    struct history_frame *frame)
{
	struct history_frame summary;

	*frame = (struct history_frame){ .flags = HISTORY_DAMAGED | HISTORY_HAS_SESSION,
					 .id = next->id,
					 .first_seq = next->first_seq,
					 .end_seq = next->first_seq,
					 .earliest = next->earliest,
					 .latest = next->earliest };
	if (!history_walk_summary(walk, &summary) || summary.id != frame->id)
		return;
	frame->first_seq = frame->end_seq = summary.first_seq;
	frame->accounted_before = frame->accounted_after = summary.accounted_before;
	frame->earliest = frame->latest = summary.earliest;
	if (walk->last.id != frame->id)
		walk->last = *frame;
}

/* The file ends in bytes that are no index. */
static void tail_describe(const struct history_walk *walk, struct history_frame *frame)
{
	*frame = (struct history_frame){
		.flags = GAP_FLAGS | HISTORY_TORN,
		.id = walk->began ? walk->last.id : 0,
		.first_seq = walk->began ? walk->last.end_seq : HISTORY_UNKNOWN,
		.end_seq = HISTORY_UNKNOWN,
		.accounted_before = HISTORY_UNKNOWN,
		.accounted_after = HISTORY_UNKNOWN,
		.earliest = walk->began ? walk->last.latest : INT64_MIN,
		.latest = INT64_MAX,
	};
}

int history_walk_next(struct history_walk *walk, struct history_frame *frame)
{
	uint64_t from = walk->at;
	struct history_frame next;

	while (walk->at < walk->size) {
		int result = index_at(walk, walk->at, &next);

		if (result == -EPROTONOSUPPORT)
			return result;
		if (result < 0) {
			walk->skipped = true;
			walk->at = index_search(walk, walk->at);
			continue;
		}
		if (!walk->began && !(next.flags & HISTORY_HAS_SESSION)) {
			walk->began = true;
			session_make_up(walk, &next, frame);
			return 1;
		}
		if (gap_before(walk, &next, frame)) {
			walk->skipped = false;
			walk->last = *frame;
			return 1;
		}
		walk->began = true;
		walk->skipped = false;
		if (next.flags & HISTORY_SUMMARY) {
			from = walk->at = next.offset;
			continue;
		}
		*frame = next;
		/* It stays before a frame that is not whole, which may be once the file has grown. */
		if (next.packed_size > walk->size - next.offset) {
			frame->flags |= HISTORY_DAMAGED | HISTORY_TORN | HISTORY_HAS_LOST;
			walk->size = walk->at;
			walk->torn = *frame;
			return 1;
		}
		walk->last = next;
		walk->at = next.offset + next.packed_size;
		walk->small_frames = next.packed_size < SMALL_FRAME && !(next.flags & HISTORY_HAS_SESSION);
		return 1;
	}
	if (!walk->skipped)
		return 0;
	walk->skipped = false;
	walk->size = walk->at = from;
	/* Nothing but the summary follows an `end` line. */
	if (walk->began && walk->last.flags & HISTORY_HAS_END)
		return 0;
	tail_describe(walk, frame);
	return 1;
}
