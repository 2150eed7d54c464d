#include "session/recorder.h"

#include "base/clock.h"
#include "base/log.h"
#include "durable/durable.h"
#include "proto/rpc.h"
#include "proto/util/json_get.h"
#include "session/snapshot_store.h"
#include "session/status_json.h"
#include "source/ring/merge.h"
#include "stream/encode/encode.h"
#include "stream/loss_log.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#define PIECE_BYTES (UINT64_C(1) << 20)
#define SHORTENINGS_MAX 16

struct reading {
	struct tracer *tracer;
	const struct pending_trigger *trigger; /* or NULL */
	uint64_t from, until, complete_from;

	/* Copies, because the session goes on between two pieces. */
	struct ring_copy {
		struct ring ring;
		int cpu;
		struct duplicates repeats;
	} * rings;
	size_t ring_count;
	struct id_table ids;
	struct producer_snapshot *buffers[PRODUCERS_MAX]; /* of the producers that have their own */
	size_t buffer_count;
	struct loss_log *losses;
	struct loss open_gap; /* its `where` is LOSS_NONE if there was none */

	/* How far it has got. */
	struct merge *merge;
	struct pipeline pipeline;
	struct source_record record; /* taken from the merge, and not written yet if `has_record` */
	bool has_record, done;
	uint64_t records; /* taken so far */
	size_t next_loss;
	int fd;
	uint64_t piece_end; /* in bytes of the output */
};

static void reading_release_copies(struct reading *reading)
{
	merge_free(reading->merge);
	for (size_t i = 0; i < reading->buffer_count; i++)
		reading->buffers[i]->free(reading->buffers[i]);
	reading->buffer_count = 0;
	while (reading->ring_count)
		ring_unmap(&reading->rings[--reading->ring_count].ring);
	reading->merge = NULL;
}

void recorder_close(struct reading *reading)
{
	if (!reading)
		return;
	reading_release_copies(reading);
	free(reading->rings);
	id_table_release(&reading->ids);
	free(reading->losses);
	pipeline_release(&reading->pipeline);
	if (reading->fd >= 0)
		close(reading->fd);
	free(reading);
}

/* The time of a copy's oldest sample, or `otherwise`. */
static uint64_t copy_begins(const struct id_table *ids, const struct ring *copy, uint64_t otherwise)
{
	for (uint64_t at = copy->page->data_tail; at < copy->page->data_head;
	     at += ring_header(copy, at)->size) {
		const struct traced_event *event =
			id_table_slot(ids, ring_word(copy, at + sizeof(uint64_t)))->event;

		if (ring_header(copy, at)->type == PERF_RECORD_SAMPLE && event)
			return ring_word(copy, at + event->sample_time_offset);
	}
	return otherwise;
}

static int reading_copy(struct reading *reading)
{
	const struct capture *capture = reading->tracer->capture;

	reading->complete_from = MAX(reading->tracer->state->started, reading->from);
	PRODUCERS_FOR_EACH(producer, &reading->tracer->producers) {
		struct producer_snapshot *copy;

		if (!producer->ops->snapshot)
			continue;
		copy = producer->ops->snapshot(producer, reading->from, reading->until);
		if (!copy)
			return -ENOMEM;
		reading->buffers[reading->buffer_count++] = copy;
		reading->complete_from = MAX(reading->complete_from, copy->complete_from);
	}
	/* The rings are copied one after another, so only what precedes the first copy is in all of them. */
	reading->until = MIN(reading->until, clock_now());
	reading->rings = calloc(capture_ring_count(capture) + 1, sizeof(*reading->rings));
	if (!reading->rings || id_table_copy(&reading->ids, capture_ids(capture)) < 0)
		return -ENOMEM;
	for (size_t i = 0; i < capture_ring_count(capture); i++) {
		const struct capture_ring *ring = capture_ring_at(capture, i);
		struct ring_copy *copy = &reading->rings[reading->ring_count];
		bool wrapped;

		if (ring->kind != RING_RECORDER)
			continue;
		if (ring_copy_overwriting(&ring->ring, &copy->ring, &wrapped) < 0)
			return -ENOMEM;
		copy->cpu = ring->cpu;
		reading->ring_count++;
		if (wrapped)
			reading->complete_from = MAX(reading->complete_from,
						     copy_begins(&reading->ids, &copy->ring, reading->until));
	}
	return 0;
}

