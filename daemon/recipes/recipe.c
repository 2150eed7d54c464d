#include "recipes/recipe.h"

#include "proto/spec.h"
#include "proto/util/array.h"
#include "proto/util/json_get.h"
#include "recipes/join.h"
#include "recipes/merge.h"
#include "recipes/targets.h"

#include <stdio.h>
#include <string.h>

static const struct {
	const char *name, *text;
} recipes[] = {
#include "recipes/embedded.inc"
};

#define RECIPE_COUNT (ARRAY_LENGTH(recipes))

_Static_assert(RECIPE_COUNT < JOIN_PARTS_MAX, "each recipe needs a bit, and the user's own part a place");

/* The recipes that a spec names, directly or through others, with its changes made. */
struct combination {
	struct json_object *parts[RECIPE_COUNT]; /* by the recipe's index, or NULL */
	size_t order[RECIPE_COUNT], count;	 /* those indexes, as they were named */
	struct json_object *own;		 /* the events, pairs and metrics that are no recipe's */
	struct json_object *session;		 /* the keys that hold for all parts */
	uint32_t asked;	    /* the parts that the user named, and not just a recipe such as host */
	unsigned int depth; /* of built-in lists of recipes that are being read */
	struct error *error;
};

static int recipe_load(size_t index, struct json_object **json, struct error *error)
{
	return spec_read_text(recipes[index].text, strlen(recipes[index].text), recipes[index].name, json,
			      error);
}

static int recipe_find(struct json_object *name, size_t *index, struct error *error)
{
	const char *names[RECIPE_COUNT + 1] = { NULL };
	struct json_object *holder = json_object_new_object();
	int found = 0, result;

	for (size_t i = 0; i < RECIPE_COUNT; i++)
		names[i] = recipes[i].name;
	json_object_object_add(holder, "recipe", json_object_get(name));
	result = value_choice(&(struct value_source){ holder, "", error }, "recipe", names, &found);
	json_object_put(holder);
	*index = (size_t)found;
	return result < 0 ? -1 : 0;
}

/* A new array of the items of `value`, which may also be one item alone. */
static struct json_object *list_from(struct json_object *value)
{
	struct json_object *list;

	if (json_object_is_type(value, json_type_array))
		return json_object_get(value);
	list = json_object_new_array();
	json_object_array_add(list, json_object_get(value));
	return list;
}

/* Merges into `part` the items that it has a namesake of, and adds them to `taken`. Without `taken`, it
 * merges them all. */
static int items_offer(struct json_object *part, const char *key, struct json_object *items,
		       struct json_object *taken, struct error *error)
{
	struct json_object *change = json_object_new_object(), *chosen = json_object_new_array();
	const char *item_key = merge_item_key(key);
	int result;

	json_object_object_add(change, key, chosen);
	for (size_t i = 0; i < array_length(items); i++) {
		struct json_object *item = json_object_array_get_idx(items, i), *copy = NULL;
		const char *name = merge_item_name(item, item_key);

		/* The user's exclusion holds for all parts, also if one of them has the same. */
		if (taken && (*name == '!' || !merge_has_item(member(part, key), item_key, name)))
			continue;
		json_object_deep_copy(item, &copy, NULL);
		json_object_array_add(chosen, copy);
		if (taken)
			json_object_array_add(taken, json_object_get(item));
	}
	result = array_length(chosen) ? merge_spec(part, change, error) : 0;
	json_object_put(change);
	return result;
}

/* An item changes its namesakes in the `named` parts. One that has none is the user's own. */
static int list_apply(struct combination *self, uint32_t named, const char *key, struct json_object *value)
{
	struct json_object *items = list_from(value), *taken = json_object_new_array();
	struct json_object *rest = json_object_new_array();
	const char *item_key = merge_item_key(key);
	int result = 0;

	for (size_t i = 0; i < RECIPE_COUNT && result == 0; i++)
		if (named >> i & 1)
			result = items_offer(self->parts[i], key, items, taken, self->error);
	for (size_t i = 0; i < array_length(items); i++) {
		struct json_object *item = json_object_array_get_idx(items, i);

		if (!merge_has_item(taken, item_key, merge_item_name(item, item_key)))
			json_object_array_add(rest, json_object_get(item));
	}
	if (result == 0)
		result = items_offer(self->own, key, rest, NULL, self->error);
	json_object_put(items);
	json_object_put(taken);
	json_object_put(rest);
	return result;
}

