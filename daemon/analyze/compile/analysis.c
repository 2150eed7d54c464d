#include "analyze/analysis_internal.h"

#include "analyze/kernel/kernel.h"
#include "proto/spec.h"

#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#define INTERVAL_DEFAULT_NS NS_PER_SECOND

static int events_list(struct analysis *self, const struct spec *spec, struct traced_event *const *events,
		       size_t count)
{
	struct event_list *list = &self->events;

	list->count = count + SWITCH_IN_FROM_END;
	list->events = calloc(list->count, sizeof(void *));
	self->event_steps = calloc(list->count, sizeof(void *));
	self->hidden = calloc(list->count, sizeof(bool));
	if (!list->events || !self->event_steps || !self->hidden)
		return -1;
	for (size_t i = 0; i < count; i++)
		list->events[i] = events[i];
	self->switch_in = (struct traced_event){ "switch-in", (uint32_t)(list->count - SWITCH_IN_FROM_END) };
	self->switch_out =
		(struct traced_event){ "switch-out", (uint32_t)(list->count - SWITCH_OUT_FROM_END) };
	list->events[self->switch_in.index] = &self->switch_in;
	list->events[self->switch_out.index] = &self->switch_out;
	for (size_t i = 0; i < spec->records.count; i++)
		list->has_switches |= (record_types_named(spec->records.words[i]) >> PERF_RECORD_SWITCH) & 1;
	self->world.events = list;
	return 0;
}

static int name_repeated(const struct json_path *item, const char *name)
{
	struct json_path place = json_path_member(item, "name");

	return json_path_fail(&place, "\"%s\" is the name of an earlier one too", name);
}

static int pairs_read(struct analysis *self, const struct json_path *list, bool some_cpus)
{
	struct rule_scope *world = &self->world;

	for (size_t i = 0; i < json_path_count(list); i++) {
		struct pair *pair = &world->pairs[world->pair_count++];
		struct json_path item = json_path_item(list, i);

		if (pair_read(pair, &item, &self->events, some_cpus) < 0)
			return -1;
		for (size_t j = 0; j < i; j++)
			if (!strcmp(pair->name, world->pairs[j].name))
				return name_repeated(&item, pair->name);
	}
	return 0;
}

/* The triggers come first among the rules. */
static int rules_read(struct analysis *self, const struct json_path *triggers,
		      const struct json_path *metrics)
{
	for (size_t i = 0; i < json_path_count(triggers); i++) {
		struct rule *rule = &self->rules[self->rule_count++];
		struct json_path item = json_path_item(triggers, i);

		if (rule_read_trigger(rule, &item, &self->world) < 0)
			return -1;
		for (size_t j = 0; j < i; j++)
			if (!strcmp(rule->trigger.name, self->rules[j].trigger.name))
				return name_repeated(&item, rule->trigger.name);
	}
	self->trigger_count = self->rule_count;
	for (size_t i = 0; i < json_path_count(metrics); i++) {
		struct json_path item = json_path_item(metrics, i);

		if (rule_read_metric(&self->rules[self->rule_count++], &item, &self->world) < 0)
			return -1;
	}
	return 0;
}

static void drops_define(struct analysis *self)
{
	self->drops = &self->world.metrics[self->world.metric_count++];
	*self->drops = (struct metric){
		.name = "perfstream_session_pairs_dropped_total",
		.help = "Pairs that were given up, because their duration could not be known for sure.",
		.kind = METRIC_COUNTER,
		.labels = { { "pair", "reason" }, 2 },
		.key_max = LABEL_VALUE_MAX,
		.max_series = PAIRS_MAX * PAIR_DROPS,
		.divisor = 1,
		.quiet_at_zero = true,
	};
}

static bool steps_keep(struct analysis *self, const struct step *steps, size_t count, struct step **kept)
{
	if (!count)
		return true;
	*kept = calloc(count + 1, sizeof(*steps));
	if (!*kept)
		return false;
	memcpy(*kept, steps, count * sizeof(*steps));
	self->heap_size += (count + 1) * sizeof(*steps);
	return true;
}

