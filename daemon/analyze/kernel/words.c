/* From operands to the words of a source's program, and from those words back to events. */
#include "analyze/kernel/kernel_internal.h"

#include "base/clock.h"
#include "enrich/cgroups.h"
#include "privsep/syscall_abi.h"
#include "proto/util/hash.h"

#include <string.h>

#define NO_WORD (-1)

_Static_assert(sizeof(struct syscall_record) <= REBUILT_BYTES, "a call is rebuilt as its record");
_Static_assert(TALLY_WORDS <= 32, "sets of words are bits");

static int meaning_find(enum tally_source_id source, enum word_side side, enum operand_source what,
			const char *field)
{
	for (const struct word_meaning *meaning = tally_sources[source]->words; meaning->sides; meaning++)
		if (meaning->sides & side && meaning->what == what &&
		    (!field || !strcmp(field, meaning->field)))
			return meaning->word;
	return NO_WORD;
}

static int field_word(enum tally_source_id source, enum word_side side, const struct field *field)
{
	bool is_comm = field->form == FORM_TEXT && field->info.size == TASK_COMM_BYTES;

	if (field->place != PLACE_FIXED || field->info.offset + field->info.size > REBUILT_BYTES ||
	    (!field_is_number(field) && !is_comm))
		return NO_WORD;
	if (source != TALLY_CALL)
		return meaning_find(source, side, OPERAND_FIELD, field->info.name);
	if (!field->call_type || field->slot > SYSCALL_FIELD_DURATION)
		return NO_WORD;
	if (field->slot < SYSCALL_ARGUMENTS)
		return TALLY_WORD_ARGUMENTS + field->slot;
	return field->slot == SYSCALL_FIELD_RET ? TALLY_WORD_RET : TALLY_WORD_DURATION;
}

static enum word_side side_of(const struct word_scope *scope, const struct operand *operand)
{
	if (operand->of_spelled_task)
		return OF_TASK;
	return operand->of_start || scope->at_start ? OF_START : OF_END;
}

static const struct event_set *events_of(const struct word_scope *scope, const struct operand *operand)
{
	return side_of(scope, operand) == OF_START ? scope->start : scope->end;
}

static bool words_add(uint32_t *words, int word, bool is_comm)
{
	if (word != NO_WORD)
		*words |= (is_comm ? 3U : 1U) << word;
	return word != NO_WORD;
}

static bool words_of_field(const struct word_scope *scope, const struct operand *operand, uint32_t *words)
{
	const struct event_set *events = events_of(scope, operand);

	for (size_t i = 0; i < events->list->count; i++) {
		const struct field *field = events->chosen[i] ? operand->fields[i].layout : NULL;

		if (!field)
			continue;
		if ((operand->source == OPERAND_NAME && field->info.named && field->name_needs_others) ||
		    !words_add(words, field_word(scope->source, side_of(scope, operand), field),
			       field->form == FORM_TEXT))
			return false;
	}
	return true;
}

bool words_of_operand(const struct word_scope *scope, const struct operand *operand, uint32_t *words)
{
	enum word_side side = side_of(scope, operand);

	switch (operand->source) {
	case OPERAND_ABSENT:
	case OPERAND_LITERAL:
		return true;
	/* A span does not say which of several events began it. */
	case OPERAND_EVENT:
		return !tally_sources[scope->source]->checks_sides;
	case OPERAND_DURATION:
		return words_add(words, TALLY_WORD_DURATION, false);
	case OPERAND_FIELD:
	case OPERAND_NAME:
		return words_of_field(scope, operand, words);
	case OPERAND_CGROUP:
	case OPERAND_UNIT:
	case OPERAND_CONTAINER:
		return scope->knows_cgroups &&
		       words_add(words, meaning_find(scope->source, side, OPERAND_CGROUP, NULL), false);
	default:
		return words_add(words, meaning_find(scope->source, side, operand->source, NULL),
				 operand->source == OPERAND_COMM);
	}
}

bool words_of_labels(const struct word_scope *scope, const struct labels *labels, uint32_t *words)
{
	for (size_t i = 0; i < labels->names.count; i++)
		if (!words_of_operand(scope, &labels->values[i], words))
			return false;
	return true;
}

bool word_of_number(const struct word_scope *scope, const struct operand *operand, uint8_t *word,
		    bool *is_signed)
{
	const struct event_set *events = events_of(scope, operand);
	bool is_field = operand->source == OPERAND_FIELD || operand->source == OPERAND_NAME;
	unsigned int signs = 0;
	uint32_t words = 0;

	if (operand->is_text || !words_of_operand(scope, operand, &words) || __builtin_popcount(words) != 1)
		return false;
	for (size_t i = 0; is_field && i < events->list->count; i++) {
		if (!events->chosen[i])
			continue;
		if (!operand->fields[i].layout)
			return false;
		signs |= 1U << operand->fields[i].layout->is_signed;
	}
	*word = (uint8_t)__builtin_ctz(words);
	*is_signed = signs == 2;
	return signs != 3;
}

