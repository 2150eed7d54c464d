/* Counts events and spans for the session's metrics; see privsep/tally_abi.h.
 *
 * A source's program fills in the words that `tally_source(id)->wanted` names, and calls `tally_event`, or
 * `tally_span` for a span. Only one program may do so for each source. */
#pragma once

#include "bpf/target.h"

#define TALLY_PROBES 32
#define HASH_FACTOR 0x9e3779b97f4a7c15ULL
#define SHARED(place) (*(volatile typeof(place) *)&(place))

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct tally);
} tallies SEC(".maps");

INLINE struct tally_source *tally_source(enum tally_source_id id)
{
	return &session.tally.sources[id];
}

INLINE __u64 tally_word(const struct tally_facts *facts, __u64 word)
{
	return facts->words[bounded(word, TALLY_WORDS - 1)];
}

/* Fills in those of the common words that are `wanted`, except the duration. */
INLINE void tally_describe_task(struct tally_facts *facts, struct task_struct *task, __u32 wanted)
{
	const __u64 *comm = (const __u64 *)task->comm;

	if (!(wanted & (BIT(TALLY_WORD_OWN) - BIT(TALLY_WORD_PID))))
		return;
	if (wanted & (BIT(TALLY_WORD_PID) | BIT(TALLY_WORD_TID))) {
		facts->words[TALLY_WORD_PID] = task_pid((__u64)task);
		facts->words[TALLY_WORD_TID] = task_tid(task_address(task));
	}
	facts->words[TALLY_WORD_CPU] = bpf_get_smp_processor_id();
	facts->words[TALLY_WORD_CGROUP] = task_cgroup(task)->cgroup->kn->id;
	facts->words[TALLY_WORD_COMM] = comm[0];
	facts->words[TALLY_WORD_COMM + 1] = comm[1];
}

GLOBAL int tally_tests_run(const struct tally_tests *tests, const struct tally_facts *facts)
{
	NO_UNROLL
	for (int i = 0; tests && facts && i < TALLY_TESTS && i < tests->count; i++) {
		const struct tally_test *test = &tests->of[i];

		if (((tally_word(facts, test->word) & test->mask) - test->low <= test->high - test->low) !=
		    test->inside)
			return false;
	}
	return true;
}

INLINE bool tally_tests_pass(const struct tally_tests *tests, const struct tally_facts *facts)
{
	return !tests->count || tally_tests_run(tests, facts);
}

GLOBAL __u64 tally_bucket(const struct tally_rule *rule, __s64 value)
{
	__u64 bucket = 0;

	NO_UNROLL
	while (rule && bucket < TALLY_BUCKETS - 1 && bucket < rule->bound_count &&
	       value > rule->bounds[bucket])
		bucket++;
	return bucket;
}

INLINE struct tally_row *tally_row_at(struct tally_half *half, __u64 place)
{
	return (struct tally_row *)&half->rows[bounded(place, TALLY_HALF_WORDS)];
}

#define SLOT_TAKEN (TALLY_HALF_WORDS + 1)

/* Returns the place of the key's row if the slot has it or can be given it, else SLOT_TAKEN. */
INLINE __u64 tally_slot_try(struct tally_half *half, const struct tally_rule *rule,
			    const struct tally_facts *facts, __u64 head, __u64 at)
{
	struct tally_row *row;
	__u16 *slot;
	__u64 place;

	slot = &half->slots[at & (BIT(TALLY_SLOT_BITS) - 1)];
	if (*slot) {
		place = *slot - 1;
		row = tally_row_at(half, place);
		for (int i = 0; i < TALLY_KEY_WORDS && i < rule->key_count; i++)
			if (row->key[i] != tally_word(facts, rule->key[i]))
				return SLOT_TAKEN;
		return row->head == head ? place : SLOT_TAKEN;
	}
	place = half->used;
	if (place >= TALLY_HALF_WORDS)
		return SLOT_TAKEN;
	row = tally_row_at(half, place);
	row->total = (struct tally_total){ 0 };
	row->head = head;
	for (int i = 0; i < TALLY_KEY_WORDS && i < rule->key_count; i++)
		row->key[i] = tally_word(facts, rule->key[i]);
	half->used += TALLY_ROW_WORDS(rule->key_count);
	*slot = place + 1;
	return place;
}

GLOBAL __u64 tally_later_slot_try(struct tally_half *half, const struct tally_rule *rule,
				  const struct tally_facts *facts, __u64 head, __u64 at)
{
	return half && rule && facts ? tally_slot_try(half, rule, facts, head, at) : SLOT_TAKEN;
}

/* Tries the slots behind the first. */
GLOBAL __u64 tally_slots_try(struct tally_half *half, const struct tally_rule *rule,
			     const struct tally_facts *facts, __u64 head, __u64 first)
{
	__u64 place = SLOT_TAKEN;

	NO_UNROLL
	for (int i = 1; i < TALLY_PROBES && place == SLOT_TAKEN; i++)
		place = tally_later_slot_try(half, rule, facts, head, first + i);
	return place;
}

