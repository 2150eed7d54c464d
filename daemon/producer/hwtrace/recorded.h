/* What a replay does with the hardware traces in a recording. */
#pragma once

#include "pipeline/pipeline.h"
#include "source/perfdata/perfdata.h"

struct replay_aux;

/* The arguments outlive it. `wanted` says whether the user asked for an event. Returns NULL for lack of
 * memory. */
struct replay_aux *replay_aux_new(struct pipeline *pipeline, const struct perfdata_info *info,
				  bool (*wanted)(const void *context, const struct traced_event *event),
				  const void *context);
void replay_aux_free(struct replay_aux *aux);

/* Whether `event` may turn out to be a trace, for which the pipeline needs `stacks` from the first record on.
 */
bool replay_aux_may_trace(const struct traced_event *event);

/* Sees every record before the pipeline does. Returns true for those that are its alone. */
bool replay_aux_take(struct replay_aux *aux, const struct source_record *record);

/* After the last record: writes what is left. */
void replay_aux_finish(struct replay_aux *aux);
