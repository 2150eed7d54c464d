/* Decides which pairs and metrics the programs serve, and fills in the tables that steer them. */
#include "analyze/kernel/kernel_internal.h"

#include "proto/util/json_get.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define NO_PROGRAM "no BPF program counts its events"
#define HARD_CONDITION "a condition or filter is more than a few comparisons of numbers joined by &&"
#define HARD_VALUE "a label or value needs more of its events than the BPF program keeps"

struct chooser {
	struct analysis *analysis;
	struct kernel_plan *plan;
	const struct kernel_event *events;
	bool knows_cgroups;
};

const struct traced_event *event_set_first(const struct event_set *set)
{
	size_t i = 0;

	while (!set->chosen[i])
		i++;
	return set->list->events[i];
}

/* NULL also for the events that stand for switch records. */
static const char *filter_of(const struct chooser *chooser, size_t event)
{
	return event < chooser->analysis->switch_in.index ? chooser->events[event].filter : NULL;
}

/* `set` has one event, or only `syscall:` events, whose filters the programs apply before they count. */
static bool filter_add(const struct chooser *chooser, const struct word_scope *scope,
		       const struct event_set *set, struct tally_tests *tests)
{
	const char *text = filter_of(chooser, event_set_first(set)->index);
	struct condition *condition = NULL;
	struct error ignored;
	bool fits =
		!text || (condition_compile(&(struct scope){ set, .use = SCOPE_FILTER },
					    &(struct json_path){ NULL, &ignored }, text, &condition) == 0 &&
			  words_add_tests(scope, condition, tests));

	condition_free(condition);
	return fits;
}

static uint32_t tests_words(const struct tally_tests *tests)
{
	uint32_t words = 0;

	for (size_t i = 0; i < tests->count; i++)
		words |= 1U << tests->of[i].word;
	return words;
}

static bool value_add(const struct word_scope *scope, const struct rule *rule, struct tally_rule *table)
{
	const struct metric *metric = rule->metric;
	bool is_signed;

	if (metric->kind == METRIC_COUNTER)
		return true;
	if (rule->value.guarded || !word_of_number(scope, &rule->value, &table->value, &is_signed))
		return false;
	table->has_value = true;
	table->is_signed = is_signed;
	table->skips_negative = metric->kind == METRIC_SUM;
	table->bound_count = metric->bucket_count ? (uint8_t)(metric->bucket_count - 1) : 0;
	memcpy(table->bounds, metric->bounds, table->bound_count * sizeof(*table->bounds));
	return true;
}

/* These return why the programs cannot do it, or NULL. */

static const char *rule_add(const struct chooser *chooser, const struct word_scope *scope, struct rule *rule)
{
	struct tally_session *tables = &chooser->plan->tables;
	struct tally_source *source = &tables->sources[scope->source];
	struct tally_rule table = { 0 };
	uint32_t key = 0;

	if (tables->rule_count == TALLY_RULES)
		return "the BPF programs count for at most 16 metrics";
	if ((!rule->pair && !filter_add(chooser, scope, &rule->events, &table.tests)) ||
	    !words_add_tests(scope, rule->where, &table.tests))
		return HARD_CONDITION;
	if (!words_of_labels(scope, &rule->labels, &key) || __builtin_popcount(key) > TALLY_KEY_WORDS ||
	    !value_add(scope, rule, &table))
		return HARD_VALUE;
	for (uint8_t word = 0; word < TALLY_WORDS; word++)
		if (key >> word & 1)
			table.key[table.key_count++] = word;
	source->wanted |= key | tests_words(&table.tests) | (uint32_t)table.has_value << table.value;
	source->rules |= 1U << tables->rule_count;
	chooser->plan->rules[tables->rule_count] = (struct counted_rule){ rule, scope->source };
	tables->rules[tables->rule_count++] = table;
	return NULL;
}

static bool source_fits_events(const struct tally_description *source, const struct event_set *set)
{
	for (size_t i = 0; source && source->fits_event && i < set->list->count; i++)
		if (set->chosen[i] && !source->fits_event(set->list->events[i]))
			return false;
	return source && source->fits_event;
}

