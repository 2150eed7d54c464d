#include "analyze/operand.h"

#include "decode/syscall/call_fields.h"
#include "proto/array.h"
#include "proto/quantity.h"
#include "proto/suggest.h"

#include <ctype.h>
#include <errno.h>
#include <json.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define WORD_MAX 128
#define DECIMAL_MAX 21
/* How much of the strings behind its fixed fields a start keeps. */
#define KEPT_STRING_BYTES 512
#define KEPT_PROBE_STRING_BYTES 1025
/* A call has room for a whole path besides. */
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

static bool prefix_skip(char **text, const char *prefix)
{
	if (strncmp(*text, prefix, strlen(prefix)) != 0)
		return false;
	*text += strlen(prefix);
	return true;
}

static int string_parse(const struct json_path *place, const char **text, struct operand *operand)
{
	const char *close = strchr(*text + 1, **text);

	if (!close)
		return json_path_fail(place, "the quote in %.40s is not closed", *text);
	operand->source = OPERAND_LITERAL;
	operand->is_text = true;
	operand->text_max = (size_t)(close - *text - 1);
	operand->text = strndup(*text + 1, operand->text_max);
	*text = close + 1;
	return operand->text ? 0 : error_no_memory(place->error);
}

static int number_compile(const struct json_path *place, const char *word, struct operand *operand)
{
	const char *digits = word + (word[0] == '-');
	uint64_t value;
	bool valid;
	char *end;

	errno = 0;
	value = strtoull(digits, &end, 0);
	valid = !errno && !*end;
	/* As in a session's other keys, 1M is a size and 1m a minute. */
	if (*end && isalpha((unsigned char)word[strlen(word) - 1])) {
		bool is_size = isupper((unsigned char)digits[strspn(digits, "0123456789.")]) &&
			       size_parse(digits, &value) == 0;

		operand->is_time = !is_size && duration_parse(digits, &value) == 0;
		valid = is_size || operand->is_time;
	}
	if (!valid || !isdigit((unsigned char)digits[0]))
		return json_path_fail(
			place, "\"%s\" is neither a 64-bit integer nor a time or a size, such as 10ms or 4K",
			word);
	operand->source = OPERAND_LITERAL;
	operand->number = digits == word ? (__int128_t)value : -(__int128_t)value;
	return 0;
}

