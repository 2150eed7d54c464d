/* What a replay does with the hardware traces in a recording. */
#pragma once

#include "session/pipeline.h"
#include "source/perf_data.h"

struct replay_aux;

/* Both arguments outlive it. Returns NULL for lack of memory. */
struct replay_aux *replay_aux_new(struct pipeline *pipeline, const struct perf_data_info *info);
void replay_aux_free(struct replay_aux *aux);

/* Sees every record before the pipeline does. Returns true for those that are its alone. */
bool replay_aux_take(struct replay_aux *aux, const struct source_record *record);
