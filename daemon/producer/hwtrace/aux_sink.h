/* Where the data of a hardware trace goes, from an AUX area or a recording, to become lines: `branch` lines
 * for Intel PT, and `aux` lines, which hold the bytes as they are, for whatever this program cannot decode.
 */
#pragma once

#include "pipeline/pipeline.h"
#include "producer/hwtrace/pt/stream.h"

#define AUX_SINK_TRUNCATED "the trace was cut short, because its AUX area was full"

struct switch_log;

/* Whose trace it is: a CPU's, or a thread's if `cpu` is -1. A CPU's trace has a `tid` only if a single thread
 * is traced. */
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
	const char *trace;		  /* the name of the PMU, such as "intel_pt", or NULL */
	const struct traced_event *event; /* may be NULL where the trace is not to be decoded */
	struct pt_setup pt;
	const struct switch_log *switches;
	/* From the time stamp counter to `ts`. NULL for a trace without times. */
	uint64_t (*time_of)(const void *clock, uint64_t tsc);
	const void *clock;
	uint64_t from, until; /* only what has a `ts` between these is written; an `until` of 0 is no limit */
};

struct aux_sink {
	void (*add)(struct aux_sink *sink, struct pipeline *pipeline, const struct aux_buffer *buffer);
	/* Says that trace is missing at `offset`. The caller writes the `lost` line. */
	void (*cut)(struct aux_sink *sink, struct aux_origin origin, uint64_t offset);
	/* The bytes that it holds for `origin`, or with NULL for all. */
	size_t (*backlog)(struct aux_sink *sink, const struct aux_origin *origin);
	/* A trace without times waits until the side-band has named all its mappings. This ends the wait for
	 * one thread, or with -1 for all. */
	void (*release)(struct aux_sink *sink, int32_t tid);
	/* Writes what happened before `until`. The pipeline must have had the side-band up to that time;
	 * UINT64_MAX means that nothing more will come. It stops after a few thousand lines, and returns
	 * whether more are due. */
	bool (*write)(struct aux_sink *sink, struct pipeline *pipeline, uint64_t until);
	void (*free)(struct aux_sink *sink);
	/* The first `ts` at which a buffer can be decoded. If it cannot be decoded at all, the `ts` of its
	 * `reference`. NULL for a sink that knows no times. */
	uint64_t (*begins)(const struct aux_sink *sink, const struct aux_buffer *buffer);
};

/* Writes a `lost` line without a count: nobody knows how many branches a missing piece of trace held. */
void aux_report_loss(struct pipeline *pipeline, enum loss_kind where, int cpu, uint64_t ts,
		     const char *reason);

/* Whether a sink for this PMU writes branches. Its pipeline then needs `stacks`. */
bool aux_sink_decodes(const char *trace);

/* Call `aux_sink_new`; it uses `branch_sink_new` for Intel PT. Both return NULL for lack of memory. */
struct aux_sink *aux_sink_new(const struct aux_setup *setup);
struct aux_sink *branch_sink_new(const struct aux_setup *setup);
