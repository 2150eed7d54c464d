/* What an event holds: its compiled format, and the answers to `event.list` and `event.describe`. */
#include "catalog/catalog_internal.h"
#include "decode/syscall/calls.h"
#include "decode/tracepoint/plan.h"
#include "host/btf.h"
#include "host/keeper_client.h"
#include "proto/spec.h"

#include <errno.h>
#include <json.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define FORMAT_MAX (1U << 20)

/* Leaves `*plan` alone for an event without fields. */
static int format_compile(const struct event_def *def, struct plan **plan, struct error *error)
{
	char path[PATH_MAX], system[sizeof(def->tracepoint)], *format;
	size_t size;
	int code;

	if (def->kind == EVENT_PROBE)
		return probe_layout_compile(&def->probe, plan) < 0 ? error_no_memory(error) : 0;
	if (def->kind == EVENT_SYSCALL)
		return plan_compile_call(syscall_of(def), plan) < 0 ? error_no_memory(error) : 0;
	if (!def->tracepoint[0])
		return 0;
	snprintf(path, sizeof(path), "events/%s/format", def->tracepoint);
	snprintf(system, sizeof(system), "%.*s", (int)strcspn(def->tracepoint, "/"), def->tracepoint);
	code = keeper_read(KEEPER_ROOT_TRACEFS, path, FORMAT_MAX, &format, &size);
	if (code == -ENOENT)
		return error_set(error, ERROR_NO_EVENT, "the event \"%s\" is gone; was its module unloaded?",
				 def->name);
	if (code < 0)
		return tracepoint_explain_tracefs(def->name, code, error);
	code = plan_compile(system, format, size, btf_running_kernel(), plan);
	free(format);
	if (code == -ENOMEM)
		return error_no_memory(error);
	if (code < 0)
		return error_set(error, ERROR_UNSUPPORTED, "cannot understand the fields in tracefs's %s",
				 path);
	return 0;
}

int catalog_load(const struct event_def *def, uint32_t index, struct traced_event **event,
		 struct error *error)
{
	struct plan *plan = NULL;
	struct traced_event *loaded;

	if (format_compile(def, &plan, error) < 0)
		return -1;
	loaded = event_create(def->name, index, &def->attr, plan);
	if (!loaded)
		return error_no_memory(error);
	loaded->frameless = def->caller_bytes;
	loaded->only_marks = def->only_marks;
	*event = loaded;
	return 0;
}

static struct json_object *entry_new(const char *name, enum event_kind kind)
{
	struct json_object *entry = json_object_new_object();

	json_object_object_add(entry, "name", json_object_new_string(name));
	json_object_object_add(entry, "kind", json_object_new_string(catalog_kinds[kind].name));
	return entry;
}

struct listing {
	const char *glob;
	bool has_counters;
	struct json_object *events;
};

static void listing_take(void *context, const char *name, enum event_kind kind)
{
	struct listing *listing = context;

	if ((kind != EVENT_HARDWARE || listing->has_counters) && event_name_matches(listing->glob, name))
		json_object_array_add(listing->events, entry_new(name, kind));
}

static void entry_add(void *context, const char *name, enum event_kind kind)
{
	json_object_array_add(context, entry_new(name, kind));
}

/* User probes are listed for one file at a time, and only when the glob names one. */
static int file_list(const char *glob, struct json_object **result, struct error *error)
{
	struct json_object *events = json_object_new_array();

	if (probe_list(glob, &(struct name_sink){ entry_add, events }, error) < 0) {
		json_object_put(events);
		return -1;
	}
	*result = json_object_new_object();
	json_object_object_add(*result, "events", events);
	return 0;
}

int catalog_list(const char *glob, struct json_object **result, struct error *error)
{
	char pattern[EVENT_NAME_MAX + 2];
	struct listing listing = { pattern, pmu_has_core() };
	struct name_sink sink = { listing_take, &listing };
	const char *typed = glob ? glob : "";
	const char *any =
		strpbrk(typed, "*?[%") ? "" : "*"; /* a plain word is looked for anywhere in a name */
	int code;

	if (strlen(typed) >= EVENT_NAME_MAX)
		return catalog_explain_long(typed, error);
	if (kind_by_prefix(typed) == &catalog_kinds[EVENT_PROBE] && typed[0] == 'u')
		return file_list(typed, result, error);
	listing.events = json_object_new_array();
	snprintf(pattern, sizeof(pattern), "%s%s%s", any, typed, any);
	builtin_list(&sink);
	pmu_list(&sink);
	syscall_list(&sink);
	code = tracepoint_list(pattern, &sink);
	/* Without tracefs the other kinds are still worth listing. */
	if (code < 0 && !json_object_array_length(listing.events)) {
		json_object_put(listing.events);
		return tracepoint_explain_tracefs(typed, code, error);
	}
	*result = json_object_new_object();
	json_object_object_add(*result, "events", listing.events);
	return 0;
}

static struct json_object *field_new(const struct field_info *info)
{
	struct json_object *field = json_object_new_object();

	json_object_object_add(field, "name", json_object_new_string(info->name));
	json_object_object_add(field, "c_type", json_object_new_string(info->c_type));
	json_object_object_add(field, "json_type", json_object_new_string(info->json_type));
	json_object_object_add(field, "offset", json_object_new_int64(info->offset));
	json_object_object_add(field, "size", json_object_new_int64(info->size));
	json_object_object_add(field, "named", json_object_new_boolean(info->named));
	return field;
}

static int def_describe(const struct event_def *def, struct json_object **result, struct error *error)
{
	struct json_object *fields;
	struct plan *plan = NULL;

	if (format_compile(def, &plan, error) < 0)
		return -1;
	btf_trim();
	fields = json_object_new_array();
	for (size_t i = 0; plan && i < plan_field_count(plan); i++)
		json_object_array_add(fields, field_new(plan_field_info(plan, i)));
	plan_free(plan);
	*result = entry_new(def->name, def->kind);
	json_object_object_add(*result, "fields", fields);
	return 0;
}

int catalog_describe(const char *name, const char *args, struct json_object **result, struct error *error)
{
	struct spec spec = { .events = &(struct spec_event){ name, .args = args }, .event_count = 1 };
	struct event_def *defs;
	size_t count;
	int code;

	if (catalog_resolve(&spec, 0, &defs, &count, error) < 0)
		return -1;
	if (count > 1 && (defs[0].glob || defs[0].tracepoint[0] || strchr(name, ',')))
		code = error_set(error, ERROR_PARAMS,
				 "\"%s\" names %zu events; describe one of them, such as \"%s\"", name, count,
				 defs[0].name);
	else
		code = def_describe(&defs[0], result, error);
	free(defs);
	return code;
}
