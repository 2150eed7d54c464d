/* Adds what the programs have counted to the metrics, and writes the lines of the spans that they send. */
#include "analyze/kernel/kernel_internal.h"

#include "base/clock.h"
#include "durable/durable.h"
#include "enrich/cgroups.h"
#include "stacks/stacks.h"

#include <string.h>

/* The programs use no fence, which would cost each event several nanoseconds. A CPU makes its stores visible
 * in a small part of this time. */
#define STORES_SETTLE_NS 10000

DURABLE_LAYOUT(DURABLE_SYSCALLS, struct tally, struct tally_row, struct tally_span);

void kernel_attach(struct analysis *analysis, struct tally_session *shared, struct tally *tallies,
		   size_t cpus, struct kernel_progress *progress)
{
	struct kernel_plan *plan = kernel_tables(analysis) ? analysis->kernel : NULL;

	if (!plan)
		return;
	plan->shared = shared;
	plan->progress = progress;
	plan->tallies = tallies;
	plan->tally_count = cpus * plan->tables.rule_count;
}

/* Makes the start and the end of a span, or with no pair only the end. */
static struct facts facts_rebuild(const struct analysis *analysis, enum tally_source_id source,
				  const struct traced_event *end, const struct tally_facts *words,
				  uint32_t known, struct rebuilt sides[2])
{
	const struct pair *pair = analysis->kernel->pairs[source];
	struct cgroups *cgroups = analysis->wiring.cgroups;

	words_rebuild(source, OF_END, end, words, known, cgroups, &sides[0]);
	if (!pair)
		return (struct facts){ &sides[0].moment };
	words_rebuild(source, OF_START, event_set_first(&pair->events[PAIR_START]), words, known, cgroups,
		      &sides[1]);
	sides[0].moment.time = words->words[TALLY_WORD_DURATION];
	return (struct facts){ &sides[0].moment, &sides[1].moment,
			       words_task_cgroup(source, words, known, cgroups) };
}

static uint32_t row_series(const struct analysis *analysis, size_t index, const struct tally_row *row)
{
	const struct tally_rule *table = &analysis->kernel->tables.rules[index];
	const struct counted_rule *counted = &analysis->kernel->rules[index];
	struct tally_facts words = { .narrow = row->head >> 16 & 1 };
	struct rule *rule = counted->rule;
	const struct event_set *ends = rule->pair ? &rule->pair->events[PAIR_END] : &rule->events;
	size_t event = counted->source == TALLY_CALL ? row->head >> 32 : event_set_first(ends)->index;
	struct rebuilt sides[2];
	struct facts facts;
	uint32_t known = 0;

	if (event >= ends->list->count)
		return SERIES_OVERFLOW;
	for (size_t i = 0; i < table->key_count; i++) {
		words.words[table->key[i]] = row->key[i];
		known |= 1U << table->key[i];
	}
	facts = facts_rebuild(analysis, counted->source, ends->list->events[event], &words, known, sides);
	return rule_find_series(rule, &facts);
}

static void total_add(struct metric *metric, uint32_t series, size_t bucket, const struct tally_total *total)
{
	if (total->count)
		metric_add_many(metric, series, bucket, total->count,
				(__int128_t)((__uint128_t)total->sum_high << 64 | total->sum_low));
}

static void half_fold(const struct analysis *analysis, size_t index, const struct tally_half *half)
{
	struct metric *metric = analysis->kernel->rules[index].rule->metric;
	size_t stride = TALLY_ROW_WORDS(analysis->kernel->tables.rules[index].key_count);

	for (size_t at = 0; at < half->used && at < TALLY_HALF_WORDS; at += stride) {
		const struct tally_row *row = (const struct tally_row *)&half->rows[at];

		total_add(metric, row_series(analysis, index, row), (uint16_t)row->head, &row->total);
	}
	for (size_t bucket = 0; half->has_overflow && bucket < TALLY_BUCKETS; bucket++)
		total_add(metric, SERIES_OVERFLOW, bucket, &half->overflow[bucket]);
}

static void drops_fold(struct pair *pair, enum pair_drop reason, const __u64 *counter, uint64_t *folded)
{
	uint64_t count = __atomic_load_n(counter, __ATOMIC_RELAXED);

	if (count > *folded)
		metric_add(pair->drops, pair->drop_series[reason], count - *folded);
	*folded = count;
}

/* The halves that come next were folded in a transaction that is final by now. A worker that is killed here
 * leaves the turn as it was, so the next one empties them again. */
static void turn_begin(const struct kernel_plan *plan)
{
	uint64_t turn = plan->progress->turns_folded + 1, until;

	for (size_t i = 0; i < plan->tally_count; i++) {
		struct tally_half *half = &plan->tallies[i].halves[turn % 2];

		if (!half->used)
			continue;
		memset(&half->has_overflow, 0,
		       offsetof(struct tally_half, rows) - offsetof(struct tally_half, has_overflow));
		__atomic_store_n(&half->used, 0, __ATOMIC_RELEASE);
	}
	__atomic_store_n(&plan->shared->turn, turn, __ATOMIC_SEQ_CST);
	for (until = clock_now() + STORES_SETTLE_NS; clock_now() < until;)
		continue;
}

