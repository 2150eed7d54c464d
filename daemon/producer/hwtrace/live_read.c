/* Reading a hardware trace: as it comes, or as a snapshot. */
#include "producer/hwtrace/live_internal.h"

#include "base/clock.h"
#include "decode/record.h"
#include "producer/hwtrace/switch_log.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

/* The most that one drain takes from an area whose trace is not decoded. It is written at once, in hex. */
#define RAW_TRACE_MAX (256U << 10)

struct hwtrace_snapshot {
	struct producer_snapshot base;
	struct aux_setup setup;
	struct aux_sink *sink;
	struct switch_log *switches;
	struct perf_clock clock;
	char pmu[32];
	struct aux_buffer *buffers;
	size_t count, added;
};

/* A sample begins with its event's id, and any other record ends with it. */
static const struct traced_event *event_of(const struct hwtrace *trace,
					   const struct perf_event_header *header)
{
	const uint64_t *words = (const uint64_t *)header;
	const size_t count = header->size / sizeof(uint64_t);

	if (header->type == PERF_RECORD_SWITCH || header->type == PERF_RECORD_SWITCH_CPU_WIDE || count < 2)
		return trace->setup.event;
	EVENT_TABLE_FOR_EACH(event, &trace->events)
		if (event->tag.event != HWTRACE_SWITCH_EVENT &&
		    event->id == words[header->type == PERF_RECORD_SAMPLE ? 1 : count - 1])
			return trace->plan.events[event->tag.event];
	return header->type == PERF_RECORD_SAMPLE ? NULL : trace->setup.event;
}

/* Moves the record into the ring's scratch space, with its time on the session's clock. */
static void convert(const struct hwtrace *trace, struct aux_ring *ring, struct source_record *record)
{
	const size_t size = record->header->size;
	const struct traced_event *event = event_of(trace, record->header);
	size_t offset = 0;

	if (event)
		offset = record->header->type == PERF_RECORD_SAMPLE ? event->sample_time_offset
								    : size - event->record_time_offset;
	record->header = memmove(ring->scratch, record->header, size);
	record->event = event;
	if (offset && offset < size) {
		uint64_t *time = &ring->scratch[offset / sizeof(uint64_t)];

		record->time = *time = perf_clock_to_monotonic(&trace->clock, *time);
	}
}

/* The kernel stopped the trace at `offset`. Tells the decoder and the stream, once for each offset. */
static void cut(struct hwtrace *trace, struct hwtrace_cpu *cpu, struct pipeline *pipeline, uint64_t offset,
		uint64_t ts)
{
	cpu->stopped = true;
	if (cpu->last_cut == offset + 1)
		return;
	cpu->last_cut = offset + 1;
	trace->sink->cut(trace->sink, (struct aux_origin){ cpu->ring->cpu, -1 }, cpu->base + offset);
	aux_report_loss(pipeline, LOSS_KERNEL, cpu->ring->cpu, ts, AUX_SINK_TRUNCATED);
}

/* Decodes a record and notes it if it is a context switch. False for a sample or a malformed record. */
static bool note_record(struct hwtrace *trace, struct aux_ring *ring, struct source_record *source,
			struct record *record)
{
	convert(trace, ring, source);
	if (record_decode(source->event, source->header, record) < 0)
		return false;
	record->cpu = source->cpu;
	switch_log_record(trace->switches, record);
	return true;
}

static void take_record(struct hwtrace *trace, struct hwtrace_cpu *cpu, struct pipeline *pipeline,
			struct source_record *source)
{
	struct record record;

	if (!note_record(trace, cpu->ring, source, &record)) {
		pipeline_feed(pipeline, source);
	} else if (record.type == PERF_RECORD_LOST) {
		/* A dropped record may have said that the kernel stopped the trace. */
		cpu->stopped = true;
		aux_report_loss(pipeline, LOSS_KERNEL, record.cpu, record.time,
				"the ring beside the trace was full");
	} else if (record.type != PERF_RECORD_SWITCH && record.type != PERF_RECORD_SWITCH_CPU_WIDE) {
		pipeline_feed(pipeline, source);
		if (record.type == PERF_RECORD_AUX &&
		    record.aux.flags & (PERF_AUX_FLAG_TRUNCATED | PERF_AUX_FLAG_PARTIAL))
			cut(trace, cpu, pipeline, record.aux.offset + record.aux.size, record.time);
	}
}