static int field_missing(const struct json_path *place, const struct traced_event *event, const char *name,
			 bool named)
{
	size_t count = event->plan ? plan_field_count(event->plan) : 0, listed = 0;

	json_path_fail(place, "%s has no field \"%s\"%s; it has", event->name, name,
		       named ? " with names" : "");
	for (size_t i = 0; i < count; i++)
		if (!named || plan_field_info(event->plan, i)->named)
			json_path_list_word(place, listed++, plan_field_info(event->plan, i)->name);
	if (!listed)
		json_path_list_word(place, 0, "none");
	return -1;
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

static int field_check(const struct json_path *place, const struct traced_event *event,
		       const struct field *field, const struct operand *operand)
{
	const struct field_info *info = &field->info;

	if (operand->source == OPERAND_NAME && !info->named)
		return field_missing(place, event, info->name, true);
	if (operand->source == OPERAND_FIELD && info->kind == VALUE_ARRAY && field->form != FORM_WORDS)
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

/* What a word asks of the fields of each event. */
struct binding {
	const char *name;
	bool optional;
	bool by_kind; /* `name` is "path" or "address", and stands for a call's first such field */
	/* In a filter, one name can be text in one call and a number in another. Only the calls count in
	 * which it suits the constant. */
	enum {
		WANTS_ANY,
		WANTS_TEXT,
		WANTS_NUMBER
	} wants;
};

static bool is_text_of(const struct field *field, const struct operand *operand)
{
	return operand->source == OPERAND_NAME || field->info.kind == VALUE_STRING ||
	       field->form == FORM_WORDS;
}

static bool field_is_meant(const struct field *field, const struct binding *binding)
{
	if (!binding->by_kind)
		return !strcmp(field->info.name, binding->name);
	if (!strcmp(binding->name, "address"))
		return field->form == FORM_ANY_ADDRESS;
	return field->call_type && !strcmp(field->info.c_type, "path");
}

static struct operand_field field_find(const struct scope *scope, const struct plan *plan,
				       const struct binding *binding, const struct operand *operand)
{
	static const struct field common_pid = { .info = { "common_pid", "int", .kind = VALUE_SIGNED,
							   .offset = 4, .size = 4 },
						 .width = 4,
						 .is_signed = true };
	const struct field *field = NULL;
	size_t index = 0;

	if (scope->is_filter && plan_call(plan) && !strcasecmp(binding->name, "comm"))
		return (struct operand_field){ &call_field_comm };
	if (scope->is_filter && !strcmp(binding->name, "common_pid"))
		return (struct operand_field){ plan_call(plan) ? &call_field_global_tid : &common_pid };
	for (size_t i = 0; plan && !field && i < plan_field_count(plan); i++)
		if (field_is_meant(plan_field(plan, i), binding))
			field = plan_field(plan, index = i);
	if (!field || !binding->wants)
		return (struct operand_field){ field, index };
	if (binding->wants == WANTS_NUMBER && operand->source == OPERAND_FIELD && !field_is_integer(field))
		return (struct operand_field){ call_field_address(field) };
	return (struct operand_field){ is_text_of(field, operand) == (binding->wants == WANTS_TEXT) ? field
												    : NULL,
				       index };
}

static int fields_bind(const struct scope *scope, const struct json_path *place,
		       const struct binding *binding, struct operand *operand)
{
	const struct event_set *set = operand->of_start ? scope->start : scope->end;
	const struct traced_event *first = NULL;

	operand->fields = calloc(set->list->count, sizeof(*operand->fields));
	if (!operand->fields)
		return error_no_memory(place->error);
	for (size_t i = 0; i < set->list->count; i++) {
		const struct traced_event *event = set->list->events[i];
		const struct field *field;

		if (!set->chosen[i])
			continue;
		operand->fields[i] = field_find(scope, event->plan, binding, operand);
		field = operand->fields[i].layout;
		if (!field && !binding->optional)
			return field_missing(place, event, binding->name, false);
		if (!field)
			continue;
		/* Among many calls, the same argument has names in some and none in others. */
		if (!(binding->optional && field->call_type && operand->source == OPERAND_NAME) &&
		    field_check(place, event, field, operand) < 0)
			return -1;
		if (first && is_text_of(field, operand) != operand->is_text)
			return json_path_fail(place, "\"%s\" is text in only one of %s and %s", binding->name,
					      first->name, event->name);
		first = event;
		operand->is_text = is_text_of(field, operand);
		operand->is_time |= field->is_time;
		operand->guarded |= field->guarded;
		operand->is_task_id |= !operand->is_text && !strcmp(field->info.c_type, "pid_t");
		if (operand->of_start)
			start_needs_cover(scope->start_needs, event->plan, field,
					  operand->source == OPERAND_NAME &&
						  field->naming == NAMING_DESCRIPTOR);
	}
	if (!first)
		operand->source = OPERAND_ABSENT;
	if (operand->is_text)
		operand->text_max = PLAN_TEXT_MAX;
	return 0;
}

static int filter_field_missing(const struct scope *scope, const struct json_path *place, const char *name)
{
	const struct event_list *list = scope->end->list;
	struct suggestion suggestion = { .typed = name };
	const struct traced_event *event = NULL;
	size_t chosen = 0;

	for (size_t i = 0; i < list->count; i++) {
		if (!scope->end->chosen[i])
			continue;
		event = list->events[i];
		chosen++;
		for (size_t j = 0; j < plan_field_count(event->plan); j++)
			suggestion_offer(&suggestion, plan_field_info(event->plan, j)->name);
	}
	if (chosen == 1)
		return field_missing(place, event, name, false);
	if (suggestion.best[0])
		return json_path_fail(place, "none of its calls has a field \"%s\"; did you mean \"%s\"?",
				      name, suggestion.best);
	return json_path_fail(
		place,
		"none of its calls has a field \"%s\"; put text in quotes, or see \"perfstream describe\"",
		name);
}

/* Where the field suits the constant in no call, it is bound as it is, so that the comparison can say why. */
static int filter_fields_bind(const struct scope *scope, const struct json_path *place,
			      struct binding binding, struct operand *operand)
{
	const enum operand_source source = operand->source;

	binding.optional = true;
	if (fields_bind(scope, place, &binding, operand) < 0)
		return -1;
	if (operand->source != OPERAND_ABSENT)
		return 0;
	free(operand->fields);
	operand->source = source;
	binding.wants = WANTS_ANY;
	if (fields_bind(scope, place, &binding, operand) < 0)
		return -1;
	return operand->source == OPERAND_ABSENT ? filter_field_missing(scope, place, binding.name) : 0;
}

static int field_compile(const struct scope *scope, const struct json_path *place, char *name,
			 struct binding binding, struct operand *operand)
{
	char *suffix = name + strcspn(name, "[?"), *rest = suffix;

	if (*suffix == '[' && operand->source == OPERAND_FIELD && isdigit((unsigned char)suffix[1])) {
		unsigned long element = strtoul(suffix + 1, &rest, 10);

		if (element > UINT16_MAX || !prefix_skip(&rest, "]"))
			return json_path_fail(place, "\"%s\" has a bad index", name);
		operand->source = OPERAND_ELEMENT;
		operand->element = (uint32_t)element;
	}
	binding.optional |= prefix_skip(&rest, "?");
	if (*rest)
		return json_path_fail(place, "\"%s\" is not a field's name", name);
	*suffix = '\0';
	binding.name = name;
	return scope->is_filter ? filter_fields_bind(scope, place, binding, operand)
				: fields_bind(scope, place, &binding, operand);
}

/* A pair's "task" may be an object of operands, for a span whose task ran at neither the start nor the
 * end. */
static int task_word_compile(const struct scope *scope, const char *word, struct operand *operand)
{
	struct json_path given = json_path_member(scope->task, word);
	struct scope plain = *scope;
	bool is_text = operand->is_text;

	if (!given.json) {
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

static int word_unknown(const struct scope *scope, const struct json_path *place, const char *word)
{
	const struct event_list *list = scope->end->list;
	size_t listed = 0;

	json_path_fail(place, "\"%s\" means nothing here; put text in quotes, or use", word);
	for (size_t i = 0; i < ARRAY_LENGTH(words); i++)
		json_path_list_word(place, listed++, words[i].word);
	if (scope->start)
		json_path_list_word(place, listed++, "duration, start.WORD");
	json_path_list_word(place, listed, "names.FIELD or fields.FIELD, where the fields are");
	listed = 0;
	for (size_t i = 0; i < list->count && !listed; i++) {
		const struct plan *plan = scope->end->chosen[i] ? list->events[i]->plan : NULL;

		for (; plan && listed < plan_field_count(plan); listed++)
			json_path_list_word(place, listed, plan_field_info(plan, listed)->name);
	}
	if (!listed)
		json_path_list_word(place, 0, "none");
	return -1;
}

static bool is_kind_of_field(const char *word)
{
	return !strcmp(word, "path") || !strcmp(word, "address");
}

static bool has_calls(const struct event_set *set)
{
	for (size_t i = 0; i < set->list->count; i++)
		if (set->chosen[i] && set->list->events[i]->plan && plan_call(set->list->events[i]->plan))
			return true;
	return false;
}

static bool has_field(const struct event_set *set, const char *name)
{
	for (size_t i = 0; i < set->list->count; i++)
		if (set->chosen[i] && plan_field_find(set->list->events[i]->plan, name) >= 0)
			return true;
	return false;
}

/* `rest` is what follows the word in the filter. */
static int filter_word_compile(const struct scope *scope, const struct json_path *place, char *word,
			       const char *rest, struct operand *operand)
{
	char *suffix = strstr(word, ".ustring"), constant = rest[strspn(rest, " \t\r\n=!<>&~")];
	struct binding binding = { .wants = constant == '"' || constant == '\'' ? WANTS_TEXT : WANTS_NUMBER };

	if (suffix && !strcmp(suffix, ".ustring"))
		*suffix = '\0';
	/* The user names a probe's fields, so they come before the words below. */
	if (!has_calls(scope->end) && has_field(scope->end, word)) {
		operand->source = OPERAND_FIELD;
		return field_compile(scope, place, word, binding, operand);
	}
	if (!has_calls(scope->end) && !strcasecmp(word, "comm")) {
		operand->source = OPERAND_COMM;
		operand->is_text = true;
		return 0;
	}
	if (!strcasecmp(word, "cpu") || !strcmp(word, "common_cpu")) {
		operand->source = OPERAND_CPU;
		return 0;
	}
	if (!strcmp(word, "event")) {
		operand->source = OPERAND_EVENT;
		operand->is_text = true;
		return 0;
	}
	binding.by_kind = is_kind_of_field(word);
	operand->source = prefix_skip(&word, "names.") ? OPERAND_NAME : OPERAND_FIELD;
	prefix_skip(&word, "fields.");
	return field_compile(scope, place, word, binding, operand);
}

static int word_compile(const struct scope *scope, const struct json_path *place, char *word,
			struct operand *operand)
{
	bool sided = false;
	size_t i = 0;

	if (scope->start && !strcmp(word, "duration")) {
		operand->source = OPERAND_DURATION;
		operand->is_time = true;
		return 0;
	}
	if (scope->start) {
		operand->of_start = prefix_skip(&word, "start.");
		sided = operand->of_start || prefix_skip(&word, "end.");
	}
	if (prefix_skip(&word, "fields."))
		operand->source = OPERAND_FIELD;
	else if (prefix_skip(&word, "names."))
		operand->source = OPERAND_NAME;
	if (operand->source != OPERAND_ABSENT)
		return field_compile(scope, place, word, (struct binding){ 0 }, operand);
	if ((is_kind_of_field(word) || !strcmp(word, "duration")) &&
	    has_calls(operand->of_start ? scope->start : scope->end)) {
		operand->source = OPERAND_FIELD;
		return field_compile(scope, place, word,
				     (struct binding){ .optional = true, .by_kind = is_kind_of_field(word) },
				     operand);
	}

	while (strcmp(word, words[i].word) != 0)
		if (++i == ARRAY_LENGTH(words))
			return word_unknown(scope, place, word);
	operand->source = words[i].source;
	operand->is_text = words[i].is_text;
	operand->is_task_id = words[i].of_task && !words[i].is_text;
	if (operand->is_text)
		operand->text_max = operand->source == OPERAND_COMM ? TASK_COMM_BYTES - 1 : PLAN_TEXT_MAX;
	if (words[i].of_task && !sided && scope->task) {
		if (json_object_is_type(scope->task->json, json_type_object))
			return task_word_compile(scope, word, operand);
		operand->of_start = !strcmp(json_object_get_string(scope->task->json), "start");
	}
	if (operand->of_start && words[i].of_task && operand->is_text)
		*(operand->source == OPERAND_COMM ? &scope->start_needs->task : &scope->start_needs->cgroup) =
			true;
	return 0;
}

int operand_parse(const struct scope *scope, const struct json_path *place, const char **text,
		  struct operand *operand)
{
	const char *at = *text + strspn(*text, " \t\r\n");
	char word[WORD_MAX];
	size_t size = *at == '-';

	*operand = (struct operand){ .text_max = DECIMAL_MAX };
	*text = at;
	if (*at == '\'' || *at == '"')
		return string_parse(place, text, operand);
	while (isalnum((unsigned char)at[size]) || (at[size] && strchr("_.[]?", at[size])))
		size++;
	if (!size && !*at)
		return json_path_fail(place, "a value is missing at the end");
	if (!size || size >= sizeof(word))
		return json_path_fail(place, "expected a value at \"%.40s\"", at);
	memcpy(word, at, size);
	word[size] = '\0';
	*text = at + size;
	if (word[0] == '-' || isdigit((unsigned char)word[0]))
		return number_compile(place, word, operand);
	return scope->is_filter ? filter_word_compile(scope, place, word, *text, operand)
				: word_compile(scope, place, word, operand);
}

int operand_compile(const struct scope *scope, const struct json_path *place, const char *text,
		    struct operand *operand)
{
	if (operand_parse(scope, place, &text, operand) < 0)
		return -1;
	if (text[strspn(text, " \t\r\n")])
		return json_path_fail(place, "expected one value, but \"%.40s\" follows it", text);
	return 0;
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