static int changes_apply(struct combination *self, uint32_t named, struct json_object *spec)
{
	struct json_object_iter entry;

	if (member(spec, "period"))
		json_object_object_del(self->session, "frequency");
	json_object_object_foreachC(spec, entry)
	{
		bool for_parts = !strcmp(entry.key, "call_graph") || !strcmp(entry.key, "stack_size");

		/* A recipe that the user asks for beside host gives all of its events. */
		if (self->depth && named & self->asked && !strcmp(entry.key, "events"))
			continue;
		if (merge_item_key(entry.key) && entry.val &&
		    list_apply(self, named, entry.key, entry.val) < 0)
			return -1;
		for (size_t i = 0; i < RECIPE_COUNT && for_parts; i++)
			if (named >> i & 1)
				json_object_object_add(self->parts[i], entry.key, json_object_get(entry.val));
		if (!merge_item_key(entry.key) && !for_parts)
			json_object_object_add(self->session, entry.key, json_object_get(entry.val));
	}
	return 0;
}

static int spec_gather(struct combination *self, struct json_object *spec, uint32_t *named);

/* `item` is a recipe's name, or a spec that changes some. Adds a bit to `*named` for each of its parts. */
// NOLINTNEXTLINE(misc-no-recursion): the JSON parser bounds the depth, and no recipe names itself.
static int item_gather(struct combination *self, struct json_object *item, uint32_t *named)
{
	struct json_object *recipe;
	struct spec *checked;
	size_t index;
	int result = 0;

	if (member(item, "recipe")) {
		if (spec_parse(item, &checked, self->error) < 0)
			return -1;
		spec_free(checked);
		return spec_gather(self, item, named);
	}
	if (recipe_find(item, &index, self->error) < 0 || recipe_load(index, &recipe, self->error) < 0)
		return -1;
	if (member(recipe, "recipe")) {
		self->depth++;
		result = spec_gather(self, recipe, named);
		self->depth--;
	} else {
		*named |= 1U << index;
		if (!self->depth && self->parts[index] && !(self->asked >> index & 1))
			json_object_object_add(self->parts[index], "events",
					       json_object_get(member(recipe, "events")));
		self->asked |= self->depth ? 0 : 1U << index;
		if (!self->parts[index]) {
			self->parts[self->order[self->count++] = index] = json_object_get(recipe);
			if (member(recipe, "frequency"))
				member_set_unsigned(self->session, "frequency",
						    member_unsigned(recipe, "frequency"));
		}
	}
	json_object_put(recipe);
	return result;
}

// NOLINTNEXTLINE(misc-no-recursion)
static int spec_gather(struct combination *self, struct json_object *spec, uint32_t *named)
{
	struct json_object *items = list_from(member(spec, "recipe"));
	uint32_t own = 0;
	int result = 0;

	for (size_t i = 0; i < array_length(items) && result == 0; i++)
		result = item_gather(self, json_object_array_get_idx(items, i), &own);
	json_object_put(items);
	*named |= own;
	return result < 0 ? -1 : changes_apply(self, own, spec);
}

/* Whether the host can run `recipe` alone on the target of `spec`. If not, `why` says what it lacks. */
static bool recipe_runs(struct json_object *recipe, struct json_object *spec,
			const struct recipe_trial *trial, struct error *why)
{
	static const char *const kept[] = { "name", "pids", "tids", "on_exec", "cpus", "cgroup", "unit" };
	struct json_object *alone = NULL;
	bool runs;

	if (!trial || json_object_deep_copy(recipe, &alone, NULL) < 0)
		return true;
	json_object_object_del(alone, "fallback");
	for (size_t i = 0; i < ARRAY_LENGTH(kept); i++)
		if (member(spec, kept[i]))
			json_object_object_add(alone, kept[i], json_object_get(member(spec, kept[i])));
	/* Small, so that a lack of memory does not hide what else is lacking. */
	member_set_string(alone, "ring", "256K");
	member_set_string(alone, "backlog", "1M");
	runs = trial->runs(trial->context, alone, why);
	json_object_put(alone);
	return runs;
}

