#include "replay/replay.h"

#include "base/clock.h"
#include "decode/record.h"
#include "decode/tracepoint/plan.h"
#include "durable/durable.h"
#include "enrich/cgroups.h"
#include "enrich/tasks.h"
#include "producer/hwtrace/recorded.h"
#include "stacks/stacks.h"
#include "stream/encode/encode.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define PROGRESS_RECORDS 4096U
#define SESSION_NAMES_BYTES (OUTPUT_LINE_MAX / 8)
#define LOST_SAMPLES_FILTERED (1U << 15) /* in misc: dropped on purpose, by perf's BPF filter */
/* Lines show every field of a sample but its id, which only serves to find the event. */
#define SHOW (~(uint64_t)(PERF_SAMPLE_ID | PERF_SAMPLE_IDENTIFIER))

struct replay {
	const struct replay_options *options;
	struct perfdata *data;
	const struct perfdata_info *info;
	struct pipeline pipeline;
	struct durable *durable;
	struct recorded_trace *aux;
	int64_t written;		    /* the file's modification time, or 0 for a pipe */
	size_t event_count, build_id_count; /* how many of the recording's the pipeline has been told about */
	bool *wanted;			    /* by event */
	bool namespace_known, in_namespace;
	uint64_t lost_in_rings, lost_in_all; /* by LOST records, and by perf's final totals: see loss_take */
};

static __attribute__((format(printf, 2, 3))) void replay_notice(const struct replay *replay,
								const char *format, ...)
{
	char message[PATH_MAX + 256];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(message, sizeof(message), format, arguments);
	va_end(arguments);
	if (replay->options->notice)
		replay->options->notice(replay->options->context, message);
}

static void replay_on_unverified(void *context, const char *path)
{
	replay_notice(
		context,
		"the recording has no build id for %s; symbols from such files are unverified: they are taken from the files as they are now",
		path);
}

static void replay_report(const struct replay *replay)
{
	if (replay->options->progress && replay->data)
		replay->options->progress(replay->options->context, perfdata_progress(replay->data),
					  replay->info->size,
					  output_totals(replay->pipeline.output)->samples);
}

static void replay_on_wait(void *context)
{
	struct replay *replay = context;

	output_flush(replay->pipeline.output);
	replay_report(replay);
}

static bool event_is_wanted(const struct replay_options *options, const struct traced_event *event)
{
	char plain[512];

	/* "cycles" also finds "cycles:ppp". */
	snprintf(plain, sizeof(plain), "%s", event->name);
	if (strchr(plain, ':'))
		*strrchr(plain, ':') = '\0';
	for (size_t i = 0; i < options->glob_count; i++)
		if (!fnmatch(options->globs[i], event->name, 0) ||
		    (!event->plan && !fnmatch(options->globs[i], plain, 0)))
			return true;
	return !options->glob_count;
}

static int event_add(struct replay *replay, const struct traced_event *event)
{
	const struct perfdata_info *info = replay->info;
	struct stacks_replay origin = { info->arch, info->same_kernel, replay->written, replay_on_unverified,
					replay };
	struct pipeline *pipeline = &replay->pipeline;
	uint64_t fields = event->attr.sample_type;

	replay->wanted[event->index] = event_is_wanted(replay->options, event);
	if ((fields & PERF_SAMPLE_CGROUP) && !pipeline->cgroups &&
	    cgroups_new(replay->durable, false, &pipeline->cgroups) < 0)
		return -1;
	if ((event_has_frames(&event->attr) || recorded_trace_may_trace(event)) && !pipeline->stacks &&
	    stacks_new(NULL, &origin, &pipeline->stacks) < 0)
		return -1;
	return encoder_add_event(pipeline->encoder, event);
}

/* Tells the stages about the events and build ids that the recording has named since the last call. */
static int replay_catch_up(struct replay *replay)
{
	const struct perfdata_info *info = replay->info;
	bool *wanted = realloc(replay->wanted, info->event_count + 1);

	if (!wanted)
		return -1;
	replay->wanted = wanted;
	while (replay->event_count < info->event_count)
		if (event_add(replay, info->events[replay->event_count++]) < 0)
			return -1;
	while (replay->build_id_count < info->build_id_count) {
		const struct perfdata_build_id *entry = &info->build_ids[replay->build_id_count++];

		if (replay->pipeline.stacks &&
		    stacks_add_build_id(replay->pipeline.stacks, entry->path,
					(struct bytes){ entry->id, entry->size }) < 0)
			return -1;
	}
	return 0;
}

static void member_write(struct json *json, const char *key, const char *text)
{
	if (!text)
		return;
	json_literal(json, ",");
	json_text(json, key);
	json_literal(json, ":");
	json_text(json, text);
}

