#include "pipeline/pipeline.h"

#include "analyze/analysis.h"
#include "analyze/call_filter.h"
#include "analyze/kernel/kernel.h"
#include "decode/tracepoint/plan.h"
#include "durable/durable.h"
#include "enrich/cgroups.h"
#include "host/threads.h"
#include "privsep/syscall_abi.h"
#include "proto/util/hash.h"
#include "pipeline/masking.h"
#include "stacks/stacks.h"
#include "stream/encode/encode.h"
#include "stream/loss_log.h"
#include "stream/thinning.h"

#include <errno.h>

/* A tracepoint's `common_flags` byte, and its bits for a hard interrupt, a soft one and an NMI. */
#define COMMON_FLAGS_OFFSET 2
#define COMMON_FLAGS_INTERRUPT (0x08 | 0x10 | 0x40)

int pipeline_init(struct pipeline *pipeline, const struct pipeline_setup *setup)
{
	pipeline->output = setup->output;
	pipeline->durable = setup->durable;
	pipeline->events = setup->events;
	pipeline->event_count = setup->event_count;
	pipeline->tasks = tasks_new(setup->durable, setup->tasks_mode);
	pipeline->encoder = encoder_new(setup->show);
	if (!pipeline->output || !pipeline->tasks || !pipeline->encoder ||
	    (setup->live_cgroups && cgroups_new(setup->durable, true, &pipeline->cgroups) < 0) ||
	    (setup->live_stacks && stacks_new(setup->durable, NULL, &pipeline->stacks) < 0))
		return -ENOMEM;
	if (!setup->shows_secrets &&
	    masking_new(&setup->secret_patterns, setup->events, setup->event_count, &pipeline->masking) < 0)
		return -ENOMEM;
	if (setup->hides_kernel_addresses)
		encoder_hide_kernel_addresses(pipeline->encoder);
	for (size_t i = 0; i < setup->event_count; i++)
		if (encoder_add_event(pipeline->encoder, setup->events[i]) < 0)
			return -ENOMEM;
	if (setup->tasks_mode == TASKS_HISTORY &&
	    !(pipeline->losses = durable_part(setup->durable, DURABLE_LOSS_LOG, loss_log_size())))
		return -ENOMEM;
	return 0;
}

int pipeline_init_snapshot(struct pipeline *pipeline, const struct pipeline *live, int fd)
{
	*pipeline = *live;
	pipeline->shares_stages = true;
	pipeline->output = output_new_file(fd);
	pipeline->analysis = NULL;
	pipeline->losses = NULL;
	pipeline->quiet = false;
	pipeline->hidden = NULL;
	return pipeline->output ? 0 : -ENOMEM;
}

void pipeline_release(struct pipeline *pipeline)
{
	if (!pipeline->shares_stages) {
		analysis_free(pipeline->analysis);
		call_filters_free(pipeline->filters);
		thinning_free(pipeline->thinning);
		masking_free(pipeline->masking);
		stacks_free(pipeline->stacks);
		cgroups_free(pipeline->cgroups);
		encoder_free(pipeline->encoder);
		tasks_free(pipeline->tasks);
	}
	output_free(pipeline->output);
}

void pipeline_lost(struct pipeline *pipeline, const struct loss *loss)
{
	output_lost(pipeline->output, loss);
	if (pipeline->losses)
		loss_log_add(pipeline->losses, pipeline->durable, loss);
	if (pipeline->analysis)
		analysis_gap_until(pipeline->analysis, loss->until);
}

void pipeline_lost_side_band(struct pipeline *pipeline, uint64_t from, uint64_t until)
{
	tasks_gap(pipeline->tasks, from, until);
	if (pipeline->stacks)
		stacks_gap(pipeline->stacks);
	if (pipeline->analysis)
		analysis_gap_until(pipeline->analysis, until);
}

void pipeline_lost_target(struct pipeline *pipeline, uint64_t ts, int32_t tid, const char *reason)
{
	pipeline_lost(pipeline,
		      &(struct loss){ LOSS_TARGET, LOST_UNKNOWN, -1, ts, .reason = reason, .tid = tid });
}

void pipeline_doubt_execs(struct pipeline *pipeline, uint64_t from)
{
	if (pipeline->follows_threads && !pipeline->follows_set_id)
		pipeline_lost_target(pipeline, from, 0,
				     "records of execs were lost, so a task may have left the trace for a "
				     "set-id program; raise -m, or trace its cgroup");
}

