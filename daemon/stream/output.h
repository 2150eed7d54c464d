/* Where the stages of a pipeline put their lines: a session's backlog, or a file. It numbers them, and keeps
 * the totals.
 *
 *	struct json *json = output_begin(output, "span");	// {"type":"span","seq":41
 *	... append ,"key":value pairs ...
 *	output_end(output, NULL);				// } and a newline
 *
 * A line that outgrows OUTPUT_LINE_MAX is replaced by a `lost` line. */
#pragma once

#include "stream/backlog.h"
#include "stream/loss.h"

#define OUTPUT_LINE_MAX BACKLOG_LINE_MAX

struct traced_event;
struct json;
struct output;

/* Both return NULL for lack of memory. A file is written with blocking writes, and stays the caller's. */
struct output *output_new_backlog(struct backlog *backlog);
struct output *output_new_file(int fd);
void output_free(struct output *output);

/* For a file: writes what is buffered. Both return 0, or the negative errno of the first failed write. */
int output_flush(struct output *output);
int output_error(const struct output *output);

/* For a file: the bytes of all lines so far, written or buffered. */
uint64_t output_size(const struct output *output);

struct json *output_begin(struct output *output, const char *type);

/* A line with an `event` goes only to subscribers whose filter takes that event; one without goes to all. */
void output_end(struct output *output, const struct traced_event *event);

/* The same for a `sample` line, which is counted. */
struct json *output_begin_sample(struct output *output);
void output_end_sample(struct output *output, const struct traced_event *event);

void output_lost(struct output *output, const struct loss *loss);

/* For a file: the `session` line. Between the calls, append ,"key":value pairs to follow `version`. */
struct json *output_begin_session(struct output *output);
void output_end_session(struct output *output);

/* Writes the `end` line. */
void output_finish(struct output *output, const char *reason);

struct loss_totals {
	uint64_t samples, gaps, gap_ns;
	uint64_t uncounted, lasting; /* how many of the gaps have no count, and how many have no end */
};

/* Plain data, which a live session keeps for the next worker. */
struct output_totals {
	uint64_t samples, lost, late, unknown_records;
	uint64_t uncounted; /* losses of unknown size, which `lost` cannot include */
	uint64_t latest;    /* the highest `ts` of any sample */
	struct loss_totals losses[LOSS_KINDS];
};

struct output_totals *output_totals(struct output *output);
