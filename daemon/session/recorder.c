#include "session/recorder.h"

#include "proto/member.h"
#include "proto/rpc.h"
#include "session/aux_capture.h"
#include "session/describe.h"
#include "session/loss_log.h"
#include "session/snapshots.h"
#include "source/merge.h"
#include "state/clock.h"
#include "state/durable.h"
#include "state/log.h"
#include "stream/encode.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

struct reading {
	struct engine *engine;
	const struct pending_trigger *trigger; /* or NULL */
	uint64_t from, until, complete_from;
	struct ring_copy {
		struct ring ring;
		struct copies repeats;
	} * copies; /* one place per ring of the capture */
	struct merge *merge;
	struct aux_snapshot *aux; /* or NULL */
};

static void reading_release(struct reading *reading)
{
	merge_free(reading->merge);
	if (reading->aux)
		aux_snapshot_free(reading->aux);
	for (size_t i = 0; reading->copies && i < capture_ring_count(reading->engine->capture); i++)
		ring_unmap(&reading->copies[i].ring);
	free(reading->copies);
}

/* The time of a copy's oldest sample, or `otherwise`. */
static uint64_t copy_begins(const struct bindings *bindings, const struct ring *copy, uint64_t otherwise)
{
	for (uint64_t at = copy->page->data_tail; at < copy->page->data_head;
	     at += ring_header(copy, at)->size) {
		const struct traced_event *event =
			bindings_slot(bindings, ring_word(copy, at + sizeof(uint64_t)))->event;

		if (ring_header(copy, at)->type == PERF_RECORD_SAMPLE && event)
			return ring_word(copy, at + event->sample_time_offset);
	}
	return otherwise;
}

static int reading_copy(struct reading *reading)
{
	const struct capture *capture = reading->engine->capture;
	const struct bindings *bindings = capture_bindings(capture);

	if (reading->engine->aux &&
	    !(reading->aux = aux_capture_snapshot(reading->engine->aux, reading->from, reading->until)))
		return -ENOMEM;
	/* The rings are copied one after another, so only what precedes the first copy is in all of them. */
	reading->until = MIN(reading->until, clock_now());
	reading->complete_from = MAX(reading->engine->state->started, reading->from);
	if (reading->aux)
		reading->complete_from =
			MAX(reading->complete_from, aux_snapshot_complete_from(reading->aux));
	reading->copies = calloc(capture_ring_count(capture) + 1, sizeof(*reading->copies));
	reading->merge = merge_new(bindings);
	if (!reading->copies || !reading->merge)
		return -ENOMEM;
	for (size_t i = 0; i < capture_ring_count(capture); i++) {
		const struct capture_ring *ring = capture_ring_at(capture, i);
		struct ring *copy = &reading->copies[i].ring;
		uint64_t *tail;
		bool wrapped;

		if (ring->kind != RING_RECORDER)
			continue;
		if (ring_copy_overwriting(&ring->ring, copy, &wrapped) < 0)
			return -ENOMEM;
		tail = (uint64_t *)&copy->page->data_tail;
		if (merge_add_ring(reading->merge, copy, ring->cpu, tail, &reading->copies[i].repeats) < 0)
			return -ENOMEM;
		if (wrapped)
			reading->complete_from =
				MAX(reading->complete_from, copy_begins(bindings, copy, reading->until));
	}
	return 0;
}

/* Names and mappings must be known up to the last sample, and so must each gap that has ended by now. */
static void side_band_catch_up(const struct reading *reading)
{
	struct feed *feed = reading->engine->feed;
	uint64_t now = clock_now();

	while (!reading->engine->state->control.ended && feed_horizon(feed) < now)
		if (!engine_pass(reading->engine, 0) && feed_horizon(feed) < now)
			usleep(FEED_SLACK / 4000);
}

static int header_write(const struct reading *reading, int fd)
{
	struct json_object *header = describe_header(reading->engine, "snapshot");
	char *line;
	int result;

	member_set_unsigned(header, "complete_from", reading->complete_from);
	if (reading->trigger) {
		uint64_t wall = reading->trigger->ts + (uint64_t)clock_offset(CLOCK_REALTIME);

		member_set_string(header, "trigger", reading->trigger->name);
		member_set_unsigned(header, "ts", reading->trigger->ts);
		member_set_string(header, "time", describe_time(wall).text);
	}
	line = rpc_line(header);
	result = !line ? -ENOMEM : dprintf(fd, "%s", line) < 0 ? -errno : 0;
	free(line);
	json_object_put(header);
	return result;
}

static void branches_write(const struct reading *reading, struct pipeline *pipeline, uint64_t until)
{
	while (reading->aux && !output_error(pipeline->output) &&
	       aux_snapshot_write(reading->aux, pipeline, until))
		if (durable_is_full(reading->engine->durable))
			feed_commit(reading->engine->feed);
}

