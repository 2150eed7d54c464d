#include "proto/spec.h"

#include "proto/util/array.h"
#include "proto/util/json_get.h"
#include "proto/util/json_parse.h"
#include "proto/util/quantity.h"
#include "proto/util/text.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NO_COPY_MESSAGE "only the call graphs auto and dwarf copy the stack"
#define DAY_NS (86400 * NS_PER_SECOND)

static const char *const spec_keys[] = {
	"version",    "name",	   "description", "recipe",	 "events",     "pids",	  "tids",
	"on_exec",    "cpus",	   "cgroup",	  "unit",	 "frequency",  "period",  "call_graph",
	"stack_size", "idle",	   "records",	  "sample",	 "ring",       "aux",	  "backlog",
	"duration",   "interval",  "count",	  "recorder",	 "cpu_budget", "readers", "ephemeral",
	"pairs",      "metrics",   "triggers",	  "stream",	 "expose",     "targets", "kernel_addresses",
	"mask",	      "prefilter", "history",	  "history_age", "thin",       "missing", "fallback",
	NULL,
};

static const struct {
	const char *key, *other, *reason;
} conflicts[] = {
	{ "unit", "cgroup", "a session has one kind of target" },
	{ "unit", "pids", "a session has one kind of target" },
	{ "unit", "tids", "a session has one kind of target" },
	{ "cgroup", "pids", "a session has one kind of target" },
	{ "cgroup", "tids", "a session has one kind of target" },
	{ "period", "frequency", "each sets how often to sample" },
	{ "frequency", "count", "a counting session takes no samples" },
	{ "period", "count", "a counting session takes no samples" },
	{ "call_graph", "count", "a counting session takes no samples" },
	{ "sample", "count", "a counting session takes no samples" },
	{ "recorder", "count", "a counting session takes no samples" },
	{ "history", "ephemeral", "only a session from perfstream start or a session file keeps a history" },
};

int spec_check_name(const char *name, struct error *error)
{
	if (!*name || strlen(name) > SPEC_NAME_MAX || strchr(name, '/') || !text_is_printable(name))
		return error_set(
			error, ERROR_PARAMS,
			"name: \"%.100s\" cannot name a session; use 1 to %d bytes of UTF-8 without \"/\" or control characters",
			name, SPEC_NAME_MAX);
	return 0;
}

/* The daemon knows which recipes exist, and checks the items of a list. */
static int recipe_read(const struct value_source *source, struct spec *spec)
{
	struct json_object *recipe = member(source->object, "recipe");
	const char *name;

	spec->has_recipe = recipe != NULL;
	spec->is_combined = json_object_is_type(recipe, json_type_array);
	if (spec->is_combined && !array_length(recipe))
		return value_fail(source, "recipe",
				  "the list is empty; \"perfstream recipes\" shows the names");
	if ((spec->is_combined ? value_array(source, "recipe", SPEC_WORDS_MAX, &recipe)
			       : value_string(source, "recipe", &name)) < 0)
		return -1;
	return value_words(source, "missing", SPEC_WORDS_MAX, &spec->missing);
}

static int identity_read(const struct value_source *source, struct spec *spec)
{
	bool shown;

	if (value_string(source, "name", &spec->name) < 0 ||
	    value_string(source, "description", &spec->description) < 0 || recipe_read(source, spec) < 0 ||
	    value_string(source, "prefilter", &spec->prefilter) < 0 ||
	    value_bool(source, "ephemeral", &spec->ephemeral) < 0 ||
	    value_words(source, "readers", SPEC_WORDS_MAX, &spec->readers) < 0)
		return -1;
	shown = !spec->readers.count;
	if (value_bool(source, "kernel_addresses", &shown) < 0)
		return -1;
	spec->hides_kernel_addresses = !shown;
	return spec->name ? spec_check_name(spec->name, source->error) : 0;
}

