#include "analyze/analysis_internal.h"

#include "analyze/kernel/kernel.h"
#include "durable/durable.h"

#include <stdatomic.h>
#include <sys/param.h>

/* About as many as the kernel allows with 512 MiB of RAM. */
#define THREADS_ON_ANY_HOST 4096U

struct analysis_file {
	uint64_t quiet_until[TRIGGERS_MAX];
	uint64_t trusted_from;
	_Alignas(struct series) unsigned char tables[]; /* of the metrics, and then of the pairs */
};

DURABLE_LAYOUT(DURABLE_ANALYSIS, struct analysis_file);

void analysis_shrink(struct analysis *analysis, double share)
{
	for (size_t i = 0; i < analysis->world.pair_count; i++) {
		struct pair *pair = &analysis->world.pairs[i];

		if (!pair->stays_in_thread || !pair->sides[0].by_thread ||
		    pair->max_open <= THREADS_ON_ANY_HOST)
			continue;
		pair->max_open = MAX((uint32_t)(share * pair->max_open), THREADS_ON_ANY_HOST);
		open_pairs_shrink(&pair->table, pair->max_open);
	}
}

size_t analysis_durable_size(const struct analysis *analysis)
{
	size_t size = sizeof(struct analysis_file);

	for (size_t i = 0; i < analysis->world.metric_count; i++)
		size += metric_durable_size(&analysis->world.metrics[i]);
	for (size_t i = 0; i < analysis->world.pair_count; i++)
		size += open_pairs_durable_size(&analysis->world.pairs[i].table);
	return size;
}

size_t analysis_memory_size(const struct analysis *analysis)
{
	return analysis_durable_size(analysis) + analysis->heap_size +
	       analysis->rule_count * sizeof(struct rule);
}

void analysis_attach(struct analysis *analysis, const struct analysis_wiring *wiring)
{
	struct analysis_file *file =
		durable_part(wiring->durable, DURABLE_ANALYSIS, analysis_durable_size(analysis));
	unsigned char *memory = file->tables;

	analysis_lock(analysis);
	analysis->wiring = *wiring;
	analysis->file = file;
	for (size_t i = 0; i < analysis->trigger_count; i++)
		analysis->rules[i].trigger.quiet_until = &file->quiet_until[i];
	for (size_t i = 0; i < analysis->world.metric_count; i++) {
		metric_attach(&analysis->world.metrics[i], wiring->durable, memory);
		memory += metric_durable_size(&analysis->world.metrics[i]);
	}
	for (size_t i = 0; i < analysis->world.pair_count; i++) {
		pair_attach(&analysis->world.pairs[i], memory, &analysis->events, analysis->drops);
		memory += open_pairs_durable_size(&analysis->world.pairs[i].table);
	}
	analysis_unlock(analysis);
}

bool analysis_streams_samples(const struct analysis *analysis)
{
	return analysis->streams;
}

bool analysis_has_triggers(const struct analysis *analysis)
{
	return analysis->trigger_count > 0;
}

bool analysis_has_stacks(const struct analysis *analysis)
{
	for (size_t i = 0; i < analysis->world.pair_count; i++)
		if (analysis->world.pairs[i].keeps_stacks)
			return true;
	return false;
}

const bool *analysis_hidden_events(const struct analysis *analysis)
{
	return analysis->hidden;
}

bool analysis_uses(const struct analysis *analysis, const struct traced_event *event)
{
	return analysis->event_steps[event->index];
}

bool analysis_pairs_use(const struct analysis *analysis, const struct traced_event *event)
{
	for (const struct step *step = analysis->event_steps[event->index];
	     step && (step->side || step->rule); step++)
		if (step->side)
			return true;
	return false;
}

uint64_t analysis_hidden_records(const struct analysis *analysis)
{
	bool used = analysis_uses(analysis, &analysis->switch_in) ||
		    analysis_uses(analysis, &analysis->switch_out);
	bool hidden =
		analysis->hidden[analysis->switch_in.index] || analysis->hidden[analysis->switch_out.index];

	return hidden || (used && !analysis->streams) ? record_types_named("switch") : 0;
}

const struct metric *analysis_exposed(const struct analysis *analysis, size_t *count)
{
	*count = analysis->exposed ? analysis->world.metric_count : 0;
	return analysis->world.metrics;
}

uint64_t analysis_id(const struct analysis *analysis)
{
	return analysis->seed;
}

void analysis_lock(struct analysis *analysis)
{
	if (analysis->threaded)
		pthread_mutex_lock(&analysis->lock);
}

void analysis_unlock(struct analysis *analysis)
{
	if (analysis->threaded)
		pthread_mutex_unlock(&analysis->lock);
}

/* The lock is let go around whatever handles a stack: that may read a large file, and a scrape that waited
 * for it would hold up the event loop. */
static void start_take(struct analysis *self, const struct pair_side *side, const struct moment *moment,
		       const struct sample *sample, const struct sample_context *context)
{
	/* A start that arrives late is not trusted, because its end may have gone by already. */
	struct open_pair *open = pair_start(side, moment,
					    moment->time >= self->file->trusted_from &&
						    (!context->late || side->follows_task));

	if (!side->pair->keeps_stacks || !open || !sample || context->own)
		return;
	analysis_unlock(self);
	pair_keep_stack(side->pair, open, sample, &self->wiring);
	analysis_lock(self);
}