static void samples_write(struct reading *reading, struct pipeline *pipeline, uint64_t until)
{
	const struct merge_place *place = merge_place(reading->merge);
	struct source *source = merge_source(reading->merge);
	struct engine *engine = reading->engine;
	struct source_record record;

	merge_set_limit(reading->merge, MIN(until, reading->until));
	while (!output_error(pipeline->output) && source->next(source, &record)) {
		if (record.time < reading->from || record.header->type >= MERGE_RECORD_CHECK ||
		    (feed_expects_copies(engine->feed) &&
		     copies_is_repeat(place->owner, NULL, pipeline->tasks, &record, place->root)))
			continue;
		branches_write(reading, pipeline, record.time);
		pipeline_feed(pipeline, &record);
		/* Looking up a task may have added it to the table. */
		if (durable_is_full(engine->durable))
			feed_commit(engine->feed);
	}
}

static void stream_write(struct reading *reading, struct pipeline *pipeline)
{
	const struct engine_control *control = &reading->engine->state->control;
	const struct loss_log *log = reading->engine->pipeline.losses;

	merge_begin(reading->merge, reading->until, 0);
	for (size_t i = 0; i < loss_log_count(log); i++) {
		struct loss loss = loss_log_at(log, i);

		if ((!loss_lasts(&loss) && MAX(loss.ts, loss.until) < reading->complete_from) ||
		    loss.ts > reading->until)
			continue;
		samples_write(reading, pipeline, loss.ts ? loss.ts : loss.until);
		output_lost(pipeline->output, &loss);
	}
	samples_write(reading, pipeline, UINT64_MAX);
	branches_write(reading, pipeline, UINT64_MAX);
	if (control->gap_where != LOSS_NONE && control->gap_from < reading->until)
		output_lost(pipeline->output, &(struct loss){ control->gap_where, LOST_UNKNOWN, -1,
							      control->gap_from, reading->until });
	output_finish(pipeline->output, "eof");
}

static int reading_write(struct reading *reading, int fd)
{
	struct pipeline pipeline = reading->engine->pipeline;
	int result = reading_copy(reading);

	pipeline.output = output_new_file(fd);
	pipeline.analysis = NULL;
	pipeline.losses = NULL;
	pipeline.quiet = false;
	if (result == 0) {
		side_band_catch_up(reading);
		reading->complete_from =
			MAX(reading->complete_from, loss_log_forgotten(reading->engine->pipeline.losses));
		result = pipeline.output ? header_write(reading, fd) : -ENOMEM;
	}
	if (result == 0) {
		stream_write(reading, &pipeline);
		result = output_flush(pipeline.output);
	}
	feed_commit(reading->engine->feed);
	output_free(pipeline.output);
	reading_release(reading);
	return result;
}

int recorder_snapshot(struct engine *engine, struct error *error)
{
	int fd = memfd_create("snapshot", MFD_CLOEXEC);
	int result = fd < 0 ? -errno : reading_write(&(struct reading){ engine, .until = UINT64_MAX }, fd);

	if (result == 0)
		return fd;
	if (fd >= 0)
		close(fd);
	return error_set(error, ERROR_SYSTEM, "cannot take the snapshot: %s", strerror(-result));
}

static int trigger_write(void *context, int fd)
{
	return reading_write(context, fd);
}

void recorder_serve_trigger(struct engine *engine)
{
	struct pending_trigger trigger = engine->state->control.triggers[0];
	struct reading reading = { engine, &trigger, trigger.from, trigger.until };
	struct engine_control *control;
	struct snapshot_id id;
	uint64_t bytes = 0;
	struct json *json;
	int result = snapshots_add(engine->host->state_fd, engine->state->id, trigger.noted, trigger_write,
				   &reading, &id, &bytes);

	json = output_begin(engine->pipeline.output, "snapshot");
	encode_time(engine->pipeline.encoder, json, trigger.ts);
	json_literal(json, ",\"trigger\":");
	json_string(json, trigger.name, strlen(trigger.name));
	if (result == 0) {
		json_literal(json, ",\"snapshot\":");
		json_string(json, id.text, strlen(id.text));
		json_literal(json, ",\"bytes\":");
		json_bare(json, bytes);
		json_literal(json, ",\"complete_from\":");
		json_bare(json, reading.complete_from);
	} else {
		const char *cause = result == -EFBIG ? "it is larger than all snapshots together may be"
						     : strerror(-result);

		log_session(LOG_ERR, engine->spec->name, "cannot store the snapshot of trigger %s: %s",
			    trigger.name, cause);
		json_literal(json, ",\"error\":");
		json_string(json, cause, strlen(cause));
	}
	output_end(engine->pipeline.output, NULL);
	control = engine_change(engine);
	memmove(control->triggers, control->triggers + 1, --control->trigger_count * sizeof(trigger));
	feed_commit(engine->feed);
}