struct test_adder {
	const struct word_scope *scope;
	struct tally_tests *tests;
};

static bool test_add(void *context, const struct condition *node, const struct operand *left, bool negated)
{
	const struct test_adder *adder = context;
	struct number_range range;
	bool is_signed;
	uint8_t word;

	if (adder->tests->count == TALLY_TESTS || !word_of_number(adder->scope, left, &word, &is_signed) ||
	    !condition_range(node, is_signed, &range))
		return false;
	adder->tests->of[adder->tests->count++] =
		(struct tally_test){ range.mask, range.low, range.high, word, range.inside != negated };
	return true;
}

bool words_add_tests(const struct word_scope *scope, const struct condition *condition,
		     struct tally_tests *tests)
{
	return !condition || condition_split(condition, test_add, &(struct test_adder){ scope, tests });
}

static void fields_rebuild(enum tally_source_id source, enum word_side side, const struct plan *plan,
			   const struct tally_facts *facts, uint32_t known, unsigned char *raw)
{
	for (size_t i = 0; i < plan_field_count(plan); i++) {
		const struct field *field = plan_field(plan, i);
		int word = field_word(source, side, field);

		if (word != NO_WORD && known >> word & 1)
			memcpy(raw + field->info.offset, &facts->words[word], field->info.size);
	}
	if (source == TALLY_CALL && facts->narrow)
		raw[offsetof(struct syscall_record, flags)] = SYSCALL_RECORD_32_BIT;
}

/* As for a sample, an id that no record has named is looked up on the host. */
static const struct cgroup *cgroup_of(struct cgroups *cgroups, uint64_t id)
{
	static const struct traced_event event = { .attr.sample_type = PERF_SAMPLE_CGROUP };
	const struct sample sample = { &event, .pid = -1, .tid = -1, .time = clock_now(), .cgroup = id };

	return cgroups ? cgroups_find(cgroups, &sample) : NULL;
}

static void comm_rebuild(const void *comm, struct rebuilt *rebuilt)
{
	struct task *task = &rebuilt->task;

	*task = (struct task){ 0 };
	memcpy(task->comm, comm, strnlen(comm, TASK_COMM_BYTES - 1));
	task->serial = task_serial_from_hash(hash_bytes(0, task->comm, sizeof(task->comm)));
	rebuilt->moment.task = task;
}

const struct cgroup *words_task_cgroup(enum tally_source_id source, const struct tally_facts *facts,
				       uint32_t known, struct cgroups *cgroups)
{
	int word = meaning_find(source, OF_TASK, OPERAND_CGROUP, NULL);

	return word != NO_WORD && known >> word & 1 ? cgroup_of(cgroups, facts->words[word]) : NULL;
}

void words_rebuild(enum tally_source_id source, enum word_side side, const struct traced_event *event,
		   const struct tally_facts *facts, uint32_t known, struct cgroups *cgroups,
		   struct rebuilt *rebuilt)
{
	struct moment *moment = &rebuilt->moment;

	*moment = (struct moment){ event,
				   .period = 1,
				   .pid = -1,
				   .tid = -1,
				   .cpu = -1,
				   facts->narrow,
				   { rebuilt->raw, REBUILT_BYTES } };
	memset(rebuilt->raw, 0, sizeof(rebuilt->raw));
	if (event->plan)
		fields_rebuild(source, side, event->plan, facts, known, rebuilt->raw);
	for (const struct word_meaning *meaning = tally_sources[source]->words; meaning->sides; meaning++) {
		const __u64 *word = &facts->words[meaning->word];

		if (!(meaning->sides & side) || !(known >> meaning->word & 1))
			continue;
		if (meaning->what == OPERAND_PID)
			moment->pid = (int32_t)*word;
		else if (meaning->what == OPERAND_TID)
			moment->tid = (int32_t)*word;
		else if (meaning->what == OPERAND_CPU)
			moment->cpu = (int32_t)*word;
		else if (meaning->what == OPERAND_CGROUP)
			moment->cgroup = cgroup_of(cgroups, *word);
		else if (meaning->what == OPERAND_COMM)
			comm_rebuild(word, rebuilt);
	}
	rebuilt->task.pid = moment->pid;
	rebuilt->task.tid = moment->tid;
	/* The encoder keeps a task's text by its serial, and that text has the ids too. */
	if (moment->task)
		rebuilt->task.serial ^= hash_word((uint32_t)moment->pid, (uint32_t)moment->tid) >> 2;
}