static void session_write(const struct replay *replay)
{
	const struct perfdata_info *info = replay->info;
	struct json *json = output_begin_session(replay->pipeline.output);
	const struct perf_event_attr *attr = NULL;
	size_t name_bytes = 0;

	member_write(json, "name", replay->options->name);
	member_write(json, "source", "replay");
	member_write(json, "host", info->host);
	member_write(json, "kernel", info->release);
	member_write(json, "arch", info->arch);
	json_literal(json, ",\"events\":[");
	for (size_t i = 0; i < info->event_count && name_bytes < SESSION_NAMES_BYTES; i++) {
		if (!replay->wanted[i])
			continue;
		if (attr)
			json_literal(json, ",");
		else
			attr = &info->events[i]->attr;
		json_text(json, info->events[i]->name);
		name_bytes += strlen(info->events[i]->name) + 1;
	}
	json_literal(json, "]");
	if (attr && attr->sample_period > !attr->freq) {
		if (attr->freq)
			json_literal(json, ",\"frequency\":");
		else
			json_literal(json, ",\"period\":");
		json_bare(json, attr->sample_period);
	}
	if (info->long_attrs) {
		json_literal(json, ",\"long_attrs\":");
		json_bare(json, info->long_attrs);
	}
	output_end_session(replay->pipeline.output);
}

/* perf ends by asking each event how much it lost in all, and writes that as a LOST_SAMPLES record without a
 * time. It covers the same drops as the LOST records, so only what those did not tell is reported. */
static bool loss_take(struct replay *replay, const struct source_record *source)
{
	struct record record;

	if (record_decode(source->event, source->header, &record) < 0)
		return false;
	if (record.type == PERF_RECORD_LOST) {
		replay->lost_in_rings += record.lost.count;
		return false;
	}
	if (record.misc & LOST_SAMPLES_FILTERED)
		return true;
	if (source->time || !(source->event->attr.read_format & PERF_FORMAT_LOST))
		return false;
	replay->lost_in_all += record.lost.count;
	return true;
}

/* Whether perf ran in the first pid namespace. There, tid 0 is the idle task; in another namespace it is any
 * task outside. No header says which, but a tracepoint's `common_pid` is always the global tid, so we compare
 * that with the sample's. It is false for an exiting task, whose tid of -1 is then shown as the file has it.
 */
static bool tids_are_global(struct replay *replay, const struct source_record *record)
{
	const struct traced_event *event = record->event;
	struct sample sample;
	int32_t tid;

	if (!event->plan || !event->sample_time_offset || !(event->attr.sample_type & PERF_SAMPLE_TID) ||
	    record->header->size < event->sample_time_offset)
		return !replay->in_namespace;
	memcpy(&tid, (const char *)record->header + event->sample_time_offset - sizeof(tid), sizeof(tid));
	if (!replay->namespace_known && tid > 0 && !sample_decode(event, record->header, &sample)) {
		int32_t global = plan_read_common_pid(event->plan, sample.raw);

		replay->namespace_known = true;
		replay->in_namespace = global >= 0 && global != tid;
	}
	return !replay->in_namespace && tid >= 0;
}

static void replay_take(struct replay *replay, const struct source_record *record)
{
	uint32_t type = record->header->type;

	if (recorded_trace_take(replay->aux, record))
		return;
	if (type == PERF_RECORD_SAMPLE && record->event) {
		if (!replay->wanted[record->event->index])
			return;
		replay->pipeline.global_tids = tids_are_global(replay, record);
	}
	if ((type == PERF_RECORD_LOST || type == PERF_RECORD_LOST_SAMPLES) && loss_take(replay, record))
		return;
	pipeline_feed(&replay->pipeline, record);
}

static int replay_stream(struct replay *replay, struct error *error)
{
	struct source *source = perfdata_source(replay->data);
	const struct perfdata_info *info = replay->info;
	struct output *output = replay->pipeline.output;
	const struct error *damage;
	struct source_record record;

	session_write(replay);
	for (uint64_t count = 0; source->next(source, &record); count++) {
		if ((replay->event_count < info->event_count ||
		     replay->build_id_count < info->build_id_count) &&
		    replay_catch_up(replay) < 0)
			return error_no_memory(error);
		replay_take(replay, &record);
		if (count % PROGRESS_RECORDS)
			continue;
		if (output_error(output))
			break;
		if (replay->pipeline.stacks)
			stacks_tick(replay->pipeline.stacks);
		replay_report(replay);
	}
	recorded_trace_finish(replay->aux);
	if (replay->lost_in_all > replay->lost_in_rings)
		pipeline_lost(&replay->pipeline,
			      &(struct loss){ .where = LOSS_KERNEL,
					      .count = replay->lost_in_all - replay->lost_in_rings,
					      .cpu = -1 });
	damage = perfdata_damage(replay->data);
	output_totals(output)->unknown_records += info->unknown_records;
	output_finish(output, damage ? "error" : "eof");
	if (output_totals(output)->lost)
		replay_notice(replay,
			      "%" PRIu64
			      " samples are missing from the recording; its \"lost\" lines say where",
			      output_totals(output)->lost);
	if (info->trailing_bytes)
		replay_notice(replay,
			      "the recording is whole; the last %" PRIu64
			      " bytes of the file are no part of it, and were not read",
			      info->trailing_bytes);
	if (output_flush(output) < 0)
		return error_set(error, ERROR_SYSTEM, "cannot write the stream: %s",
				 strerror(-output_error(output)));
	return damage ? error_set(error, damage->code, "%s: %s", replay->options->name, damage->message) : 0;
}

