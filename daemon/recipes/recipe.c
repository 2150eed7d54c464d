#include "recipes/recipe.h"

#include "proto/array.h"
#include "proto/json_get.h"
#include "proto/spec.h"

#include <string.h>

static const struct {
	const char *name, *text;
} recipes[] = {
#include "recipes/embedded.inc"
};

#define RECIPE_COUNT (ARRAY_LENGTH(recipes))

enum target {
	TARGET_SYSTEM,
	TARGET_CPUS,
	TARGET_COMMAND,
	TARGET_PID,
	TARGET_CGROUP,
	TARGET_UNIT,
	TARGETS,
};

static const char *const target_words[TARGETS + 1] = { "system", "cpus", "command", "pid",
						       "cgroup", "unit", NULL };
static const char *const target_phrases[TARGETS] = {
	"the whole system", "only some CPUs", "a command", "a process or thread", "a cgroup", "a unit",
};

static int recipe_load(size_t index, struct json_object **json, struct error *error)
{
	return spec_read_text(recipes[index].text, strlen(recipes[index].text), recipes[index].name, json,
			      error);
}

static bool targets_allow(struct json_object *targets, enum target target)
{
	struct json_object *allowed = member(targets, "allowed");

	for (size_t i = 0; i < array_length(allowed); i++) {
		struct json_object *word = json_object_array_get_idx(allowed, i);

		if (word && !strcmp(json_object_get_string(word), target_words[target]))
			return true;
	}
	return false;
}

static int targets_read(struct json_object *targets, const char **reason, struct error *error)
{
	static const char *const keys[] = { "allowed", "reason", NULL };
	struct value_source source = { targets, "targets", error };
	struct json_object *allowed = NULL;
	size_t known = 0;

	if (value_check_keys(&source, keys) < 0 || value_array(&source, "allowed", TARGETS, &allowed) < 0 ||
	    value_require(&source, "reason") < 0 || value_string(&source, "reason", reason) < 0)
		return -1;
	for (enum target target = 0; target < TARGETS; target++)
		known += targets_allow(targets, target);
	if (!known || known != array_length(allowed))
		return value_fail(&source, "allowed",
				  "expected some of system, cpus, command, pid, cgroup and unit");
	return 0;
}

static int target_refuse(struct json_object *spec, enum target refused, const char *reason,
			 struct error *error)
{
	const char *recipe = member_string(spec, "recipe");
	char allowed[128], *end = allowed;

	for (enum target target = 0; target < TARGETS; target++)
		if (targets_allow(member(spec, "targets"), target))
			end = stpcpy(stpcpy(end, end == allowed ? "" : ", "), target_phrases[target]);
	return error_set(error, ERROR_PARAMS, "%s%s cannot trace %s: %s; it can trace %s",
			 *recipe ? "the recipe " : "this spec", recipe, target_phrases[refused], reason,
			 allowed);
}

static int targets_check(struct json_object *spec, struct error *error)
{
	struct json_object *targets = member(spec, "targets");
	bool tasks = member(spec, "pids") || member(spec, "tids"), command = member_bool(spec, "on_exec");
	bool wanted[TARGETS] = {
		[TARGET_SYSTEM] = !tasks && !member(spec, "cgroup") && !member(spec, "unit"),
		[TARGET_CPUS] = member(spec, "cpus"),
		[TARGET_COMMAND] = tasks && command,
		[TARGET_PID] = tasks && !command,
		[TARGET_CGROUP] = member(spec, "cgroup"),
		[TARGET_UNIT] = member(spec, "unit"),
	};
	const char *reason = "";

	if (!targets)
		return 0;
	if (targets_read(targets, &reason, error) < 0)
		return -1;
	for (enum target target = 0; target < TARGETS; target++)
		if (wanted[target] && !targets_allow(targets, target))
			return target_refuse(spec, target, reason, error);
	return 0;
}

static int members_copy(struct json_object *to, struct json_object *from)
{
	struct json_object_iter entry;

	json_object_object_foreachC(from, entry)
	{
		if (json_object_object_add(to, entry.key, json_object_get(entry.val)) < 0)
			return -1;
	}
	return 0;
}

static const char *item_name(struct json_object *item, const char *key)
{
	return json_object_is_type(item, json_type_string) ? json_object_get_string(item)
							   : member_string(item, key);
}

static size_t namesakes_count(struct json_object *list, size_t count, const char *key, const char *name)
{
	size_t found = 0;

	for (size_t i = 0; i < count; i++)
		found += !strcmp(item_name(json_object_array_get_idx(list, i), key), name);
	return found;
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
		       ? members_copy(base, item)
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
		const char *name = item_name(item, key);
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
			    strcmp(item_name(json_object_array_get_idx(list, at), key), name) != 0)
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

static int spec_merge(struct json_object *recipe, struct json_object *spec, struct error *error)
{
	struct json_object_iter entry;

	if (member(spec, "period"))
		json_object_object_del(recipe, "frequency");
	json_object_object_foreachC(spec, entry)
	{
		struct json_object *own = member(recipe, entry.key);
		bool is_events = !strcmp(entry.key, "events");
		bool adds = is_events || !strcmp(entry.key, "pairs") || !strcmp(entry.key, "metrics") ||
			    !strcmp(entry.key, "records");

		if (adds && own && array_length(entry.val)) {
			if (list_merge(own, entry.val, is_events ? "event" : "name", error) < 0)
				return -1;
		} else if (json_object_object_add(recipe, entry.key, json_object_get(entry.val)) < 0) {
			return error_no_memory(error);
		}
	}
	return 0;
}

int recipe_expand(struct json_object *spec, struct json_object **expanded, struct error *error)
{
	const char *names[RECIPE_COUNT + 1] = { NULL };
	struct json_object *result;
	int index, found;

	for (size_t i = 0; i < RECIPE_COUNT; i++)
		names[i] = recipes[i].name;
	found = value_choice(&(struct value_source){ spec, "", error }, "recipe", names, &index);
	if (found < 0)
		return -1;
	if (!found)
		result = json_object_get(spec);
	else if (recipe_load((size_t)index, &result, error) < 0)
		return -1;
	if ((found && spec_merge(result, spec, error) < 0) || targets_check(result, error) < 0) {
		json_object_put(result);
		return -1;
	}
	*expanded = result;
	return 0;
}

static struct json_object *recipe_summary(const char *name, struct json_object *recipe)
{
	struct json_object *summary = json_object_new_object(), *targets = json_object_new_array();

	member_set_string(summary, "name", name);
	member_set_string(summary, "description", member_string(recipe, "description"));
	json_object_object_add(summary, "targets", targets);
	for (enum target target = 0; target < TARGETS; target++)
		if (!member(recipe, "targets") || targets_allow(member(recipe, "targets"), target))
			json_object_array_add(targets, json_object_new_string(target_words[target]));
	return summary;
}

int recipe_list(struct json_object **result, struct error *error)
{
	struct json_object *list = json_object_new_array();

	for (size_t i = 0; i < RECIPE_COUNT; i++) {
		struct json_object *recipe;

		if (recipe_load(i, &recipe, error) < 0) {
			json_object_put(list);
			return -1;
		}
		json_object_array_add(list, recipe_summary(recipes[i].name, recipe));
		json_object_put(recipe);
	}
	*result = json_object_new_object();
	json_object_object_add(*result, "recipes", list);
	return 0;
}