static void missing_add(struct json_object *spec, const char *name, const char *how, const struct error *why)
{
	char text[ERROR_MESSAGE_MAX + 128];

	snprintf(text, sizeof(text), "%s %s: %s", name, how, why->message);
	if (!member(spec, "missing"))
		json_object_object_add(spec, "missing", json_object_new_array());
	json_object_array_add(member(spec, "missing"), json_object_new_string(text));
}

/* Changes `recipe` into its "fallback" if only that runs, and notes so in `noted`. Returns whether either
 * runs. */
static bool recipe_fit(struct json_object *recipe, const char *name, struct json_object *spec,
		       const struct recipe_trial *trial, struct json_object *noted, struct error *why)
{
	struct json_object *fallback = member(recipe, "fallback");
	bool runs = recipe_runs(recipe, spec, trial, why);
	struct error again;

	if (!runs && json_object_is_type(fallback, json_type_object) &&
	    merge_members(recipe, fallback) == 0 && (runs = recipe_runs(recipe, spec, trial, &again)))
		missing_add(noted, name, "runs in part", why);
	json_object_object_del(recipe, "fallback");
	return runs;
}

static int parts_join(struct combination *self, struct json_object *spec, const struct recipe_trial *trial)
{
	struct json_object *parts[JOIN_PARTS_MAX], *names = json_object_new_array();
	size_t count = 0;

	json_object_object_add(self->session, "recipe", names);
	for (size_t i = 0; i < self->count; i++) {
		struct json_object *part = self->parts[self->order[i]];
		const char *name = recipes[self->order[i]].name;

		if (recipe_targets_check(part, name, self->session, self->error) < 0 ||
		    !recipe_fit(part, name, self->session, trial, self->session, self->error)) {
			missing_add(self->session, name, "is missing", self->error);
			continue;
		}
		parts[count++] = part;
		json_object_array_add(names, json_object_new_string(name));
	}
	if (!count)
		return -1;
	if (member(spec, "call_graph"))
		member_set_string(self->own, "call_graph", member_string(spec, "call_graph"));
	if (member(spec, "stream"))
		member_set_bool(self->own, "stream", member_bool(spec, "stream"));
	parts[count++] = self->own;
	join_parts(parts, count, self->session);
	return 0;
}

static int several_expand(struct json_object *spec, const struct recipe_trial *trial,
			  struct json_object **expanded, struct error *error)
{
	struct combination self = { .own = json_object_new_object(),
				    .session = json_object_new_object(),
				    .error = error };
	uint32_t named = 0;
	int result = spec_gather(&self, spec, &named) < 0 ? -1 : parts_join(&self, spec, trial);

	for (size_t i = 0; i < RECIPE_COUNT; i++)
		json_object_put(self.parts[i]);
	json_object_put(self.own);
	*expanded = self.session;
	return result;
}

/* `*expanded` needs freeing also after a failure. */
static int spec_expand(struct json_object *spec, const struct recipe_trial *trial,
		       struct json_object **expanded, struct error *error)
{
	struct json_object *name = member(spec, "recipe");
	size_t index;

	if (!name) {
		*expanded = json_object_get(spec);
		return !trial || recipe_fit(spec, "this spec", spec, trial, spec, error) ? 0 : -1;
	}
	if (json_object_is_type(name, json_type_array))
		return several_expand(spec, trial, expanded, error);
	if (recipe_find(name, &index, error) < 0 || recipe_load(index, expanded, error) < 0)
		return -1;
	if (member(*expanded, "recipe")) {
		json_object_put(*expanded);
		return several_expand(spec, trial, expanded, error);
	}
	if (!recipe_fit(*expanded, recipes[index].name, spec, trial, *expanded, error))
		return -1;
	return merge_spec(*expanded, spec, error);
}

int recipe_expand(struct json_object *spec, const struct recipe_trial *trial, struct json_object **expanded,
		  struct error *error)
{
	struct json_object *result = NULL;

	if (spec_expand(spec, trial, &result, error) < 0 ||
	    recipe_targets_check(result, member_string(result, "recipe"), result, error) < 0) {
		json_object_put(result);
		return -1;
	}
	*expanded = result;
	return 0;
}

static struct json_object *recipe_summary(const char *name, struct json_object *recipe)
{
	struct json_object *summary = json_object_new_object();

	member_set_string(summary, "name", name);
	member_set_string(summary, "description", member_string(recipe, "description"));
	json_object_object_add(summary, "targets", recipe_targets_list(recipe));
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
