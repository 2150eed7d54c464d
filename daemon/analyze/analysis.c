#include "analyze/analysis.h"

#include "analyze/rule.h"
#include "proto/spec.h"
#include "state/durable.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/random.h>

#define PAIRS_MAX 16
#define METRICS_MAX 64
#define TRIGGERS_MAX 16
#define INTERVAL_DEFAULT_NS NS_PER_SECOND

/* One thing to do for an event: a side of a pair, or a rule. A list of them ends with neither. */
struct step {
	const struct pair_side *side;
	struct rule *rule;
};

struct analysis {
	struct step **event_steps;	    /* by an event's index; NULL where there is nothing to do */
	struct step *span_steps[PAIRS_MAX]; /* the rules that watch each pair */
	struct analysis_wiring wiring;
	uint64_t trusted_from;
	bool threaded;
	pthread_mutex_t lock;

	struct event_list events;
	struct event switch_in, switch_out;
	struct rule_world world;
	struct rule *rules;
	size_t rule_count, trigger_count;
	struct metric *drops; /* of pairs; NULL without any */

	uint64_t seed, interval_ns, lines_due;
	size_t heap_size;
	bool streams, exposed;
};

struct analysis_file {
	uint64_t quiet_until[TRIGGERS_MAX];
	_Alignas(struct series) unsigned char metrics[];
};

static int events_list(struct analysis *self, const struct spec *spec, struct event *const *events,
		       size_t count)
{
	struct event_list *list = &self->events;

	list->count = count + SWITCH_IN_FROM_END;
	list->events = calloc(list->count, sizeof(void *));
	self->event_steps = calloc(list->count, sizeof(void *));
	if (!list->events || !self->event_steps)
		return -1;
	for (size_t i = 0; i < count; i++)
		list->events[i] = events[i];
	self->switch_in = (struct event){ "switch-in", (uint32_t)(list->count - SWITCH_IN_FROM_END) };
	self->switch_out = (struct event){ "switch-out", (uint32_t)(list->count - SWITCH_OUT_FROM_END) };
	list->events[self->switch_in.index] = &self->switch_in;
	list->events[self->switch_out.index] = &self->switch_out;
	for (size_t i = 0; i < spec->records.count; i++)
		list->has_switches |= (record_types_named(spec->records.words[i]) >> PERF_RECORD_SWITCH) & 1;
	self->world.events = list;
	return 0;
}

static int name_repeated(const struct place *item, const char *name)
{
	struct place place = place_member(item, "name");

	return place_fail(&place, "\"%s\" is the name of an earlier one too", name);
}

static int pairs_read(struct analysis *self, const struct place *list, bool some_cpus)
{
	struct rule_world *world = &self->world;

	for (size_t i = 0; i < place_count(list); i++) {
		struct pair *pair = &world->pairs[world->pair_count++];
		struct place item = place_item(list, i);

		if (pair_read(pair, &item, &self->events, some_cpus) < 0)
			return -1;
		for (size_t j = 0; j < i; j++)
			if (!strcmp(pair->name, world->pairs[j].name))
				return name_repeated(&item, pair->name);
	}
	return 0;
}