/* Trace stays in its area while the decoder is behind, so that memory is bounded. If the area fills up, the
 * kernel reports the loss. */
static uint64_t room_for(const struct hwtrace *trace, const struct aux_ring *ring)
{
	if (trace->sink->backlog(trace->sink, &(struct aux_origin){ ring->cpu, -1 }) >= ring->area_size)
		return 0;
	return trace->decodes ? ring->area_size : RAW_TRACE_MAX;
}

/* Returns whether trace was left in the area. */
static bool read_cpu(struct hwtrace *trace, struct hwtrace_cpu *cpu, struct pipeline *pipeline)
{
	struct aux_ring *ring = cpu->ring;
	const uint64_t room = room_for(trace, ring), start = ring->area_tail;
	struct aux_buffer buffer = { { ring->cpu, -1 }, PT_BUFFER_EXACT, .reference = trace->clock.tsc };
	struct source_record record;
	bool drained;

	if (!cpu->was_read)
		trace->sink->cut(trace->sink, buffer.origin, cpu->base + start);
	cpu->was_read = true;
	aux_ring_begin(ring, room);
	while (aux_ring_next_record(ring, &record))
		take_record(trace, cpu, pipeline, &record);
	while ((buffer.data = aux_ring_next_trace(ring)).size) {
		buffer.offset = cpu->base + ring->area_tail - buffer.data.size;
		trace->sink->add(trace->sink, pipeline, &buffer);
	}
	if (ring->was_full)
		cut(trace, cpu, pipeline, ring->full_at, 0);
	drained = ring->area_tail - start < room;
	if (cpu->stopped && drained) {
		cpu->stopped = false;
		trace->restarted = true;
		pthread_mutex_lock(&trace->lock);
		if (trace->enabled)
			event_table_switch(&trace->events, 0, ring->cpu, true);
		pthread_mutex_unlock(&trace->lock);
	}
	return !drained;
}

static void read_clock(struct hwtrace *trace)
{
	if (trace->cpu_count && trace->decodes)
		perf_clock_read(&trace->clock, trace->cpus[0].ring->ring.page);
}

/* A recorder leaves the trace alone, but has to remember who ran when. */
static void read_switches(struct hwtrace *trace)
{
	struct source_record source;
	struct record record;

	read_clock(trace);
	for (size_t i = 0; i < trace->cpu_count; i++) {
		struct aux_ring *ring = trace->cpus[i].ring;

		aux_ring_begin(ring, 0);
		while (aux_ring_next_record(ring, &source))
			note_record(trace, ring, &source, &record);
	}
}

bool hwtrace_drain(struct producer *producer, struct pipeline *pipeline, uint64_t until)
{
	struct hwtrace *trace = (struct hwtrace *)producer;
	bool left = false;

	if (!trace->sink) {
		read_switches(trace);
		return false;
	}
	if (trace->restart_unreported)
		aux_report_loss(pipeline, LOSS_RESTART, -1, 0, "trace that was not decoded yet is gone");
	if (trace->members_missed_at)
		pipeline_lost_target(
			pipeline, trace->members_missed_at, 0,
			"a task was forked while the hardware trace's group was being opened, and "
			"may lack the group's other events; start again, or trace its cgroup");
	trace->restart_unreported = false;
	trace->members_missed_at = 0;
	read_clock(trace);
	for (size_t i = 0; i < trace->cpu_count; i++)
		left |= read_cpu(trace, &trace->cpus[i], pipeline);
	/* The end must not be announced while an area still holds trace. */
	if (left && until == UINT64_MAX) {
		trace->sink->write(trace->sink, pipeline, clock_now());
		return true;
	}
	return trace->sink->write(trace->sink, pipeline, until) || (left && !trace->decodes);
}

