#include "recipes/join.h"

#include "decode/syscall/calls.h"
#include "proto/util/json_get.h"
#include "recipes/merge.h"

#include <json-c/printbuf.h>
#include <stdio.h>
#include <string.h>

#define NAME_BYTES 128
#define NEVER "0"

static void text_append(struct json_object *object, const char *key, const char *between, const char *more)
{
	struct printbuf *text = printbuf_new();

	if (text && sprintbuf(text, "%s%s%s", member_string(object, key), member(object, key) ? between : "",
			      more) >= 0)
		member_set_string(object, key, text->buf);
	printbuf_free(text);
}

/* Makes the condition under `key` also hold where `filter` does. An empty one always holds. */
static void condition_widen(struct json_object *event, const char *key, const char *filter)
{
	const char *old = member_string(event, key);

	if (!*filter || !strcmp(old, NEVER))
		member_set_string(event, key, filter);
	else if (*old && strcmp(old, filter) != 0)
		/* No operator binds more loosely, so neither side needs brackets. */
		text_append(event, key, " || ", filter);
}

static bool part_streams(struct json_object *part)
{
	if (member(part, "stream"))
		return member_bool(part, "stream");
	return !member(part, "pairs") && !member(part, "metrics");
}

/* Notes in `events`, which has an item for each name, what one item of a part wants of the event `name`. */
static void event_want(struct json_object *events, const char *name, struct json_object *part,
		       struct json_object *item)
{
	struct json_object *event = member(events, name);
	struct json_object *call_graph = member(item, "call_graph") ?: member(part, "call_graph");
	struct json_object *size = member(item, "stack_size") ?: member(part, "stack_size");
	const char *method = call_graph ? json_object_get_string(call_graph) : "none";

	if (!event) {
		event = json_object_new_object();
		json_object_object_add(events, name, event);
		member_set_string(event, "filter", NEVER);
		member_set_string(event, "stack_filter", NEVER);
		member_set_string(event, "call_graph", "none");
		member_set_bool(event, "stream", false);
	}
	condition_widen(event, "filter", member_string(item, "filter"));
	if (member(item, "args"))
		member_set_string(event, "args", member_string(item, "args"));
	if (member(item, "stream") ? member_bool(item, "stream") : part_streams(part))
		member_set_bool(event, "stream", true);
	if (!strcmp(method, "none"))
		return;
	condition_widen(event, "stack_filter",
			member_string(item, member(item, "stack_filter") ? "stack_filter" : "filter"));
	member_set_string(event, "call_graph", method);
	if (size && strcmp(method, "fp") != 0)
		json_object_object_add(event, "stack_size", json_object_get(size));
}

static bool part_excludes(struct json_object *part, const char *name)
{
	struct json_object *list = member(part, "events");

	for (size_t i = 0; i < array_length(list); i++) {
		const char *pattern = merge_item_name(json_object_array_get_idx(list, i), "event");

		if (*pattern == '!' && event_name_matches(pattern + 1, name))
			return true;
	}
	return false;
}

/* Returns whether the pattern names any call. */
static bool calls_want(struct json_object *events, const char *pattern, struct json_object *part,
		       struct json_object *item)
{
	bool found = false;

	for (size_t i = 0; i < call_count; i++) {
		char name[NAME_BYTES];

		snprintf(name, sizeof(name), CALL_PREFIX "%s", calls[i].name);
		if (calls[i].flags & CALL_IS_END ? strcmp(pattern, name) != 0
						 : !event_name_matches(pattern, name))
			continue;
		found = true;
		if (!part_excludes(part, name))
			event_want(events, name, part, item);
	}
	return found;
}

/* Calls are taken one by one. Whatever else a list names stays as it was typed, for the catalog to read. */
static void item_want(struct json_object *events, struct json_object *part, struct json_object *item)
{
	const char *at = merge_item_name(item, "event");

	while (!strncmp(at, CALL_PREFIX, strlen(CALL_PREFIX))) {
		size_t size = strcspn(at, ", ");
		char pattern[NAME_BYTES];

		snprintf(pattern, sizeof(pattern), "%.*s", (int)size, at);
		if (!calls_want(events, pattern, part, item))
			break;
		at += size + strspn(at + size, ", ");
	}
	if (*at)
		event_want(events, at, part, item);
}

