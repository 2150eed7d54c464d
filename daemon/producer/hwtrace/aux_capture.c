/* Reading a hardware trace: as it comes, or as a snapshot. */
#include "producer/hwtrace/aux_capture_internal.h"

#include "base/clock.h"
#include "decode/record.h"
#include "producer/hwtrace/switch_log.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

/* What is taken from one area in one call, where each byte becomes two of a line at once. */
#define RAW_TRACE_MAX (256U << 10)

struct aux_snapshot {
	struct aux_setup setup;
	struct aux_sink *sink;
	struct switch_log *running;
	struct perf_clock clock;
	char trace[32];
	struct aux_buffer *buffers;
	size_t count, added;
	uint64_t complete_from;
};

uint64_t aux_capture_time_of(const void *clock, uint64_t tsc)
{
	return perf_clock_to_monotonic(clock, tsc_to_time(&((const struct perf_clock *)clock)->scale, tsc));
}

/* A sample begins with its event's id, and any other record ends with it. */
static const struct traced_event *event_of(const struct aux_capture *aux,
					   const struct perf_event_header *header)
{
	const uint64_t *words = (const uint64_t *)header;
	const size_t count = header->size / sizeof(uint64_t);

	if (header->type == PERF_RECORD_SWITCH || header->type == PERF_RECORD_SWITCH_CPU_WIDE || count < 2)
		return aux->setup.event;
	for (size_t i = 0; i < aux->event_count; i++)
		if (aux->events[i].event != AUX_SWITCH_EVENT &&
		    aux->events[i].id == words[header->type == PERF_RECORD_SAMPLE ? 1 : count - 1])
			return aux->plan.events[aux->events[i].event];
	return header->type == PERF_RECORD_SAMPLE ? NULL : aux->setup.event;
}

/* Moves the record into the ring's scratch space, with its time on the session's clock. */
static void convert(const struct aux_capture *aux, struct aux_ring *ring, struct source_record *record)
{
	const size_t size = record->header->size;
	const struct traced_event *event = event_of(aux, record->header);
	size_t offset = 0;

	if (event)
		offset = record->header->type == PERF_RECORD_SAMPLE ? event->sample_time_offset
								    : size - event->record_time_offset;
	record->header = memmove(ring->scratch, record->header, size);
	record->event = event;
	if (offset && offset < size) {
		uint64_t *time = &ring->scratch[offset / sizeof(uint64_t)];

		record->time = *time = perf_clock_to_monotonic(&aux->clock, *time);
	}
}

static void report(struct pipeline *pipeline, enum loss_kind where, int cpu, uint64_t ts, const char *reason)
{
	output_lost(pipeline->output,
		    &(struct loss){
			    .where = where, .count = LOST_UNKNOWN, .cpu = cpu, .ts = ts, .reason = reason });
}

static void cut(struct aux_capture *aux, struct aux_cpu *cpu, struct pipeline *pipeline, uint64_t offset,
		uint64_t ts)
{
	cpu->stopped = true;
	if (cpu->last_cut == offset + 1)
		return;
	cpu->last_cut = offset + 1;
	aux->sink->cut(aux->sink, (struct aux_origin){ cpu->ring->cpu, -1 }, cpu->base + offset);
	report(pipeline, LOSS_KERNEL, cpu->ring->cpu, ts, AUX_SINK_TRUNCATED);
}

/* Returns false for a sample, and for what cannot be read. */
static bool note_record(struct aux_capture *aux, struct aux_ring *ring, struct source_record *source,
			struct record *record)
{
	convert(aux, ring, source);
	if (record_decode(source->event, source->header, record) < 0)
		return false;
	record->cpu = source->cpu;
	switch_log_record(aux->running, record);
	return true;
}

static void take_record(struct aux_capture *aux, struct aux_cpu *cpu, struct pipeline *pipeline,
			struct source_record *source)
{
	struct record record;