static const char *event_rule_add(const struct chooser *chooser, struct rule *rule)
{
	struct word_scope scope = { .end = &rule->events, .knows_cgroups = chooser->knows_cgroups };

	while (scope.source < TALLY_SOURCES &&
	       !source_fits_events(tally_sources[scope.source], &rule->events))
		scope.source++;
	return scope.source < TALLY_SOURCES && rule->metric ? rule_add(chooser, &scope, rule) : NO_PROGRAM;
}

static bool sides_add(const struct chooser *chooser, struct word_scope scope, const struct pair *pair,
		      struct tally_source *source)
{
	for (const struct pair_side *side = pair->sides; side < pair->sides + pair->side_count; side++) {
		struct tally_tests *tests = side->role == PAIR_START ? &source->start : &source->end;

		scope.at_start = side->role == PAIR_START;
		if (!tally_sources[scope.source]->checks_sides) {
			if (!filter_add(chooser, &scope, &side->events, tests) ||
			    !words_add_tests(&scope, side->where, tests))
				return false;
			continue;
		}
		for (size_t i = 0; i < side->events.list->count; i++)
			if (side->events.chosen[i] && filter_of(chooser, i) &&
			    strcmp(filter_of(chooser, i), tally_sources[scope.source]->filter ?: "") != 0)
				return false;
	}
	return true;
}

static bool lines_have_words(struct word_scope scope, const struct pair *pair)
{
	static const enum operand_source task[] = { OPERAND_PID, OPERAND_TID, OPERAND_COMM, OPERAND_CGROUP };
	uint32_t words = 0;
	bool fits = words_of_labels(&scope, &pair->labels, &words);

	for (size_t i = 0; pair->task_spelled_out && i < SPAN_TASK_WORDS; i++)
		fits &= words_of_operand(&scope, &pair->span_task[i], &words);
	/* A line's cgroup is found by its task where the ids do not tell. */
	scope.knows_cgroups = true;
	for (size_t i = 0; !pair->task_spelled_out && i < sizeof(task) / sizeof(*task); i++)
		fits &= words_of_operand(&scope, &(struct operand){ task[i], .of_start = !pair->task_of_end },
					 &words);
	return fits;
}

static const char *pair_add(const struct chooser *chooser, struct pair *pair)
{
	struct word_scope scope = { 0, &pair->events[PAIR_START], &pair->events[PAIR_END],
				    .knows_cgroups = chooser->knows_cgroups };
	const struct step *step = chooser->analysis->span_steps[pair - chooser->analysis->world.pairs];
	const struct tally_description *description = NULL;
	const char *reason = NULL;
	struct tally_source *source;

	for (; scope.source < TALLY_SOURCES; scope.source++)
		if ((description = tally_sources[scope.source]) && description->fits_pair &&
		    description->fits_pair(pair))
			break;
	if (scope.source == TALLY_SOURCES || pair->concurrent ||
	    (pair->shows_unfinished && !description->lists_open))
		return "no BPF program pairs its events in this way";
	source = &chooser->plan->tables.sources[scope.source];
	if (source->has_pair)
		return "its BPF program serves another pair already";
	chooser->plan->pairs[scope.source] = pair;
	source->has_pair = true;
	source->has_stack = pair->keeps_stacks;
	source->threshold_ns = pair->threshold_ns;
	source->timeout_ns = pair->timeout_ns;
	if (TALLY_SCHEDULER_SOURCES >> scope.source & 1)
		chooser->plan->tables.waiting_max =
			MAX(chooser->plan->tables.waiting_max, (int32_t)pair->max_open);
	if (!sides_add(chooser, scope, pair, source) || !words_add_tests(&scope, pair->where, &source->end))
		return HARD_CONDITION;
	source->wanted |= tests_words(&source->start) | tests_words(&source->end);
	if (pair->threshold_ns != UINT64_MAX && !lines_have_words(scope, pair))
		return HARD_VALUE;
	for (; step && step->rule && !reason; step++)
		reason = step->rule->metric ? rule_add(chooser, &scope, step->rule) : "a trigger watches it";
	return reason;
}

