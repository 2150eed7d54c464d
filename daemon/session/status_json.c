#include "session/status_json.h"

#include "analyze/kernel/kernel.h"
#include "base/clock.h"
#include "decode/tracepoint/plan.h"
#include "host/cgroup_watch.h"
#include "host/cpus.h"
#include "proto/stream/cursor.h"
#include "proto/stream/stream_version.h"
#include "proto/util/json_get.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>

#define IDS_SHOWN 8

struct time_text describe_time(uint64_t wall)
{
	time_t seconds = (time_t)(wall / NS_PER_SECOND);
	struct time_text result;
	struct tm parts;
	size_t size =
		strftime(result.text, sizeof(result.text), "%Y-%m-%dT%H:%M:%S", gmtime_r(&seconds, &parts));

	snprintf(result.text + size, sizeof(result.text) - size, ".%09uZ",
		 (unsigned int)(wall % NS_PER_SECOND));
	return result;
}

static void describe_identity(const struct tracer *tracer, struct json_object *object)
{
	struct json_object *events = json_object_new_array();

	member_set_string(object, "name", tracer->spec->name);
	member_set_string(object, "id", cursor_id_text(tracer->state->id).text);
	member_set_string(object, "started", describe_time(tracer->state->started_wall).text);
	for (size_t i = 0; i < tracer->event_count; i++)
		if (!tracer->defs[i].refusal && !tracer->defs[i].only_marks)
			json_object_array_add(events, json_object_new_string(tracer->events[i]->name));
	json_object_object_add(object, "events", events);
}

/* Each name once. With them a reader can tell a mistyped field from one whose event never happened. */
static struct json_object *field_names_describe(const struct tracer *tracer)
{
	struct json_object *names = json_object_new_array(), *seen = json_object_new_object();

	for (size_t i = 0; i < tracer->event_count; i++) {
		const struct plan *plan = tracer->events[i]->plan;

		for (size_t k = 0; plan && k < plan_field_count(plan); k++) {
			const char *name = plan_field_info(plan, k)->name;

			if (json_object_object_get_ex(seen, name, NULL))
				continue;
			json_object_object_add(seen, name, NULL);
			json_object_array_add(names, json_object_new_string(name));
		}
	}
	json_object_put(seen);
	return names;
}

struct json_object *describe_header(const struct tracer *tracer, const char *source)
{
	struct json_object *header = json_object_new_object();
	const struct spec *spec = tracer->spec;
	char boot_id[HOST_BOOT_ID_BYTES];
	struct utsname host;

	member_set_string(header, "type", "session");
	member_set_unsigned(header, "version", STREAM_VERSION);
	describe_identity(tracer, header);
	if (uname(&host) == 0)
		member_set_string(header, "host", host.nodename);
	host_boot_id(boot_id);
	if (boot_id[0])
		member_set_string(header, "boot_id", boot_id);
	member_set_string(header, "source", source);
	if (tracer->state->restarted)
		member_set_bool(header, "restarted", true);
	if (spec->recorder)
		member_set_bool(header, "recorder", true);
	if (spec->frequency)
		member_set_unsigned(header, "frequency", spec->frequency);
	if (spec->period)
		member_set_unsigned(header, "period", spec->period);
	json_object_object_add(header, "field_names", field_names_describe(tracer));
	return header;
}

static void ids_print(FILE *out, const char *kind, const pid_t *ids, size_t count)
{
	for (size_t i = 0; i < count && i < IDS_SHOWN; i++)
		fprintf(out, "%s%d", i ? "," : kind, ids[i]);
	if (count > IDS_SHOWN)
		fprintf(out, " and %zu more", count - IDS_SHOWN);
}

static void describe_target(const struct spec *spec, struct json_object *info)
{
	char *text = NULL;
	size_t size = 0;
	FILE *out = open_memstream(&text, &size);

	if (!out)
		return;
	ids_print(out, " pid ", spec->pids, spec->pid_count);
	ids_print(out, " tid ", spec->tids, spec->tid_count);
	if (spec->unit)
		fprintf(out, " unit %s", spec->unit);
	if (spec->cgroup)
		fprintf(out, " cgroup %s", spec->cgroup);
	for (int cpu = -1, count = 0; spec->has_cpus && (cpu = cpu_set_next(&spec->cpus, cpu)) >= 0;
	     count++) {
		fprintf(out, "%s%d", count ? "," : " cpu ", cpu);
		if (!cpu_set_has(&spec->cpus, cpu + 1))
			continue;
		while (cpu_set_has(&spec->cpus, cpu + 1))
			cpu++;
		fprintf(out, "-%d", cpu);
	}
	fclose(out);
	member_set_string(info, "target", size ? text + 1 : "system");
	free(text);
}

void status_json_warn(struct json_object *info, const char *format, ...)
{
	char text[ERROR_MESSAGE_MAX];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	if (!member(info, "warnings"))
		json_object_object_add(info, "warnings", json_object_new_array());
	json_object_array_add(member(info, "warnings"), json_object_new_string(text));
}

struct json_object *status_json_new(const struct tracer *tracer, bool running)
{
	static const char *const origins[] = {
		[ORIGIN_API] = "api",
		[ORIGIN_FILE] = "file",
		[ORIGIN_EPHEMERAL] = "ephemeral",
	};
	const struct tracer_state *state = tracer->state;
	struct json_object *info = json_object_new_object();
	struct error absence;

	describe_identity(tracer, info);
	member_set_string(info, "origin", origins[state->origin]);
	describe_target(tracer->spec, info);
	member_set_unsigned(info, "ring",
			    state->ring_bytes[tracer->spec->recorder ? RING_RECORDER : RING_SAMPLES]);
	member_set_unsigned(info, "backlog", state->backlog_bytes);
	kernel_describe(tracer->pipeline.analysis, info);
	for (const struct event_def *def = tracer->defs; def < tracer->defs + tracer->event_count; def++)
		if (def->refusal == CATALOG_BAD_NOTE)
			status_json_warn(info, CATALOG_BAD_NOTE_FORMAT, def->name);
		else if (def->refusal)
			status_json_warn(info, CATALOG_SKIPPED_FORMAT, def->name, strerror(-def->refusal));
	for (const struct event_def *def = tracer->defs; def < tracer->defs + tracer->event_count; def++)
		if (def->inlined_copies)
			status_json_warn(
				info,
				"\"%s\" misses the calls that go to the function's %u inlined %s; to see them, probe "
				"its callers or build it with noinline",
				def->name, def->inlined_copies, def->inlined_copies == 1 ? "copy" : "copies");
	for (size_t i = 0; i < tracer->spec->missing.count; i++)
		status_json_warn(info, "%s", tracer->spec->missing.words[i]);
	json_object_object_add(info, "spec", json_tokener_parse(tracer->given));
	if (running && tracer->cgroup_target &&
	    cgroup_watch_check_present(tracer->cgroup_target, &absence) < 0)
		status_json_warn(info, "%s", absence.message);
	return info;
}
