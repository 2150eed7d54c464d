/* The pairs and metrics that BPF programs serve, so that their events never cross a ring; see
 * privsep/tally_abi.h. choose.c decides which those are, and fold.c turns what the programs have counted and
 * sent into the same metrics and lines as samples make.
 *
 * A new worker decides again and must come to the same result, so a change to the decision needs a new
 * version of DURABLE_SYSCALLS. */
#pragma once

#include "decode/sample.h"
#include "privsep/tally_abi.h"

struct analysis;
struct error;
struct json_object;
struct kernel_plan;

/* In durable memory. The worker raises `tally_session.turn`, and then folds the halves that were in use. */
struct kernel_progress {
	uint64_t turns_folded;
	uint64_t tallies_folded; /* of the turn after those */
	uint64_t dropped_in_gap[TALLY_SOURCES], expired[TALLY_SOURCES], full[TALLY_SOURCES];
};

/* What the decision needs to know of one of the session's events. */
struct kernel_event {
	const char *filter;   /* which the programs would have to evaluate, or NULL */
	const char *obstacle; /* why its samples must cross a ring in any case, or NULL */
};

/* Call it before the analysis' sizes are asked for. `events` is by index. Without `knows_cgroups`, the ids
 * that the programs see are not those by which cgroups are named. The texts must outlive the analysis.
 * Returns 0 or -ENOMEM. */
int kernel_choose(struct analysis *analysis, const struct kernel_event *events, bool knows_cgroups);
void kernel_plan_free(struct kernel_plan *plan);

/* The calls from here on accept a NULL analysis. */

/* By an event's index: whether it is a tracepoint that needs no perf event, because programs serve all that
 * uses it. The samples that bear its index are spans, for `kernel_take_span`. NULL if there are none. */
const bool *kernel_replaced_events(const struct analysis *analysis);
/* The rules that count a `syscall:` event, as bits. */
uint16_t kernel_call_rules(const struct analysis *analysis, uint32_t event);
/* The tables that steer the programs, or NULL if they have nothing to count. */
const struct tally_session *kernel_tables(const struct analysis *analysis);
/* The event whose attr and index the output of a source's spans gets, or NULL if it sends none. */
const struct traced_event *kernel_span_event(const struct analysis *analysis, enum tally_source_id source);

/* Whether nothing needs the records of context switches, because programs serve all that would use them. */
bool kernel_replaces_switches(const struct analysis *analysis);
/* For a target other than the whole system. Fails if the rings would have to serve a pair that they can find
 * only there. */
int kernel_check_narrow_target(const struct analysis *analysis, struct error *error);

/* Adds `in_kernel` and `not_in_kernel` to a session's status. */
void kernel_describe(const struct analysis *analysis, struct json_object *status);

/* The programs' memory, which stays mapped until this is called with NULL. */
void kernel_attach(struct analysis *analysis, struct tally_session *shared, struct tally *tallies,
		   size_t cpus, struct kernel_progress *progress);

/* Adds to the metrics what has been counted so far, or a part of it. It works once in a transaction. */
void kernel_fold(struct analysis *analysis);
/* The same once the programs have stopped. Returns whether it must be called again to get all. */
bool kernel_fold_last(struct analysis *analysis);

/* Writes the line of a span, whose `struct tally_span` is the sample's raw data. */
void kernel_take_span(struct analysis *analysis, const struct sample *sample);
/* Whether the spec wants lines for the spans that are open at the end. */
bool kernel_shows_open_spans(const struct analysis *analysis);
