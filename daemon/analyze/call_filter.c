#include "analyze/call_filter.h"

#include "analyze/condition_internal.h"
#include "decode/syscall/call_fields.h"
#include "decode/tracepoint/constant.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

_Static_assert(SYSCALL_FILTER_ACCEPT == 0, "an event without tests needs no setting up");

struct event_filter {
	struct condition *condition;
	bool owns_condition;
	bool needs_daemon;
	uint16_t first_test;
};

struct call_filters {
	struct syscall_test tests[SYSCALL_TESTS];
	size_t test_count, event_count;
	struct event_filter *stacks; /* the second half of `events`: which samples have a stack */
	struct event_filter events[];
};

/* Compiles one filter for one event. */
struct compiler {
	struct call_filters *filters;
	const struct traced_event *event;
	unsigned int steps;
	bool inexact, overflow;
};

/* Where to go on after a part of a filter: to a test, or to the verdict. */
struct exits {
	uint16_t if_true, if_false;
	bool negated; /* the part is under an odd number of ! */
};

/* Equal tests are shared, so a filter on `ret` takes no more room for 400 calls than for one. */
static uint16_t test_add(struct compiler *compiler, struct syscall_test test)
{
	struct call_filters *filters = compiler->filters;
	size_t index = SYSCALL_FILTER_REJECT + 1;

	compiler->steps++;
	while (index < filters->test_count && memcmp(&filters->tests[index], &test, sizeof(test)) != 0)
		index++;
	if (index == SYSCALL_TESTS) {
		compiler->overflow = true;
		return SYSCALL_FILTER_ACCEPT;
	}
	if (index == filters->test_count)
		filters->tests[filters->test_count++] = test;
	return (uint16_t)index;
}

/* For a comparison that only the daemon can make. It takes the exit that cannot lose a call. */
static uint16_t leave_to_daemon(struct compiler *compiler, struct exits exits)
{
	compiler->inexact = true;
	return exits.negated ? exits.if_false : exits.if_true;
}

static uint16_t number_compile(struct compiler *compiler, const struct condition *node, uint16_t operand,
			       bool is_signed, struct exits exits)
{
	struct number_range range;

	if (!condition_range(node, is_signed, &range))
		return leave_to_daemon(compiler, exits);
	return test_add(compiler, (struct syscall_test){ range.mask, range.low, range.high, operand,
							 range.inside ? exits.if_true : exits.if_false,
							 range.inside ? exits.if_false : exits.if_true,
							 exits.if_false });
}

/* The programs can compare the bytes that a task's name begins with. For a whole name they include its NUL.
 */
static uint16_t comm_compile(struct compiler *compiler, const struct condition *node, struct exits exits)
{
	const char *text = node->right.text;
	size_t size = node->relation == RELATION_GLOB ? strcspn(text, "*?[\\") : strlen(text);
	bool equal = node->relation != RELATION_UNEQUAL && !node->clause->negated;
	uint16_t next = equal ? exits.if_true : exits.if_false,
		 other = equal ? exits.if_false : exits.if_true;
	uint64_t values[2] = { 0 }, masks[2] = { 0 };

	if (node->relation == RELATION_BITS || size >= sizeof(values) ||
	    (text[size] && strcmp(text + size, "*") != 0))
		return leave_to_daemon(compiler, exits);
	memcpy(values, text, size);
	memset(masks, 0xff, size + !text[size]);
	for (int i = 1; i >= 0; i--)
		if (masks[i])
			next = test_add(compiler, (struct syscall_test){ masks[i], values[i], values[i],
									 SYSCALL_OPERAND_COMM_LOW + i, next,
									 other, other });
	return next;
}

static uint16_t name_compile(struct compiler *compiler, const struct condition *node,
			     const struct field *field, struct exits exits)
{
	struct name_test test;
	uint16_t passed, failed;

	if (!constant_name_test(compiler->event->plan, field, node->clause, exits.negated, &test))
		return leave_to_daemon(compiler, exits);
	compiler->inexact |= !test.is_exact;
	passed = test.is_inverted ? exits.if_false : exits.if_true;
	failed = test.is_inverted ? exits.if_true : exits.if_false;
	if (test.never_passes && !test.is_inverted)
		return failed;
	return test_add(compiler,
			(struct syscall_test){ test.mask, test.value, test.value, field->slot,
					       test.never_passes ? failed : passed, failed, exits.if_false });
}

