#include "client/cli/spec_draft.h"

#include "client/cli/command.h"
#include "client/cli/probe_paths.h"
#include "proto/spec.h"
#include "proto/util/json_get.h"
#include "proto/util/json_parse.h"
#include "proto/util/text.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define DIGITS "0123456789"

static int file_read(struct spec_draft *draft, const char *path, struct error *error)
{
	FILE *file = strcmp(path, "-") == 0 ? stdin : fopen(path, "re");
	int cause = errno;

	if (file) {
		draft->file_text = malloc(JSON_PARSE_SIZE_MAX + 1);
		if (draft->file_text)
			draft->file_size = fread(draft->file_text, 1, JSON_PARSE_SIZE_MAX + 1, file);
		cause = !draft->file_text || ferror(file) ? errno : 0;
		if (file != stdin)
			fclose(file);
	}
	if (!file || cause)
		return error_set(error, ERROR_SYSTEM, "cannot read %s: %s", path, strerror(cause));
	return spec_read_text(draft->file_text, draft->file_size, path, &draft->json, error);
}

/* Text that is not a number stays a string, so that `spec_parse` can quote it in its error. */
static struct json_object *number_from(const char *text, size_t size)
{
	struct json_object *json = NULL;
	struct error ignored;
	unsigned line;

	if (json_parse(text, size, JSON_PARSE_STRICT, &json, &line, &ignored) == 0 &&
	    (json_object_is_type(json, json_type_int) || json_object_is_type(json, json_type_double)))
		return json;
	json_object_put(json);
	return json_object_new_string_len(text, (int)size);
}

static struct json_object *list_of(struct json_object *flags, const char *key)
{
	if (!member(flags, key))
		json_object_object_add(flags, key, json_object_new_array());
	return member(flags, key);
}

/* Spaces separate too, so that -p "$(pidof nginx)" works. */
static void items_add(struct json_object *list, const char *text, bool numbers)
{
	const char *separators = ", \t\r\n";

	for (text += strspn(text, separators); *text; text += strspn(text, separators)) {
		size_t size = strcspn(text, separators);

		json_object_array_add(list, numbers ? number_from(text, size)
						    : json_object_new_string_len(text, (int)size));
		text += size;
	}
}

/* Sets `key` for the last -e. `advice` is for one that has it already. */
static int event_amend(const struct options *options, struct json_object *flags, const struct option_use *use,
		       const char *key, const char *value, const char *advice)
{
	struct json_object *events = member(flags, "events"), *event;

	if (!events)
		return options_misuse(options, "%s must follow the -e that it is for",
				      option_name(use->entry).text);
	event = json_object_array_get_idx(events, array_length(events) - 1);
	if (!json_object_is_type(event, json_type_object)) {
		event = command_params("event", json_object_get_string(event));
		json_object_array_put_idx(events, array_length(events) - 1, event);
	}
	if (member(event, key))
		return options_misuse(options, "an -e takes one %s; %s", option_name(use->entry).text,
				      advice);
	member_set_string(event, key, value);
	return EXIT_SUCCESS;
}

/* As for perf, a bare number counts pages. */
static void pages_set(struct json_object *flags, const char *key, const char *text, size_t size)
{
	if (size && size < 10 && strspn(text, DIGITS) == size)
		member_set_unsigned(flags, key, strtoull(text, NULL, 10) * (uint64_t)sysconf(_SC_PAGESIZE));
	else if (size)
		json_object_object_add(flags, key, json_object_new_string_len(text, (int)size));
}

/* These options may be given only once. A user who repeats -C means both values, and would silently get only
 * the last. */
static bool names_one_thing(const char *key)
{
	return !strcmp(key, "cpus") || !strcmp(key, "cgroup") || !strcmp(key, "unit");
}

/* The program that `trace` and `stat` are to run, or NULL. The one argument of `start` is a name. */
static const char *command_of(const struct options *options)
{
	return options->argument_count && strcmp(options->command_name, "start") != 0 ? options->arguments[0]
										      : NULL;
}