INLINE __u64 tally_row_find(struct tally_half *half, const struct tally_rule *rule,
			    const struct tally_facts *facts, __u64 bucket)
{
	__u64 head = TALLY_HEAD(bucket, facts->narrow, facts->event), hash = head * HASH_FACTOR, place;

	for (int i = 0; i < TALLY_KEY_WORDS && i < rule->key_count; i++)
		hash = (hash ^ hash >> 32 ^ tally_word(facts, rule->key[i])) * HASH_FACTOR;
	hash >>= 64 - TALLY_SLOT_BITS;
	place = tally_slot_try(half, rule, facts, head, hash);
	return place == SLOT_TAKEN ? tally_slots_try(half, rule, facts, head, hash) : place;
}

GLOBAL int tally_count(const struct tally_facts *facts, __u64 index)
{
	const struct tally_rule *rule = &session.tally.rules[bounded(index, TALLY_RULES - 1)];
	__u32 entry = bpf_get_smp_processor_id() * session.tally.rule_count + index;
	struct tally *tally;
	__u64 value = 1, bucket = 0, side, place;
	struct tally_total *total;
	struct tally_half *half;
	bool is_negative;

	if (!facts || !tally_tests_pass(&rule->tests, facts) ||
	    !(tally = bpf_map_lookup_elem(&tallies, &entry)))
		return 0;
	if (rule->has_value)
		value = tally_word(facts, rule->value);
	is_negative = rule->is_signed && (__s64)value < 0;
	if (is_negative && rule->skips_negative)
		return 0;
	if (rule->bound_count && (value > (__u64)rule->bounds[0] || rule->bounds[0] < 0))
		bucket = (__s64)value < 0 && !is_negative ? rule->bound_count : tally_bucket(rule, value);

	/* The worker must never find the bit clear for a half that has been chosen. */
	SHARED(tally->writing) = 3;
	side = SHARED(session.tally.turn) & 1;
	SHARED(tally->writing) = side + 1;
	barrier();
	half = &tally->halves[bounded(side, 1)];
	place = tally_row_find(half, rule, facts, bucket);
	if (place == SLOT_TAKEN) {
		half->has_overflow = true;
		total = &half->overflow[bounded(bucket, TALLY_BUCKETS - 1)];
	} else {
		total = &tally_row_at(half, place)->total;
	}
	total->count++;
	total->sum_low += value;
	total->sum_high += (total->sum_low < value) - is_negative;
	barrier();
	SHARED(tally->writing) = 0;
	return 0;
}

/* Counts for each of `rules`, which has a bit for each. */
INLINE int tally_event(const struct tally_facts *facts, __u64 rules)
{
	NO_UNROLL
	for (int i = 0; i < TALLY_RULES && rules; i++, rules >>= 1)
		if (rules & 1)
			tally_count(facts, i);
	return 0;
}

/* Ends a span whose `began_at` and wanted words are set. Returns whether it is to be sent: then fill in all
 * its words, and call `tally_span_send`. */
INLINE bool tally_span(enum tally_source_id id, struct tally_span *span)
{
	struct tally_source *source = tally_source(id);
	__u64 duration = span->facts.words[TALLY_WORD_DURATION];

	if (!session.enabled || span->began_at < session.tally.enabled_at) {
		if (!session.ended_at)
			__sync_fetch_and_add(&source->dropped_in_gap, 1);
		return false;
	}
	if (duration > source->timeout_ns) {
		__sync_fetch_and_add(&source->expired, 1);
		span->flags |= TALLY_SPAN_EXPIRED;
	} else if (tally_tests_pass(&source->end, &span->facts)) {
		tally_event(&span->facts, source->rules);
	} else {
		return false;
	}
	return duration >= source->threshold_ns;
}

INLINE void output_note_result(long result)
{
	if (result == -ENOSPC)
		__sync_fetch_and_add(&session.counters.ring_full, 1);
	else if (result)
		__sync_fetch_and_add(&session.counters.not_sent, 1);
}

/* The sample gets the stack of the running task. */
INLINE void tally_span_send(void *context, enum tally_source_id id, struct tally_span *span)
{
	__u32 slot = bpf_get_smp_processor_id() * SYSCALL_OUTPUTS + SYSCALL_CALL_OUTPUTS + id;

	span->source = id;
	span->common_pid = bpf_get_current_pid_tgid();
	output_note_result(bpf_perf_event_output(context, &outputs, slot, span, sizeof(*span)));
}

/* Whether the iterator over open spans is to deal with one that began then. When it looks for expired spans,
 * it passes over the others, and notes the oldest of them. */
INLINE bool tally_open_span_is_due(const struct tally_source *source, __u64 began_at, __u64 now)
{
	if (!began_at || began_at < session.tally.enabled_at || began_at > now)
		return false;
	if (!session.tally.expires || now - began_at > source->timeout_ns)
		return true;
	if (began_at < session.tally.oldest_open)
		session.tally.oldest_open = began_at;
	return false;
}
