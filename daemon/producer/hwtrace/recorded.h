/* What a replay does with the hardware traces in a recording. */
#pragma once

#include "pipeline/pipeline.h"
#include "source/perfdata/perfdata.h"

struct recorded_trace;

/* The arguments outlive it. `(*wanted)[event->index]` says whether the user asked for an event; the array may
 * grow. Returns NULL for lack of memory. */
struct recorded_trace *recorded_trace_new(struct pipeline *pipeline, const struct perfdata_info *info,
					  bool *const *wanted);
void recorded_trace_free(struct recorded_trace *aux);

/* Whether `event` may turn out to be a trace, for which the pipeline needs `stacks` from the start. */
bool recorded_trace_may_trace(const struct traced_event *event);

/* Call it with every record, before the pipeline gets it. Returns true if the pipeline must not get it. */
bool recorded_trace_take(struct recorded_trace *aux, const struct source_record *record);

/* After the last record: writes what is left. */
void recorded_trace_finish(struct recorded_trace *aux);
