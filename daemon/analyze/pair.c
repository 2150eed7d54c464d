#include "analyze/pair.h"

#include "analyze/metric.h"
#include "enrich/cgroups.h"
#include "enrich/tasks.h"
#include "proto/util/hash.h"
#include "stacks/stacks.h"
#include "stream/encode/encode.h"
#include "stream/output.h"
#include "stream/thinning.h"

const char *const span_task_words[SPAN_TASK_WORDS] = { "pid", "tid", "comm", "cgroup", "unit", "container" };

/* Each reason for a drop gets its series now, at zero. Prometheus does not count the first value of a new
 * series as an increase. */
void pair_attach(struct pair *pair, void *memory, const struct event_list *events, struct metric *drops)
{
	static const char *const reasons[PAIR_DROPS] = { "gap", "expired", "full", "ambiguous" };
	char key[LABELS_KEY_MAX];

	open_pairs_attach(&pair->table, drops->durable, memory, events);
	pair->drops = drops;
	for (size_t i = 0; i < PAIR_DROPS; i++) {
		char *end = stpcpy(stpcpy(key, pair->name) + 1, reasons[i]) + 1;

		pair->drop_series[i] = metric_find(drops, key, (size_t)(end - key));
	}
}

/* Text takes part by its 64-bit hash. */
static bool key_word(const struct operand *operand, const struct facts *facts, uint64_t seed, uint64_t *word)
{
	char scratch[PLAN_TEXT_MAX];
	struct bytes text;
	__int128_t number;

	if (operand->is_text) {
		if (!operand_text(operand, facts, scratch, &text))
			return false;
		*word = hash_bytes(seed, text.data, text.size);
		return true;
	}
	if (!operand_number(operand, facts, &number) || (operand->is_task_id && number <= 0))
		return false;
	*word = (uint64_t)number;
	return true;
}

/* The first two values are kept as they are, and any others are hashed into the second. */
static bool key_compute(const struct pair_side *side, const struct facts *facts, struct open_key *key)
{
	uint64_t seed = side->pair->table.seed;

	for (size_t i = 0; i < side->key_count; i++) {
		uint64_t word;

		if (!key_word(&side->key[i], facts, seed, &word))
			return false;
		if (i == 0)
			key->first = word;
		else
			key->rest = i == 1 ? word : hash_word(seed, key->rest) ^ word;
	}
	return true;
}

/* False where the side does not apply. The idle tasks of all CPUs share the id 0, so it is no key. */
static inline bool side_key(const struct pair_side *side, const struct moment *moment, struct open_key *key)
{
	struct facts facts = { moment };
	struct open_key computed = { 0 }; /* apart, so that a thread's key stays in registers */

	if (!condition_holds(side->where, &facts))
		return false;
	if (side->by_thread) {
		*key = (struct open_key){ (uint64_t)moment->tid };
		return moment->tid > 0;
	}
	if (!key_compute(side, &facts, &computed))
		return false;
	*key = computed;
	return true;
}

static __attribute__((noinline)) void drops_count(struct pair *pair, enum pair_drop reason, uint32_t count)
{
	metric_add(pair->drops, pair->drop_series[reason], count);
}

static void pair_drop_oldest(struct pair *pair, enum pair_drop reason)
{
	drops_count(pair, reason, pair->table.oldest->depth);
	open_pairs_remove_oldest(&pair->table);
}

struct open_pair *pair_start(const struct pair_side *side, const struct moment *moment, bool trusted)
{
	struct pair *pair = side->pair;
	struct open_pair **bucket, *open;
	struct open_key key;

	if (!side_key(side, moment, &key))
		return NULL;
	bucket = open_pairs_bucket(&pair->table, key);
	open = open_pairs_find(bucket, key);
	if (open && pair->concurrent) {
		open_pairs_touch(&pair->table, open);
		open->ambiguous = true;
		open->depth++;
		return NULL;
	}
	if (open && open->start.time <= moment->time)
		open_pairs_remove(&pair->table, open);
	else if (open)
		trusted = false;
	if (!trusted) {
		drops_count(pair, PAIR_DROP_GAP, 1);
		return NULL;
	}
	if (pair->table.count == pair->max_open)
		pair_drop_oldest(pair, PAIR_DROP_FULL);
	return open_pairs_add(&pair->table, bucket, key, moment);
}

