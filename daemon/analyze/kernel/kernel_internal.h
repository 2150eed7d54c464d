/* The result of the decision, which fold.c works from. */
#pragma once

#include "analyze/analysis_internal.h"
#include "analyze/kernel/kernel.h"
#include "analyze/kernel/source.h"

#define REBUILT_BYTES 256 /* words stand only for fields that end before this */

struct kernel_plan {
	struct tally_session tables;
	struct pair *pairs[TALLY_SOURCES];
	struct counted_rule {
		struct rule *rule;
		enum tally_source_id source;
	} rules[TALLY_RULES];
	bool knows_cgroups;
	bool *replaced;	      /* by event */
	uint16_t *call_rules; /* by event */
	/* Why the rings serve a pair, or a rule that watches events; NULL if they do not. */
	const char *pair_reasons[PAIRS_MAX], *rule_reasons[METRICS_MAX + TRIGGERS_MAX];

	struct kernel_progress *progress;
	struct tally_session *shared;
	struct tally *tallies;
	size_t tally_count;
	uint64_t folded_in; /* the transaction */
	uint64_t last_turn; /* how many are to be folded in all, or 0 while the programs run */
};

/* The first event of a set. */
const struct traced_event *event_set_first(const struct event_set *set);

/* words.c */

/* What a source's program can tell of the events or spans at one place in the spec. */
struct word_scope {
	enum tally_source_id source;
	const struct event_set *start, *end;
	bool at_start; /* the place is a pair's start, where operands need no "start." */
	bool knows_cgroups;
};

/* The words that determine an operand, as bits. Returns false if no words do. */
bool words_of_operand(const struct word_scope *scope, const struct operand *operand, uint32_t *words);
bool words_of_labels(const struct word_scope *scope, const struct labels *labels, uint32_t *words);
/* The one word that is an operand's number in all events of the scope. */
bool word_of_number(const struct word_scope *scope, const struct operand *operand, uint8_t *word,
		    bool *is_signed);
/* Appends the tests of a condition, which may be NULL. It fails unless that is comparisons of numbers with
 * constants, joined by &&. */
bool words_add_tests(const struct word_scope *scope, const struct condition *condition,
		     struct tally_tests *tests);

/* One side of a span, or an event, as it is made again from its words. */
struct rebuilt {
	struct moment moment;
	struct task task;
	unsigned char raw[REBUILT_BYTES];
};

/* Only the words that are in `known` count. `cgroups` may be NULL. */
void words_rebuild(enum tally_source_id source, enum word_side side, const struct traced_event *event,
		   const struct tally_facts *facts, uint32_t known, struct cgroups *cgroups,
		   struct rebuilt *rebuilt);
const struct cgroup *words_task_cgroup(enum tally_source_id source, const struct tally_facts *facts,
				       uint32_t known, struct cgroups *cgroups);
