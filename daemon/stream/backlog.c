#include "stream/backlog.h"

#include "base/clock.h"
#include "durable/durable.h"
#include "stream/loss.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#define SHORT_LINE 128U	       /* the index has room for lines of this size */
#define BATCH_MAX (192U << 10) /* fits a socket's buffer, and is still cached when it is sent */
#define READ_BYTES_MAX (512U << 10)
#define READ_LINES_MAX 16384U
#define RUNS_MAX 16384U
#define PREFETCH_AHEAD 2048U
#define POPULATE_BYTES (UINT64_C(256) << 10)
/* Once the writer is this far into the file, it tries to go back to the start. */
#define REWIND_BYTES (UINT64_C(2) << 20)
/* Released lines that are kept all the same, for a reader that was cut off in the middle of one. */
#define REWIND_KEPT_BYTES (UINT64_C(64) << 10)
/* A writer that took this long between two rewinds is calm, and returns the pages that a burst has left. */
#define CALM_NS (10 * NS_PER_SECOND)

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23
#endif

/* An entry of the index. */
struct line {
	uint64_t accounted; /* the weight of all lines before this one */
	uint32_t offset;
	uint16_t tag;
};

/* Lines of equal weight, from `seq` up to the next run. A stream of samples is a single run, so the runs
 * reach much further back than the lines do, and give an exact count for a cursor whose line is long gone. */
struct run {
	uint64_t seq, accounted, weight;
};

struct backlog_state {
	uint64_t dropped;   /* lines; never rolled back, because their bytes are overwritten */
	uint64_t rewinding; /* the offset that is being subtracted from the index, or 0 */
	struct {
		uint64_t lines, accounted, offset, runs;
		uint64_t first_unknown; /* the first line that reported a gap of unknown size, or 0 */
	} done;				/* as of the last commit */
	struct run runs[RUNS_MAX];
	uint64_t
		last_dropped[BACKLOG_TAG_ALL + 1]; /* for each tag, its last dropped seq; never rolled back */
};

/* The backlog's file has the lines' text and then their index. Their sizes follow from these numbers. */
DURABLE_LAYOUT(DURABLE_BACKLOG, struct backlog_state, struct line, DURABLE_NUMBER(SHORT_LINE),
	       DURABLE_NUMBER(BACKLOG_LINE_MAX));

struct backlog {
	char *data; /* mapped twice in a row, so that no line wraps */
	struct line *lines;
	uint64_t size, capacity, line_mask, batch;
	uint64_t seq, offset, accounted, weight;
	uint64_t held, unpublished; /* bytes */
	uint64_t populate_at;	    /* the offset at which to call `backlog_populate` next */
	uint64_t rewound_at;

	struct durable *durable;
	struct backlog_state *state;

	pthread_mutex_t lock; /* guards what follows, and the runs */
	uint64_t first, published, released, runs;
};

static uint64_t capacity_for(uint64_t size)
{
	uint64_t page = (uint64_t)getpagesize();

	return MIN(roundup(size + BACKLOG_LINE_MAX + 1, page), (1ULL << 32) - page);
}

static uint64_t lines_for(uint64_t size)
{
	uint64_t lines = 4096;

	while (lines * SHORT_LINE < size)
		lines *= 2;
	return lines;
}

size_t backlog_file_size(uint64_t size)
{
	return capacity_for(size) + lines_for(size) * sizeof(struct line);
}

size_t backlog_durable_size(void)
{
	return sizeof(struct backlog_state);
}

static struct line *line_at(const struct backlog *backlog, uint64_t seq)
{
	return &backlog->lines[seq & backlog->line_mask];
}

static uint64_t bytes_between(const struct backlog *backlog, uint64_t from, uint64_t to)
{
	uint64_t start = line_at(backlog, from)->offset, end = line_at(backlog, to)->offset;

	return end >= start ? end - start : end + backlog->capacity - start;
}

static struct run *run_at(const struct backlog *backlog, uint64_t number)
{
	return &backlog->state->runs[number % RUNS_MAX];
}

static size_t mapping_size(const struct backlog *backlog)
{
	return backlog->capacity + backlog_file_size(backlog->size);
}

