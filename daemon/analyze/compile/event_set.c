#include "analyze/compile/event_set.h"

#include "decode/syscall/calls.h"
#include "decode/tracepoint/plan.h"

#include <stdlib.h>
#include <string.h>

#define PATTERNS_MAX 64

int event_set_init(struct event_set *set, const struct event_list *list, struct error *error)
{
	set->list = list;
	set->chosen = calloc(list->count, sizeof(*set->chosen));
	return set->chosen ? 0 : error_no_memory(error);
}

void event_set_release(struct event_set *set)
{
	free(set->chosen);
}

static int pattern_read(struct event_set *set, const struct json_path *place)
{
	const struct event_list *list = set->list;
	size_t real = list->count - SWITCH_IN_FROM_END;
	const char *pattern = "";
	bool found = false;

	if (json_path_string(place, &pattern) < 0)
		return -1;
	for (size_t i = 0; i < list->count; i++) {
		const char *name = list->events[i]->name;

		if (list->events[i]->only_marks)
			continue;
		if (strcmp(pattern, name) != 0 && (i >= real || !event_name_matches(pattern, name)))
			continue;
		if (i >= real && !list->has_switches)
			return json_path_fail(place, "\"%s\" needs \"records\": [\"switch\"] in the spec",
					      name);
		set->chosen[i] = found = true;
	}
	if (found)
		return 0;
	json_path_fail(place, "\"%.200s\" is not among the session's events, which are", pattern);
	for (size_t i = 0; i < real; i++)
		if (!list->events[i]->only_marks)
			json_path_list_word(place, i, list->events[i]->name);
	return -1;
}

int event_set_read(struct event_set *set, const struct json_path *place)
{
	size_t count = json_path_count(place);

	if (!count || count > PATTERNS_MAX)
		return json_path_fail(place, "must name from 1 to %d events or globs", PATTERNS_MAX);
	for (size_t i = 0; i < count; i++) {
		struct json_path item = json_path_item(place, i);

		if (pattern_read(set, &item) < 0)
			return -1;
	}
	return 0;
}

void event_set_add(struct event_set *set, const struct event_set *other)
{
	for (size_t i = 0; i < set->list->count; i++)
		set->chosen[i] |= other->chosen[i];
}

bool event_set_has_calls(const struct event_set *set)
{
	for (size_t i = 0; i < set->list->count; i++)
		if (set->chosen[i] && plan_call(set->list->events[i]->plan))
			return true;
	return false;
}
