/* One line of a stream, with the keys that the exports share read and checked. */
#pragma once

#include "client/lib/read/json_scan.h"
#include "proto/error.h"
#include "proto/stream/branch.h"

#define LINE_KEY_SLOTS 256

enum line_type {
	LINE_OTHER,
	LINE_BRANCH,
	LINE_SAMPLE,
	LINE_SWITCH,
	LINE_SPAN,
	LINE_COUNTER,
	LINE_METRIC,
	LINE_LOST,
	LINE_SESSION,
	LINE_END,
};

/* A place in code. `offset` counts from the start of the symbol, and means nothing without one. */
struct frame {
	uint64_t ip, offset;
	struct text symbol, dso;
	struct text file; /* of the source */
	uint64_t line;
	/* A stack lists an inlined function as a frame, before the one that holds its code, whose `ip` and
	 * `dso` it has. */
	bool is_inlined;
};

/* An absent key leaves its member zero, or -1 for `cpu`, `pid` and `tid`. Everything lasts until the next
 * line is read. */
struct line {
	enum line_type type;
	const struct token *root;
	struct text type_name, event, comm, unit, time;
	uint64_t seq, ts, period;
	uint64_t flags, size; /* of a branch, and of its instruction */
	int64_t cpu, pid, tid;
	struct frame from, to; /* a sample's `ip` is in `from` */
	const struct token *fields, *names;
	const struct frame *stack; /* leaf first */
	size_t depth;
	bool in_tx, stack_truncated;
	/* Numbers the hosts and boots of the input from 1. Ids and clocks mean nothing across machines. */
	uint32_t machine;

	/* Set by pieces_take. */
	uint32_t session; /* numbers the `session` lines from 1 */
	bool after_gap;	  /* it does not follow on from the line before it */
};

/* A zeroed reader is ready. */
struct line_reader {
	const struct key *keys[LINE_KEY_SLOTS];
	bool keys_ready;
	struct table machines, kinds;
	uint32_t machine;
	struct frame *frames;
	size_t frame_capacity;
};

int line_read(struct line_reader *reader, const struct token *root, struct line *line, struct error *error);
void line_reader_release(struct line_reader *reader);
/* Describes a text that the scanner has just refused, and returns -1. */
int line_refuse_syntax(const struct scanner *scanner, struct text text, struct error *error);
/* A later release may add types, and those are passed over. A damaged "sample" must not be. */
bool line_type_is_plausible(struct text name);

static inline struct text line_string(const struct line *line, const char *key)
{
	return token_string(token_member(line->root, key));
}

static inline bool line_flag(const struct line *line, const char *key)
{
	const struct token *token = token_member(line->root, key);

	return token && token->type == TOKEN_TRUE;
}

static inline int64_t line_integer(const struct line *line, const char *key, int64_t otherwise)
{
	uint64_t value;

	return token_integer(token_member(line->root, key), &value) ? (int64_t)value : otherwise;
}

/* Where a session hides the kernel's addresses, its frames have an `ip` of 0 and a `dso` such as [kernel]. */
static inline bool frame_in_kernel(const struct frame *frame)
{
	return frame->ip >> 63 || (!frame->ip && frame->dso.size && frame->dso.at[0] == '[');
}

/* The frame of a stack that holds the code of `frame`: itself, unless it is inlined. */
static inline const struct frame *frame_holder(const struct frame *frame)
{
	while (frame->is_inlined)
		frame++;
	return frame;
}

/* What follows the last slash. */
struct text path_basename(struct text path);

/* The symbol, else "[FILE]", else "[unknown]". The result may lie in `scratch`. */
#define FRAME_SCRATCH 260
struct text frame_name(const struct frame *frame, char scratch[FRAME_SCRATCH]);

/* Whether it is a sample of a `syscall:` event. */
bool line_is_call(const struct line *line);
/* False for any line but a system call with a duration. That of `syscall:exited` is a process's age. */
bool line_call_duration(const struct line *line, uint64_t *duration);

/* Whether the event's period is in nanoseconds. */
bool event_is_clock(struct text event);