static bool event_steps_plan(struct analysis *self, size_t event)
{
	struct step steps[PAIRS_MAX * PAIR_SIDES_MAX + METRICS_MAX + TRIGGERS_MAX];
	size_t count = 0;

	for (enum pair_role role = 0; role < PAIR_ROLES; role++) {
		for (size_t i = 0; i < self->world.pair_count; i++) {
			const struct pair *pair = &self->world.pairs[i];

			for (size_t j = 0; j < pair->side_count; j++)
				if (pair->sides[j].role == role && pair->sides[j].events.chosen[event])
					steps[count++] = (struct step){ .side = &pair->sides[j] };
		}
	}
	for (size_t i = 0; i < self->rule_count; i++)
		if (self->rules[i].events.chosen && self->rules[i].events.chosen[event])
			steps[count++] = (struct step){ .rule = &self->rules[i] };
	return steps_keep(self, steps, count, &self->event_steps[event]);
}

static bool span_steps_plan(struct analysis *self, size_t pair)
{
	struct step steps[METRICS_MAX + TRIGGERS_MAX];
	size_t count = 0;

	for (size_t i = 0; i < self->rule_count; i++)
		if (self->rules[i].pair == &self->world.pairs[pair])
			steps[count++] = (struct step){ .rule = &self->rules[i] };
	return steps_keep(self, steps, count, &self->span_steps[pair]);
}

static bool tables_allocate(struct analysis *self)
{
	size_t size;

	for (size_t i = 0; i < self->world.pair_count; i++) {
		struct pair *pair = &self->world.pairs[i];

		size = open_pairs_init(&pair->table, pair->max_open, &pair->start_needs, pair->keeps_stacks,
				       self->seed);
		if (!size || !span_steps_plan(self, i))
			return false;
		self->heap_size += size + sizeof(struct pair);
	}
	for (size_t i = 0; i < self->world.metric_count; i++) {
		size = metric_allocate(&self->world.metrics[i], self->seed);
		if (!size)
			return false;
		self->heap_size += size + sizeof(struct metric);
	}
	for (size_t i = 0; i < self->events.count; i++)
		if (!event_steps_plan(self, i))
			return false;
	return true;
}

static int pairs_check_used(const struct analysis *self, const struct json_path *list)
{
	for (size_t i = 0; i < self->world.pair_count; i++) {
		struct json_path item = json_path_item(list, i);

		if (!self->span_steps[i] && self->world.pairs[i].threshold_ns == UINT64_MAX)
			return json_path_fail(
				&item, "nothing would show its spans; give it a \"threshold\" (0 shows all), "
				       "or name it in a metric or a trigger");
	}
	return 0;
}

/* Where spans show the stacks, the samples that they are made of would only bury them. */
static void pair_samples_hide(struct analysis *self)
{
	size_t shown = 0;

	for (size_t event = 0; event < self->events.count; event++) {
		for (const struct step *step = self->event_steps[event]; step && step->side; step++)
			self->hidden[event] = true;
		shown += !self->hidden[event] && event < self->switch_in.index;
	}
	self->streams &= shown > 0;
}

/* In a session of several recipes, the context switches that a pair or a rule uses become no lines. They
 * would flood the stream of a recipe that shows its samples. */
static void events_hide(struct analysis *self, const struct spec *spec)
{
	for (size_t event = 0; event < self->switch_in.index; event++)
		self->hidden[event] |= self->events.events[event]->hidden;
	for (size_t event = self->switch_in.index; event < self->events.count && spec->is_combined; event++)
		self->hidden[event] |= self->event_steps[event] != NULL;
}