/* A task that was preempted while it counted leaves the rest for the next call. */
static void turn_fold(struct analysis *analysis)
{
	struct kernel_plan *plan = analysis->kernel;
	struct kernel_progress *progress = plan->progress;
	size_t side = progress->turns_folded % 2;

	for (; progress->tallies_folded < plan->tally_count; progress->tallies_folded++) {
		const struct tally *tally = &plan->tallies[progress->tallies_folded];

		if (__atomic_load_n(&tally->writing, __ATOMIC_ACQUIRE) >> side & 1 ||
		    durable_is_full(analysis->wiring.durable))
			return;
		half_fold(analysis, progress->tallies_folded % plan->tables.rule_count, &tally->halves[side]);
	}
	progress->tallies_folded = 0;
	progress->turns_folded++;
}

void kernel_fold(struct analysis *analysis)
{
	struct kernel_plan *plan = analysis ? analysis->kernel : NULL;

	if (!plan || !plan->shared || plan->folded_in == durable_transaction(analysis->wiring.durable))
		return;
	plan->folded_in = durable_transaction(analysis->wiring.durable);
	durable_touch(analysis->wiring.durable, plan->progress, sizeof(*plan->progress));
	if (plan->shared->turn == plan->progress->turns_folded)
		turn_begin(plan);
	analysis_lock(analysis);
	turn_fold(analysis);
	for (size_t i = 0; i < TALLY_SOURCES; i++) {
		const struct tally_source *source = &plan->shared->sources[i];

		if (!plan->pairs[i])
			continue;
		drops_fold(plan->pairs[i], PAIR_DROP_GAP, &source->dropped_in_gap,
			   &plan->progress->dropped_in_gap[i]);
		drops_fold(plan->pairs[i], PAIR_DROP_EXPIRED, &source->expired, &plan->progress->expired[i]);
		drops_fold(plan->pairs[i], PAIR_DROP_FULL, &source->full, &plan->progress->full[i]);
	}
	analysis_unlock(analysis);
}

bool kernel_fold_last(struct analysis *analysis)
{
	struct kernel_plan *plan = analysis ? analysis->kernel : NULL;

	if (!plan || !plan->shared)
		return false;
	plan->last_turn = plan->last_turn ?: plan->shared->turn + 1;
	if (plan->progress->turns_folded < plan->last_turn)
		kernel_fold(analysis);
	return plan->progress->turns_folded < plan->last_turn;
}

/* Leaves out the frames that lead from the scheduler into the BPF program. */
static struct stack stack_from_scheduler(struct stack stack)
{
	for (size_t i = 0; i < stack.count; i++) {
		const char *symbol = stack.frames[i].symbol;

		if (symbol && (!strcmp(symbol, "__schedule") || !strcmp(symbol, "schedule")))
			return (struct stack){ stack.frames + i, stack.count - i, stack.truncated };
	}
	return stack;
}

static void span_write(struct analysis *analysis, const struct tally_span *span, const struct sample *sample)
{
	const struct pair *pair = analysis->kernel->pairs[span->source];
	const struct analysis_wiring *wiring = &analysis->wiring;
	bool is_unfinished = span->flags & (TALLY_SPAN_EXPIRED | TALLY_SPAN_OPEN);
	const struct traced_event no_event = { .index = analysis->switch_out.index };
	const struct stack *stack = NULL;
	struct rebuilt sides[2];
	struct stack trimmed;
	struct moment *who;
	struct facts facts;

	if (is_unfinished && !pair->shows_unfinished)
		return;
	facts = facts_rebuild(analysis, span->source, event_set_first(&pair->events[PAIR_END]), &span->facts,
			      UINT32_MAX, sides);
	sides[1].moment.time = span->began_at;
	sides[0].moment.time += span->began_at;
	who = &sides[!pair->task_of_end].moment;
	if (!analysis->kernel->knows_cgroups && wiring->cgroups)
		who->cgroup = cgroups_find(wiring->cgroups,
					   &(struct sample){ sample->event, .pid = who->pid, .tid = who->tid,
							     .time = sample->time });
	/* As in pair.c, the missing end is played by an event without fields. */
	if (is_unfinished) {
		sides[0].moment.event = &no_event;
		sides[0].moment.cpu = -1;
		if (!condition_holds(pair->where, &facts))
			return;
	}
	if (pair->keeps_stacks && !(span->flags & TALLY_SPAN_NO_STACK))
		stack = stacks_resolve(wiring->stacks, sample);
	if (stack && tally_sources[span->source]->has_kernel_stack) {
		trimmed = stack_from_scheduler(*stack);
		stack = &trimmed;
	}
	pair_write_line(pair, &facts, stack, is_unfinished, wiring);
}

void kernel_take_span(struct analysis *analysis, const struct sample *sample)
{
	struct tally_span span;

	if (sample->raw.size < sizeof(span))
		return;
	memcpy(&span, sample->raw.data, sizeof(span));
	if (span.source < TALLY_SOURCES && analysis->kernel->pairs[span.source])
		span_write(analysis, &span, sample);
}
