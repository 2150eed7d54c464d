#include "recipes/merge.h"

#include "proto/util/json_get.h"

#include <string.h>

const char *merge_item_key(const char *key)
{
	if (!strcmp(key, "events"))
		return "event";
	return !strcmp(key, "pairs") || !strcmp(key, "metrics") || !strcmp(key, "records") ? "name" : NULL;
}

int merge_members(struct json_object *to, struct json_object *from)
{
	struct json_object_iter entry;

	json_object_object_foreachC(from, entry)
	{
		if (json_object_object_add(to, entry.key, json_object_get(entry.val)) < 0)
			return -1;
	}
	return 0;
}

const char *merge_item_name(struct json_object *item, const char *item_key)
{
	return json_object_is_type(item, json_type_string) ? json_object_get_string(item)
							   : member_string(item, item_key);
}

static size_t namesakes_count(struct json_object *list, size_t count, const char *key, const char *name)
{
	size_t found = 0;

	for (size_t i = 0; i < count; i++)
		found += !strcmp(merge_item_name(json_object_array_get_idx(list, i), key), name);
	return found;
}

bool merge_has_item(struct json_object *list, const char *item_key, const char *name)
{
	return namesakes_count(list, array_length(list), item_key, name) > 0;
}

/* Where several of a recipe's entries feed one metric, these keys tell them apart. */
static bool changes_one_entry(struct json_object *item)
{
	return member(item, "event") || member(item, "pair") || member(item, "where") ||
	       member(item, "labels") || member(item, "value");
}

static int item_change(struct json_object *list, size_t at, struct json_object *item)
{
	struct json_object *base = json_object_array_get_idx(list, at);

	if (!json_object_is_type(item, json_type_object))
		return 0;
	return json_object_is_type(base, json_type_object)
		       ? merge_members(base, item)
		       : json_object_array_put_idx(list, at, json_object_get(item));
}

/* Merges a list of the user's into the recipe's. The user's items of one name change the recipe's items of
 * that name, in order; a single one changes them all. Items with new names are appended. */
static int list_merge(struct json_object *list, struct json_object *given, const char *key,
		      struct error *error)
{
	size_t own = array_length(list);
	uint64_t changed = 0;

	for (size_t i = 0; i < array_length(given); i++) {
		struct json_object *item = json_object_array_get_idx(given, i);
		const char *name = merge_item_name(item, key);
		size_t entries = namesakes_count(list, own, key, name);
		bool for_all =
			entries > 1 && namesakes_count(given, array_length(given), key, name) < entries;
		bool placed = false;

		if (for_all && changes_one_entry(item))
			return error_set(
				error, ERROR_PARAMS,
				"metrics[%zu]: the recipe feeds %s from %zu entries; to change what they count, give as many in the recipe's order, or a metric of another name",
				i, name, entries);
		for (size_t at = 0; at < own && (for_all || !placed); at++) {
			if ((!for_all && changed >> at & 1) ||
			    strcmp(merge_item_name(json_object_array_get_idx(list, at), key), name) != 0)
				continue;
			changed |= 1ULL << at;
			placed = true;
			if (item_change(list, at, item) < 0)
				return error_no_memory(error);
		}
		if (!placed && json_object_array_add(list, json_object_get(item)) < 0)
			return error_no_memory(error);
	}
	return 0;
}

int merge_spec(struct json_object *recipe, struct json_object *spec, struct error *error)
{
	struct json_object_iter entry;

	if (member(spec, "period"))
		json_object_object_del(recipe, "frequency");
	json_object_object_foreachC(spec, entry)
	{
		struct json_object *own = member(recipe, entry.key);
		const char *item_key = merge_item_key(entry.key);

		if (item_key && own && array_length(entry.val)) {
			if (list_merge(own, entry.val, item_key, error) < 0)
				return -1;
		} else if (json_object_object_add(recipe, entry.key, json_object_get(entry.val)) < 0) {
			return error_no_memory(error);
		}
	}
	return 0;
}