static int events_check(const struct replay *replay, struct error *error)
{
	const struct perfdata_info *info = replay->info;
	bool any = !replay->options->glob_count || !info->event_count;

	for (size_t i = 0; i < info->event_count; i++) {
		const struct traced_event *event = info->events[i];

		any |= replay->wanted[i];
		if (replay->wanted[i] && event->attr.type == PERF_TYPE_TRACEPOINT && !event->plan &&
		    (event->attr.sample_type & PERF_SAMPLE_RAW))
			replay_notice(
				replay,
				"the recording has no usable format for %s, so its samples have \"raw\" instead of \"fields\"",
				event->name);
		if (replay->wanted[i] && !event->attr.sample_period &&
		    (event->attr.sample_type & PERF_SAMPLE_READ))
			replay_notice(
				replay,
				"%s has no samples of its own; its counts are under \"read\" in those of its group's leader",
				event->name);
	}
	if (any)
		return 0;
	return error_set(error, ERROR_NO_EVENT, "%s: no event matches \"%s\"; its first is \"%s\"",
			 replay->options->name, replay->options->globs[0], info->events[0]->name);
}

/* Reads the recording once beforehand, so that the stack resolver knows all mapped files before the first
 * sample. A pipe cannot be read twice. Damage is ignored here, because the replay itself reports it. */
static void mappings_foresee(const struct replay *replay, int input_fd)
{
	struct source_record each;
	struct perfdata *data;
	struct source *source;
	struct record record;
	struct error ignored;

	if (!replay->pipeline.stacks || !replay->info->build_id_count || !replay->written ||
	    !replay->info->size || perfdata_open(input_fd, NULL, NULL, &data, &ignored) < 0)
		return;
	for (source = perfdata_source(data); source->next(source, &each);)
		if (each.header->type == PERF_RECORD_MMAP2 && each.event &&
		    record_decode(each.event, each.header, &record) == 0)
			stacks_foresee(replay->pipeline.stacks, &record);
	perfdata_free(data);
}

static int replay_prepare(struct replay *replay, int input_fd, int output_fd, struct error *error)
{
	struct pipeline *pipeline = &replay->pipeline;
	struct error cause;
	struct stat status;

	if (durable_attach(-1, durable_file_size(tasks_durable_size() + cgroups_durable_size()),
			   &replay->durable) < 0 ||
	    pipeline_init(pipeline, &(struct pipeline_setup){ output_new_file(output_fd), replay->durable,
							      TASKS_RECORDED, SHOW }) < 0)
		return error_no_memory(error);
	if (perfdata_open(input_fd, replay_on_wait, replay, &replay->data, &cause) < 0)
		return error_set(error, cause.code, "%s: %s", replay->options->name, cause.message);
	replay->info = perfdata_info(replay->data);
	if (!fstat(input_fd, &status) && !S_ISFIFO(status.st_mode) && !S_ISSOCK(status.st_mode))
		replay->written = timespec_ns(status.st_mtim);
	encoder_set_arch(pipeline->encoder, replay->info->arch);
	if (replay->info->has_wall_offset)
		encoder_set_wall_offset(pipeline->encoder, replay->info->wall_offset);
	replay->aux = recorded_trace_new(pipeline, replay->info, &replay->wanted);
	if (!replay->aux || replay_catch_up(replay) < 0)
		return error_no_memory(error);
	mappings_foresee(replay, input_fd);
	return events_check(replay, error);
}

int replay_run(int input_fd, int output_fd, const struct replay_options *options, struct error *error)
{
	struct replay replay = {
		.options = options,
		.pipeline = { .records = options->records, .global_tids = true },
	};
	int result = replay_prepare(&replay, input_fd, output_fd, error);

	if (!result)
		result = replay_stream(&replay, error);
	recorded_trace_free(replay.aux);
	pipeline_release(&replay.pipeline);
	durable_free(replay.durable);
	perfdata_free(replay.data);
	free(replay.wanted);
	return result;
}