	if (!note_record(aux, cpu->ring, source, &record)) {
		pipeline_feed(pipeline, source);
	} else if (record.type == PERF_RECORD_LOST) {
		/* One of them may have said that the trace stopped. */
		cpu->stopped = true;
		report(pipeline, LOSS_KERNEL, record.cpu, record.time, "the ring beside the trace was full");
	} else if (record.type != PERF_RECORD_SWITCH && record.type != PERF_RECORD_SWITCH_CPU_WIDE) {
		pipeline_feed(pipeline, source);
		if (record.type == PERF_RECORD_AUX &&
		    record.aux.flags & (PERF_AUX_FLAG_TRUNCATED | PERF_AUX_FLAG_PARTIAL))
			cut(aux, cpu, pipeline, record.aux.offset + record.aux.size, record.time);
	}
}

/* Trace stays in its area while the decoder is behind, so that memory is bounded and the kernel tells the
 * loss. */
static uint64_t room_for(const struct aux_capture *aux, const struct aux_ring *ring)
{
	if (aux->sink->backlog(aux->sink, &(struct aux_origin){ ring->cpu, -1 }) >= ring->area_size)
		return 0;
	return aux_sink_decodes(aux->trace) ? ring->area_size : RAW_TRACE_MAX;
}

/* Returns whether trace was left in the area. */
static bool read_cpu(struct aux_capture *aux, struct aux_cpu *cpu, struct pipeline *pipeline)
{
	struct aux_ring *ring = cpu->ring;
	const uint64_t room = room_for(aux, ring), start = ring->area_tail;
	struct source_record record;
	bool drained;

	if (!cpu->was_read)
		aux->sink->cut(aux->sink, (struct aux_origin){ ring->cpu, -1 }, cpu->base + start);
	cpu->was_read = true;
	aux_ring_begin(ring, room);
	while (ring->source.next(&ring->source, &record)) {
		if (record.header->type != AUX_RING_DATA)
			take_record(aux, cpu, pipeline, &record);
		else
			aux->sink->add(aux->sink, pipeline,
				       &(struct aux_buffer){ { ring->cpu, -1 },
							     PT_BUFFER_EXACT,
							     cpu->base + ring->offset,
							     aux->clock.tsc,
							     record.payload });
	}
	if (ring->was_full)
		cut(aux, cpu, pipeline, ring->full_at, 0);
	drained = ring->area_tail - start < room;
	if (cpu->stopped && drained) {
		cpu->stopped = false;
		aux->restarted = true;
		pthread_mutex_lock(&aux->lock);
		if (aux->enabled)
			aux_capture_control(aux, ring->cpu, true);
		pthread_mutex_unlock(&aux->lock);
	}
	return !drained;
}

bool aux_capture_take_restart(struct aux_capture *aux)
{
	bool restarted = aux->restarted;

	aux->restarted = false;
	return restarted;
}

static void read_clock(struct aux_capture *aux)
{
	if (aux->cpu_count && aux_sink_decodes(aux->trace))
		perf_clock_read(&aux->clock, aux->cpus[0].ring->ring.page);
}

/* A recorder leaves the trace alone, but has to remember who ran when. */
static void read_switches(struct aux_capture *aux)
{
	struct source_record source;
	struct record record;

	read_clock(aux);
	for (size_t i = 0; i < aux->cpu_count; i++) {
		struct aux_ring *ring = aux->cpus[i].ring;

		aux_ring_begin(ring, 0);
		while (ring->source.next(&ring->source, &source))
			note_record(aux, ring, &source, &record);
	}
}

bool aux_capture_drain(struct aux_capture *aux, struct pipeline *pipeline, uint64_t until)
{
	bool left = false;

	if (!aux->sink) {
		read_switches(aux);
		return false;
	}
	if (aux->was_adopted)
		report(pipeline, LOSS_RESTART, -1, 0, "trace that was not decoded yet is gone");
	aux->was_adopted = false;
	read_clock(aux);
	for (size_t i = 0; i < aux->cpu_count; i++)
		left |= read_cpu(aux, &aux->cpus[i], pipeline);
	/* The end must not be announced while an area still holds trace. */
	if (left && until == UINT64_MAX) {
		aux->sink->write(aux->sink, pipeline, clock_now());
		return true;
	}
	return aux->sink->write(aux->sink, pipeline, until) || (left && !aux_sink_decodes(aux->trace));
}

