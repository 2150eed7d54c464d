/* Where the stages of a pipeline put their lines: a session's backlog, or a file. It numbers them, and keeps
 * the totals.
 *
 *	struct json *json = output_begin(output, "span");	// {"type":"span","seq":41
 *	... append ,"key":value pairs ...
 *	output_end(output, NULL);				// } and a newline
 *
 * A line that outgrows OUTPUT_LINE_MAX is replaced by a `lost` line. */
#pragma once

#include "proto/loss_kind.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define OUTPUT_LINE_MAX (1U << 20)
#define OUTPUT_STREAM_VERSION 1

struct backlog;
struct traced_event;
struct json;
struct output;

/* Both return NULL for lack of memory. A file is written with blocking writes, and stays the caller's. */
struct output *output_new_backlog(struct backlog *backlog);
struct output *output_new_file(int fd);
void output_free(struct output *output);

/* For a file: writes what is buffered. Both return the first write's negative errno that failed, or 0. */
int output_flush(struct output *output);
int output_error(const struct output *output);

/* For a file: the bytes of all lines so far, written or buffered. */
uint64_t output_size(const struct output *output);

struct json *output_begin(struct output *output, const char *type);

/* A line with an `event` goes only to the subscribers whose filter takes that event; one without goes to all.
 */
void output_end(struct output *output, const struct traced_event *event);

/* The same for a `sample` line, which is counted. */
struct json *output_begin_sample(struct output *output);
void output_end_sample(struct output *output, const struct traced_event *event);

#define LOST_UNKNOWN UINT64_MAX

struct loss {
	enum loss_kind where;
	uint64_t count;	    /* samples, or LOST_UNKNOWN */
	int cpu;	    /* or -1 */
	uint64_t ts;	    /* or 0 */
	uint64_t until;	    /* the `ts` at which a gap ended, or 0 */
	const char *reason; /* or NULL */
	int32_t tid;	    /* where one thread alone is affected, or 0 */
	uint64_t duration;  /* of a gap whose start may have no `ts`, because the host booted since; or 0 */
};

/* Whether it goes on: a part of the target is no longer traced, and nothing says when that ends. */
static inline bool loss_lasts(const struct loss *loss)
{
	return loss->where == LOSS_TARGET && !loss->until;
}

void output_lost(struct output *output, const struct loss *loss);

/* For a file: writes the `session` line, with the members that follow its version, each led by a comma. */
struct json *output_begin_session(struct output *output);
void output_end_session(struct output *output);

/* Writes the `end` line. */
void output_finish(struct output *output, const char *reason);

struct loss_totals {
	uint64_t samples, gaps, gap_ns;
	uint64_t uncounted, lasting; /* of those gaps */
};

/* Plain data, which a live session keeps for the next worker. */
struct output_totals {
	uint64_t samples, lost, late, unknown_records;
	uint64_t uncounted; /* losses of unknown size, which `lost` cannot include */
	uint64_t latest;    /* the highest `ts` of any sample */
	struct loss_totals losses[LOSS_KINDS];
};

struct output_totals *output_totals(struct output *output);