static uint16_t field_compile(struct compiler *compiler, const struct condition *node, struct exits exits)
{
	const struct field *field = node->left.fields[compiler->event->index].layout;
	const bool with_text = node->right.is_text;

	if (!field)
		return exits.if_false;
	if (field == &call_field_comm && with_text)
		return comm_compile(compiler, node, exits);
	if (field == &call_field_global_tid && !node->left.is_text)
		return number_compile(compiler, node, SYSCALL_OPERAND_GLOBAL_TID, true, exits);
	if (!field_is_number(field) || field->place != PLACE_FIXED || field->slot == FIELD_NO_SLOT ||
	    field == &call_field_global_tid || node->left.is_text != with_text)
		return leave_to_daemon(compiler, exits);
	return with_text ? name_compile(compiler, node, field, exits)
			 : number_compile(compiler, node, field->slot, field->is_signed, exits);
}

static uint16_t comparison_compile(struct compiler *compiler, const struct condition *node,
				   struct exits exits)
{
	if (node->relation != RELATION_TRUTH && node->right.source != OPERAND_LITERAL)
		return leave_to_daemon(compiler, exits);
	switch (node->left.source) {
	case OPERAND_ABSENT:
		return exits.if_false;
	case OPERAND_LITERAL:
	case OPERAND_EVENT:
		return condition_evaluate(node, &(struct facts){ &(struct moment){ compiler->event } })
			       ? exits.if_true
			       : exits.if_false;
	case OPERAND_CPU:
		return number_compile(compiler, node, SYSCALL_OPERAND_CPU, false, exits);
	case OPERAND_PID:
		return number_compile(compiler, node, SYSCALL_OPERAND_PID, false, exits);
	case OPERAND_TID:
		return number_compile(compiler, node, SYSCALL_OPERAND_TID, false, exits);
	case OPERAND_COMM:
		return node->right.is_text ? comm_compile(compiler, node, exits)
					   : leave_to_daemon(compiler, exits);
	case OPERAND_FIELD:
	case OPERAND_ELEMENT:
	case OPERAND_NAME:
		return field_compile(compiler, node, exits);
	default:
		return leave_to_daemon(compiler, exits);
	}
}

/* Returns where the evaluation of `node` begins. A later part is compiled first, as the earlier one leads to
 * it. */
// NOLINTNEXTLINE(misc-no-recursion): the parser bounds the depth.
static uint16_t node_compile(struct compiler *compiler, const struct condition *node, struct exits exits)
{
	switch (node->relation) {
	case RELATION_OR:
		exits.if_false = node_compile(compiler, node->second, exits);
		return node_compile(compiler, node->first, exits);
	case RELATION_AND:
		exits.if_true = node_compile(compiler, node->second, exits);
		return node_compile(compiler, node->first, exits);
	case RELATION_NOT:
		return node_compile(compiler, node->first,
				    (struct exits){ exits.if_false, exits.if_true, !exits.negated });
	default:
		return comparison_compile(compiler, node, exits);
	}
}

/* Puts the tests of a condition before those that the event has. Returns whether they alone decide it. */
static bool tests_prepend(struct call_filters *filters, struct event_filter *filter,
			  const struct traced_event *event, const struct condition *condition)
{
	struct compiler compiler = { filters, event };
	uint16_t first = node_compile(&compiler, condition,
				      (struct exits){ filter->first_test, SYSCALL_FILTER_REJECT });

	if (!compiler.overflow)
		filter->first_test = first;
	return !compiler.inexact && !compiler.overflow && compiler.steps < SYSCALL_FILTER_STEPS;
}

/* Compiles the filter of the event `first`. Calls that have the same one share it. */
static int filter_add(struct call_filters *filters, struct event_filter *of, const struct event_list *list,
		      const char *const *texts, size_t first, struct error *error)
{
	struct json_path place = { NULL, error };
	struct event_filter *filter = &of[first];
	struct event_set set = { 0 };
	int result = event_set_init(&set, list, error);

	for (size_t i = first; i < list->count && result == 0; i++)
		set.chosen[i] = i == first || (texts[i] == texts[first] && plan_call(list->events[i]->plan) &&
					       plan_call(list->events[first]->plan));
	snprintf(place.path, sizeof(place.path), "bad filter \"%.160s\"", texts[first]);
	filter->owns_condition = true;
	if (result == 0)
		result = condition_compile(&(struct scope){ &set, .use = SCOPE_FILTER }, &place, texts[first],
					   &filter->condition);
	for (size_t i = first; i < list->count && result == 0; i++) {
		if (!set.chosen[i])
			continue;
		of[i].condition = filter->condition;
		of[i].needs_daemon = !plan_call(list->events[i]->plan) ||
				     !tests_prepend(filters, &of[i], list->events[i], filter->condition);
	}
	event_set_release(&set);
	return result;
}

