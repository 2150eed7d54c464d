/* Intel PT as `branch` lines: gives each trace its thread, code and times, and merges them by time. */
#include "producer/hwtrace/aux_sink.h"

#include "enrich/tasks.h"
#include "producer/hwtrace/pt/join.h"
#include "producer/hwtrace/switch_log.h"
#include "producer/hwtrace/tsc.h"
#include "stacks/stacks.h"
#include "stream/encode/branch.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#define TRACES_MAX 1024
#define MAPPINGS 8
#define ITEMS_PER_WRITE 4096
/* The record of a thread's switch may have a time this much later than the start of its trace. */
#define SWITCH_WAIT_NS 10000000
#define NEVER UINT64_MAX

struct trace {
	struct branch_sink *owner;
	struct aux_origin origin;
	struct pt_stream *stream;
	uint64_t reference;
	bool released;

	bool has_item, starved;
	bool damaged; /* the last line reported damage; more is not reported until a branch comes out */
	struct pt_item item;
	uint64_t tsc, ts; /* of the latest item that had them */
	uint64_t due;	  /* the side-band must be past this before the item's turn */

	/* The address space that it is in, as it was at `space_time`. */
	int32_t pid, tid;
	uint64_t space_time;
	uint64_t retry_time; /* code was missing, and is looked for once more as of this time */
	struct pt_mapping mappings[MAPPINGS];
	size_t next_mapping;
};

struct branch_sink {
	struct aux_sink sink;
	struct aux_setup setup;
	struct pt_code *code;
	struct trace *traces[TRACES_MAX];
	size_t trace_count;
	uint64_t next_due; /* nothing is to be done until the side-band is past this */
	bool finished;
	struct pipeline *pipeline; /* during a call */
	uint64_t side_band_until;  /* the latest `until` other than NEVER */
};

static const struct pt_mapping *mapping_of(struct trace *trace, uint64_t address)
{
	struct pt_mapping *mapping = trace->mappings;
	struct code code;

	for (; mapping < trace->mappings + MAPPINGS; mapping++)
		if (address >= mapping->start && address < mapping->end)
			return mapping;
	if (trace->pid < 0 ||
	    !stacks_find_code(trace->owner->pipeline->stacks, trace->pid, trace->space_time, address, &code))
		return NULL;
	mapping = &trace->mappings[trace->next_mapping++ % MAPPINGS];
	*mapping = (struct pt_mapping){ code.start, code.end, code.offset, code.file };
	return mapping;
}

static bool is_kernel(uint64_t address)
{
	return address >> 63;
}

static const struct frame *locate(void *context, uint64_t address)
{
	const struct trace *trace = context;

	if (trace->pid < 0 && !is_kernel(address))
		return NULL;
	return stacks_locate(trace->owner->pipeline->stacks, trace->pid, trace->space_time, address,
			     is_kernel(address));
}

/* Whether nothing is mapped at the address. False if a file is mapped but cannot be read. */
static bool is_unmapped(struct trace *trace, uint64_t address)
{
	return trace->pid >= 0 && !is_kernel(address) && !locate(trace, address)->dso;
}

/* Another thread may have mapped the code since this one last entered, and a trace's times are coarse. */
static bool find_mapping(void *context, uint64_t address, struct pt_mapping *mapping)
{
	struct trace *trace = context;
	const struct pt_mapping *found = mapping_of(trace, address);
	const uint64_t later = MAX(trace->ts, trace->retry_time);

	if (!found && later > trace->space_time && is_unmapped(trace, address)) {
		trace->space_time = later;
		found = mapping_of(trace, address);
	}
	if (found)
		*mapping = *found;
	return found;
}

static size_t read_code(void *context, uint64_t address, void *buffer, size_t size)
{
	const struct trace *trace = context;
	struct code code;
	ssize_t done;

	if (!stacks_find_code(trace->owner->pipeline->stacks, trace->pid, trace->space_time, address, &code))
		return 0;
	done = pread(code.fd, buffer, size, (off_t)(address - code.start + code.offset));
	return done < 0 ? 0 : (size_t)done;
}

static bool is_from(const struct trace *trace, struct aux_origin origin)
{
	return trace->origin.cpu == origin.cpu && (origin.cpu >= 0 || trace->origin.tid == origin.tid);
}