/* The trace stops on one CPU at a time, and only for the copy. */
static bool copy_areas(struct aux_capture *aux, struct aux_snapshot *snapshot)
{
	for (; snapshot->count < aux->cpu_count; snapshot->count++) {
		const struct aux_ring *ring = aux->cpus[snapshot->count].ring;
		unsigned char *copy = malloc(ring->area_size);
		size_t size;

		if (!copy)
			return false;
		pthread_mutex_lock(&aux->lock);
		aux_capture_control(aux, ring->cpu, false);
		size = aux_ring_copy(ring, copy);
		aux->restarted = true;
		aux_capture_control(aux, ring->cpu, aux->enabled);
		pthread_mutex_unlock(&aux->lock);
		snapshot->buffers[snapshot->count] = (struct aux_buffer){
			{ ring->cpu, -1 }, PT_BUFFER_EXACT, 0, aux->clock.tsc, { copy, size }
		};
	}
	return true;
}

/* An area that is full has overwritten its beginning. */
static uint64_t complete_from(const struct aux_capture *aux, const struct aux_snapshot *snapshot)
{
	const struct aux_sink *sink = snapshot->sink;
	uint64_t latest = aux->adopted;

	if (!sink->begins)
		return 0;
	for (size_t i = 0; i < snapshot->count; i++)
		if (snapshot->buffers[i].data.size == aux->cpus[i].ring->area_size)
			latest = MAX(latest, sink->begins(sink, &snapshot->buffers[i]));
	return latest;
}

struct aux_snapshot *aux_capture_snapshot(struct aux_capture *aux, uint64_t from, uint64_t until)
{
	struct aux_snapshot *snapshot = calloc(1, sizeof(*snapshot));
	struct aux_setup setup = aux->setup;

	if (!snapshot)
		return NULL;
	snapshot->buffers = calloc(aux->cpu_count + 1, sizeof(*snapshot->buffers));
	if (snapshot->buffers && copy_areas(aux, snapshot)) {
		read_switches(aux);
		snapshot->clock = aux->clock;
		setup.clock = &snapshot->clock;
		/* Older trace would be taken for that of the first thread that this worker saw. */
		setup.from = MAX(from, aux->adopted);
		setup.until = until;
		setup.trace = memcpy(snapshot->trace, aux->trace, sizeof(snapshot->trace));
		setup.running = snapshot->running = switch_log_copy(aux->running);
	}
	snapshot->setup = setup;
	if (snapshot->running)
		snapshot->sink = aux_sink_new(&setup);
	if (!snapshot->sink) {
		aux_snapshot_free(snapshot);
		return NULL;
	}
	snapshot->complete_from = complete_from(aux, snapshot);
	return snapshot;
}

uint64_t aux_snapshot_complete_from(const struct aux_snapshot *snapshot)
{
	return snapshot->complete_from;
}

bool aux_snapshot_write(struct aux_snapshot *snapshot, struct pipeline *pipeline, uint64_t until)
{
	for (; snapshot->added < snapshot->count; snapshot->added++)
		snapshot->sink->add(snapshot->sink, pipeline, &snapshot->buffers[snapshot->added]);
	return snapshot->sink->write(snapshot->sink, pipeline, until);
}

int aux_snapshot_rewind(struct aux_snapshot *snapshot, uint64_t from)
{
	snapshot->sink->free(snapshot->sink);
	snapshot->setup.from = MAX(snapshot->setup.from, from);
	snapshot->sink = aux_sink_new(&snapshot->setup);
	snapshot->added = 0;
	return snapshot->sink ? 0 : -ENOMEM;
}

void aux_snapshot_free(struct aux_snapshot *snapshot)
{
	if (!snapshot)
		return;
	for (size_t i = 0; i < snapshot->count; i++)
		free((void *)snapshot->buffers[i].data.data);
	if (snapshot->sink)
		snapshot->sink->free(snapshot->sink);
	switch_log_free(snapshot->running);
	free(snapshot->buffers);
	free(snapshot);
}