void pipeline_skip(struct pipeline *pipeline, const struct source_record *record, const char *reason)
{
	pipeline_lost(pipeline, &(struct loss){ .where = LOSS_DECODER,
						.count = record->header->type == PERF_RECORD_SAMPLE,
						.cpu = record->cpu,
						.ts = record->time,
						.reason = reason });
}

/* Whether the daemon or the client caused the sample. A tracepoint that fires in an interrupt only happens to
 * have their pid, so it is kept. */
static bool sample_is_own(const struct pipeline *pipeline, const struct sample *sample)
{
	if (!pipeline->is_own || !pipeline->is_own(pipeline->context, sample->pid, sample->time))
		return false;
	return !sample->event->plan || sample->raw.size <= COMMON_FLAGS_OFFSET ||
	       !(sample->raw.data[COMMON_FLAGS_OFFSET] & COMMON_FLAGS_INTERRUPT);
}

/* Of the software events, only `syscall:` events have a format. */
static bool event_is_call(const struct traced_event *event)
{
	return event->attr.type == PERF_TYPE_SOFTWARE && event->plan;
}

/* All `syscall:` events share one perf event, so the record says which it is. It also names the task, which
 * side-band records cannot do beyond a set-id program. Returns NULL for a malformed record. */
static const struct task *call_identify(struct pipeline *pipeline, struct sample *sample)
{
	struct task *caller = &pipeline->caller;
	const unsigned char *comm;
	uint16_t index;

	if (sample->raw.size < sizeof(struct syscall_record))
		return NULL;
	memcpy(&index, sample->raw.data + offsetof(struct syscall_record, event), sizeof(index));
	if (index >= pipeline->event_count || !event_is_call(pipeline->events[index]))
		return NULL;
	sample->event = pipeline->events[index];
	if (!sample->cgroup)
		memcpy(&sample->cgroup, sample->raw.data + offsetof(struct syscall_record, cgroup),
		       sizeof(sample->cgroup));
	comm = sample->raw.data + offsetof(struct syscall_record, comm);
	if (!caller->serial || caller->tid != sample->tid || caller->pid != sample->pid ||
	    memcmp(caller->comm, comm, TASK_COMM_BYTES - 1) != 0) {
		*caller = (struct task){ .pid = sample->pid, .tid = sample->tid };
		memcpy(caller->comm, comm, TASK_COMM_BYTES - 1);
		caller->serial = task_serial_from_hash(hash_bytes(0, caller, sizeof(*caller)));
	}
	return caller;
}

/* Beyond a set-id program no record tells of an exec. A process's new name gives it away: its old mappings
 * are dropped then, and /proc is asked for the new ones. */
static __attribute__((noinline)) void call_notice_exec(struct pipeline *pipeline, const struct sample *sample)
{
	const struct task *known = tasks_find(pipeline->tasks, sample->pid, sample->tid, sample->time);
	struct record exec = { .type = PERF_RECORD_COMM, .time = sample->time };

	if (!known || sample->pid != sample->tid || strcmp(known->comm, pipeline->caller.comm) == 0)
		return;
	exec.comm.pid = exec.comm.tid = sample->pid;
	exec.comm.name = pipeline->caller.comm;
	tasks_record(pipeline->tasks, &exec);
	exec.comm.exec = true;
	stacks_record(pipeline->stacks, &exec);
	stacks_add_process(pipeline->stacks, sample->pid, sample->tid, sample->time);
}

static __attribute__((noinline)) bool sample_is_thinned(struct pipeline *pipeline,
							const struct sample *sample,
							const struct sample_context *context)
{
	struct line_kind kind = { sample->event->name, .cgroup = context->cgroup };
	struct syscall_record call;

	if (event_is_call(sample->event)) {
		memcpy(&call, sample->raw.data, sizeof(call));
		kind.variant = syscall_variant(call.number, call.ret, call.arguments[0], call.arguments[1],
					       !context->stackless);
	}
	return !thinning_admits(pipeline->thinning, &kind, sample->time);
}

void pipeline_count_thinned(struct pipeline *pipeline, uint64_t key, uint64_t count, uint64_t from,
			    uint64_t until)
{
	uint64_t event = key / SYSCALL_VARIANTS % SYSCALL_EVENTS;
	const struct cgroup *cgroup =
		cgroups_find_again(pipeline->cgroups, key / SYSCALL_VARIANTS / SYSCALL_EVENTS);

	if (event < pipeline->event_count &&
	    (!pipeline->is_targeted || pipeline->is_targeted(pipeline->context, cgroup)))
		thinning_count(pipeline->thinning,
			       &(struct line_kind){ pipeline->events[event]->name, false,
						    key % SYSCALL_VARIANTS, cgroup },
			       count, from, until);
}