/* Finds or makes the trace of `origin`, and notes that it may have items again. NULL if there is no room. */
static struct trace *wake_trace(struct branch_sink *sink, struct aux_origin origin)
{
	struct trace *trace;

	sink->next_due = 0;
	for (size_t i = 0; i < sink->trace_count; i++) {
		if (is_from(sink->traces[i], origin)) {
			sink->traces[i]->starved = false;
			return sink->traces[i];
		}
	}
	trace = sink->trace_count < TRACES_MAX ? malloc(sizeof(*trace)) : NULL;
	if (!trace)
		return NULL;
	*trace = (struct trace){ .owner = sink, .origin = origin, .pid = -1, .tid = -1 };
	trace->stream = pt_stream_new(&sink->setup.pt, sink->code,
				      &(struct pt_memory){ find_mapping, read_code, trace });
	if (!trace->stream) {
		free(trace);
		return NULL;
	}
	return sink->traces[sink->trace_count++] = trace;
}

static void sink_add(struct aux_sink *base, struct pipeline *pipeline, const struct aux_buffer *buffer)
{
	struct trace *trace = wake_trace((struct branch_sink *)base, buffer->origin);

	if (!trace) {
		pipeline_lost(pipeline,
			      &(struct loss){
				      .where = LOSS_DECODER,
				      .count = LOST_UNKNOWN,
				      .cpu = buffer->origin.cpu,
				      .reason = "there is no room for the trace of one more CPU or thread" });
		return;
	}
	trace->origin = buffer->origin;
	trace->reference = buffer->reference;
	pt_stream_add(trace->stream, buffer->kind, buffer->offset, buffer->data);
}

static void sink_cut(struct aux_sink *base, struct aux_origin origin, uint64_t offset)
{
	struct trace *trace = wake_trace((struct branch_sink *)base, origin);

	if (trace)
		pt_stream_cut(trace->stream, offset);
}

static size_t sink_backlog(struct aux_sink *base, const struct aux_origin *origin)
{
	const struct branch_sink *sink = (struct branch_sink *)base;
	size_t size = 0;

	for (size_t i = 0; i < sink->trace_count; i++)
		if (!origin || is_from(sink->traces[i], *origin))
			size += pt_stream_backlog(sink->traces[i]->stream);
	return size;
}

static void sink_release(struct aux_sink *base, int32_t tid)
{
	struct branch_sink *sink = (struct branch_sink *)base;

	for (size_t i = 0; i < sink->trace_count; i++) {
		if (tid < 0 || sink->traces[i]->origin.tid == tid) {
			sink->traces[i]->released = true;
			sink->next_due = 0;
		}
	}
}

/* Returns false where the trace has no item for now. */
static bool peek(struct trace *trace)
{
	const struct aux_setup *setup = &trace->owner->setup;

	if (trace->has_item || trace->starved)
		return trace->has_item;
	trace->has_item = pt_stream_next(trace->stream, &trace->item);
	trace->starved = !trace->has_item;
	if (trace->has_item && trace->item.tsc && trace->item.tsc != trace->tsc && setup->time_of) {
		uint64_t ts = setup->time_of(setup->clock, tsc_extend(trace->item.tsc, trace->reference));

		trace->tsc = trace->item.tsc;
		/* Times between two TSC packets are estimates, and the next packet may undercut them a
		 * little. */
		if (ts > trace->ts || trace->ts - ts > SWITCH_WAIT_NS || trace->item.repeated)
			trace->ts = ts;
	}
	trace->due = trace->ts;
	return trace->has_item;
}

/* The time at which the trace's next item is due. A trace without times cannot be lined up with the
 * side-band, so its branches wait until it is `released`. */
static uint64_t turn_of(struct trace *trace)
{
	if (!peek(trace))
		return NEVER;
	if (trace->ts)
		return MIN(trace->due, NEVER - 1);
	return trace->released || (trace->item.kind != PT_ITEM_BRANCH && !trace->item.enters) ? 0 : NEVER;
}

