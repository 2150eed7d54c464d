/* An entry of `metrics` or `triggers`: which events or spans it watches, and what it does about them. */
#pragma once

#include "analyze/metric.h"
#include "analyze/pair.h"

#define RULE_RECENT_SLOTS 512

struct trigger {
	const char *name;
	uint64_t over_ns, before_ns, after_ns, cooldown_ns;
	uint64_t *quiet_until; /* in durable memory */
};

struct rule {
	struct pair *pair; /* whose spans it watches, or NULL where it watches `events` */
	struct event_set events;
	struct condition *where;

	struct metric *metric; /* NULL in a trigger; the rules of one name share it */
	struct labels labels;
	struct operand value;
	/* The series of recent label sets, by a fingerprint that is cheaper to take than their text. */
	struct {
		uint64_t print;
		uint32_t series;
	} recent[RULE_RECENT_SLOTS];

	struct trigger trigger;
};

/* What rules can refer to. `metrics` has room for one more. */
struct rule_scope {
	const struct event_list *events;
	struct pair *pairs;
	size_t pair_count;
	struct metric *metrics;
	size_t metric_count;
};

/* The rule starts zeroed, and needs releasing also after a failure. */
int rule_read_metric(struct rule *rule, const struct json_path *place, struct rule_scope *world);
int rule_read_trigger(struct rule *rule, const struct json_path *place, const struct rule_scope *world);
void rule_release(struct rule *rule);

/* The index of the series that the labels select in its metric. */
uint32_t rule_find_series(struct rule *rule, const struct facts *facts);
void rule_apply(struct rule *rule, const struct facts *facts, const struct analysis_wiring *wiring);