/* Runs passes up to the present, so that the names, mappings and gaps that the samples need are known. */
static void side_band_catch_up(const struct reading *reading)
{
	struct drain *drain = reading->tracer->drain;
	uint64_t now = clock_now();

	while (!reading->tracer->state->control.ended && drain_horizon(drain) < now)
		if (!tracer_pass(reading->tracer, 0) && drain_horizon(drain) < now)
			usleep(DRAIN_SLACK / 4000);
}

static int reading_copy_losses(struct reading *reading)
{
	const struct tracer_control *control = &reading->tracer->state->control;

	reading->losses = loss_log_copy(reading->tracer->pipeline.losses);
	if (!reading->losses)
		return -ENOMEM;
	reading->complete_from = MAX(reading->complete_from, loss_log_forgotten(reading->losses));
	if (control->gap_from < reading->until)
		reading->open_gap = (struct loss){ control->gap_where, LOST_UNKNOWN, -1, control->gap_from,
						   reading->until };
	return 0;
}

/* Goes to the start of the copies. */
static int reading_rewind(struct reading *reading)
{
	merge_free(reading->merge);
	pipeline_release(&reading->pipeline);
	reading->merge = merge_new(&reading->ids);
	if (pipeline_init_snapshot(&reading->pipeline, &reading->tracer->pipeline, reading->fd) < 0 ||
	    !reading->merge)
		return -ENOMEM;
	for (struct ring_copy *copy = reading->rings; copy < reading->rings + reading->ring_count; copy++) {
		uint64_t *tail = (uint64_t *)&copy->ring.page->data_tail;

		copy->repeats = (struct duplicates){ 0 };
		if (merge_add_ring(reading->merge, &copy->ring, copy->cpu, tail, &copy->repeats) < 0)
			return -ENOMEM;
	}
	merge_begin(reading->merge, reading->until, 0);
	reading->has_record = reading->done = false;
	reading->records = reading->next_loss = reading->piece_end = 0;
	return 0;
}

static int reading_open(struct tracer *tracer, const struct pending_trigger *trigger,
			struct reading **reading)
{
	struct reading *self = calloc(1, sizeof(*self));
	int result;

	if (!self)
		return -ENOMEM;
	*self = (struct reading){ tracer, trigger, trigger ? trigger->from : 0,
				  trigger ? trigger->until : UINT64_MAX };
	self->fd = memfd_create("snapshot", MFD_CLOEXEC);
	result = self->fd < 0 ? -errno : reading_copy(self);
	if (result == 0) {
		side_band_catch_up(self);
		result = reading_copy_losses(self);
	}
	if (result == 0)
		result = reading_rewind(self);
	if (result == 0)
		*reading = self;
	else
		recorder_close(self);
	return result;
}

static int header_write(const struct reading *reading)
{
	struct json_object *header = describe_header(reading->tracer, "snapshot");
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
	result = !line ? -ENOMEM : dprintf(reading->fd, "%s", line) < 0 ? -errno : 0;
	free(line);
	json_object_put(header);
	return result;
}

static bool piece_has_room(struct reading *reading)
{
	/* Looking up a task may have added it to the table. */
	if (durable_is_full(reading->tracer->durable))
		drain_commit(reading->tracer->drain);
	return output_size(reading->pipeline.output) < reading->piece_end;
}

/* Takes the next record that belongs to the snapshot, if there is one up to the merge's limit. */
static bool record_take(struct reading *reading)
{
	struct source *source = merge_source(reading->merge);

	while (source->next(source, &reading->record)) {
		if (reading->record.time >= reading->from &&
		    reading->record.header->type < MERGE_RECORD_CHECK) {
			reading->records++;
			return true;
		}
	}
	return false;
}