static int mask_read(const struct value_source *source, struct spec *spec)
{
	struct json_object *mask = member(source->object, "mask");

	if (json_object_is_type(mask, json_type_boolean)) {
		spec->shows_secrets = !json_object_get_boolean(mask);
		return 0;
	}
	if (mask && !json_object_is_type(mask, json_type_array))
		return value_fail(source, "mask",
				  "expected false, or a list of further names to mask, such as [\"*_dsn\"]");
	return value_words(source, "mask", SPEC_WORDS_MAX, &spec->mask);
}

/* Returns whether "call_graph" is given, or -1. */
static int call_graph_read(const struct value_source *source, enum spec_call_graph *call_graph,
			   uint32_t *bytes)
{
	static const char *const names[] = { "none", "fp", "dwarf", "auto", NULL };
	uint64_t size = 0;
	int choice = -1;

	if (value_choice(source, "call_graph", names, &choice) < 0 ||
	    value_size(source, "stack_size", 8, SPEC_STACK_MAX + 8, &size) < 0)
		return -1;
	if (size && (choice == SPEC_CALL_GRAPH_NONE || choice == SPEC_CALL_GRAPH_FP))
		return value_fail(source, "stack_size", NO_COPY_MESSAGE);
	*call_graph = choice < 0 ? SPEC_CALL_GRAPH_NONE : (enum spec_call_graph)choice;
	*bytes = size > SPEC_STACK_MAX ? SPEC_STACK_MAX : (uint32_t)(size + 7) & ~7U;
	return choice >= 0;
}

enum spec_call_graph spec_event_call_graph(const struct spec *spec, size_t index)
{
	return index < spec->event_count && spec->events[index].has_call_graph
		       ? spec->events[index].call_graph
		       : spec->call_graph;
}

static int event_read(struct json_object *item, size_t index, struct spec_event *event, struct error *error)
{
	static const char *const keys[] = { "event",	  "filter",	  "args",   "call_graph",
					    "stack_size", "stack_filter", "stream", NULL };
	char place[32];
	struct value_source source = { item, place, error };
	bool streams = true;
	int given;

	snprintf(place, sizeof(place), "events[%zu]", index);
	if (json_object_get_string_len(item) > 0) {
		event->names = json_object_get_string(item);
		return 0;
	}
	if (!json_object_is_type(item, json_type_object))
		return value_fail(
			&source, NULL,
			"expected an event's name, or an object with the keys event, filter and args");
	if (value_check_keys(&source, keys) < 0 || value_require(&source, "event") < 0 ||
	    value_string(&source, "event", &event->names) < 0 ||
	    value_string(&source, "filter", &event->filter) < 0 ||
	    value_string(&source, "args", &event->args) < 0 ||
	    value_string(&source, "stack_filter", &event->stack_filter) < 0 ||
	    value_bool(&source, "stream", &streams) < 0)
		return -1;
	event->hidden = !streams;
	given = call_graph_read(&source, &event->call_graph, &event->stack_bytes);
	event->has_call_graph = given > 0;
	return given < 0 ? -1 : 0;
}

static int events_read(const struct value_source *source, struct spec *spec)
{
	struct json_object *array = NULL, *single = member(source->object, "events");

	if (!json_object_is_type(single, json_type_string)) {
		single = NULL;
		if (value_array(source, "events", SPEC_EVENTS_MAX, &array) < 0)
			return -1;
	}
	spec->event_count = single ? 1 : array_length(array);
	if (!spec->event_count)
		return spec->has_recipe
			       ? 0
			       : value_fail(source, "events", "name at least one event, or a recipe");
	spec->events = calloc(spec->event_count, sizeof(*spec->events));
	if (!spec->events)
		return error_no_memory(source->error);
	for (size_t i = 0; i < spec->event_count; i++)
		if (event_read(single ? single : json_object_array_get_idx(array, i), i, &spec->events[i],
			       source->error) < 0)
			return -1;
	return 0;
}

