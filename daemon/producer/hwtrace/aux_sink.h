/* Where the data of a hardware trace goes, from an AUX area or a recording, to become lines: `branch` lines
 * for Intel PT, and `aux` lines, which hold the bytes as they are, for whatever this program cannot decode.
 */
#pragma once

#include "pipeline/pipeline.h"
#include "producer/hwtrace/pt/stream.h"

#define AUX_SINK_TRUNCATED "the trace was cut short, because its AUX area was full"

struct switch_log;

/* A trace is a CPU's, or, with -1 for that, a thread's. A CPU's has a thread only where just one is traced.
 */
struct aux_origin {
	int32_t cpu, tid;
};

struct aux_buffer {
	struct aux_origin origin;
	enum pt_buffer_kind kind;
	uint64_t offset;
	uint64_t reference; /* the time stamp counter at about that time, or 0 */
	struct bytes data;
};

/* The sink borrows what this points to. */
struct aux_setup {
	const char *trace;		  /* the PMU, or NULL */
	const struct traced_event *event; /* may be NULL where the trace is not to be decoded */
	struct pt_setup pt;
	const struct switch_log *running;
	/* From the time stamp counter to `ts`. NULL for a trace without times. */
	uint64_t (*time_of)(const void *clock, uint64_t tsc);
	const void *clock;
	uint64_t from, until; /* only what has a `ts` between these is written; an `until` of 0 is no limit */
};

struct aux_sink {
	void (*add)(struct aux_sink *sink, struct pipeline *pipeline, const struct aux_buffer *buffer);
	/* The trace breaks at `offset`. The caller reports that. */
	void (*cut)(struct aux_sink *sink, struct aux_origin origin, uint64_t offset);
	/* The bytes that it holds for `origin`, or with NULL for all. */
	size_t (*backlog)(struct aux_sink *sink, const struct aux_origin *origin);
	/* Lets a thread's trace go although it has no times, or with -1 every one. */
	void (*release)(struct aux_sink *sink, int32_t tid);
	/* Writes what happened before `until`, up to which the pipeline has had the side-band; UINT64_MAX
	 * means that nothing more will come. It stops after some thousand lines, and returns whether more are
	 * due. */
	bool (*write)(struct aux_sink *sink, struct pipeline *pipeline, uint64_t until);
	void (*free)(struct aux_sink *sink);
	/* The `ts` from which a buffer can be decoded, or its reference's where it cannot be at all. NULL for
	 * a sink that knows no times. */
	uint64_t (*begins)(const struct aux_sink *sink, const struct aux_buffer *buffer);
};

/* Whether a sink for this PMU writes branches. Its pipeline then needs `stacks`. */
bool aux_sink_decodes(const char *trace);

/* Both return NULL for lack of memory. The second is for the first. */
struct aux_sink *aux_sink_new(const struct aux_setup *setup);
struct aux_sink *branch_sink_new(const struct aux_setup *setup);
