#include "decode/event.h"

#include "decode/tracepoint/plan.h"

#include <stdlib.h>
#include <string.h>

static uint16_t words_size(uint64_t fields)
{
	return (uint16_t)(sizeof(uint64_t) * (size_t)__builtin_popcountll(fields));
}

struct traced_event *event_create(const char *name, uint32_t index, const struct perf_event_attr *attr,
				  struct plan *plan)
{
	const uint64_t before_time = PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID;
	const uint64_t from_time = PERF_SAMPLE_TIME | PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID |
				   PERF_SAMPLE_CPU | PERF_SAMPLE_IDENTIFIER;
	struct traced_event *event = calloc(1, sizeof(*event));
	char *copy = strdup(name);

	if (!event || !copy) {
		free(event);
		free(copy);
		plan_free(plan);
		return NULL;
	}
	*event = (struct traced_event){ .name = copy, .index = index, .attr = *attr, .plan = plan };
	if (attr->sample_type & PERF_SAMPLE_TIME) {
		event->sample_time_offset =
			sizeof(struct perf_event_header) + words_size(attr->sample_type & before_time);
		if (attr->sample_id_all)
			event->record_time_offset = words_size(attr->sample_type & from_time);
	}
	return event;
}

void event_destroy(struct traced_event *event)
{
	if (!event)
		return;
	plan_free(event->plan);
	free(event->name);
	free(event);
}
