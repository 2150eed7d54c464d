/* A session's most recent lines, encoded once and read by any number of cursors.
 *
 * One thread writes. Readers, on the loop, see a line only when it is published, which follows the commit of
 * the session's durable memory; so nobody is ever sent a line that a new worker would write differently. The
 * writer never waits for a reader to catch up: it drops the oldest lines, and a reader learns exactly what it
 * missed. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/uio.h>

struct backlog;
struct durable;

#define BACKLOG_LINE_MAX (1U << 20)

/* The tag of a line that belongs to no event. Other tags are event indexes. */
#define BACKLOG_TAG_ALL UINT16_MAX

/* The shared file that keeps `size` bytes of lines, and the part of durable memory that goes with it. */
size_t backlog_file_size(uint64_t size);
size_t backlog_durable_size(void);

/* Maps `fd`, new or left by another worker. The caller keeps the descriptor. */
int backlog_attach(int fd, uint64_t size, struct durable *durable, struct backlog **backlog);
void backlog_free(struct backlog *backlog);

/* Room for the next line, of BACKLOG_LINE_MAX bytes. */
char *backlog_reserve(struct backlog *backlog);

/* Adds the line that was written there. `weight` is the number of samples it accounts for: 1 for a sample,
 * the count or LOST_UNKNOWN for a `lost` line, and 0 for the rest. */
void backlog_append(struct backlog *backlog, size_t size, uint16_t tag, uint64_t weight);

/* The `seq` of the next line. */
uint64_t backlog_next_seq(const struct backlog *backlog);

/* Whether enough is unpublished that readers should get their turn. */
bool backlog_wants_publishing(const struct backlog *backlog);

/* Call `backlog_prepare` just before `durable_commit`, and `backlog_publish` just after it. */
void backlog_prepare(struct backlog *backlog);
void backlog_publish(struct backlog *backlog);

/* Says that no reader will ask for the lines before `seq`; a later call may take that back. The writer then
 * drops them early and reuses their pages, so a backlog that is read as fast as it is written stays within a
 * few MiB. A new page costs more than the lines that fill it. */
void backlog_release(struct backlog *backlog, uint64_t seq);

/* The published lines that are still held are those from `*first` up to, but not including, `*end`. */
void backlog_range(struct backlog *backlog, uint64_t *first, uint64_t *end);

/* The size of the published lines from `seq` on, or UINT64_MAX if some are gone; and the most that it holds.
 */
uint64_t backlog_bytes_from(struct backlog *backlog, uint64_t seq);
uint64_t backlog_size(const struct backlog *backlog);

struct backlog_cursor {
	uint64_t seq;	    /* of the next line to read */
	uint64_t accounted; /* the weight of all lines before it, or LOST_UNKNOWN */
};

struct backlog_miss {
	uint64_t from_seq, to_seq;
	uint64_t count;	  /* or LOST_UNKNOWN */
	bool hid_unknown; /* some of the lines reported a gap of unknown size */
};

/* `seq` is at least 1 and at most the end of the range. */
struct backlog_cursor backlog_seek(struct backlog *backlog, uint64_t seq);

/* Hold this lock around the calls below. It keeps the writer from dropping lines meanwhile. */
void backlog_lock(struct backlog *backlog);
void backlog_unlock(struct backlog *backlog);

/* If the cursor's line is gone, moves it to the oldest one, and says what it missed. */
bool backlog_catch_up(struct backlog *backlog, struct backlog_cursor *cursor, struct backlog_miss *miss);

/* The same for a cursor before `seq`, which is at most the end of the range. */
bool backlog_skip(struct backlog *backlog, struct backlog_cursor *cursor, uint64_t seq,
		  struct backlog_miss *miss);

/* Whether any dropped line from `seq` on has a tag that is true in `wanted`, or is for all readers. */
bool backlog_dropped_any(const struct backlog *backlog, uint64_t seq, const bool *wanted, size_t tags);

#define BACKLOG_SPANS_MAX 512

/* Whole lines from a cursor on, as stretches of memory. */
struct backlog_read {
	struct iovec spans[BACKLOG_SPANS_MAX];
	uint64_t starts[BACKLOG_SPANS_MAX]; /* the seq of each span's first line */
	size_t count, bytes;
	uint64_t end; /* the first line not looked at */
	bool more;    /* there are published lines from `end` on */
};

/* Takes a bounded number of lines. `wanted` is indexed by tag, or is NULL for every line. */
void backlog_peek(struct backlog *backlog, const struct backlog_cursor *cursor, const bool *wanted,
		  struct backlog_read *read);

/* Moves the cursor past the first `bytes` of a read. Where that cuts a line, the cursor moves past the whole
 * line, and the result is the rest of it, which the caller copies before it unlocks. */
struct iovec backlog_consume(struct backlog *backlog, struct backlog_cursor *cursor,
			     const struct backlog_read *read, size_t bytes);

struct backlog_line {
	uint32_t size;
	uint16_t tag;
};

/* Copies lines from a cursor that has caught up, and moves it past them. It stops at `max` lines, or after
 * the line that reaches `bytes`. Returns how many it copied. */
size_t backlog_copy(struct backlog *backlog, struct backlog_cursor *cursor, uint64_t bytes, char *text,
		    struct backlog_line *lines, size_t max);