static int analysis_read(struct analysis *self, const struct spec *spec, const struct json_path *root)
{
	struct json_path pairs = json_path_member(root, "pairs"), metrics = json_path_member(root, "metrics");
	struct json_path triggers = json_path_member(root, "triggers");
	const struct value_source *source = JSON_PATH_SOURCE(root);

	/* Stacks need lines to be shown in. A recorder's are in its snapshots. */
	self->streams = (!json_path_count(&pairs) && !json_path_count(&metrics)) ||
			(spec->call_graph && !spec->recorder);
	self->exposed = true;
	if (value_array(source, "pairs", PAIRS_MAX, &pairs.json) < 0 ||
	    value_array(source, "metrics", METRICS_MAX, &metrics.json) < 0 ||
	    value_array(source, "triggers", TRIGGERS_MAX, &triggers.json) < 0 ||
	    value_bool(source, "stream", &self->streams) < 0 ||
	    value_bool(source, "expose", &self->exposed) < 0)
		return -1;
	self->exposed &= json_path_count(&metrics) > 0;
	if (json_path_count(&triggers) && !spec->recorder)
		return json_path_fail(
			&triggers, "a trigger takes snapshots of a flight recorder; add \"recorder\": true");
	if (spec->count && (json_path_count(&pairs) || json_path_count(&metrics)))
		return json_path_fail(json_path_count(&pairs) ? &pairs : &metrics,
				      "these need samples, and a session with \"count\" takes none");

	self->world.pairs = calloc(json_path_count(&pairs) + 1, sizeof(struct pair));
	self->world.metrics = calloc(json_path_count(&metrics) + 1, sizeof(struct metric));
	self->rules = calloc(json_path_count(&metrics) + json_path_count(&triggers) + 1, sizeof(struct rule));
	if (!self->world.pairs || !self->world.metrics || !self->rules)
		return error_no_memory(root->error);
	if (pairs_read(self, &pairs, spec->has_cpus) < 0 || rules_read(self, &triggers, &metrics) < 0)
		return -1;
	if (self->world.pair_count)
		drops_define(self);
	if (!tables_allocate(self))
		return error_no_memory(root->error);
	if (analysis_has_stacks(self) && !json_path_member(root, "stream").json)
		pair_samples_hide(self);
	events_hide(self, spec);
	return pairs_check_used(self, &pairs);
}

int analysis_new(const struct spec *spec, struct traced_event *const *events, size_t count, bool threaded,
		 struct analysis **analysis, struct error *error)
{
	struct json_path root = { spec->json, error };
	struct analysis *self = calloc(1, sizeof(*self));
	int result;

	if (!self)
		return error_no_memory(error);
	pthread_mutex_init(&self->lock, NULL);
	self->threaded = threaded;
	self->interval_ns = spec->interval_ns ? spec->interval_ns : INTERVAL_DEFAULT_NS;
	if (getrandom(&self->seed, sizeof(self->seed), GRND_INSECURE) < 0)
		result = error_set(error, ERROR_SYSTEM, "cannot get random bytes: %m");
	else if (events_list(self, spec, events, count) < 0)
		result = error_no_memory(error);
	else
		result = analysis_read(self, spec, &root);
	if (result < 0 || (self->streams && !self->rule_count && !self->world.pair_count)) {
		analysis_free(self);
		self = NULL;
	}
	if (result == 0)
		*analysis = self;
	return result;
}

void analysis_free(struct analysis *analysis)
{
	if (!analysis)
		return;
	for (size_t i = 0; i < analysis->rule_count; i++)
		rule_release(&analysis->rules[i]);
	for (size_t i = 0; i < analysis->world.metric_count; i++)
		metric_release(&analysis->world.metrics[i]);
	for (size_t i = 0; i < analysis->world.pair_count; i++) {
		pair_release(&analysis->world.pairs[i]);
		free(analysis->span_steps[i]);
	}
	for (size_t i = 0; analysis->event_steps && i < analysis->events.count; i++)
		free(analysis->event_steps[i]);
	kernel_plan_free(analysis->kernel);
	pthread_mutex_destroy(&analysis->lock);
	free(analysis->event_steps);
	free(analysis->hidden);
	free(analysis->events.events);
	free(analysis->rules);
	free(analysis->world.metrics);
	free(analysis->world.pairs);
	free(analysis);
}