/* It is checked against all events, so that a mistake in it is refused whatever their kind. */
static int prefilter_add(struct call_filters *filters, const struct event_list *list,
			 const struct call_prefilter *prefilter, struct error *error)
{
	const struct json_path place = { NULL, error, "bad condition" };
	struct event_set set = { 0 };
	struct scope scope = { &set, .use = SCOPE_PREFILTER, .has_other_lines = prefilter->has_records };
	struct condition *condition = NULL;
	int result = event_set_init(&set, list, error);

	for (size_t i = 0; i < list->count && result == 0; i++) {
		set.chosen[i] = true;
		scope.has_other_lines |= !list->events[i]->plan;
	}
	if (result == 0)
		result = condition_compile(&scope, &place, prefilter->text, &condition);
	for (size_t i = 0; i < list->count && result == 0; i++)
		if (plan_call(list->events[i]->plan))
			tests_prepend(filters, &filters->events[i], list->events[i], condition);
	condition_free(condition);
	event_set_release(&set);
	return result;
}

int call_filters_new(struct traced_event *const *events, const char *const *texts, size_t count,
		     const struct call_prefilter *prefilter, struct call_filters **filters,
		     struct error *error)
{
	const struct event_list list = { (const struct traced_event **)events, count };
	bool is_needed = prefilter;

	for (size_t i = 0; i < 2 * count; i++)
		is_needed |= texts[i] != NULL;
	if (!is_needed)
		return 0;
	*filters = calloc(1, sizeof(**filters) + 2 * count * sizeof(struct event_filter));
	if (!*filters)
		return error_no_memory(error);
	(*filters)->test_count = SYSCALL_FILTER_REJECT + 1;
	(*filters)->event_count = count;
	(*filters)->stacks = (*filters)->events + count;
	/* Its tests run last, so they cannot use up the steps that an exact filter needs. */
	if (prefilter && prefilter_add(*filters, &list, prefilter, error) < 0)
		return -1;
	for (size_t i = 0; i < count; i++)
		if (texts[i] && !(*filters)->events[i].condition &&
		    filter_add(*filters, (*filters)->events, &list, texts, i, error) < 0)
			return -1;
	for (size_t i = 0; i < count; i++)
		if (texts[count + i] && !(*filters)->stacks[i].condition &&
		    filter_add(*filters, (*filters)->stacks, &list, texts + count, i, error) < 0)
			return -1;
	return 0;
}

void call_filters_free(struct call_filters *filters)
{
	for (size_t i = 0; filters && i < 2 * filters->event_count; i++)
		if (filters->events[i].owns_condition)
			condition_free(filters->events[i].condition);
	free(filters);
}

uint16_t call_filters_first_test(const struct call_filters *filters, uint32_t event)
{
	return filters ? filters->events[event].first_test : SYSCALL_FILTER_ACCEPT;
}

uint16_t call_filters_first_stack_test(const struct call_filters *filters, uint32_t event)
{
	return filters ? filters->stacks[event].first_test : SYSCALL_FILTER_ACCEPT;
}

void call_filters_copy_tests(const struct call_filters *filters, struct syscall_test tests[SYSCALL_TESTS])
{
	if (filters)
		memcpy(tests, filters->tests, filters->test_count * sizeof(*tests));
}

bool call_filters_are_exact(const struct call_filters *filters, uint32_t event)
{
	return !filters || !filters->events[event].needs_daemon;
}

bool call_filters_pass(const struct call_filters *filters, const struct sample *sample,
		       const struct sample_context *context)
{
	const struct event_filter *filter = &filters->events[sample->event->index];
	struct moment moment;

	if (!filter->needs_daemon)
		return true;
	moment = moment_of_sample(sample, context);
	return condition_evaluate(filter->condition, &(struct facts){ &moment });
}

bool call_filters_want_stack(const struct call_filters *filters, const struct sample *sample,
			     const struct sample_context *context)
{
	const struct condition *condition = filters ? filters->stacks[sample->event->index].condition : NULL;
	struct moment moment;

	if (!condition)
		return true;
	moment = moment_of_sample(sample, context);
	return condition_evaluate(condition, &(struct facts){ &moment });
}