/* This and the next two return false where the piece became full first. */
static bool buffers_write(struct reading *reading, uint64_t until)
{
	for (size_t i = 0; i < reading->buffer_count; i++)
		while (reading->buffers[i]->write(reading->buffers[i], &reading->pipeline, until))
			if (!piece_has_room(reading))
				return false;
	return true;
}

static bool samples_write(struct reading *reading, uint64_t until)
{
	const struct merge_place *place = merge_place(reading->merge);

	merge_set_limit(reading->merge, MIN(until, reading->until));
	while (piece_has_room(reading)) {
		if (!reading->has_record && !(reading->has_record = record_take(reading)))
			return true;
		if (!buffers_write(reading, reading->record.time))
			return false;
		if (!drain_expects_copies(reading->tracer->drain) ||
		    !duplicates_is_repeat(place->owner, NULL, reading->pipeline.tasks, &reading->record,
					  place->root))
			pipeline_feed(&reading->pipeline, &reading->record);
		reading->has_record = false;
	}
	return false;
}

static bool stream_write(struct reading *reading)
{
	struct output *output = reading->pipeline.output;

	for (; reading->next_loss < loss_log_count(reading->losses); reading->next_loss++) {
		struct loss loss = loss_log_at(reading->losses, reading->next_loss);

		if ((!loss_lasts(&loss) && MAX(loss.ts, loss.until) < reading->complete_from) ||
		    loss.ts > reading->until)
			continue;
		if (!samples_write(reading, loss.ts ? loss.ts : loss.until))
			return false;
		output_lost(output, &loss);
	}
	if (!samples_write(reading, UINT64_MAX) || !buffers_write(reading, UINT64_MAX))
		return false;
	if (reading->open_gap.where != LOSS_NONE)
		output_lost(output, &reading->open_gap);
	output_finish(output, "eof");
	return true;
}

/* The file is emptied, not overwritten: a socket may still refer to the pages of the last piece. */
static int piece_write(struct reading *reading)
{
	int result = ftruncate(reading->fd, 0) < 0 || lseek(reading->fd, 0, SEEK_SET) < 0 ? -errno : 0;

	if (result == 0 && !reading->piece_end)
		result = header_write(reading);
	if (result < 0)
		return result;
	reading->piece_end = output_size(reading->pipeline.output) + PIECE_BYTES;
	reading->done = stream_write(reading);
	drain_commit(reading->tracer->drain);
	return output_flush(reading->pipeline.output);
}

int recorder_next(struct tracer *tracer, struct reading **reading, int *fd, bool *last, struct error *error)
{
	int result;

	if (!*reading && !tracer->capture)
		return error_set(error, ERROR_STATE, "session \"%s\" was stopped", tracer->spec->name);
	result = *reading ? 0 : reading_open(tracer, NULL, reading);
	if (result == 0) {
		result = piece_write(*reading);
		*fd = (*reading)->fd;
		*last = (*reading)->done;
	}
	/* Unmapping the copies is slow, so do it on this thread, and not in `recorder_close` on the event
	 * loop. */
	if (*last)
		reading_release_copies(*reading);
	return result < 0 ? error_set(error, ERROR_SYSTEM, "cannot take the snapshot: %s", strerror(-result))
			  : 0;
}

/* The snapshot was too large: only the fraction `share` of it could be stored. Leaves out the oldest records,
 * so that the rest may fit, and rewinds. */
static int reading_shorten(struct reading *reading, double share)
{
	uint64_t kept = (uint64_t)((double)reading->records * share * 0.9), from = reading->from + 1, total;
	bool own_buffers = reading->tracer->producers.own_buffers;

	if (share == 0 || (!kept && !own_buffers))
		return -ENOSPC;
	merge_set_limit(reading->merge, reading->until);
	while (record_take(reading))
		continue;
	total = reading->records;
	if (reading_rewind(reading) < 0)
		return -ENOMEM;
	/* How many lines a producer's buffers give is unknown until they are decoded, so halve the time
	 * instead. */
	if (own_buffers)
		from = MAX(from, reading->complete_from / 2 + reading->until / 2);
	else
		while (record_take(reading) && reading->records <= total - kept)
			from = MAX(from, reading->record.time + 1);
	reading->from = from;
	reading->complete_from = MAX(reading->complete_from, from);
	for (size_t i = 0; i < reading->buffer_count; i++)
		if (reading->buffers[i]->rewind(reading->buffers[i], from) < 0)
			return -ENOMEM;
	return reading_rewind(reading);
}