/* Returns false where it has to wait for the record of a switch. */
static bool enter_thread(struct trace *trace, uint64_t until)
{
	struct branch_sink *sink = trace->owner;
	const uint64_t time = trace->ts ?: sink->side_band_until;
	enum switch_log_answer answer = SWITCH_LOG_UNKNOWN;
	int32_t pid = -1, tid = trace->origin.tid;
	const struct task *task;

	if (trace->origin.cpu >= 0 && trace->ts)
		answer = switch_log_find(sink->setup.switches, trace->origin.cpu, time, &pid, &tid);
	if (answer == SWITCH_LOG_NOT_YET && until != NEVER && until - MIN(until, time) < SWITCH_WAIT_NS) {
		trace->due = until;
		return false;
	}
	task = pid < 0 ? tasks_find(sink->pipeline->tasks, pid, tid, time) : NULL;
	trace->tid = tid;
	trace->pid = pid >= 0 ? pid : task ? task->pid : tid;
	trace->space_time = time;
	memset(trace->mappings, 0, sizeof(trace->mappings));
	return true;
}

static struct branch_place place_of(struct trace *trace, uint64_t address)
{
	struct pt_mapping mapping;

	if (!address || is_kernel(address) || !find_mapping(trace, address, &mapping))
		return (struct branch_place){ 0 };
	return (struct branch_place){ mapping.file + 1, address - mapping.start + mapping.offset };
}

static void write_branch(struct trace *trace)
{
	struct pipeline *pipeline = trace->owner->pipeline;
	struct output_totals *totals = output_totals(pipeline->output);
	struct branch_line line = {
		.event = trace->owner->setup.event,
		.ts = trace->ts,
		.cpu = trace->origin.cpu,
		.pid = trace->pid,
		.tid = trace->tid,
		.context.late = trace->ts && trace->ts < totals->latest,
		.branch = trace->item.branch,
		.from = place_of(trace, trace->item.branch.from),
		.to = place_of(trace, trace->item.branch.to),
		.locate = locate,
		.locator = trace,
	};

	if (pipeline->is_own && pipeline->is_own(pipeline->context, trace->pid, trace->ts))
		return;
	totals->latest = MAX(totals->latest, trace->ts);
	line.context.task =
		tasks_find(pipeline->tasks, trace->pid, trace->tid, trace->ts ?: trace->space_time);
	encode_branch(pipeline->encoder, output_begin(pipeline->output, "branch"), &line);
	output_end(pipeline->output, line.event);
}

static void write_loss(struct trace *trace)
{
	static const char *const reasons[] = {
		[PT_ITEM_OVERFLOW] = "the processor's trace buffer overflowed",
		[PT_ITEM_CORRUPT] = "the trace is damaged, or does not fit the code",
		[PT_ITEM_GAP] = "trace is missing between two buffers",
	};
	const uint64_t address = trace->item.branch.to;
	const char *reason = reasons[trace->item.kind];
	char text[512];

	if (trace->item.kind == PT_ITEM_NO_CODE) {
		const struct frame *frame = locate(trace, address);
		const char *why = is_kernel(address) ? "the kernel's code is not decoded"
				  : !frame	     ? "the thread is not known"
				  : !frame->dso	     ? "nothing is known to be mapped there"
						     : "its file is missing or has changed: ";

		(void)snprintf(text, sizeof(text), "no code at 0x%" PRIx64 ": %s%s", address, why,
			       !is_kernel(address) && frame && frame->dso ? frame->dso : "");
		reason = text;
	}
	output_lost(trace->owner->pipeline->output, &(struct loss){ .where = LOSS_DECODER,
								    .count = LOST_UNKNOWN,
								    .cpu = trace->origin.cpu,
								    .tid = MAX(trace->tid, 0),
								    .ts = trace->ts,
								    .reason = reason });
}

/* Code may be missing only because the trace's time is coarse: it can be as old as the last PSB. So we look
 * again, with the mappings as of the next PSB. Returns false if that cannot help. */
static bool retry_missing_code(struct trace *trace, uint64_t until)
{
	const uint64_t address = trace->item.branch.to;
	const struct aux_setup *setup = &trace->owner->setup;
	uint64_t tsc = trace->ts && is_unmapped(trace, address) ? pt_stream_next_sync_time(trace->stream) : 0;
	uint64_t time = tsc ? setup->time_of(setup->clock, tsc_extend(tsc, trace->reference)) : 0;

	if (time <= trace->retry_time || time <= trace->space_time)
		return false;
	if (time >= until && until != NEVER) {
		trace->due = time;
		return true;
	}
	trace->retry_time = time;
	trace->has_item = false;
	pt_stream_retry(trace->stream);
	return true;
}