/* `made` is a sample that needs no decoding, or NULL; `stacked` has its stack, or is NULL. It is inlined so
 * that each caller tests those for free. */
static inline __attribute__((always_inline)) void pipeline_sample(struct pipeline *pipeline,
								  const struct source_record *record,
								  const struct sample *made,
								  const struct sample *stacked)
{
	struct output_totals *totals = output_totals(pipeline->output);
	struct sample_context context = { 0 };
	struct sample sample;

	if (made)
		sample = *made;
	if (!record->event || (!made && sample_decode(record->event, record->header, &sample) < 0) ||
	    (event_is_call(record->event) && !(context.task = call_identify(pipeline, &sample)))) {
		pipeline_skip(pipeline, record,
			      record->event ? "a malformed sample" : "a sample of no known event");
		return;
	}
	if (pipeline->of_spans && pipeline->of_spans[sample.event->index]) {
		totals->samples++;
		kernel_take_span(pipeline->analysis, &sample);
		return;
	}
	if (pipeline->masking)
		masking_apply(pipeline->masking, &sample);
	if (sample.cpu < 0)
		sample.cpu = record->cpu;
	/* Late in a task's exit the kernel gives -1 for its ids. A tracepoint's `common_pid` still has the
	 * tid. */
	if (sample.tid < 0 && pipeline->global_tids && sample.event->plan)
		sample.tid = plan_read_common_pid(sample.event->plan, sample.raw);
	/* Outside the first pid namespace, 0 stands for every task that has no number in ours. */
	if (!context.task && (sample.tid || pipeline->global_tids))
		context.task = tasks_find(pipeline->tasks, sample.pid, sample.tid, sample.time);
	if (sample.pid < 0 && context.task)
		sample.pid = context.task->pid;
	if (pipeline->cgroups)
		context.cgroup = cgroups_find(pipeline->cgroups, &sample);
	if (pipeline->is_targeted && !pipeline->is_targeted(pipeline->context, context.cgroup))
		return;
	if (sample.event->only_marks) {
		stacks_resolve(pipeline->stacks, &sample);
		return;
	}
	if (pipeline->filters && !call_filters_pass(pipeline->filters, &sample, &context))
		return;
	context.own = sample_is_own(pipeline, &sample);
	context.late = sample.time < totals->latest;

	if (!context.own) {
		bool quiet = pipeline->quiet || (pipeline->hidden && pipeline->hidden[sample.event->index]);
		bool thinned;

		context.stackless = !call_filters_want_stack(pipeline->filters, &sample, &context);
		thinned = pipeline->thinning && !quiet && sample_is_thinned(pipeline, &sample, &context);
		quiet |= thinned;
		/* A snapshot's samples are too old for /proc. */
		if (pipeline->stacks && !made && event_is_call(sample.event) && pipeline->follows_threads &&
		    !pipeline->shares_stages)
			call_notice_exec(pipeline, &sample);
		/* A recorder shows them later, and by then their files may be out of reach. */
		if (pipeline->stacks && (!made || stacked) && (!quiet || pipeline->losses) &&
		    !context.stackless)
			context.stack = stacks_resolve(pipeline->stacks, stacked ?: &sample);
		/* The kernel gives the address of the BPF program, which tells nothing of the call. */
		if (context.stack && event_is_call(sample.event))
			sample.ip = context.stack->frames[0].ip;
		if (context.late)
			totals->late++;
		else
			totals->latest = sample.time;
		if (quiet) {
			totals->samples += !thinned;
		} else {
			encode_sample(pipeline->encoder, output_begin_sample(pipeline->output), &sample,
				      &context);
			output_end_sample(pipeline->output, sample.event);
		}
	}
	if (pipeline->analysis)
		analysis_sample(pipeline->analysis, &sample, &context);
}

static void pipeline_record_loss(struct pipeline *pipeline, const struct record *record)
{
	struct loss loss = { .where = LOSS_KERNEL, .cpu = record->cpu, .ts = record->time };

	if (record->type == PERF_RECORD_LOST || record->type == PERF_RECORD_LOST_SAMPLES) {
		loss.count = record->lost.count;
	} else if (record->type == PERF_RECORD_THROTTLE) {
		loss.where = LOSS_THROTTLE;
		loss.count = LOST_UNKNOWN;
	} else {
		return;
	}
	pipeline_lost(pipeline, &loss);
}