static int flag_apply(const struct options *options, struct json_object *flags, const struct option_use *use)
{
	const char *key = use->entry->key, *value = use->value, *comma = strchrnul(value, ',');
	size_t size = strlen(value), first = (size_t)(comma - value);
	char text[64];

	if ((key || use->entry->id == OPTION_FILTER || use->entry->id == OPTION_ARGS) && !text_is_utf8(value))
		return options_misuse(options, "%s: \"%s\" is not UTF-8", option_name(use->entry).text,
				      value);
	switch (use->entry->id) {
	case OPTION_EVENT:
		json_object_array_add(list_of(flags, key),
				      probe_paths_resolve(value, options, command_of(options)));
		break;
	case OPTION_FILTER:
		return event_amend(options, flags, use, "filter", value, "join the conditions with &&");
	case OPTION_ARGS:
		return event_amend(options, flags, use, "args", value, "join the arguments with commas");
	case OPTION_TASKS:
	case OPTION_KEY_LIST:
		items_add(list_of(flags, key), value, use->entry->id == OPTION_TASKS);
		break;
	case OPTION_PAGES:
		pages_set(flags, key, value, first);
		if (*comma)
			pages_set(flags, "aux", comma + 1, strlen(comma + 1));
		break;
	case OPTION_CALL_GRAPH:
		if (size || !member(flags, key))
			json_object_object_add(flags, key,
					       size ? json_object_new_string_len(value, (int)first)
						    : json_object_new_string("auto"));
		if (*comma)
			member_set_string(flags, "stack_size", comma + 1);
		break;
	case OPTION_EVENT_CALL_GRAPH:
		snprintf(text, sizeof(text), "%.*s", (int)first, value);
		return event_amend(options, flags, use, "call_graph", text, "choose one")
			       ?: *comma
				  ? event_amend(options, flags, use, "stack_size", comma + 1, "choose one")
				  : EXIT_SUCCESS;
	case OPTION_MILLISECONDS:
		if (snprintf(text, sizeof(text), "%s%s", value, strspn(value, DIGITS) == size ? "ms" : "") >=
		    (int)sizeof(text))
			return options_misuse(options, "%s: \"%s\" is too long for a duration",
					      option_name(use->entry).text, value);
		member_set_string(flags, key, text);
		break;
	case OPTION_KEY_TEXT:
		if (key && member(flags, key) && names_one_thing(key))
			return options_misuse(
				options, "a session takes one %s; %s", option_name(use->entry).text,
				strcmp(key, "cpus") ? "start one for each" : "list the CPUs with commas");
		member_set_string(flags, key, value);
		break;
	case OPTION_KEY_NUMBER:
		size -= strcmp(use->entry->argument, "PERCENT") == 0 && value[size - 1] == '%';
		json_object_object_add(flags, key, number_from(value, size));
		break;
	case OPTION_KEY_TRUE:
		member_set_bool(flags, key, true);
		break;
	default:
		break;
	}
	return EXIT_SUCCESS;
}

static bool names_tasks(struct json_object *json)
{
	return member(json, "pids") || member(json, "tids") || member(json, "cgroup") || member(json, "unit");
}

/* An option overrides the same key of the --spec file, and also removes the file's keys that conflict with
 * it. */
