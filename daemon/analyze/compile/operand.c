#include "analyze/operand.h"

#include "decode/syscall/call_fields.h"
#include "proto/util/array.h"
#include "proto/util/suggest.h"

#include <json.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define DECIMAL_MAX 21
/* How much of the strings behind its fixed fields a start keeps. */
#define KEPT_STRING_BYTES 512
#define KEPT_PROBE_STRING_BYTES 1025
/* The start of a `syscall:` event also keeps one path of full length. */
#define KEPT_CALL_BYTES (sizeof(struct syscall_record) + KEPT_STRING_BYTES + SYSCALL_PATH_MAX)

static const struct {
	const char *word;
	enum operand_source source;
	bool is_text, of_task;
} words[] = {
	{ "pid", OPERAND_PID, false, true },	  { "tid", OPERAND_TID, false, true },
	{ "comm", OPERAND_COMM, true, true },	  { "unit", OPERAND_UNIT, true, true },
	{ "cgroup", OPERAND_CGROUP, true, true }, { "container", OPERAND_CONTAINER, true, true },
	{ "cpu", OPERAND_CPU, false, false },	  { "period", OPERAND_PERIOD, false, false },
	{ "event", OPERAND_EVENT, true, false },
};

static void fields_offer(const struct traced_event *event, bool named, struct suggestion *suggestion)
{
	for (size_t i = 0; event->plan && i < plan_field_count(event->plan); i++)
		if (!named || plan_field_info(event->plan, i)->named)
			suggestion_offer(suggestion, plan_field_info(event->plan, i)->name);
}

static int field_missing(const struct json_path *place, const struct traced_event *event, const char *name,
			 bool named)
{
	size_t count = event->plan ? plan_field_count(event->plan) : 0, listed = 0;
	struct suggestion suggestion = { .typed = name };
	char guess[sizeof(suggestion.best) + 32] = "it";

	fields_offer(event, named, &suggestion);
	if (*suggestion.best)
		snprintf(guess, sizeof(guess), "did you mean \"%s\"? It", suggestion.best);
	json_path_fail(place, "%s has no field \"%s\"%s; %s has", event->name, name,
		       named ? " with names" : "", guess);
	for (size_t i = 0; i < count; i++)
		if (!named || plan_field_info(event->plan, i)->named)
			json_path_list_word(place, listed++, plan_field_info(event->plan, i)->name);
	if (!listed)
		json_path_list_word(place, 0, "none");
	return -1;
}

/* For a name that none of the events has. `is_compared` says that it may be text that lacks its quotes. */
static int word_unknown(const struct event_set *set, const struct json_path *place, const struct term *term,
			bool is_compared)
{
	struct suggestion suggestion = { .typed = term->text };
	const struct traced_event *event = NULL;
	size_t chosen = 0;

	for (size_t i = 0; i < ARRAY_LENGTH(words) && term->kind == TERM_WORD; i++)
		suggestion_offer(&suggestion, words[i].word);
	for (size_t i = 0; i < set->list->count; i++) {
		if (!set->chosen[i])
			continue;
		event = set->list->events[i];
		chosen++;
		fields_offer(event, false, &suggestion);
	}
	if (is_compared)
		return json_path_fail(place, "there is no field \"%s\"; put text in quotes", term->text);
	if (*suggestion.best)
		return json_path_fail(place, "there is no field \"%s\"; did you mean \"%s\"?", term->text,
				      suggestion.best);
	if (chosen == 1)
		return field_missing(place, event, term->text, false);
	return json_path_fail(place, "there is no field \"%s\"; \"perfstream describe\" lists an event's",
			      term->text);
}

/* A name may depend on any of the event's fields, so all the fixed ones are kept. */
static void start_needs_cover(struct start_needs *start_needs, const struct plan *plan,
			      const struct field *used, bool by_descriptor)
{
	bool elsewhere = used->place != PLACE_FIXED;
	size_t strings = used->cutting == CUTTING_FETCHED ? KEPT_PROBE_STRING_BYTES : KEPT_STRING_BYTES;

	if (plan_call(plan)) {
		start_needs->raw_bytes =
			MAX(start_needs->raw_bytes,
			    elsewhere || by_descriptor ? KEPT_CALL_BYTES : sizeof(struct syscall_record));
		return;
	}
	for (size_t i = 0; i < plan_field_count(plan); i++) {
		const struct field_info *info = plan_field_info(plan, i);
		size_t end = (size_t)info->offset + info->size + plan_field(plan, i)->helper_size +
			     (elsewhere ? strings : 0);

		if (end > start_needs->raw_bytes)
			start_needs->raw_bytes = end;
	}
}