static bool is_call(const char *name)
{
	return !strncmp(name, CALL_PREFIX, strlen(CALL_PREFIX)) && call_find(name + strlen(CALL_PREFIX));
}

/* The calls of a session share one call graph. Those that want no stack have a "stack_filter" that never
 * holds. */
static void calls_share_call_graph(struct json_object *events)
{
	struct json_object *model = NULL;
	struct json_object_iter entry;

	json_object_object_foreachC(events, entry)
	{
		if (!model && is_call(entry.key) &&
		    strcmp(member_string(entry.val, "call_graph"), "none") != 0)
			model = entry.val;
	}
	json_object_object_foreachC(events, entry)
	{
		if (!model || entry.val == model || !is_call(entry.key))
			continue;
		member_set_string(entry.val, "call_graph", member_string(model, "call_graph"));
		json_object_object_del(entry.val, "stack_size");
		if (member(model, "stack_size"))
			json_object_object_add(entry.val, "stack_size",
					       json_object_get(member(model, "stack_size")));
	}
}

/* Leaves out the keys that say nothing. */
static void event_trim(struct json_object *event, bool any_streams)
{
	if (!*member_string(event, "stack_filter") || !strcmp(member_string(event, "call_graph"), "none") ||
	    !strcmp(member_string(event, "stack_filter"), member_string(event, "filter")))
		json_object_object_del(event, "stack_filter");
	if (!*member_string(event, "filter"))
		json_object_object_del(event, "filter");
	if (member_bool(event, "stream") || !any_streams)
		json_object_object_del(event, "stream");
}

/* Calls that are treated alike share an item, so that their filter is compiled once. */
static void events_write(struct json_object *events, struct json_object *list, bool any_streams)
{
	struct json_object *alike = json_object_new_object();
	struct json_object_iter entry;

	json_object_object_foreachC(events, entry)
	{
		struct json_object *item = NULL;
		const char *settings;

		event_trim(entry.val, any_streams);
		settings = json_object_to_json_string(entry.val);
		if (is_call(entry.key) && !(item = member(alike, settings)))
			json_object_object_add(alike, settings, json_object_get(entry.val));
		if (!item)
			json_object_array_add(list, json_object_get(entry.val));
		text_append(item ?: entry.val, "event", ",", entry.key);
	}
	json_object_put(alike);
}

/* Two recipes may define the very same metric, which must not count twice. */
static void list_extend(struct json_object *joined, const char *key, struct json_object *more)
{
	size_t earlier = array_length(member(joined, key));

	for (size_t i = 0; i < array_length(more); i++) {
		struct json_object *item = json_object_array_get_idx(more, i);
		size_t at = 0;

		if (!member(joined, key))
			json_object_object_add(joined, key, json_object_new_array());
		while (at < earlier &&
		       !json_object_equal(json_object_array_get_idx(member(joined, key), at), item))
			at++;
		if (at == earlier)
			json_object_array_add(member(joined, key), json_object_get(item));
	}
}

void join_parts(struct json_object *const *parts, size_t count, struct json_object *joined)
{
	struct json_object *events = json_object_new_object(), *list = json_object_new_array();
	bool any_streams = false;

	for (size_t i = 0; i < count; i++) {
		struct json_object *own = member(parts[i], "events");

		for (size_t j = 0; j < array_length(own); j++) {
			struct json_object *item = json_object_array_get_idx(own, j);

			if (*merge_item_name(item, "event") != '!') {
				item_want(events, parts[i], item);
				any_streams |= part_streams(parts[i]);
			} else if (i == count - 1) {
				json_object_array_add(list, json_object_get(item));
			}
		}
		list_extend(joined, "pairs", member(parts[i], "pairs"));
		list_extend(joined, "metrics", member(parts[i], "metrics"));
		list_extend(joined, "records", member(parts[i], "records"));
	}
	calls_share_call_graph(events);
	events_write(events, list, any_streams);
	json_object_put(events);
	json_object_object_add(joined, "events", list);
	if (!member(joined, "stream"))
		member_set_bool(joined, "stream", any_streams);
}