static const char **reason_of(const struct analysis *analysis, const struct step *step)
{
	return step->side ? &analysis->kernel->pair_reasons[step->side->pair - analysis->world.pairs]
			  : &analysis->kernel->rule_reasons[step->rule - analysis->rules];
}

/* Stops and returns false at a pair or a rule that turns out not to fit. That one gets its reason for staying
 * in the daemon, and the tables must be filled again. */
static bool tables_fill(const struct chooser *chooser)
{
	struct analysis *analysis = chooser->analysis;
	struct kernel_plan *plan = chooser->plan;

	memset(&plan->tables, 0, sizeof(plan->tables));
	memset(plan->pairs, 0, sizeof(plan->pairs));
	for (size_t i = 0; i < analysis->world.pair_count; i++)
		if (!plan->pair_reasons[i] &&
		    (plan->pair_reasons[i] = pair_add(chooser, &analysis->world.pairs[i])))
			return false;
	for (size_t i = 0; i < analysis->rule_count; i++)
		if (!analysis->rules[i].pair && !plan->rule_reasons[i] &&
		    (plan->rule_reasons[i] = event_rule_add(chooser, &analysis->rules[i])))
			return false;
	return true;
}

static const char *event_obstacle(const struct chooser *chooser, size_t event)
{
	const struct analysis *analysis = chooser->analysis;

	if (event < analysis->switch_in.index && chooser->events[event].obstacle)
		return chooser->events[event].obstacle;
	if (analysis->streams && !analysis->hidden[event])
		return "its events are streamed";
	for (const struct step *step = analysis->event_steps[event]; step->side || step->rule; step++)
		if (*reason_of(analysis, step))
			return "another pair or metric needs its events in the daemon";
	return NULL;
}

/* If an event must reach the daemon anyway, all pairs and rules that use it stay there too. Returns false if
 * that took any of them from the kernel. */
static bool events_check(const struct chooser *chooser)
{
	const struct analysis *analysis = chooser->analysis;
	bool is_settled = true;

	for (size_t event = 0; event < analysis->events.count; event++) {
		const struct step *step = analysis->event_steps[event];
		const char *obstacle = step ? event_obstacle(chooser, event) : NULL;

		for (; obstacle && (step->side || step->rule); step++) {
			const char **reason = reason_of(analysis, step);

			is_settled &= *reason != NULL;
			*reason = *reason ?: obstacle;
		}
	}
	return is_settled;
}

static void events_mark(struct analysis *analysis)
{
	struct kernel_plan *plan = analysis->kernel;

	for (size_t event = 0; event < analysis->events.count; event++) {
		const struct step *step = analysis->event_steps[event];

		for (size_t i = 0; i < plan->tables.rule_count; i++)
			if (plan->rules[i].source == TALLY_CALL && plan->rules[i].rule->events.chosen[event])
				plan->call_rules[event] |= 1U << i;
		plan->replaced[event] = step && !*reason_of(analysis, step) && !plan->call_rules[event];
	}
}

int kernel_choose(struct analysis *analysis, const struct kernel_event *events, bool knows_cgroups)
{
	struct kernel_plan *plan = analysis->kernel = calloc(1, sizeof(*plan));
	const struct chooser chooser = { analysis, plan, events, knows_cgroups };

	if (!plan || !(plan->replaced = calloc(analysis->events.count, sizeof(*plan->replaced))) ||
	    !(plan->call_rules = calloc(analysis->events.count, sizeof(*plan->call_rules))))
		return -ENOMEM;
	plan->knows_cgroups = knows_cgroups;
	while (!tables_fill(&chooser) || !events_check(&chooser))
		continue;
	events_mark(analysis);
	/* The programs keep the open pairs with their tasks. */
	for (size_t i = 0; i < TALLY_SOURCES; i++) {
		struct pair *pair = plan->pairs[i];

		if (!pair)
			continue;
		open_pairs_release(&pair->table);
		pair->table = (struct open_pairs){ 0 };
		if (!open_pairs_init(&pair->table, 1, &pair->start_needs, false, analysis->seed))
			return -ENOMEM;
	}
	return 0;
}