/* An array of numbers is no value, but its name is one. */
static bool needs_index(const struct field *field, const struct operand *operand)
{
	return field->info.kind == VALUE_ARRAY && field->form != FORM_WORDS &&
	       !(operand->source == OPERAND_NAME && field->info.named);
}

static int field_check(const struct json_path *place, const struct traced_event *event,
		       const struct field *field, const struct operand *operand)
{
	const struct field_info *info = &field->info;

	if (operand->source != OPERAND_ELEMENT && needs_index(field, operand))
		return json_path_fail(place, "\"%s\" of %s is an array; name one element, as in fields.%s[0]",
				      info->name, event->name, info->name);
	if (operand->source == OPERAND_ELEMENT && info->kind != VALUE_ARRAY)
		return json_path_fail(place, "\"%s\" of %s is not an array", info->name, event->name);
	if (operand->source == OPERAND_ELEMENT && field->place == PLACE_FIXED &&
	    operand->element >= info->size / field->width)
		return json_path_fail(place, "\"%s\" of %s has only %u elements", info->name, event->name,
				      info->size / field->width);
	return 0;
}

/* One name can be text in one event and a number in another. Only the events count in which it suits the
 * constant that it is compared with. */
enum wanted {
	WANTS_ANY,
	WANTS_TEXT,
	WANTS_NUMBER,
};

static bool is_text_of(const struct field *field, const struct operand *operand)
{
	return operand->source == OPERAND_NAME || field->info.kind == VALUE_STRING ||
	       field->form == FORM_WORDS;
}

static struct operand_field field_find(const struct scope *scope, const struct traced_event *event,
				       const struct term *term)
{
	static const struct field common_pid = { .info = { "common_pid", "int", .kind = VALUE_SIGNED,
							   .offset = 4, .size = 4 },
						 .width = 4,
						 .is_signed = true };
	const struct plan *plan = event->plan;

	if (scope->use == SCOPE_FILTER && plan_call(plan) && !strcasecmp(term->text, "comm"))
		return (struct operand_field){ &call_field_comm };
	if (scope->use == SCOPE_FILTER && !strcmp(term->text, "common_pid"))
		return (struct operand_field){ plan_call(plan) ? &call_field_global_tid : &common_pid };
	for (size_t i = 0; plan && i < plan_field_count(plan); i++)
		if (term_means_field(term, event->name, plan_field_info(plan, i)->name))
			return (struct operand_field){ plan_field(plan, i), i };
	return (struct operand_field){ NULL };
}

/* Returns the field, what stands in for it, or NULL. */
static const struct field *field_suit(const struct scope *scope, const struct field *field,
				      enum wanted wanted, const struct operand *operand)
{
	if (!wanted)
		return field;
	if (wanted == WANTS_NUMBER && scope->use == SCOPE_FILTER && field->call_type &&
	    operand->source == OPERAND_FIELD && !field_is_integer(field))
		return call_field_address(field);
	if (operand->source == OPERAND_ELEMENT ? field->info.kind != VALUE_ARRAY
					       : needs_index(field, operand))
		return NULL;
	return is_text_of(field, operand) == (wanted == WANTS_TEXT) ? field : NULL;
}

/* Returns how many events have the field, or -1. */
static int fields_bind(const struct scope *scope, const struct json_path *place, const struct term *term,
		       enum wanted wanted, struct operand *operand)
{
	const struct event_set *set = term->side == SIDE_START ? scope->start : scope->end;
	const bool is_strict = scope->use == SCOPE_ANALYSIS && term->kind != TERM_WORD;
	const struct traced_event *first = NULL;
	int bound = 0;

