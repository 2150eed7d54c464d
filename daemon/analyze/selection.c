#include "analyze/selection.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

int selection_init(struct selection *selection, const struct event_list *list, struct error *error)
{
	selection->list = list;
	selection->chosen = calloc(list->count, sizeof(*selection->chosen));
	return selection->chosen ? 0 : error_no_memory(error);
}

void selection_release(struct selection *selection)
{
	free(selection->chosen);
}

static int pattern_read(struct selection *selection, const struct place *place)
{
	const struct event_list *list = selection->list;
	size_t real = list->count - SWITCH_IN_FROM_END;
	const char *pattern = "";
	bool found = false;

	if (place_string(place, &pattern) < 0)
		return -1;
	for (size_t i = 0; i < list->count; i++) {
		const char *name = list->events[i]->name;

		if (strcmp(pattern, name) != 0 && (i >= real || fnmatch(pattern, name, 0) != 0))
			continue;
		if (i >= real && !list->has_switches)
			return place_fail(place, "\"%s\" needs \"records\": [\"switch\"] in the spec", name);
		selection->chosen[i] = found = true;
	}
	if (found)
		return 0;
	place_fail(place, "\"%.200s\" is not among the session's events, which are", pattern);
	for (size_t i = 0; i < real; i++)
		place_list_word(place, i, list->events[i]->name);
	return -1;
}

int selection_read(struct selection *selection, const struct place *place)
{
	enum {
		PATTERNS_MAX = 64
	};
	size_t count = place_count(place);

	if (!count || count > PATTERNS_MAX)
		return place_fail(place, "must name from 1 to %d events or globs", PATTERNS_MAX);
	for (size_t i = 0; i < count; i++) {
		struct place item = place_item(place, i);

		if (pattern_read(selection, &item) < 0)
			return -1;
	}
	return 0;
}

void selection_add(struct selection *selection, const struct selection *other)
{
	for (size_t i = 0; i < selection->list->count; i++)
		selection->chosen[i] |= other->chosen[i];
}