static void flags_merge(struct spec_draft *draft, struct json_object *flags)
{
	static const char *const target_keys[] = { "pids", "tids", "on_exec", "cgroup", "unit", NULL };

	if (array_length(member(flags, "recipe")) == 1)
		json_object_object_add(
			flags, "recipe",
			json_object_get(json_object_array_get_idx(member(flags, "recipe"), 0)));
	if (names_tasks(flags) || options_get(draft->options, OPTION_ALL))
		for (const char *const *key = target_keys; *key; key++)
			json_object_object_del(draft->json, *key);
	if (member(flags, "frequency") || member(flags, "period")) {
		json_object_object_del(draft->json, "frequency");
		json_object_object_del(draft->json, "period");
	}
	/* The metrics of a recipe would not show an event that -e adds, so samples are streamed too. With
	 * stacks the daemon does that by itself, and leaves out those that become spans. */
	if (member(flags, "events") && (member(flags, "recipe") || member(draft->json, "recipe")) &&
	    !member(draft->json, "stream") && !member(flags, "call_graph"))
		member_set_bool(draft->json, "stream", true);
	json_object_object_foreach(flags, key, value)
		json_object_object_add(draft->json, key, json_object_get(value));
}

int spec_draft_read(struct spec_draft *draft, const struct options *options)
{
	const char *path = options_get(options, OPTION_SPEC);
	struct json_object *flags;
	struct error error;
	int status = EXIT_SUCCESS;

	*draft = (struct spec_draft){ .options = options, .json = path ? NULL : json_object_new_object() };
	if (path && file_read(draft, path, &error) < 0)
		return fail_with(&error);
	flags = json_object_new_object();
	for (size_t i = 0; i < options->use_count && status == EXIT_SUCCESS; i++)
		status = flag_apply(options, flags, &options->uses[i]);
	if (status == EXIT_SUCCESS && names_tasks(flags) && options_get(options, OPTION_ALL))
		status = options_misuse(options, "-a cannot be combined with -p, -t, --cgroup or --unit");
	if (status == EXIT_SUCCESS && options_get(options, OPTION_NO_MASK)) {
		if (member(flags, "mask"))
			status = options_misuse(options, "--mask cannot be combined with --no-mask");
		member_set_bool(flags, "mask", false);
	}
	flags_merge(draft, flags);
	json_object_put(flags);
	return status;
}

void spec_draft_clear(struct spec_draft *draft)
{
	json_object_put(draft->json);
	free(draft->file_text);
}

bool spec_draft_has_events(const struct spec_draft *draft)
{
	return member(draft->json, "events") || member(draft->json, "recipe");
}

bool spec_draft_has_target(const struct spec_draft *draft)
{
	return names_tasks(draft->json) || member(draft->json, "cpus") ||
	       options_get(draft->options, OPTION_ALL);
}

int spec_draft_check(const struct spec_draft *draft)
{
	struct error error;
	struct spec *spec;

	if (!draft->file_text && !spec_draft_has_events(draft))
		return options_misuse(
			draft->options,
			"say what to trace with -e EVENT or --recipe NAME; \"perfstream events\" and \"perfstream recipes\" list them");
	if (spec_parse(draft->json, &spec, &error) < 0) {
		int status = spec_draft_fail(draft, &error);

		return draft->file_text ? status : EXIT_USAGE;
	}
	spec_free(spec);
	return EXIT_SUCCESS;
}

int spec_draft_fail(const struct spec_draft *draft, struct error *error)
{
	const struct options *options = draft->options;
	size_t key_size = strcspn(error->message, ":");

	for (size_t i = 0; i < options->use_count && error->code == ERROR_PARAMS; i++) {
		const struct option_entry *entry = options->uses[i].entry;

		if (entry->key && strlen(entry->key) == key_size &&
		    memcmp(entry->key, error->message, key_size) == 0)
			return options_misuse(options, "%s%s", option_name(entry).text,
					      error->message + key_size);
	}
	if (draft->file_text && (error->code == ERROR_PARAMS ||
				 (error->code == ERROR_NO_EVENT && !options_get(options, OPTION_EVENT))))
		spec_locate_error(draft->file_text, draft->file_size, options_get(options, OPTION_SPEC),
				  error);
	return fail_with(error);
}

int spec_draft_run(const struct options *options, int (*use)(struct spec_draft *draft))
{
	struct spec_draft draft;
	int status = spec_draft_read(&draft, options) ?: use(&draft);

	spec_draft_clear(&draft);
	return status;
}