	for (size_t i = 0; i < set->list->count; i++) {
		const struct traced_event *event = set->list->events[i];
		const struct field *field;

		if (!set->chosen[i])
			continue;
		operand->fields[i] = field_find(scope, event, term);
		field = operand->fields[i].layout;
		if (!field && is_strict && !term->is_optional)
			return field_missing(place, event, term->text, false);
		/* Among many calls, the same argument has names in some and none in others. */
		if (field && is_strict && term->kind == TERM_SYMBOL && !field->info.named &&
		    !(term->is_optional && field->call_type))
			return field_missing(place, event, term->text, true);
		field = operand->fields[i].layout = field ? field_suit(scope, field, wanted, operand) : NULL;
		if (!field)
			continue;
		if (field_check(place, event, field, operand) < 0)
			return -1;
		if (scope->use == SCOPE_FILTER && wanted == WANTS_TEXT && !field->call_type &&
		    field->form == FORM_POINTER && strstr(field->info.c_type, "char"))
			return json_path_fail(
				place,
				"only the kernel can read the string at \"%s\", and only the daemon can evaluate "
				"another part of this filter",
				term->text);
		if (first && is_text_of(field, operand) != operand->is_text)
			return json_path_fail(place, "\"%s\" is text in only one of %s and %s", term->text,
					      first->name, event->name);
		first = event;
		bound++;
		operand->is_text = is_text_of(field, operand);
		operand->is_time |= field->is_time;
		operand->guarded |= field->guarded;
		operand->is_task_id |= !operand->is_text && !strcmp(field->info.c_type, "pid_t");
		if (operand->of_start)
			start_needs_cover(scope->start_needs, event->plan, field,
					  operand->source == OPERAND_NAME &&
						  field->naming == NAMING_DESCRIPTOR);
	}
	return bound;
}

static int field_compile(const struct scope *scope, const struct json_path *place, const struct term *term,
			 const struct clause *clause, struct operand *operand)
{
	const struct event_set *set = term->side == SIDE_START ? scope->start : scope->end;
	const bool is_right = clause && term == &clause->right;
	const enum term_kind compared = clause && !is_right ? clause->right.kind : TERM_NONE;
	const enum wanted wanted = compared == TERM_TEXT     ? WANTS_TEXT
				   : compared == TERM_NUMBER ? WANTS_NUMBER
							     : WANTS_ANY;
	int bound;

	operand->source = term->has_element				      ? OPERAND_ELEMENT
			  : term->kind == TERM_SYMBOL || wanted == WANTS_TEXT ? OPERAND_NAME
									      : OPERAND_FIELD;
	operand->element = term->element;
	operand->fields = calloc(set->list->count, sizeof(*operand->fields));
	if (!operand->fields)
		return error_no_memory(place->error);
	bound = fields_bind(scope, place, term, wanted, operand);
	/* Where it suits the constant in no event, it is bound as it is, so that the comparison can say why.
	 */
	if (bound == 0 && wanted)
		bound = fields_bind(scope, place, term, WANTS_ANY, operand);
	if (operand->is_text)
		operand->text_max = PLAN_TEXT_MAX;
	if (bound)
		return MIN(bound, 0);
	operand->source = OPERAND_ABSENT;
	if (term->is_optional || (scope->has_other_lines && term->kind == TERM_WORD) ||
	    (scope->use == SCOPE_ANALYSIS && term_other_names(term) && event_set_has_calls(set)))
		return 0;
	return word_unknown(set, place, term, is_right && term->kind == TERM_WORD);
}

/* A pair's "task" may be an object of operands, for a span whose task ran at neither the start nor the
 * end. */
static int task_word_compile(const struct scope *scope, const char *word, struct operand *operand)
{
	struct json_path given = json_path_member(scope->task, word);
	struct scope plain = *scope;
	bool is_text = operand->is_text;

	if (!given.json) {
		/* The thread's id leads to its cgroup. */
		operand->of_spelled_task = is_text && operand->source != OPERAND_COMM &&
					   json_path_member(scope->task, "tid").json;
		if (!operand->of_spelled_task)
			operand->source = OPERAND_ABSENT;
		return 0;
	}
	plain.task = NULL;
	if (operand_read(&plain, &given, operand) < 0)
		return -1;
	if (operand->is_text != is_text)
		return json_path_fail(&given, "must be %s", is_text ? "text" : "a number");
	return 0;
}

static int own_compile(const struct scope *scope, const struct term *term, const char *word,
		       struct operand *operand)
{
	size_t i = 0;

