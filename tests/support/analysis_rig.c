#include "analysis_rig.h"

#include "decode/tracepoint/plan.h"
#include "durable/durable.h"
#include "proto/spec.h"
#include "stream/encode/encode.h"
#include "stream/output.h"

#include <json.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

struct raw {
	uint16_t type;
	uint8_t flags, preempt_count;
	int32_t pid;
	int64_t id, ret;
	uint64_t big, args[2];
	char name[16];
	int32_t target;
	uint32_t path;
	char strings[2048];
};

static const char format[] = "name: test\nID: 1\nformat:\n"
			     "\tfield:int common_pid;\toffset:4;\tsize:4;\tsigned:1;\n\n"
			     "\tfield:long id;\toffset:8;\tsize:8;\tsigned:1;\n"
			     "\tfield:long ret;\toffset:16;\tsize:8;\tsigned:1;\n"
			     "\tfield:u64 big;\toffset:24;\tsize:8;\tsigned:0;\n"
			     "\tfield:unsigned long args[2];\toffset:32;\tsize:16;\tsigned:0;\n"
			     "\tfield:char name[16];\toffset:48;\tsize:16;\tsigned:0;\n"
			     "\tfield:pid_t target;\toffset:64;\tsize:4;\tsigned:1;\n"
			     "\tfield:__data_loc char[] path;\toffset:68;\tsize:4;\tsigned:0;\n\n"
			     "print fmt: \"%ld\", REC->id\n";

static void need(bool success)
{
	if (!success)
		abort();
}

static void events_make(struct rig *rig)
{
	static const char *const names[RIG_EVENTS] = { "test:begin", "test:finish", "test:clock" };
	static const struct plan_kernel kernel = { .arch = "x86_64", .long_size = 8 };

	for (uint32_t i = 0; i < RIG_EVENTS; i++) {
		struct perf_event_attr attr = { .sample_period = 1, .freq = i == RIG_CLOCK };
		struct plan *plan = NULL;

		need(i == RIG_CLOCK || plan_compile("test", format, sizeof(format) - 1, &kernel, &plan) == 0);
		rig->events[i] = event_create(names[i], i, &attr, plan);
		need(rig->events[i]);
	}
}

static void on_trigger(void *context, const struct trigger_hit *hit)
{
	struct rig *rig = context;

	rig->last_hit = *hit;
	rig->hit_count++;
}

static int analysis_begin(struct rig *rig, struct error *error)
{
	size_t size;

	if (analysis_new(rig->spec, rig->events, RIG_EVENTS, false, &rig->analysis, error) < 0)
		return -1;
	if (!rig->analysis)
		return 0;
	size = durable_file_size(analysis_durable_size(rig->analysis));
	need(ftruncate(rig->durable_fd, (off_t)size) == 0);
	need(durable_attach(rig->durable_fd, size, &rig->wiring.durable) == 0);
	analysis_attach(rig->analysis, &rig->wiring);
	return 0;
}

static int spec_make(const char *keys, struct spec **spec, struct error *error)
{
	struct json_object *json = NULL;
	char *text;
	int result;

	need(asprintf(&text, "{`events`: [`test:*`], %s}", keys) > 0);
	for (char *at = text; (at = strchr(at, '`'));)
		*at = '"';
	result = spec_read_text(text, strlen(text), "rig", &json, error);
	if (result == 0)
		result = spec_parse(json, spec, error);
	json_object_put(json);
	free(text);
	return result;
}

struct rig *rig_new(const char *keys, struct error *error)
{
	struct rig *rig = calloc(1, sizeof(*rig));

	need(rig);
	events_make(rig);
	rig->durable_fd = memfd_create("durable", 0);
	rig->lines_fd = memfd_create("lines", 0);
	rig->wiring = (struct analysis_wiring){ NULL, output_new_file(rig->lines_fd), encoder_new(0),
						on_trigger, rig };
	need(rig->durable_fd >= 0 && rig->lines_fd >= 0 && rig->wiring.output && rig->wiring.encoder);
	if (spec_make(keys, &rig->spec, error) == 0 && analysis_begin(rig, error) == 0)
		return rig;
	rig_free(rig);
	return NULL;
}

void rig_free(struct rig *rig)
{
	if (!rig)
		return;
	analysis_free(rig->analysis);
	durable_free(rig->wiring.durable);
	output_free(rig->wiring.output);
	encoder_free(rig->wiring.encoder);
	for (size_t i = 0; i < RIG_EVENTS; i++)
		event_destroy(rig->events[i]);
	spec_free(rig->spec);
	json_object_put(rig->lines);
	close(rig->durable_fd);
	close(rig->lines_fd);
	free(rig);
}

void rig_feed(struct rig *rig, const struct rig_hit *hit)
{
	static uint64_t serial;
	struct raw raw = { 1, 0, 0, hit->tid, hit->id, hit->ret, hit->big, { hit->args[0], hit->args[1] } };
	size_t path_size = (size_t)snprintf(raw.strings, sizeof(raw.strings), "%s", hit->path ?: "") + 1;
	struct task task = { ++serial, hit->tid, hit->tid };
	struct cgroup cgroup = { ++serial, "/test", hit->unit };
	struct sample_context context = { hit->comm ? &task : NULL, hit->unit ? &cgroup : NULL, NULL,
					  hit->late, hit->own };
	struct sample sample = {
		.event = rig->events[hit->event],
		.pid = hit->tid,
		.tid = hit->tid,
		.cpu = hit->cpu,
		.time = hit->ts,
		.raw = { (const unsigned char *)&raw, offsetof(struct raw, strings) + path_size },
	};

	raw.target = hit->target;
	raw.path = (uint32_t)(path_size << 16 | offsetof(struct raw, strings));
	snprintf(raw.name, sizeof(raw.name), "%s", hit->name ?: "");
	snprintf(task.comm, sizeof(task.comm), "%s", hit->comm ?: "");
	if (durable_is_full(rig->wiring.durable))
		durable_commit(rig->wiring.durable);
	analysis_sample(rig->analysis, &sample, &context);
}

void rig_restart(struct rig *rig)
{
	struct error error;

	analysis_free(rig->analysis);
	durable_free(rig->wiring.durable);
	need(analysis_begin(rig, &error) == 0);
}

struct json_object *rig_lines(struct rig *rig)
{
	FILE *file = fdopen(dup(rig->lines_fd), "r");
	char *line = NULL;
	size_t room = 0;

	need(file && output_flush(rig->wiring.output) == 0);
	json_object_put(rig->lines);
	rig->lines = json_object_new_array();
	rewind(file);
	while (getline(&line, &room, file) > 0) {
		struct json_object *parsed = json_tokener_parse(line);

		need(parsed && json_object_array_add(rig->lines, parsed) == 0);
	}
	free(line);
	fclose(file);
	need(ftruncate(rig->lines_fd, 0) == 0 && lseek(rig->lines_fd, 0, SEEK_SET) == 0);
	return rig->lines;
}
