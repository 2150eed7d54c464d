#include "recipes/targets.h"

#include "proto/util/json_get.h"
#include "proto/value_check.h"

#include <string.h>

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

static int target_refuse(struct json_object *targets, const char *recipe, enum target refused,
			 const char *reason, struct error *error)
{
	char allowed[128], *end = allowed;

	for (enum target target = 0; target < TARGETS; target++)
		if (targets_allow(targets, target))
			end = stpcpy(stpcpy(end, end == allowed ? "" : ", "), target_phrases[target]);
	return error_set(error, ERROR_PARAMS, "%s%s cannot trace %s: %s; it can trace %s",
			 *recipe ? "the recipe " : "this spec", recipe, target_phrases[refused], reason,
			 allowed);
}

int recipe_targets_check(struct json_object *recipe, const char *name, struct json_object *spec,
			 struct error *error)
{
	struct json_object *targets = member(recipe, "targets");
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
			return target_refuse(targets, name, target, reason, error);
	return 0;
}

struct json_object *recipe_targets_list(struct json_object *recipe)
{
	struct json_object *list = json_object_new_array();

	for (enum target target = 0; target < TARGETS; target++)
		if (!member(recipe, "targets") || targets_allow(member(recipe, "targets"), target))
			json_object_array_add(list, json_object_new_string(target_words[target]));
	return list;
}
