/* A compiled analysis: compile/analysis.c makes it from the spec, and analysis.c runs it. */
#pragma once

#include "analyze/analysis.h"
#include "analyze/rule.h"

#include <pthread.h>

#define PAIRS_MAX 16
#define METRICS_MAX 64
#define TRIGGERS_MAX 16

/* One thing to do for an event: a side of a pair, or a rule. A list of them ends with neither. */
struct step {
	const struct pair_side *side;
	struct rule *rule;
};

struct analysis {
	struct step **event_steps;	    /* by an event's index; NULL where there is nothing to do */
	struct step *span_steps[PAIRS_MAX]; /* the rules that watch each pair */
	struct analysis_wiring wiring;
	struct analysis_file *file; /* in durable memory */
	bool threaded;
	pthread_mutex_t lock;

	struct event_list events;
	struct traced_event switch_in, switch_out;
	struct rule_scope world;
	struct rule *rules;
	size_t rule_count, trigger_count;
	struct metric *drops;	    /* of pairs; NULL without any */
	struct kernel_plan *kernel; /* NULL until `kernel_choose` */

	uint64_t seed, interval_ns, lines_due;
	size_t heap_size;
	bool *hidden; /* by an event's index: its samples become no lines, although others do */
	bool streams, exposed;
	_Atomic bool repeat_series;
};