/* Lays out the lines, the lines again, and the index. */
static int backlog_map(struct backlog *backlog, int fd)
{
	int protection = PROT_READ | PROT_WRITE, flags = MAP_SHARED | MAP_FIXED;
	char *base = mmap(NULL, mapping_size(backlog), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (base == MAP_FAILED)
		return -ENOMEM;
	backlog->data = base;
	backlog->lines = (struct line *)(base + 2 * backlog->capacity);
	if (mmap(base, backlog->capacity, protection, flags, fd, 0) == MAP_FAILED ||
	    mmap(base + backlog->capacity, backlog_file_size(backlog->size), protection, flags, fd, 0) ==
		    MAP_FAILED)
		return -ENOMEM;
	return 0;
}

/* Points the index at lines that were copied to the start of the file. Old and new offsets do not overlap, so
 * a new worker can repeat this wherever the last one died. */
static void rewind_finish(struct backlog *backlog)
{
	struct backlog_state *state = backlog->state;
	uint64_t distance = state->rewinding;

	atomic_signal_fence(memory_order_seq_cst);
	for (uint64_t seq = state->dropped + 1; seq <= state->done.lines + 1; seq++)
		if (line_at(backlog, seq)->offset >= distance)
			line_at(backlog, seq)->offset -= (uint32_t)distance;
	if (state->done.offset >= distance)
		state->done.offset -= distance;
	atomic_signal_fence(memory_order_seq_cst);
	state->rewinding = 0;
}

int backlog_attach(int fd, uint64_t size, struct durable *durable, struct backlog **backlog)
{
	struct backlog *self = calloc(1, sizeof(*self));
	struct backlog_state *state = durable_part(durable, DURABLE_BACKLOG, sizeof(*state));

	if (!self)
		return -ENOMEM;
	pthread_mutex_init(&self->lock, NULL);
	self->capacity = capacity_for(size);
	self->size = MIN(size, self->capacity - BACKLOG_LINE_MAX - 1);
	if (!state || backlog_map(self, fd) < 0) {
		backlog_free(self);
		return -ENOMEM;
	}
	self->line_mask = lines_for(size) - 1;
	self->batch = MIN(size / 4, BATCH_MAX);
	self->durable = durable;
	self->state = state;

	state->dropped = MIN(state->dropped, state->done.lines);
	if (state->rewinding)
		rewind_finish(self);
	self->first = state->dropped + 1;
	self->seq = self->published = state->done.lines + 1;
	self->offset = state->done.offset;
	self->populate_at = roundup(self->offset + 1, POPULATE_BYTES) - PREFETCH_AHEAD;
	self->accounted = state->done.accounted;
	self->runs = state->done.runs;
	self->weight = self->runs ? run_at(self, self->runs - 1)->weight : LOST_UNKNOWN - 1;
	*line_at(self, self->seq) = (struct line){ self->accounted, (uint32_t)self->offset, 0 };
	self->held = bytes_between(self, self->first, self->seq);
	*backlog = self;
	return 0;
}

void backlog_free(struct backlog *backlog)
{
	if (!backlog)
		return;
	if (backlog->data)
		munmap(backlog->data, mapping_size(backlog));
	pthread_mutex_destroy(&backlog->lock);
	free(backlog);
}

void backlog_lock(struct backlog *backlog)
{
	pthread_mutex_lock(&backlog->lock);
}

void backlog_unlock(struct backlog *backlog)
{
	pthread_mutex_unlock(&backlog->lock);
}

static bool backlog_is_full(const struct backlog *backlog)
{
	return backlog->held > backlog->size || backlog->seq - backlog->first >= backlog->line_mask;
}

/* Call it with the lock, and before the lines' bytes are overwritten. */
static void lines_drop(struct backlog *backlog, uint64_t first)
{
	for (uint64_t seq = backlog->first; seq < first; seq++)
		backlog->state->last_dropped[line_at(backlog, seq)->tag] = seq;
	backlog->first = first;
	backlog->held = bytes_between(backlog, first, backlog->seq);
	backlog->state->dropped = first - 1;
	atomic_signal_fence(memory_order_seq_cst);
}

/* Drops 1/256 of the lines at a time, so that most lines are written without taking the lock. */
static __attribute__((noinline)) void backlog_drop_oldest(struct backlog *backlog)
{
	backlog_lock(backlog);
	while (backlog_is_full(backlog))
		lines_drop(backlog, backlog->first + 1 + (backlog->seq - backlog->first) / 256);
	backlog_unlock(backlog);
}

/* While the file is first filled, one call maps what would take dozens of page faults. Before Linux 5.14 it
 * fails, and the faults happen. */
static __attribute__((noinline)) void backlog_populate(struct backlog *backlog)
{
	uint64_t start = roundup(backlog->offset, POPULATE_BYTES);

	if (start < backlog->capacity)
		madvise(backlog->data + start, MIN(POPULATE_BYTES, backlog->capacity - start),
			MADV_POPULATE_WRITE);
	backlog->populate_at =
		start < backlog->capacity ? start + POPULATE_BYTES - PREFETCH_AHEAD : UINT64_MAX;
}

char *backlog_reserve(struct backlog *backlog)
{
	if (backlog_is_full(backlog))
		backlog_drop_oldest(backlog);
	if (backlog->offset >= backlog->populate_at)
		backlog_populate(backlog);
	/* The bytes ahead were last used when the backlog last wrapped, so they are in no CPU cache. */
	for (size_t line = 0; line < 4; line++)
		__builtin_prefetch(backlog->data + backlog->offset + PREFETCH_AHEAD + 64 * line, 1);
	return backlog->data + backlog->offset;
}

static __attribute__((noinline)) void run_begin(struct backlog *backlog, uint64_t weight)
{
	struct run *run = run_at(backlog, backlog->runs);

	backlog_lock(backlog);
	durable_touch(backlog->durable, run, sizeof(*run));
	*run = (struct run){ backlog->seq, backlog->accounted, weight };
	if (weight == LOST_UNKNOWN && !backlog->state->done.first_unknown) {
		durable_touch(backlog->durable, &backlog->state->done, sizeof(backlog->state->done));
		backlog->state->done.first_unknown = backlog->seq;
	}
	backlog->runs++;
	backlog->weight = weight;
	backlog_unlock(backlog);
}

void backlog_append(struct backlog *backlog, size_t size, uint16_t tag, uint64_t weight)
{
	if (weight != backlog->weight)
		run_begin(backlog, weight);
	line_at(backlog, backlog->seq++)->tag = tag;
	backlog->accounted += weight == LOST_UNKNOWN ? 0 : weight;
	backlog->held += size;
	backlog->unpublished += size;
	backlog->offset += size;
	if (backlog->offset >= backlog->capacity)
		backlog->offset -= backlog->capacity;
	*line_at(backlog, backlog->seq) = (struct line){ backlog->accounted, (uint32_t)backlog->offset, 0 };
}

uint64_t backlog_next_seq(const struct backlog *backlog)
{
	return backlog->seq;
}

bool backlog_wants_publishing(const struct backlog *backlog)
{
	return backlog->unpublished >= backlog->batch;
}

void backlog_prepare(struct backlog *backlog)
{
	struct backlog_state *state = backlog->state;

	durable_touch(backlog->durable, &state->done, sizeof(state->done));
	state->done.lines = backlog->seq - 1;
	state->done.accounted = backlog->accounted;
	state->done.offset = backlog->offset;
	state->done.runs = backlog->runs;
}

/* The first line from `from` up to `to` that begins at least `bytes` after `from` does. */
static uint64_t line_after_bytes(const struct backlog *backlog, uint64_t from, uint64_t to, uint64_t bytes)
{
	uint64_t low = from;

	if (bytes_between(backlog, from, to) <= bytes)
		return to;
	while (low < to) {
		uint64_t middle = low + (to - low) / 2;

		if (bytes_between(backlog, from, middle) < bytes)
			low = middle + 1;
		else
			to = middle;
	}
	return low;
}

/* Frees the pages that lie wholly between two addresses. */
static void pages_return(void *from, void *to)
{
	uintptr_t page = (uintptr_t)getpagesize();
	char *start = (char *)from + (page - (uintptr_t)from % page) % page;
	char *end = (char *)to - (uintptr_t)to % page;

	if (start < end)
		madvise(start, (size_t)(end - start), MADV_REMOVE);
}

static void unused_pages_return(struct backlog *backlog)
{
	struct line *oldest = line_at(backlog, backlog->first), *next = line_at(backlog, backlog->seq);

	pages_return(backlog->data + backlog->offset, backlog->data + backlog->capacity);
	backlog->populate_at = roundup(backlog->offset + 1, POPULATE_BYTES) - PREFETCH_AHEAD;
	if (next < oldest) {
		pages_return(next + 1, oldest);
	} else {
		pages_return(backlog->lines, oldest);
		pages_return(next + 1, backlog->lines + backlog->line_mask + 1);
	}
}

/* Drops the released lines and moves the rest to the start of the file, if they are few. All lines must be
 * committed, because none of this can be rolled back. Returns whether it did. */
static bool backlog_rewind(struct backlog *backlog)
{
	uint64_t first = backlog->first, released = MIN(backlog->released, backlog->seq), bytes, held;

	if (backlog->offset < REWIND_BYTES || released <= first)
		return false;
	bytes = bytes_between(backlog, first, released);
	if (bytes > REWIND_KEPT_BYTES)
		first = MIN(line_after_bytes(backlog, first, released, bytes - REWIND_KEPT_BYTES),
			    released - 1);
	held = bytes_between(backlog, first, backlog->seq);
	if (held > backlog->offset / 8)
		return false;
	lines_drop(backlog, first);
	memcpy(backlog->data, backlog->data + backlog->offset - held, held);
	atomic_signal_fence(memory_order_seq_cst);
	backlog->state->rewinding = backlog->offset - held;
	rewind_finish(backlog);
	backlog->offset = held;
	return true;
}

void backlog_publish(struct backlog *backlog)
{
	bool rewound;

	backlog_lock(backlog);
	backlog->published = backlog->seq;
	rewound = backlog_rewind(backlog);
	backlog_unlock(backlog);
	backlog->unpublished = 0;
	if (!rewound)
		return;
	if (backlog->rewound_at && clock_now() - backlog->rewound_at >= CALM_NS)
		unused_pages_return(backlog);
	backlog->rewound_at = clock_now();
}

void backlog_release(struct backlog *backlog, uint64_t seq)
{
	backlog_lock(backlog);
	backlog->released = seq;
	backlog_unlock(backlog);
}

void backlog_range(struct backlog *backlog, uint64_t *first, uint64_t *end)
{
	backlog_lock(backlog);
	*first = MIN(backlog->first, backlog->published);
	*end = backlog->published;
	backlog_unlock(backlog);
}

uint64_t backlog_bytes_from(struct backlog *backlog, uint64_t seq)
{
	uint64_t bytes = 0;

	backlog_lock(backlog);
	if (seq < backlog->published)
		bytes = seq < backlog->first ? UINT64_MAX : bytes_between(backlog, seq, backlog->published);
	backlog_unlock(backlog);
	return bytes;
}

uint64_t backlog_size(const struct backlog *backlog)
{
	return backlog->size;
}

static uint64_t runs_oldest(const struct backlog *backlog)
{
	return backlog->runs - MIN(backlog->runs, RUNS_MAX);
}

static uint64_t accounted_before(const struct backlog *backlog, uint64_t seq)
{
	if (seq >= backlog->first)
		return line_at(backlog, seq)->accounted;
	if (seq == 1)
		return 0;
	for (uint64_t number = backlog->runs; number-- > runs_oldest(backlog);) {
		const struct run *run = run_at(backlog, number);

		if (run->seq <= seq)
			return run->accounted +
			       (run->weight == LOST_UNKNOWN ? 0 : run->weight * (seq - run->seq));
	}
	return LOST_UNKNOWN;
}

struct backlog_cursor backlog_seek(struct backlog *backlog, uint64_t seq)
{
	struct backlog_cursor cursor = { .seq = seq };

	backlog_lock(backlog);
	cursor.accounted = accounted_before(backlog, seq);
	backlog_unlock(backlog);
	return cursor;
}

static bool runs_hide_unknown(const struct backlog *backlog, uint64_t from, uint64_t to)
{
	for (uint64_t number = backlog->runs; number-- > runs_oldest(backlog);) {
		const struct run *run = run_at(backlog, number);

		if (run->seq <= to && run->weight == LOST_UNKNOWN)
			return true;
		if (run->seq <= from)
			return false;
	}
	/* The runs no longer reach back to `from`. */
	return backlog->state->done.first_unknown && backlog->state->done.first_unknown <= to;
}

bool backlog_dropped_any(const struct backlog *backlog, uint64_t seq, const bool *wanted, size_t tags)
{
	const uint64_t *last_dropped = backlog->state->last_dropped;

	for (size_t tag = 0; tag < tags; tag++)
		if (wanted[tag] && last_dropped[tag] >= seq)
			return true;
	return last_dropped[BACKLOG_TAG_ALL] >= seq;
}

bool backlog_catch_up(struct backlog *backlog, struct backlog_cursor *cursor, struct backlog_miss *miss)
{
	return backlog_skip(backlog, cursor, MIN(backlog->first, backlog->published), miss);
}

bool backlog_skip(struct backlog *backlog, struct backlog_cursor *cursor, uint64_t seq,
		  struct backlog_miss *miss)
{
	uint64_t accounted;

	if (cursor->seq >= seq)
		return false;
	accounted = accounted_before(backlog, seq);
	miss->from_seq = cursor->seq;
	miss->to_seq = seq - 1;
	miss->count = MAX(accounted, cursor->accounted) == LOST_UNKNOWN ? LOST_UNKNOWN
									: accounted - cursor->accounted;
	miss->hid_unknown = runs_hide_unknown(backlog, miss->from_seq, miss->to_seq);
	*cursor = (struct backlog_cursor){ seq, accounted };
	return true;
}

static void read_add(const struct backlog *backlog, struct backlog_read *read, uint64_t from, uint64_t to)
{
	size_t size = bytes_between(backlog, from, to);

	read->starts[read->count] = from;
	read->spans[read->count++] = (struct iovec){ backlog->data + line_at(backlog, from)->offset, size };
	read->bytes += size;
}

static bool line_is_wanted(const struct backlog *backlog, uint64_t seq, const bool *wanted)
{
	uint16_t tag = line_at(backlog, seq)->tag;

	return tag == BACKLOG_TAG_ALL || wanted[tag];
}

void backlog_peek(struct backlog *backlog, const struct backlog_cursor *cursor, const bool *wanted,
		  struct backlog_read *read)
{
	uint64_t seq = cursor->seq, end = MIN(backlog->published, seq + READ_LINES_MAX);

	read->count = read->bytes = 0;
	if (seq < end && !wanted) {
		seq = line_after_bytes(backlog, seq, end, READ_BYTES_MAX);
		read_add(backlog, read, cursor->seq, seq);
	}
	while (wanted && seq < end && read->count < BACKLOG_SPANS_MAX) {
		uint64_t from = seq;

		while (seq < end && line_is_wanted(backlog, seq, wanted))
			seq++;
		if (seq > from)
			read_add(backlog, read, from, seq);
		else
			seq++;
	}
	read->end = seq;
	read->more = seq < backlog->published;
}

struct iovec backlog_consume(struct backlog *backlog, struct backlog_cursor *cursor,
			     const struct backlog_read *read, size_t bytes)
{
	struct iovec rest = { 0 };
	uint64_t seq = read->end;
	size_t span = 0;

	for (; span < read->count && bytes >= read->spans[span].iov_len; span++)
		bytes -= read->spans[span].iov_len;
	if (span < read->count) {
		seq = line_after_bytes(backlog, read->starts[span], read->end, bytes);
		rest.iov_base = (char *)read->spans[span].iov_base + bytes;
		rest.iov_len = bytes_between(backlog, read->starts[span], seq) - bytes;
	}
	if (seq != cursor->seq)
		*cursor = (struct backlog_cursor){ seq, line_at(backlog, seq)->accounted };
	return rest;
}

size_t backlog_copy(struct backlog *backlog, struct backlog_cursor *cursor, uint64_t bytes, char *text,
		    struct backlog_line *lines, size_t max)
{
	uint64_t from = cursor->seq, to = MIN(backlog->published, from + max);

	if (from >= to)
		return 0;
	to = line_after_bytes(backlog, from, to, bytes);
	memcpy(text, backlog->data + line_at(backlog, from)->offset, bytes_between(backlog, from, to));
	for (uint64_t seq = from; seq < to; seq++)
		*lines++ = (struct backlog_line){ (uint32_t)bytes_between(backlog, seq, seq + 1),
						  line_at(backlog, seq)->tag };
	*cursor = (struct backlog_cursor){ to, line_at(backlog, to)->accounted };
	return to - from;
}