static void span_take(struct analysis *self, const struct pair *pair, const struct open_pair *open,
		      const struct moment *end)
{
	const struct facts facts = pair_span_facts(pair, open, end, &self->wiring), *span = &facts;

	if (!condition_holds(pair->where, span))
		return;
	if (end->time - open->start.time >= pair->threshold_ns) {
		analysis_unlock(self);
		pair_write_span(pair, open, span, &self->wiring);
		analysis_lock(self);
	}
	for (const struct step *step = self->span_steps[pair - self->world.pairs]; step && step->rule; step++)
		rule_apply(step->rule, span, &self->wiring);
}

/* `sample` is NULL for a context switch. */
static void moment_take(struct analysis *self, const struct step *step, const struct moment *moment,
			const struct sample *sample, const struct sample_context *context)
{
	analysis_lock(self);
	for (; step->side; step++) {
		const struct pair_side *side = step->side;
		const struct open_pair *open;

		if (context->own && side->follows_task)
			continue;
		if (side->role == PAIR_START)
			start_take(self, side, moment, sample, context);
		else if ((open = pair_stop(side, moment)))
			span_take(self, side->pair, open, moment);
	}
	for (; step->rule && !context->own; step++)
		rule_apply(step->rule, &(struct facts){ moment }, &self->wiring);
	analysis_unlock(self);
}

void analysis_sample(struct analysis *analysis, const struct sample *sample,
		     const struct sample_context *context)
{
	const struct traced_event *event = sample->event;
	const struct step *steps = analysis->event_steps[event->index];
	struct moment moment = moment_of_sample(sample, context);

	if (steps)
		moment_take(analysis, steps, &moment, sample, context);
}

void analysis_record(struct analysis *analysis, const struct record *record,
		     const struct sample_context *context)
{
	struct moment moment = {
		.event = record->misc & PERF_RECORD_MISC_SWITCH_OUT ? &analysis->switch_out
								    : &analysis->switch_in,
		.time = record->time,
		.period = 1,
		.pid = record->pid,
		.tid = record->tid,
		.cpu = record->cpu,
		.task = context->task,
		.cgroup = context->cgroup,
	};

	if (record->type == PERF_RECORD_FORK || record->type == PERF_RECORD_EXIT) {
		for (size_t i = 0; i < analysis->world.pair_count; i++)
			pair_forget_thread(&analysis->world.pairs[i], record->task.tid);
	} else if (record->type == PERF_RECORD_COMM && record->comm.exec) {
		for (size_t i = 0; i < analysis->world.pair_count; i++)
			pair_note_exec(&analysis->world.pairs[i], record->comm.pid);
	} else if ((record->type == PERF_RECORD_SWITCH || record->type == PERF_RECORD_SWITCH_CPU_WIDE) &&
		   analysis_uses(analysis, moment.event)) {
		moment_take(analysis, analysis->event_steps[moment.event->index], &moment, NULL, context);
	}
}

void analysis_gap_until(struct analysis *analysis, uint64_t ts)
{
	uint64_t *trusted_from = &analysis->file->trusted_from;

	analysis_lock(analysis);
	for (size_t i = 0; i < analysis->world.pair_count; i++)
		pair_invalidate(&analysis->world.pairs[i]);
	analysis_unlock(analysis);
	if (analysis->world.pair_count && ts > *trusted_from) {
		durable_touch(analysis->wiring.durable, trusted_from, sizeof(*trusted_from));
		*trusted_from = ts;
	}
}

static void pairs_expire(struct analysis *self, uint64_t ts)
{
	analysis_lock(self);
	for (size_t i = 0; i < self->world.pair_count; i++)
		pair_expire(&self->world.pairs[i], ts);
	analysis_unlock(self);
}

static void lines_write(struct analysis *self, uint64_t ts, bool all)
{
	for (size_t i = 0; i < self->world.metric_count; i++)
		metric_write_lines(&self->world.metrics[i], &self->wiring, ts, all);
}

void analysis_advance(struct analysis *analysis, uint64_t ts)
{
	uint64_t interval = analysis->interval_ns;

	for (size_t i = 0; i < analysis->world.pair_count; i++)
		pair_write_expired(&analysis->world.pairs[i], ts, &analysis->wiring);
	pairs_expire(analysis, ts);
	kernel_fold(analysis);
	analysis_lock(analysis);
	for (size_t i = 0; i < analysis->world.metric_count; i++)
		metric_sweep(&analysis->world.metrics[i], &analysis->wiring, ts);
	analysis_unlock(analysis);
	if (!analysis->lines_due)
		analysis->lines_due = ts + interval;
	if (ts < analysis->lines_due)
		return;
	analysis->lines_due = ts + interval - (ts - analysis->lines_due) % interval;
	lines_write(analysis, ts, atomic_exchange(&analysis->repeat_series, false));
}

void analysis_repeat_series(struct analysis *analysis)
{
	analysis->repeat_series = true;
}

void analysis_write_unfinished(struct analysis *analysis, uint64_t ts)
{
	for (size_t i = 0; i < analysis->world.pair_count; i++)
		pair_write_unfinished(&analysis->world.pairs[i], ts, &analysis->wiring);
}

void analysis_finish(struct analysis *analysis, uint64_t ts)
{
	pairs_expire(analysis, ts);
	lines_write(analysis, ts, true);
}
