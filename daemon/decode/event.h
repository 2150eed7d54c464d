/* An event as the decoder needs it: its name, its attr and the plan for its raw data. */
#pragma once

#include <linux/perf_event.h>
#include <stddef.h>
#include <stdint.h>

struct plan;

struct bytes {
	const unsigned char *data;
	size_t size;
};

struct event {
	char *name;
	uint32_t index; /* its place among the events of its session or file, from 0 */
	struct perf_event_attr attr;
	struct plan *plan; /* NULL unless it is a tracepoint or a probe */
	/* Where a sample holds its time, from the start of the record, and where any other record does, from
	 * its end. Zero where there is no time. */
	uint16_t sample_time_offset, record_time_offset;
};

/* Copies `name` and `attr`, and owns `plan` from now on, also when it fails for lack of memory. */
struct event *event_create(const char *name, uint32_t index, const struct perf_event_attr *attr,
			   struct plan *plan);
void event_destroy(struct event *event);
