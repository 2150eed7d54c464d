/* An event as the decoder needs it: its name, its attr and, for a tracepoint, its compiled format. */
#pragma once

#include "decode/bytes.h"

#include <linux/perf_event.h>
#include <stdbool.h>
#include <stdint.h>

struct plan;

struct traced_event {
	char *name;
	uint32_t index; /* its place among the events of its session or file, from 0 */
	struct perf_event_attr attr;
	struct plan *plan; /* NULL unless it is a tracepoint or a probe */
	/* Byte offsets of the timestamp: from the start of a sample, and back from the end of any other
	 * record. Zero where there is no timestamp. */
	uint16_t sample_time_offset, record_time_offset;
	bool hidden;	 /* the spec asks that its samples become no lines */
	bool frameless;	 /* it is known to be a user probe on an entry or a return instruction */
	bool only_marks; /* its samples are for the unwinder alone; see stacks/probe_marks.h */
};

/* Copies `name` and `attr`, and owns `plan` from now on, also when it fails for lack of memory. */
struct traced_event *event_create(const char *name, uint32_t index, const struct perf_event_attr *attr,
				  struct plan *plan);
void event_destroy(struct traced_event *event);

/* Whether a period or a frequency leaves some of its hits without a sample. */
static inline bool event_skips_hits(const struct perf_event_attr *attr)
{
	return attr->freq || attr->sample_period > 1;
}

/* Whether its samples get a `stack`: where one was asked for, and for a clock or a hardware counter, whose
 * samples say nothing but where the task was. Without a call graph that is a single frame. */
static inline bool event_has_frames(const struct perf_event_attr *attr)
{
	if (attr->sample_type & (PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_STACK_USER))
		return true;
	if (attr->type == PERF_TYPE_TRACEPOINT || attr->type == PERF_TYPE_BREAKPOINT ||
	    (attr->type == PERF_TYPE_SOFTWARE && attr->config > PERF_COUNT_SW_TASK_CLOCK))
		return false;
	return attr->sample_type & PERF_SAMPLE_IP;
}

/* At a function's entry and at its return instructions, the frame pointer is the caller's, so a chain of them
 * skips the caller. A probe there also samples the user registers and the top of the stack, which hold the
 * return address. The size tells the two places apart, also in a recording. */
#define STACK_BYTES_AT_RETURN 8U
#define STACK_BYTES_AT_ENTRY 16U

static inline bool event_samples_caller(const struct perf_event_attr *attr)
{
	return attr->type == PERF_TYPE_TRACEPOINT && !attr->exclude_callchain_user &&
	       (attr->sample_stack_user == STACK_BYTES_AT_RETURN ||
		attr->sample_stack_user == STACK_BYTES_AT_ENTRY);
}