/* A task that is named twice is kept once, or each of its events would be reported twice. */
static int tasks_read(const struct value_source *source, const char *key, pid_t **tasks, size_t *count)
{
	struct json_object *array = NULL;
	int result = value_array(source, key, SPEC_TASKS_MAX, &array);

	if (result <= 0)
		return result;
	if (!array_length(array))
		return value_fail(source, key,
				  "the list is empty; leave the key out to trace the whole system");
	*tasks = calloc(array_length(array), sizeof(**tasks));
	if (!*tasks)
		return error_no_memory(source->error);
	for (size_t i = 0; i < array_length(array); i++) {
		struct json_object *item = json_object_array_get_idx(array, i);
		int64_t task = value_is_whole(item) ? json_object_get_int64(item) : 0;
		size_t known = 0;

		if (task < 1 || task > INT_MAX)
			return value_fail(source, key, "%.80s is not the id of a task",
					  json_object_to_json_string(item));
		while (known < *count && (*tasks)[known] != task)
			known++;
		if (known == *count)
			(*tasks)[(*count)++] = (pid_t)task;
	}
	return 0;
}

static int targets_read(const struct value_source *source, struct spec *spec)
{
	const char *cpus = NULL;

	if (tasks_read(source, "pids", &spec->pids, &spec->pid_count) < 0 ||
	    tasks_read(source, "tids", &spec->tids, &spec->tid_count) < 0 ||
	    value_bool(source, "on_exec", &spec->on_exec) < 0 || value_string(source, "cpus", &cpus) < 0 ||
	    value_string(source, "cgroup", &spec->cgroup) < 0 ||
	    value_string(source, "unit", &spec->unit) < 0)
		return -1;
	if (spec->on_exec && !spec->pid_count)
		return value_fail(source, "on_exec", "it needs the pids that are about to exec");
	spec->has_cpus = cpus != NULL;
	if (cpus && (cpu_set_parse(cpus, &spec->cpus) < 0 || !cpu_set_count(&spec->cpus)))
		return value_fail(source, "cpus", "\"%.80s\" is not a list of CPUs such as 0-3,8", cpus);
	return 0;
}

static int sampling_read(const struct value_source *source, struct spec *spec)
{
	bool copies = false;

	if (value_unsigned(source, "frequency", 1, 1000000000, &spec->frequency) < 0 ||
	    value_unsigned(source, "period", 1, INT64_MAX, &spec->period) < 0 ||
	    call_graph_read(source, &spec->call_graph, &spec->stack_bytes) < 0 ||
	    value_bool(source, "idle", &spec->idle) < 0 ||
	    value_words(source, "records", SPEC_WORDS_MAX, &spec->records) < 0 ||
	    value_words(source, "sample", SPEC_WORDS_MAX, &spec->sample) < 0 ||
	    value_bool(source, "count", &spec->count) < 0 ||
	    value_bool(source, "recorder", &spec->recorder) < 0)
		return -1;
	for (size_t i = 0; i < spec->event_count; i++) {
		copies |= spec->events[i].call_graph >= SPEC_CALL_GRAPH_DWARF;
		if (spec->count && spec->events[i].call_graph)
			return value_fail(source, "count",
					  "it cannot be combined with an event's call_graph: "
					  "a counting session takes no samples");
	}
	if (spec->stack_bytes && !copies && !spec->call_graph && !spec->has_recipe)
		return value_fail(source, "stack_size", NO_COPY_MESSAGE);
	return 0;
}

static uint64_t power_of_two_from(uint64_t value)
{
	return value ? 1ULL << (64 - __builtin_clzll(value - 1)) : 0;
}