/* The kernel takes every event off a task whose exec makes it undumpable: the program is set-id, has file
 * capabilities or cannot be read. That happens in begin_new_exec(), after the COMM record and before any code
 * is mapped, and all it writes is an EXIT record. A task that really exits has mapped its program by then. */
static bool pipeline_check_detached(struct pipeline *pipeline, const struct record *exit)
{
	enum task_exec exec = tasks_exec_at(pipeline->tasks, exit->task.tid, exit->time);

	if (exec != TASK_EXEC_LOADING && (exec != TASK_EXEC_UNSURE || !thread_is_running(exit->task.tid)))
		return false;
	if (!pipeline->follows_set_id)
		pipeline_lost_target(pipeline, exit->time, exit->task.tid,
				     "the kernel does not follow a task into a set-id program, one with "
				     "file capabilities or an unreadable one; trace its cgroup");
	return true;
}

static __attribute__((noinline)) void pipeline_record(struct pipeline *pipeline,
						      const struct source_record *source)
{
	struct sample_context context = { 0 };
	struct record record;
	bool shown, detached;
	int result = source->event ? record_decode(source->event, source->header, &record) : -EOPNOTSUPP;

	if (result == -EOPNOTSUPP) {
		output_totals(pipeline->output)->unknown_records++;
		return;
	}
	if (result < 0) {
		pipeline_skip(pipeline, source, "a malformed record");
		return;
	}
	if (record.cpu < 0)
		record.cpu = source->cpu;
	detached = record.type == PERF_RECORD_EXIT && pipeline->follows_threads &&
		   pipeline_check_detached(pipeline, &record);
	tasks_record(pipeline->tasks, &record);
	if (pipeline->cgroups)
		cgroups_record(pipeline->cgroups, &record);
	if (pipeline->stacks)
		stacks_record(pipeline->stacks, &record);
	/* Its `syscall:` samples go on, and only /proc can tell what it has mapped. */
	if (pipeline->stacks && detached)
		stacks_add_process(pipeline->stacks, record.task.pid, record.task.tid, record.time);
	if (record.type == PERF_RECORD_MMAP2 && pipeline->mapped && !pipeline->shares_stages)
		pipeline->mapped(pipeline->context, &record);
	if (record.type == PERF_RECORD_FORK && pipeline->forked && !pipeline->shares_stages)
		pipeline->forked(pipeline->context, &record);
	if ((record.type == PERF_RECORD_FORK || record.type == PERF_RECORD_EXIT) &&
	    record.task.pid == record.task.tid && pipeline->is_own && !pipeline->shares_stages)
		pipeline->process_changed(pipeline->context, &record);
	pipeline_record_loss(pipeline, &record);

	shown = record.type < 64 && (pipeline->records >> record.type & 1) &&
		record.type != PERF_RECORD_LOST && record.type != PERF_RECORD_LOST_SAMPLES;
	if (!shown && !pipeline->analysis)
		return;
	if (record.type == PERF_RECORD_FORK)
		context.task = tasks_find(pipeline->tasks, record.task.pid, record.task.tid, record.time);
	else
		context.task = tasks_find(pipeline->tasks, record.pid, record.tid, record.time);
	context.own = pipeline->is_own && pipeline->is_own(pipeline->context, record.pid, record.time);
	if (shown && !context.own) {
		encode_record(pipeline->encoder,
			      output_begin(pipeline->output, record_type_name(record.type)), &record,
			      &context);
		output_end(pipeline->output, NULL);
	}
	if (pipeline->analysis)
		analysis_record(pipeline->analysis, &record, &context);
}

void pipeline_feed(struct pipeline *pipeline, const struct source_record *record)
{
	if (record->header->type == PERF_RECORD_SAMPLE)
		pipeline_sample(pipeline, record, NULL, NULL);
	else
		pipeline_record(pipeline, record);
}

void pipeline_feed_sample(struct pipeline *pipeline, const struct sample *sample)
{
	pipeline_feed_with_stack(pipeline, sample, NULL);
}

void pipeline_feed_with_stack(struct pipeline *pipeline, const struct sample *sample,
			      const struct sample *stacked)
{
	static const struct perf_event_header header = { .type = PERF_RECORD_SAMPLE };

	pipeline_sample(pipeline,
			&(struct source_record){ &header, sample->event, sample->time, sample->cpu }, sample,
			stacked);
}