static bool is_wanted(const struct trace *trace)
{
	const struct aux_setup *setup = &trace->owner->setup;

	return !trace->item.repeated && trace->ts >= setup->from &&
	       (!setup->until || trace->ts <= setup->until);
}

/* Writes the trace's next item. If that has to wait for the side-band, it stays, with a later `due`. */
static void take_item(struct trace *trace, uint64_t until)
{
	const struct pt_item *item = &trace->item;

	if (item->kind == PT_ITEM_NO_CODE && retry_missing_code(trace, until))
		return;
	if (item->enters && !enter_thread(trace, until))
		return;
	if (is_wanted(trace) && item->kind == PT_ITEM_BRANCH)
		write_branch(trace);
	else if (is_wanted(trace) && item->kind != PT_ITEM_SYNC &&
		 !(item->kind == PT_ITEM_CORRUPT && trace->damaged))
		write_loss(trace);
	if (item->kind != PT_ITEM_SYNC)
		trace->damaged = item->kind == PT_ITEM_CORRUPT;
	trace->has_item = false;
}

static void finish(struct branch_sink *sink)
{
	sink->finished = true;
	sink_release(&sink->sink, -1);
	for (size_t i = 0; i < sink->trace_count; i++) {
		pt_stream_finish(sink->traces[i]->stream);
		sink->traces[i]->starved = false;
	}
}

/* The trace whose turn is first, and in `*second` the turn after that. */
static struct trace *earliest(struct branch_sink *sink, uint64_t *second)
{
	struct trace *first = NULL;

	sink->next_due = *second = NEVER;
	for (size_t i = 0; i < sink->trace_count; i++) {
		uint64_t turn = turn_of(sink->traces[i]);

		*second = MIN(*second, MAX(turn, sink->next_due));
		if (turn < sink->next_due) {
			sink->next_due = turn;
			first = sink->traces[i];
		}
	}
	return first;
}

static bool sink_write(struct aux_sink *base, struct pipeline *pipeline, uint64_t until)
{
	struct branch_sink *sink = (struct branch_sink *)base;
	size_t budget = ITEMS_PER_WRITE;

	sink->pipeline = pipeline;
	if (until != NEVER)
		sink->side_band_until = MAX(sink->side_band_until, until);
	else if (!sink->finished)
		finish(sink);
	while (budget && (!sink->next_due || sink->next_due < until)) {
		uint64_t second, turn;
		struct trace *trace = earliest(sink, &second);

		for (; trace && budget && (turn = turn_of(trace)) <= second && (!turn || turn < until);
		     budget--)
			take_item(trace, until);
	}
	return !budget;
}

static uint64_t sink_begins(const struct aux_sink *base, const struct aux_buffer *buffer)
{
	const struct aux_setup *setup = &((const struct branch_sink *)base)->setup;
	const size_t sync = pt_find_sync(buffer->data, 0);
	const uint64_t tsc = sync == PT_NOT_FOUND ? 0 : pt_sync_time(buffer->data, sync);

	return setup->time_of(setup->clock, tsc ? tsc_extend(tsc, buffer->reference) : buffer->reference);
}

static void sink_free(struct aux_sink *base)
{
	struct branch_sink *sink = (struct branch_sink *)base;

	for (size_t i = 0; i < sink->trace_count; i++) {
		pt_stream_free(sink->traces[i]->stream);
		free(sink->traces[i]);
	}
	pt_code_free(sink->code);
	free(sink);
}

struct aux_sink *branch_sink_new(const struct aux_setup *setup)
{
	struct branch_sink *sink = calloc(1, sizeof(*sink));

	if (!sink)
		return NULL;
	sink->sink = (struct aux_sink){ sink_add,   sink_cut,  sink_backlog, sink_release,
					sink_write, sink_free, sink_begins };
	sink->setup = *setup;
	sink->code = pt_code_new();
	if (sink->code)
		return &sink->sink;
	free(sink);
	return NULL;
}