void kernel_plan_free(struct kernel_plan *plan)
{
	if (!plan)
		return;
	free(plan->replaced);
	free(plan->call_rules);
	free(plan);
}

const struct tally_session *kernel_tables(const struct analysis *analysis)
{
	const struct tally_session *tables = analysis && analysis->kernel ? &analysis->kernel->tables : NULL;

	for (size_t i = 0; tables && i < TALLY_SOURCES; i++)
		if (tables->sources[i].rules || tables->sources[i].has_pair)
			return tables;
	return NULL;
}

const bool *kernel_replaced_events(const struct analysis *analysis)
{
	return kernel_tables(analysis) ? analysis->kernel->replaced : NULL;
}

uint16_t kernel_call_rules(const struct analysis *analysis, uint32_t event)
{
	return analysis && analysis->kernel ? analysis->kernel->call_rules[event] : 0;
}

const struct traced_event *kernel_span_event(const struct analysis *analysis, enum tally_source_id source)
{
	const struct pair *pair = kernel_tables(analysis) ? analysis->kernel->pairs[source] : NULL;

	return pair && pair->threshold_ns != UINT64_MAX ? event_set_first(&pair->events[PAIR_START]) : NULL;
}

bool kernel_shows_open_spans(const struct analysis *analysis)
{
	for (enum tally_source_id source = 0; source < TALLY_SOURCES; source++)
		if (kernel_span_event(analysis, source) && analysis->kernel->pairs[source]->shows_unfinished)
			return true;
	return false;
}

bool kernel_replaces_switches(const struct analysis *analysis)
{
	const bool *replaced = kernel_replaced_events(analysis);

	return replaced && replaced[analysis->switch_in.index] &&
	       !analysis_uses(analysis, &analysis->switch_out) && analysis_hidden_records(analysis);
}

int kernel_check_narrow_target(const struct analysis *analysis, struct error *error)
{
	for (size_t i = 0; analysis && i < analysis->world.pair_count; i++) {
		const struct pair *pair = &analysis->world.pairs[i];
		const char *reason = analysis->kernel->pair_reasons[i];

		if (reason && pair_waits_for_cpu(pair))
			return error_set(
				error, ERROR_UNSUPPORTED,
				"cannot find the pair \"%s\" in the kernel: %s; outside it, trace the whole system, "
				"because a wake-up is recorded in the task that wakes",
				pair->name, pair->keeps_stacks ? "it has a call graph" : reason);
	}
	return 0;
}

static const char *rule_reason(const struct analysis *analysis, const struct rule *rule)
{
	return rule->pair ? analysis->kernel->pair_reasons[rule->pair - analysis->world.pairs]
			  : analysis->kernel->rule_reasons[rule - analysis->rules];
}

static void verdict_add(struct json_object *status, const char *name, const char *reason)
{
	if (!reason) {
		json_object_array_add(member(status, "in_kernel"), json_object_new_string(name));
		return;
	}
	if (!member(status, "not_in_kernel"))
		json_object_object_add(status, "not_in_kernel", json_object_new_object());
	member_set_string(member(status, "not_in_kernel"), name, reason);
}

void kernel_describe(const struct analysis *analysis, struct json_object *status)
{
	if (!analysis || !analysis->kernel || !analysis->world.metric_count)
		return;
	json_object_object_add(status, "in_kernel", json_object_new_array());
	for (size_t i = 0; i < analysis->world.pair_count; i++)
		verdict_add(status, analysis->world.pairs[i].name, analysis->kernel->pair_reasons[i]);
	for (size_t i = 0; i < analysis->world.metric_count; i++) {
		const struct metric *metric = &analysis->world.metrics[i];
		const char *reason = NULL;

		for (size_t j = 0; j < analysis->rule_count && !reason; j++)
			if (analysis->rules[j].metric == metric)
				reason = rule_reason(analysis, &analysis->rules[j]);
		if (metric != analysis->drops)
			verdict_add(status, metric->name, reason);
	}
}