static int reading_store(struct reading *reading, struct snapshot_draft *draft, struct snapshot_id *id)
{
	struct tracer *tracer = reading->tracer;
	int result = snapshot_store_begin(tracer->host->state_fd, draft);

	if (result < 0)
		return result;
	while (result == 0 && !reading->done) {
		result = piece_write(reading);
		if (result == 0)
			result = snapshot_store_append(draft, reading->fd,
						       (uint64_t)lseek(reading->fd, 0, SEEK_END));
		/* The rings that triggers and metrics read must not overflow meanwhile. */
		if (!tracer->state->control.ending[0])
			tracer_pass(tracer, 0);
	}
	if (result == 0)
		return snapshot_store_commit(draft, tracer->state->id, reading->trigger->noted, id);
	snapshot_store_discard(draft);
	return result;
}

/* A snapshot that is too large keeps its end, where the trigger fired. */
static int reading_store_what_fits(struct reading *reading, struct snapshot_draft *draft,
				   struct snapshot_id *id)
{
	int result = reading_store(reading, draft, id);

	for (int i = 0; i < SHORTENINGS_MAX && result == -ENOSPC && draft->room < draft->bytes; i++) {
		result = reading_shorten(reading, (double)draft->room / (double)draft->bytes);
		if (result < 0)
			break;
		result = reading_store(reading, draft, id);
	}
	return result;
}

void recorder_serve_trigger(struct tracer *tracer)
{
	struct pending_trigger trigger = tracer->state->control.triggers[0];
	struct snapshot_draft draft = { 0 };
	struct reading *reading = NULL;
	struct tracer_control *control;
	struct snapshot_id id = { "" };
	struct json *json;
	int result = reading_open(tracer, &trigger, &reading);

	if (result == 0)
		result = reading_store_what_fits(reading, &draft, &id);
	json = output_begin(tracer->pipeline.output, "snapshot");
	encode_time(tracer->pipeline.encoder, json, trigger.ts);
	json_literal(json, ",\"trigger\":");
	json_string(json, trigger.name, strlen(trigger.name));
	if (result == 0) {
		json_literal(json, ",\"snapshot\":");
		json_string(json, id.text, strlen(id.text));
		json_literal(json, ",\"bytes\":");
		json_bare(json, draft.bytes);
		json_literal(json, ",\"complete_from\":");
		json_bare(json, reading->complete_from);
	} else {
		const char *cause = strerror(-result);

		log_session(LOG_ERR, tracer->spec->name, "cannot store the snapshot of trigger %s: %s",
			    trigger.name, cause);
		json_literal(json, ",\"error\":");
		json_string(json, cause, strlen(cause));
	}
	output_end(tracer->pipeline.output, NULL);
	recorder_close(reading);
	control = tracer_change(tracer);
	memmove(control->triggers, control->triggers + 1, --control->trigger_count * sizeof(trigger));
	drain_commit(tracer->drain);
}

void recorder_keep(struct tracer *tracer)
{
	struct pending_trigger trigger = { "shutdown", clock_now(), 0, UINT64_MAX,
					   clock_read(CLOCK_REALTIME) };
	struct snapshot_draft draft = { 0 };
	struct reading *reading = NULL;
	struct snapshot_id id;
	int result;

	if (tracer->state->origin == ORIGIN_EPHEMERAL)
		return;
	result = reading_open(tracer, &trigger, &reading);
	if (result == 0)
		result = reading_store_what_fits(reading, &draft, &id);
	if (result == 0)
		log_session(LOG_INFO, tracer->spec->name, "the recorder is stored as the snapshot %s",
			    id.text);
	else
		log_session(LOG_ERR, tracer->spec->name, "cannot store the recorder's last snapshot: %s",
			    strerror(-result));
	recorder_close(reading);
}