/* The triggers come first among the rules. */
static int rules_read(struct analysis *self, const struct place *triggers, const struct place *metrics)
{
	for (size_t i = 0; i < place_count(triggers); i++) {
		struct rule *rule = &self->rules[self->rule_count++];
		struct place item = place_item(triggers, i);

		if (rule_read_trigger(rule, &item, &self->world) < 0)
			return -1;
		for (size_t j = 0; j < i; j++)
			if (!strcmp(rule->trigger.name, self->rules[j].trigger.name))
				return name_repeated(&item, rule->trigger.name);
	}
	self->trigger_count = self->rule_count;
	for (size_t i = 0; i < place_count(metrics); i++) {
		struct place item = place_item(metrics, i);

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
		if (!self->rules[i].pair && self->rules[i].events.chosen[event])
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
		size = pair_allocate(&self->world.pairs[i], self->seed);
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

static int pairs_check_used(const struct analysis *self, const struct place *list)
{
	for (size_t i = 0; i < self->world.pair_count; i++) {
		struct place item = place_item(list, i);

		if (!self->span_steps[i] && self->world.pairs[i].threshold_ns == UINT64_MAX)
			return place_fail(
				&item, "nothing would show its spans; give it a \"threshold\" (0 shows all), "
				       "or name it in a metric or a trigger");
	}
	return 0;
}

static int analysis_read(struct analysis *self, const struct spec *spec, const struct place *root)
{
	struct place pairs = place_member(root, "pairs"), metrics = place_member(root, "metrics");
	struct place triggers = place_member(root, "triggers");
	const struct value_source *source = PLACE_SOURCE(root);

	self->streams = !place_count(&pairs) && !place_count(&metrics);
	self->exposed = true;
	if (value_array(source, "pairs", PAIRS_MAX, &pairs.json) < 0 ||
	    value_array(source, "metrics", METRICS_MAX, &metrics.json) < 0 ||
	    value_array(source, "triggers", TRIGGERS_MAX, &triggers.json) < 0 ||
	    value_bool(source, "stream", &self->streams) < 0 ||
	    value_bool(source, "expose", &self->exposed) < 0)
		return -1;
	self->exposed &= place_count(&metrics) > 0;
	if (place_count(&triggers) && !spec->recorder)
		return place_fail(&triggers,
				  "a trigger takes snapshots of a flight recorder; add \"recorder\": true");
	if (spec->count && (place_count(&pairs) || place_count(&metrics)))
		return place_fail(place_count(&pairs) ? &pairs : &metrics,
				  "these need samples, and a session with \"count\" takes none");

	self->world.pairs = calloc(place_count(&pairs) + 1, sizeof(struct pair));
	self->world.metrics = calloc(place_count(&metrics) + 1, sizeof(struct metric));
	self->rules = calloc(place_count(&metrics) + place_count(&triggers) + 1, sizeof(struct rule));
	if (!self->world.pairs || !self->world.metrics || !self->rules)
		return error_no_memory(root->error);
	if (pairs_read(self, &pairs, spec->has_cpus) < 0 || rules_read(self, &triggers, &metrics) < 0)
		return -1;
	if (self->world.pair_count)
		drops_define(self);
	return tables_allocate(self) ? pairs_check_used(self, &pairs) : error_no_memory(root->error);
}

int analysis_new(const struct spec *spec, struct event *const *events, size_t count, bool threaded,
		 struct analysis **analysis, struct error *error)
{
	struct place root = { spec->json, error };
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
	pthread_mutex_destroy(&analysis->lock);
	free(analysis->event_steps);
	free(analysis->events.events);
	free(analysis->rules);
	free(analysis->world.metrics);
	free(analysis->world.pairs);
	free(analysis);
}

size_t analysis_durable_size(const struct analysis *analysis)
{
	size_t size = sizeof(struct analysis_file);

	for (size_t i = 0; i < analysis->world.metric_count; i++)
		size += metric_durable_size(&analysis->world.metrics[i]);
	return size;
}

size_t analysis_memory_size(const struct analysis *analysis)
{
	return analysis_durable_size(analysis) + analysis->heap_size +
	       analysis->rule_count * sizeof(struct rule);
}

/* With `all`, also the reasons that stand at zero: Prometheus cannot see the increase that begins a series.
 */
static void drops_count(struct analysis *self, struct pair *pair, bool all)
{
	static const char *const reasons[PAIR_DROPS] = { "gap", "expired", "full", "ambiguous" };
	char key[LABELS_KEY_MAX];

	for (size_t i = 0; i < PAIR_DROPS; i++) {
		char *end;

		if (!pair->dropped[i] && !all)
			continue;
		end = stpcpy(stpcpy(key, pair->name) + 1, reasons[i]) + 1;
		analysis_lock(self);
		metric_add(self->drops, metric_find(self->drops, key, (size_t)(end - key)), pair->dropped[i]);
		analysis_unlock(self);
		pair->dropped[i] = 0;
	}
}

void analysis_attach(struct analysis *analysis, const struct analysis_wiring *wiring)
{
	struct analysis_file *file = durable_part(wiring->durable, analysis_durable_size(analysis));
	unsigned char *memory = file->metrics;

	analysis_lock(analysis);
	analysis->wiring = *wiring;
	for (size_t i = 0; i < analysis->trigger_count; i++)
		analysis->rules[i].trigger.quiet_until = &file->quiet_until[i];
	for (size_t i = 0; i < analysis->world.metric_count; i++) {
		metric_attach(&analysis->world.metrics[i], wiring->durable, memory);
		memory += metric_durable_size(&analysis->world.metrics[i]);
	}
	analysis_unlock(analysis);
	for (size_t i = 0; i < analysis->world.pair_count; i++)
		drops_count(analysis, &analysis->world.pairs[i], true);
}

bool analysis_streams_samples(const struct analysis *analysis)
{
	return analysis->streams;
}

bool analysis_has_triggers(const struct analysis *analysis)
{
	return analysis->trigger_count > 0;
}

bool analysis_uses(const struct analysis *analysis, const struct event *event)
{
	return analysis->event_steps[event->index];
}

uint64_t analysis_hidden_records(const struct analysis *analysis)
{
	bool used = analysis_uses(analysis, &analysis->switch_in) ||
		    analysis_uses(analysis, &analysis->switch_out);

	return used && !analysis->streams ? record_types_named("switch") : 0;
}

const struct metric *analysis_exposed(const struct analysis *analysis, size_t *count)
{
	*count = analysis->exposed ? analysis->world.metric_count : 0;
	return analysis->world.metrics;
}

uint64_t analysis_id(const struct analysis *analysis)
{
	return analysis->seed;
}

void analysis_lock(struct analysis *analysis)
{
	if (analysis->threaded)
		pthread_mutex_lock(&analysis->lock);
}

void analysis_unlock(struct analysis *analysis)
{
	if (analysis->threaded)
		pthread_mutex_unlock(&analysis->lock);
}

static void span_take(struct analysis *self, const struct pair *pair, const struct facts *span)
{
	if (!condition_holds(pair->where, span))
		return;
	if (span->end->time - span->start->time >= pair->threshold_ns)
		pair_write_span(pair, span, &self->wiring);
	for (const struct step *step = self->span_steps[pair - self->world.pairs]; step && step->rule; step++)
		rule_apply(step->rule, span, &self->wiring);
}

static void moment_take(struct analysis *self, const struct step *step, const struct moment *moment,
			const struct context *context)
{
	analysis_lock(self);
	for (; step->side; step++) {
		const struct pair_side *side = step->side;
		struct facts span = { moment };

		if (context->own && side->follows_task)
			continue;
		/* The end of a start that comes late may have passed already. */
		if (side->role == PAIR_START)
			pair_start(side, moment,
				   moment->time >= self->trusted_from &&
					   (!context->late || side->follows_task));
		else if ((span.start = pair_stop(side, moment)))
			span_take(self, side->pair, &span);
	}
	for (; step->rule && !context->own; step++)
		rule_apply(step->rule, &(struct facts){ moment }, &self->wiring);
	analysis_unlock(self);
}

void analysis_sample(struct analysis *analysis, const struct sample *sample, const struct context *context)
{
	const struct event *event = sample->event;
	const struct step *steps = analysis->event_steps[event->index];
	struct moment moment = {
		.event = event,
		.time = sample->time,
		.period = event->attr.sample_type & PERF_SAMPLE_PERIOD ? sample->period
								       : event->attr.sample_period,
		.pid = sample->pid,
		.tid = sample->tid,
		.cpu = sample->cpu,
		.raw = sample->raw,
		.task = context->task,
		.cgroup = context->cgroup,
	};

	if (steps)
		moment_take(analysis, steps, &moment, context);
}

void analysis_record(struct analysis *analysis, const struct record *record, const struct context *context)
{
	struct moment moment = {
		.event = record->misc & PERF_RECORD_MISC_SWITCH_OUT ? &analysis->switch_out
								    : &analysis->switch_in,
		.time = record->time,
		.period = 1,
		.pid = record->pid,
		.tid = record->tid,
		.cpu = record->cpu,
		.task = context->task,
		.cgroup = context->cgroup,
	};

	if (record->type == PERF_RECORD_FORK || record->type == PERF_RECORD_EXIT) {
		for (size_t i = 0; i < analysis->world.pair_count; i++)
			pair_forget_thread(&analysis->world.pairs[i], record->task.tid);
	} else if ((record->type == PERF_RECORD_SWITCH || record->type == PERF_RECORD_SWITCH_CPU_WIDE) &&
		   analysis_uses(analysis, moment.event)) {
		moment_take(analysis, analysis->event_steps[moment.event->index], &moment, context);
	}
}

void analysis_gap(struct analysis *analysis)
{
	for (size_t i = 0; i < analysis->world.pair_count; i++)
		pair_invalidate(&analysis->world.pairs[i]);
}

void analysis_gap_until(struct analysis *analysis, uint64_t ts)
{
	analysis_gap(analysis);
	analysis->trusted_from = MAX(analysis->trusted_from, ts);
}

static void pairs_settle(struct analysis *self, uint64_t ts)
{
	for (size_t i = 0; i < self->world.pair_count; i++) {
		pair_expire(&self->world.pairs[i], ts);
		drops_count(self, &self->world.pairs[i], false);
	}
}

static void lines_write(struct analysis *self, uint64_t ts, bool all)
{
	for (size_t i = 0; i < self->world.metric_count; i++)
		metric_write_lines(&self->world.metrics[i], &self->wiring, ts, all);
}

void analysis_advance(struct analysis *analysis, uint64_t ts)
{
	uint64_t interval = analysis->interval_ns;

	pairs_settle(analysis, ts);
	if (!analysis->lines_due)
		analysis->lines_due = ts + interval;
	if (ts < analysis->lines_due)
		return;
	analysis->lines_due = ts + interval - (ts - analysis->lines_due) % interval;
	lines_write(analysis, ts, false);
}

void analysis_finish(struct analysis *analysis, uint64_t ts)
{
	pairs_settle(analysis, ts);
	lines_write(analysis, ts, true);
}
