#include "analyze/pair.h"

#include <json.h>
#include <string.h>

#define OPEN_DEFAULT 16384
#define OPEN_MAX (1U << 20)
#define TIMEOUT_DEFAULT_NS (3600 * NS_PER_SECOND)

static int key_read(struct pair_side *side, const struct json_path *key, bool some_cpus)
{
	struct scope scope = { &side->events };
	size_t count = json_path_count(key);
	bool has_cpu = false;

	if (!count || count > PAIR_KEY_MAX)
		return json_path_fail(
			key, "must give 1 to %d values that a start and its end share, such as \"tid\"",
			PAIR_KEY_MAX);
	for (size_t i = 0; i < count; i++) {
		struct json_path item = json_path_item(key, i);
		struct operand *word = &side->key[side->key_count++];

		if (operand_read(&scope, &item, word) < 0)
			return -1;
		if (word->is_text != side->pair->sides[0].key[i].is_text &&
		    i < side->pair->sides[0].key_count)
			return json_path_fail(&item, "is %s, but the same part of the start's key is not",
					      word->is_text ? "text" : "a number");
		has_cpu |= word->source == OPERAND_CPU;
		side->follows_task |= word->source == OPERAND_TID;
	}
	if (count != side->pair->sides[0].key_count)
		return json_path_fail(key, "has %zu values, but the start's key has %zu", count,
				      side->pair->sides[0].key_count);
	if (some_cpus && !has_cpu)
		return json_path_fail(
			key, "a start and its end may be on different CPUs, and this session sees only some; "
			     "drop \"cpus\", or add \"cpu\" to the key");
	side->by_thread = side->follows_task && count == 1;
	return 0;
}

static int sampling_check(const struct event_set *set, const struct json_path *place)
{
	for (size_t i = 0; i < set->list->count; i++) {
		const struct traced_event *event = set->list->events[i];

		if (set->chosen[i] && event_skips_hits(&event->attr))
			return json_path_fail(
				place, "a pair needs every hit of %s, but a period or frequency skips some",
				event->name);
	}
	return 0;
}

static int side_read(struct pair_side *side, const struct json_path *place,
		     const struct json_path *common_key, bool some_cpus)
{
	static const char *const keys[] = { "event", "key", "where", NULL };
	bool detailed = json_object_is_type(place->json, json_type_object);
	struct json_path event = detailed ? json_path_member(place, "event") : *place;
	struct json_path key = json_path_member(place, "key"), where = json_path_member(place, "where");
	struct scope scope = { &side->events };

	if ((detailed && json_path_object(place, keys, 1) < 0) || event_set_read(&side->events, &event) < 0 ||
	    sampling_check(&side->events, &event) < 0 ||
	    key_read(side, key.json ? &key : common_key, some_cpus) < 0)
		return -1;
	event_set_add(&side->pair->events[side->role], &side->events);
	return condition_read(&scope, &where, &side->where);
}

static int role_read(struct pair *pair, enum pair_role role, const struct json_path *place,
		     const struct event_list *events, bool some_cpus)
{
	static const char *const names[] = {
		[PAIR_START] = "start", [PAIR_END] = "end", [PAIR_CANCEL] = "cancel"
	};
	struct json_path list = json_path_member(place, names[role]), key = json_path_member(place, "key");
	size_t count = json_path_count(&list);

	if (event_set_init(&pair->events[role], events, place->error) < 0)
		return -1;
	if ((!count && role != PAIR_CANCEL) || count > PAIR_SIDES_MAX / PAIR_ROLES)
		return json_path_fail(&list, "must have 1 to %d entries", PAIR_SIDES_MAX / PAIR_ROLES);
	for (size_t i = 0; i < count; i++) {
		struct pair_side *side = &pair->sides[pair->side_count++];
		struct json_path item = json_path_item(&list, i);

		side->pair = pair;
		side->role = role;
		if (event_set_init(&side->events, events, place->error) < 0 ||
		    side_read(side, &item, &key, some_cpus) < 0)
			return -1;
	}
	return 0;
}