	while (strcmp(word, words[i].word) != 0)
		i++;
	operand->source = words[i].source;
	operand->is_text = words[i].is_text;
	operand->is_task_id = words[i].of_task && !words[i].is_text;
	if (operand->is_text)
		operand->text_max = operand->source == OPERAND_COMM ? TASK_COMM_BYTES - 1 : PLAN_TEXT_MAX;
	if (words[i].of_task && !term->side && scope->task) {
		if (json_object_is_type(scope->task->json, json_type_object))
			return task_word_compile(scope, word, operand);
		operand->of_start = !strcmp(json_object_get_string(scope->task->json), "start");
	}
	if (operand->of_start && words[i].of_task && operand->is_text)
		*(operand->source == OPERAND_COMM ? &scope->start_needs->task : &scope->start_needs->cgroup) =
			true;
	return 0;
}

/* The task's value that a word of a filter means, or NULL for a field. As in the kernel's filters, a field of
 * that name comes first. Few calls have a `cpu` or an `event`, so among calls those two do not. */
static const char *filter_own_word(const struct scope *scope, const struct term *term)
{
	const bool is_cpu = !strcasecmp(term->text, "cpu") || !strcmp(term->text, "common_cpu");

	if (!event_set_has_calls(scope->end) || (!is_cpu && strcmp(term->text, "event") != 0))
		for (size_t i = 0; i < scope->end->list->count; i++)
			if (scope->end->chosen[i] &&
			    field_find(scope, scope->end->list->events[i], term).layout)
				return NULL;
	return is_cpu			     ? "cpu"
	       : !strcmp(term->text, "COMM") ? "comm"
	       : term_is_own_key(term)	     ? term->text
					     : NULL;
}

static int literal_compile(const struct json_path *place, const struct term *term, struct operand *operand)
{
	operand->source = OPERAND_LITERAL;
	operand->number = term->number;
	operand->is_time = term->is_time;
	if (term->kind == TERM_NUMBER)
		return 0;
	operand->is_text = true;
	operand->text_max = term->size;
	operand->text = strdup(term->text);
	return operand->text ? 0 : error_no_memory(place->error);
}

int operand_bind(const struct scope *scope, const struct json_path *place, const struct term *term,
		 const struct clause *clause, struct operand *operand)
{
	const char *own = term->kind == TERM_OWN ? term->text : NULL;

	*operand = (struct operand){ .text_max = DECIMAL_MAX, .of_start = term->side == SIDE_START };
	if (term->side && !scope->start)
		return json_path_fail(place, "start. and end. are only for the spans of a pair");
	if (term->kind == TERM_KERNEL)
		return json_path_fail(
			place,
			"only the kernel can compare with %.40s, and only in a tracepoint's or probe's "
			"filter that needs no help from the daemon",
			term->text);
	if (term_is_constant(term))
		return literal_compile(place, term, operand);
	if (term->kind == TERM_LABEL || term->kind == TERM_KEY) {
		operand->source = OPERAND_UNREADABLE;
		return scope->use == SCOPE_PREFILTER
			       ? 0
			       : json_path_fail(place, "labels. and line. are only for questions");
	}
	if (scope->start && term->kind == TERM_WORD && !term->side && !strcmp(term->text, "duration")) {
		operand->source = OPERAND_DURATION;
		operand->is_time = true;
		return 0;
	}
	if (scope->use == SCOPE_FILTER && term->kind == TERM_WORD)
		own = filter_own_word(scope, term);
	return own ? own_compile(scope, term, own, operand)
		   : field_compile(scope, place, term, clause, operand);
}

int operand_compile(const struct scope *scope, const struct json_path *place, const char *text,
		    struct operand *operand)
{
	struct term term;
	struct error fault;
	int result;

	*operand = (struct operand){ OPERAND_ABSENT };
	result = term_parse(text, &term, &fault) < 0 ? json_path_fail(place, "%s", fault.message)
						     : operand_bind(scope, place, &term, NULL, operand);
	term_release(&term);
	return result;
}

int operand_read(const struct scope *scope, const struct json_path *place, struct operand *operand)
{
	const char *text = "";

	return json_path_string(place, &text) < 0 ? -1 : operand_compile(scope, place, text, operand);
}

void operand_release(struct operand *operand)
{
	free(operand->fields);
	free(operand->text);
}
