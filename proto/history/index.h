/* The format of a history's files, which docs/history.md describes byte by byte.
 *
 * A file holds lines of one session, and begins with its `session` line. It is a row of zstd frames of whole
 * lines, each with an index in front of it. An index is a skippable frame, which other zstd readers pass
 * over. A file that is complete ends with one more index, its summary, which describes all of its frames.
 *
 * Nothing here needs libzstd. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define HISTORY_VERSION 1
#define HISTORY_SUFFIX ".jsonl.zst"

#define HISTORY_TEXT_MAX (2U << 20)    /* the lines of one frame; most frames have half of it at most */
#define HISTORY_PACKED_MAX (3U << 20)  /* the same, compressed */
#define HISTORY_EVENTS_MAX (16U << 10) /* the names in one index */
#define HISTORY_INDEX_MIN 100U
#define HISTORY_INDEX_MAX (HISTORY_INDEX_MIN + HISTORY_EVENTS_MAX)
#define HISTORY_UNKNOWN UINT64_MAX

enum history_flag {
	HISTORY_HAS_SESSION = 1 << 0, /* the `session` line, which has a frame to itself */
	HISTORY_HAS_LOST = 1 << 1,
	HISTORY_HAS_END = 1 << 2,
	HISTORY_HAS_OTHER = 1 << 3,	/* other lines that belong to no event, and so pass every `-e` */
	HISTORY_HAS_UNCOUNTED = 1 << 4, /* a `lost` line of unknown size */
	HISTORY_ANY_EVENT = 1 << 5,	/* it has too many events to name */
	HISTORY_SUMMARY = 1 << 6,
	/* These two are never stored. */
	HISTORY_DAMAGED = 1 << 16, /* it stands for lines that cannot be read */
	HISTORY_TORN = 1 << 17,	   /* with HISTORY_DAMAGED: no whole frame follows in this file */
};

/* What an index says of its frame, or a summary of its file. */
struct history_frame {
	uint32_t flags;
	uint64_t id; /* the session's */
	/* It covers the lines from `first_seq` up to, but not including, `end_seq`: it has each, or a `lost`
	 * line that names it. The two are equal where it has only lines without a `seq`. */
	uint64_t first_seq, end_seq;
	/* The samples that the session had delivered or counted as lost before it, and after it. */
	uint64_t accounted_before, accounted_after;
	/* The least and the greatest wall-clock time of its lines and gaps, in ns. Clocks step, so a later
	 * frame may have earlier times. */
	int64_t earliest, latest;
	int64_t wall_offset;  /* `time` minus `ts` when it was written, which places its `lost` lines */
	uint64_t packed_size; /* of the zstd frame; in a summary, of all that precedes it in the file */
	uint32_t text_size;   /* of its lines; 0 in a summary */
	uint32_t events_size;
	const char *events; /* the names of the events that it has lines of, each ended by a NUL */
	uint64_t offset;    /* of the zstd frame in its file; not stored */
};

/* Writes `history_index_size` bytes. */
void history_index_write(const struct history_frame *frame, unsigned char *index);

static inline size_t history_index_size(const struct history_frame *frame)
{
	return HISTORY_INDEX_MIN + frame->events_size;
}

/* Returns 0, -EBADMSG unless the bytes begin with a whole and undamaged index, or -EPROTONOSUPPORT for one of
 * another version. `frame->events` points into the bytes. */
int history_index_read(const unsigned char *bytes, size_t size, struct history_frame *frame);

/* Whether the bytes begin as an index does, and so as a history's file does. It takes HISTORY_MARK_SIZE. */
#define HISTORY_MARK_SIZE 12U
bool history_index_begins(const unsigned char *bytes, size_t size);

/* The name after `name` in `frame->events`, or the first for NULL. Returns NULL after the last. */
const char *history_frame_next_event(const struct history_frame *frame, const char *name);

/* Writes the `lost` line that stands for a frame's lines, with "where":"history", and returns its size.
 * Either `seq` and either count may be HISTORY_UNKNOWN. `reason` is short, and needs no escaping. */
#define HISTORY_LOST_MAX 512U
size_t history_lost_line(const struct history_frame *frame, const char *reason, char line[HISTORY_LOST_MAX]);
