/* Pairs, metrics and triggers: what a session works out from its samples.
 *
 * The calls that take samples, time or loss come from one thread at a time. A session with stacks makes them
 * on a thread of its own, while the worker's event loop may call those that only read. */
#pragma once

#include "analyze/wiring.h"
#include "decode/record.h"
#include "decode/sample.h"
#include "enrich/sample_context.h"
#include "proto/error.h"

struct analysis;
struct metric;
struct spec;

/* Compiles the spec's analysis against the session's events, which outlive it. `*analysis` is NULL where the
 * spec asks for none. With `threaded`, samples come from another thread than scrapes do. */
int analysis_new(const struct spec *spec, struct traced_event *const *events, size_t count, bool threaded,
		 struct analysis **analysis, struct error *error);
void analysis_free(struct analysis *analysis);

/* A small host has few threads, so a pair that is keyed by thread gets only this share of its `max_open`.
 * Call it before asking for sizes. */
void analysis_shrink(struct analysis *analysis, double share);

/* Its largest size: in durable memory, where metrics and open pairs outlive the worker, and in all. */
size_t analysis_durable_size(const struct analysis *analysis);
size_t analysis_memory_size(const struct analysis *analysis);

/* Call it once, before the first sample. It takes one part of the durable memory. */
void analysis_attach(struct analysis *analysis, const struct analysis_wiring *wiring);

/* Whether samples also become lines of their own, and whether any trigger is defined. */
bool analysis_streams_samples(const struct analysis *analysis);
bool analysis_has_triggers(const struct analysis *analysis);
/* Whether its spans have stacks. */
bool analysis_has_stacks(const struct analysis *analysis);
/* Where it streams samples, tells by an event's index whether that event's are left out. */
const bool *analysis_hidden_events(const struct analysis *analysis);
/* Whether it looks at this event's samples at all. */
bool analysis_uses(const struct analysis *analysis, const struct traced_event *event);
/* Whether a pair does. */
bool analysis_pairs_use(const struct analysis *analysis, const struct traced_event *event);

void analysis_sample(struct analysis *analysis, const struct sample *sample,
		     const struct sample_context *context);

/* Takes any record, and looks at those of forks, execs, exits and context switches. */
void analysis_record(struct analysis *analysis, const struct record *record,
		     const struct sample_context *context);
/* The record types, as bits, that the spec asked for only to analyse them. They become no lines. */
uint64_t analysis_hidden_records(const struct analysis *analysis);

/* Reports that samples may be missing, so every open pair is dropped. If the gap is in one ring and lasts
 * until `ts` while other rings go on, no pair opens before `ts`. Otherwise `ts` may be 0. */
void analysis_gap_until(struct analysis *analysis, uint64_t ts);

/* Every sample up to `ts` has been seen: expires pairs and writes the `metric` lines that are due. */
void analysis_advance(struct analysis *analysis, uint64_t ts);

/* The next `metric` lines are of all series, changed or not. From any thread. */
void analysis_repeat_series(struct analysis *analysis);

/* Tracing stopped at `ts`: writes a `span` line for each open pair of those that have "unfinished". */
void analysis_write_unfinished(struct analysis *analysis, uint64_t ts);

/* Writes the last `metric` lines. */
void analysis_finish(struct analysis *analysis, uint64_t ts);

/* The metrics that /metrics may show: none unless the spec defines some and does not opt out. Their series
 * may be read only between `analysis_lock` and `analysis_unlock`. */
const struct metric *analysis_exposed(const struct analysis *analysis, size_t *count);
void analysis_lock(struct analysis *analysis);
void analysis_unlock(struct analysis *analysis);
/* Tells an analysis from any other, also from a later one at the same address. */
uint64_t analysis_id(const struct analysis *analysis);