void pair_keep_stack(struct pair *pair, struct open_pair *open, const struct sample *sample,
		     const struct analysis_wiring *wiring)
{
	struct bare_stack bare = stacks_unwind(wiring->stacks, sample);

	open->stack = start_stacks_keep(&pair->table.stacks, &bare);
}

const struct open_pair *pair_stop(const struct pair_side *side, const struct moment *moment)
{
	struct pair *pair = side->pair;
	struct open_pair *open;
	struct open_key key;

	if (!side_key(side, moment, &key))
		return NULL;
	open = open_pairs_find(open_pairs_bucket(&pair->table, key), key);
	if (!open || open->start.time > moment->time)
		return NULL;
	if (open->depth == 1) {
		open_pairs_remove(&pair->table, open);
	} else {
		open_pairs_touch(&pair->table, open);
		open->depth--;
	}
	if (side->role == PAIR_CANCEL)
		return NULL;
	if (!open->ambiguous && moment->time - open->start.time <= pair->timeout_ns)
		return open;
	drops_count(pair, open->ambiguous ? PAIR_DROP_AMBIGUOUS : PAIR_DROP_EXPIRED, 1);
	return NULL;
}

void pair_forget_thread(struct pair *pair, int32_t tid)
{
	struct open_key key = { (uint64_t)tid };
	struct open_pair *open =
		pair->sides[0].by_thread ? open_pairs_find(open_pairs_bucket(&pair->table, key), key) : NULL;

	if (open)
		open_pairs_remove(&pair->table, open);
}

void pair_note_exec(struct pair *pair, int32_t pid)
{
	struct open_key key = { (uint64_t)pid };

	/* While the first thread has a pair open it is alive, so the exec is its own. */
	if (!pair->shows_unfinished || !pair->sides[0].by_thread ||
	    open_pairs_find(open_pairs_bucket(&pair->table, key), key))
		return;
	for (struct open_pair *open = pair->table.oldest, *newer; open; open = newer) {
		newer = open->newer;
		if (open->start.pid == pid)
			open_pairs_remove(&pair->table, open);
	}
}

void pair_invalidate(struct pair *pair)
{
	while (pair->table.oldest)
		pair_drop_oldest(pair, PAIR_DROP_GAP);
}

static void span_task_encode(const struct pair *pair, const struct facts *span, struct json *json)
{
	char scratch[PLAN_TEXT_MAX];
	unsigned int not_utf8 = 0;
	struct bytes text;

	for (size_t i = 0; i < SPAN_TASK_WORDS; i++) {
		if (!operand_text(&pair->span_task[i], span, scratch, &text))
			continue;
		json_literal(json, ",");
		json_string(json, span_task_words[i], strlen(span_task_words[i]));
		json_literal(json, ":");
		if (!pair->span_task[i].is_text)
			json_raw(json, text.data, text.size);
		else if (!json_string(json, text.data, text.size))
			not_utf8 |= 1U << i;
	}
	if (not_utf8)
		json_literal(json, ",\"bytes\":{");
	for (size_t i = 0; not_utf8; i++, not_utf8 >>= 1) {
		if (!(not_utf8 & 1))
			continue;
		operand_text(&pair->span_task[i], span, scratch, &text);
		json_string(json, span_task_words[i], strlen(span_task_words[i]));
		json_literal(json, ":");
		json_hex(json, text.data, text.size);
		json_raw(json, not_utf8 > 1 ? "," : "}", 1);
	}
}

static const struct stack *span_stack(const struct pair *pair, const struct open_pair *open,
				      const struct analysis_wiring *wiring)
{
	const struct start_stack *kept = &open->stack;
	uint64_t words[STACK_FRAMES_MAX];

	if (!kept->count && !kept->truncated)
		return NULL;
	start_stacks_read(&pair->table.stacks, kept, words);
	return stacks_name(wiring->stacks,
			   &(struct bare_stack){ words, kept->count, kept->truncated, open->start.pid,
						 open->start.tid, kept->time });
}