/* The trace stops on one CPU at a time, and only for the copy. */
static bool copy_areas(struct hwtrace *trace, struct hwtrace_snapshot *snapshot)
{
	snapshot->buffers = calloc(trace->cpu_count + 1, sizeof(*snapshot->buffers));
	if (!snapshot->buffers)
		return false;
	for (; snapshot->count < trace->cpu_count; snapshot->count++) {
		const struct aux_ring *ring = trace->cpus[snapshot->count].ring;
		unsigned char *copy = malloc(ring->area_size);
		size_t size;

		if (!copy)
			return false;
		pthread_mutex_lock(&trace->lock);
		event_table_switch(&trace->events, 0, ring->cpu, false);
		size = aux_ring_copy(ring, copy);
		trace->restarted = true;
		event_table_switch(&trace->events, 0, ring->cpu, trace->enabled);
		pthread_mutex_unlock(&trace->lock);
		snapshot->buffers[snapshot->count] = (struct aux_buffer){
			{ ring->cpu, -1 }, PT_BUFFER_EXACT, 0, trace->clock.tsc, { copy, size }
		};
	}
	return true;
}

/* The time from which the snapshot has every CPU's trace. A full area has overwritten its oldest part. */
static uint64_t complete_from(const struct hwtrace *trace, const struct hwtrace_snapshot *snapshot)
{
	const struct aux_sink *sink = snapshot->sink;
	uint64_t latest = trace->adopted_at;

	if (!sink->begins)
		return 0;
	for (size_t i = 0; i < snapshot->count; i++)
		if (snapshot->buffers[i].data.size == trace->cpus[i].ring->area_size)
			latest = MAX(latest, sink->begins(sink, &snapshot->buffers[i]));
	return latest;
}

static bool snapshot_write(struct producer_snapshot *base, struct pipeline *pipeline, uint64_t until)
{
	struct hwtrace_snapshot *snapshot = (struct hwtrace_snapshot *)base;

	for (; snapshot->added < snapshot->count; snapshot->added++)
		snapshot->sink->add(snapshot->sink, pipeline, &snapshot->buffers[snapshot->added]);
	return snapshot->sink->write(snapshot->sink, pipeline, until);
}

static int snapshot_rewind(struct producer_snapshot *base, uint64_t from)
{
	struct hwtrace_snapshot *snapshot = (struct hwtrace_snapshot *)base;

	if (snapshot->sink)
		snapshot->sink->free(snapshot->sink);
	snapshot->setup.from = MAX(snapshot->setup.from, from);
	snapshot->sink = aux_sink_new(&snapshot->setup);
	snapshot->added = 0;
	return snapshot->sink ? 0 : -ENOMEM;
}

static void snapshot_free(struct producer_snapshot *base)
{
	struct hwtrace_snapshot *snapshot = (struct hwtrace_snapshot *)base;

	for (size_t i = 0; snapshot->buffers && i < snapshot->count; i++)
		free((void *)snapshot->buffers[i].data.data);
	if (snapshot->sink)
		snapshot->sink->free(snapshot->sink);
	switch_log_free(snapshot->switches);
	free(snapshot->buffers);
	free(snapshot);
}

struct producer_snapshot *hwtrace_snapshot(struct producer *producer, uint64_t from, uint64_t until)
{
	struct hwtrace *trace = (struct hwtrace *)producer;
	struct hwtrace_snapshot *snapshot = calloc(1, sizeof(*snapshot));

	if (!snapshot)
		return NULL;
	if (copy_areas(trace, snapshot)) {
		read_switches(trace);
		snapshot->clock = trace->clock;
		snapshot->setup = trace->setup;
		snapshot->setup.clock = &snapshot->clock;
		snapshot->setup.until = until;
		snapshot->setup.trace = memcpy(snapshot->pmu, trace->pmu, sizeof(snapshot->pmu));
		snapshot->setup.switches = snapshot->switches = switch_log_copy(trace->switches);
	}
	/* Trace from before this worker is left out: the context switches that say whose it is are gone. */
	if (!snapshot->switches || snapshot_rewind(&snapshot->base, MAX(from, trace->adopted_at)) < 0) {
		snapshot_free(&snapshot->base);
		return NULL;
	}
	snapshot->base = (struct producer_snapshot){ complete_from(trace, snapshot), snapshot_write,
						     snapshot_rewind, snapshot_free };
	return &snapshot->base;
}