static int resources_read(const struct value_source *source, struct spec *spec)
{
	if (value_size(source, "ring", SPEC_RING_MIN, SPEC_RING_MAX, &spec->ring_bytes) < 0 ||
	    value_size(source, "aux", SPEC_RING_MIN, SPEC_RING_MAX, &spec->aux_bytes) < 0 ||
	    value_size(source, "backlog", SPEC_BACKLOG_MIN, SPEC_BACKLOG_MAX, &spec->backlog_bytes) < 0 ||
	    value_size(source, "history", SPEC_HISTORY_MIN, SPEC_HISTORY_MAX, &spec->history_bytes) < 0 ||
	    value_duration(source, "history_age", NS_PER_SECOND, 3650 * DAY_NS, &spec->history_age_ns) < 0 ||
	    value_duration(source, "duration", NS_PER_MS, 3650 * DAY_NS, &spec->duration_ns) < 0 ||
	    value_duration(source, "interval", 10 * NS_PER_MS, DAY_NS, &spec->interval_ns) < 0 ||
	    value_unsigned(source, "thin", 0, SPEC_THIN_MAX, &spec->thin) < 0 ||
	    value_number(source, "cpu_budget", 0.01, 100, &spec->cpu_budget) < 0)
		return -1;
	if (spec->history_age_ns && !spec->history_bytes && !spec->has_recipe)
		return value_fail(source, "history_age",
				  "it needs history, the most that may be kept, such as 1G");
	if (spec->thin && (spec->count || spec->recorder))
		return value_fail(source, "thin", "only a stream of samples can be thinned; set it to 0");
	spec->ring_bytes = power_of_two_from(spec->ring_bytes);
	spec->aux_bytes = power_of_two_from(spec->aux_bytes);
	return 0;
}

static bool is_given(struct json_object *json, const char *key)
{
	struct json_object *value = member(json, key);

	return value && (!json_object_is_type(value, json_type_boolean) || json_object_get_boolean(value));
}

static int conflicts_check(const struct value_source *source)
{
	for (size_t i = 0; i < ARRAY_LENGTH(conflicts); i++)
		if (is_given(source->object, conflicts[i].key) &&
		    is_given(source->object, conflicts[i].other))
			return value_fail(source, conflicts[i].key, "it cannot be combined with %s: %s",
					  conflicts[i].other, conflicts[i].reason);
	return 0;
}

/* Comes before the keys are checked: a later version may well have keys that are unknown here. */
static int version_check(const struct value_source *source)
{
	uint64_t version = SPEC_VERSION;

	if (value_unsigned(source, "version", 1, INT_MAX, &version) < 0)
		return -1;
	if (version != SPEC_VERSION)
		return value_fail(source, "version", "this perfstream reads specs of version %d, not %d",
				  SPEC_VERSION, (int)version);
	return 0;
}

int spec_parse(struct json_object *json, struct spec **spec, struct error *error)
{
	struct value_source source = { json, "", error };
	struct spec *result;

	if (version_check(&source) < 0 || value_check_keys(&source, spec_keys) < 0)
		return -1;
	result = calloc(1, sizeof(*result));
	if (!result)
		return error_no_memory(error);
	result->json = json_object_get(json);
	if (identity_read(&source, result) < 0 || events_read(&source, result) < 0 ||
	    targets_read(&source, result) < 0 || sampling_read(&source, result) < 0 ||
	    resources_read(&source, result) < 0 || mask_read(&source, result) < 0 ||
	    conflicts_check(&source) < 0) {
		spec_free(result);
		return -1;
	}
	*spec = result;
	return 0;
}

void spec_free(struct spec *spec)
{
	if (!spec)
		return;
	json_object_put(spec->json);
	free(spec->events);
	free(spec->pids);
	free(spec->tids);
	free(spec->records.words);
	free(spec->sample.words);
	free(spec->readers.words);
	free(spec->mask.words);
	free(spec->missing.words);
	free(spec);
}

static int error_place(struct error *error, const char *origin, unsigned line)
{
	struct error cause = *error;

	return error_set(error, cause.code, "%s:%u: %s", origin, line, cause.message);
}

int spec_read_text(const char *text, size_t size, const char *origin, struct json_object **json,
		   struct error *error)
{
	struct json_object *result;
	unsigned line;

	if (json_parse(text, size, JSON_PARSE_FILE, &result, &line, error) < 0)
		return error_place(error, origin, line);
	if (!json_object_is_type(result, json_type_object)) {
		json_object_put(result);
		return error_set(error, ERROR_PARAMS, "%s:1: a session spec is one JSON object", origin);
	}
	*json = result;
	return 0;
}

void spec_locate_error(const char *text, size_t size, const char *origin, struct error *error)
{
	error_place(error, origin, json_parse_locate(text, size, error->message));
}