static int task_read(struct pair *pair, const struct json_path *place)
{
	static const char *const keys[] = { "pid", "tid", "comm", NULL };
	const char *word;

	pair->stays_in_thread = true;
	for (size_t i = 0; i < pair->side_count; i++)
		pair->stays_in_thread &= pair->sides[i].follows_task;
	pair->task = json_path_member(place, "task");
	pair->task_spelled_out = json_object_is_type(pair->task.json, json_type_object);
	if (pair->task_spelled_out)
		return json_path_object(&pair->task, keys, 0);
	if (!pair->task.json) {
		/* If start and end run in the same thread, the task is read at the end, and the start need
		 * not keep it. */
		pair->task.json = pair->default_task =
			json_object_new_string(pair->stays_in_thread ? "end" : "start");
		if (!pair->task.json)
			return error_no_memory(place->error);
	}
	word = json_object_get_string(pair->task.json);
	pair->task_of_end = !strcmp(word, "end");
	if (!pair->task_of_end && strcmp(word, "start") != 0)
		return json_path_fail(&pair->task,
				      "must be \"start\", \"end\" or an object with pid, tid and comm");
	return 0;
}

static int spans_read(struct pair *pair, const struct json_path *place)
{
	struct json_path threshold = json_path_member(place, "threshold"),
			 where = json_path_member(place, "where");
	struct json_path labels = json_path_member(place, "labels");
	const struct event_set *starts = &pair->events[PAIR_START];

	pair->threshold_ns = UINT64_MAX;
	if (value_duration(JSON_PATH_SOURCE(place), "threshold", 0, SPAN_MAX_NS, &pair->threshold_ns) < 0 ||
	    value_bool(JSON_PATH_SOURCE(place), "unfinished", &pair->shows_unfinished) < 0 ||
	    condition_read(&pair->scope, &where, &pair->where) < 0 ||
	    labels_read(&pair->scope, &labels, &pair->labels) < 0)
		return -1;
	if (pair->shows_unfinished && !threshold.json)
		return value_fail(
			JSON_PATH_SOURCE(place), "unfinished",
			"it needs a threshold, without which the pair has no span lines; 0 shows all");
	for (size_t i = 0; threshold.json && i < starts->list->count; i++)
		pair->keeps_stacks |= starts->chosen[i] && event_has_frames(&starts->list->events[i]->attr);
	if (threshold.json && !pair->task_spelled_out && !pair->task_of_end)
		pair->start_needs.task = pair->start_needs.cgroup = true;
	for (size_t i = 0; pair->task_spelled_out && i < SPAN_TASK_WORDS; i++)
		if (operand_compile(&pair->scope, place, span_task_words[i], &pair->span_task[i]) < 0)
			return -1;
	return 0;
}

int pair_read(struct pair *pair, const struct json_path *place, const struct event_list *events,
	      bool some_cpus)
{
	static const char *const keys[] = { "name",	 "start",      "end",	     "key",  "cancel",
					    "threshold", "where",      "labels",     "task", "timeout",
					    "max_open",	 "concurrent", "unfinished", NULL };
	const struct value_source *source = JSON_PATH_SOURCE(place);
	uint64_t max_open = OPEN_DEFAULT;

	pair->timeout_ns = TIMEOUT_DEFAULT_NS;
	pair->scope = (struct scope){ &pair->events[PAIR_END], &pair->events[PAIR_START], &pair->start_needs,
				      &pair->task };
	if (json_path_object(place, keys, 3) < 0 || json_path_name(place, true, &pair->name) < 0 ||
	    role_read(pair, PAIR_START, place, events, some_cpus) < 0 ||
	    role_read(pair, PAIR_END, place, events, some_cpus) < 0 ||
	    role_read(pair, PAIR_CANCEL, place, events, some_cpus) < 0 ||
	    value_duration(source, "timeout", 1, SPAN_MAX_NS, &pair->timeout_ns) < 0 ||
	    value_unsigned(source, "max_open", 1, OPEN_MAX, &max_open) < 0 ||
	    value_bool(source, "concurrent", &pair->concurrent) < 0 || task_read(pair, place) < 0)
		return -1;
	pair->max_open = (uint32_t)max_open;
	return spans_read(pair, place);
}

void pair_release(struct pair *pair)
{
	for (size_t i = 0; i < pair->side_count; i++) {
		struct pair_side *side = &pair->sides[i];

		event_set_release(&side->events);
		condition_free(side->where);
		for (size_t j = 0; j < side->key_count; j++)
			operand_release(&side->key[j]);
	}
	for (size_t i = 0; i < PAIR_ROLES; i++)
		event_set_release(&pair->events[i]);
	for (size_t i = 0; i < SPAN_TASK_WORDS; i++)
		operand_release(&pair->span_task[i]);
	json_object_put(pair->default_task);
	condition_free(pair->where);
	labels_release(&pair->labels);
	open_pairs_release(&pair->table);
}