void pair_write_line(const struct pair *pair, const struct facts *span, const struct stack *stack,
		     bool unfinished, const struct analysis_wiring *wiring)
{
	const struct moment *end = span->end, *who = pair->task_of_end ? end : span->start;
	const struct line_kind kind = { pair->name, true, unfinished,
					pair->task_spelled_out ? span->task_cgroup : who->cgroup };
	char key[LABELS_KEY_MAX];
	struct json *json;

	if (wiring->thinning && !thinning_admits(wiring->thinning, &kind, end->time))
		return;
	json = output_begin(wiring->output, "span");
	encode_time(wiring->encoder, json, end->time);
	json_member(json, "name", json_text, pair->name);
	json_member(json, "start", json_bare, span->start->time);
	json_member(json, "duration", json_bare, end->time - span->start->time);
	if (unfinished)
		json_literal(json, ",\"unfinished\":true");
	if (pair->task_spelled_out)
		span_task_encode(pair, span, json);
	else
		encode_task(wiring->encoder, json, who->pid, who->tid,
			    &(struct sample_context){ who->task, who->cgroup });
	if (pair->labels.names.count) {
		labels_key(&pair->labels, span, key);
		labels_encode(&pair->labels.names, key, json);
	}
	if (stack)
		encode_line_stack(wiring->encoder, json, stack);
	output_end(wiring->output, NULL);
}

struct facts pair_span_facts(const struct pair *pair, const struct open_pair *open, const struct moment *end,
			     const struct analysis_wiring *wiring)
{
	struct facts span = { end, &open->start };
	__int128_t tid;

	if (pair->span_task[SPAN_TASK_CGROUP].of_spelled_task && wiring->cgroups &&
	    operand_number(&pair->span_task[SPAN_TASK_TID], &span, &tid) && tid == (int32_t)tid)
		span.task_cgroup = cgroups_find_thread(wiring->cgroups, (int32_t)tid, end->time);
	return span;
}

void pair_write_span(const struct pair *pair, const struct open_pair *open, const struct facts *span,
		     const struct analysis_wiring *wiring)
{
	pair_write_line(pair, span, span_stack(pair, open, wiring), false, wiring);
}

/* The missing end is played by an event without a name or fields, so all values of the end are unknown. The
 * exception is its task, where the key says that the end belongs to the start's thread. */
static void unfinished_write(const struct pair *pair, const struct open_pair *open, uint64_t ts,
			     const struct analysis_wiring *wiring)
{
	const struct moment *start = &open->start;
	/* The last index is that of a switch record, which has no fields either. */
	struct traced_event no_event = { .index = (uint32_t)pair->events[PAIR_END].list->count - 1 };
	struct moment end = { .event = &no_event, .time = ts, .pid = -1, .tid = -1, .cpu = -1 };
	struct facts span = { &end, start };

	if (!pair->shows_unfinished || open->ambiguous || ts < start->time ||
	    ts - start->time < pair->threshold_ns)
		return;
	if (pair->stays_in_thread) {
		end.pid = start->pid;
		end.tid = start->tid;
		end.task = wiring->tasks ? tasks_find(wiring->tasks, end.pid, end.tid, ts) : NULL;
		end.cgroup =
			wiring->cgroups ? cgroups_find_again(wiring->cgroups, open->cgroup.serial) : NULL;
	}
	if (!condition_holds(pair->where, &span) ||
	    (end.cgroup && wiring->has_left &&
	     wiring->has_left(wiring->context, end.pid, end.tid, end.cgroup)))
		return;
	pair_write_line(pair, &span, span_stack(pair, open, wiring), true, wiring);
}

void pair_write_unfinished(const struct pair *pair, uint64_t ts, const struct analysis_wiring *wiring)
{
	for (const struct open_pair *open = pair->table.oldest; open; open = open->newer)
		unfinished_write(pair, open, ts, wiring);
}

static bool has_expired(const struct pair *pair, const struct open_pair *open, uint64_t ts)
{
	return open && ts > open->start.time && ts - open->start.time > pair->timeout_ns;
}

void pair_write_expired(const struct pair *pair, uint64_t ts, const struct analysis_wiring *wiring)
{
	for (const struct open_pair *open = pair->table.oldest; has_expired(pair, open, ts);
	     open = open->newer)
		unfinished_write(pair, open, ts, wiring);
}

void pair_expire(struct pair *pair, uint64_t ts)
{
	while (has_expired(pair, pair->table.oldest, ts))
		pair_drop_oldest(pair, PAIR_DROP_EXPIRED);
}
