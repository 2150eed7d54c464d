#include "analyze/condition_internal.h"

#include "decode/tracepoint/constant.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

static bool lacks_unit(const struct operand *time, const struct operand *other)
{
	return time->source == OPERAND_DURATION && other->source == OPERAND_LITERAL && !other->is_time &&
	       other->number;
}

/* Whether `x RELATION number` can hold for some x in the range. != is treated as ==: a constant outside the
 * range makes it always true, which is the same mistake. */
static bool range_allows(enum relation relation, int64_t least, uint64_t most, __int128_t number,
			 struct constant_fault *fault)
{
	snprintf(fault->text, sizeof(fault->text), "holds numbers from %" PRId64 " to %" PRIu64, least, most);
	switch (relation) {
	case RELATION_AT_MOST:
		return least <= number;
	case RELATION_AT_LEAST:
		return most >= number;
	case RELATION_LESS:
		return least < number;
	case RELATION_GREATER:
		return most > number;
	case RELATION_BITS:
		return !number || least < 0 || (most & number);
	default:
		return least <= number && number <= most;
	}
}

/* A `where` that is shared among hosts may ask for a name in quotes that only some kernels have. */
static bool name_may_be_foreign(const struct scope *scope, const struct clause *clause,
				const struct field *field)
{
	return scope->use == SCOPE_ANALYSIS && clause->left.kind == TERM_SYMBOL && !clause->right.is_bare &&
	       field->naming != NAMING_ERRNO && field->naming != NAMING_SIGNAL;
}

static bool field_allows(const struct scope *scope, const struct plan *plan, const struct field *field,
			 const struct condition *node, struct constant_fault *fault)
{
	const struct operand *literal = &node->right;
	const bool is_glob = node->relation == RELATION_GLOB;
	int64_t least;
	uint64_t most;

	if (node->left.is_text && field_is_number(field))
		return is_glob || name_may_be_foreign(scope, node->clause, field) ||
		       constant_name_fits(plan, field, literal->text, fault);
	if (node->left.is_text)
		return field->info.named || node->relation == RELATION_BITS ||
		       constant_text_fits(field, literal->text, is_glob, fault);
	constant_range(field, &least, &most);
	return range_allows(node->relation, least, most, literal->number, fault);
}

static bool fields_allow(const struct scope *scope, const struct condition *node,
			 struct constant_fault *fault)
{
	const struct event_list *events = scope->end->list;

	for (size_t i = 0; i < events->count; i++) {
		const struct field *field = node->left.fields[i].layout;
		struct constant_fault own = { "" };

		if (field && field_allows(scope, events->events[i]->plan, field, node, &own))
			return true;
		if (field && own.worth >= fault->worth)
			*fault = own;
	}
	return false;
}

/* Whether a comparison with a constant can hold for some sample of some event. */
static bool constant_is_possible(const struct scope *scope, const struct condition *node,
				 struct constant_fault *fault)
{
	const struct operand *literal = &node->right;
	const enum relation relation = node->relation;

	switch (literal->source == OPERAND_LITERAL ? node->left.source : OPERAND_ABSENT) {
	case OPERAND_FIELD:
	case OPERAND_ELEMENT:
	case OPERAND_NAME:
		return fields_allow(scope, node, fault);
	case OPERAND_COMM:
		return field_allows(scope, NULL, &constant_comm, node, fault);
	case OPERAND_PID:
	case OPERAND_TID:
	case OPERAND_CPU:
		return range_allows(relation, 0, INT32_MAX, literal->number, fault);
	case OPERAND_DURATION:
	case OPERAND_PERIOD:
		return range_allows(relation, 0, UINT64_MAX, literal->number, fault);
	/* To compare these with '' is a way to ask whether they are known. */
	case OPERAND_UNIT:
		*fault = (struct constant_fault){ "holds a name with its type, such as \"nginx.service\"" };
		return relation == RELATION_GLOB || !*literal->text || strchr(literal->text, '.');
	case OPERAND_CGROUP:
		*fault = (struct constant_fault){ "holds a path from the top, such as \"/system.slice\"" };
		return relation == RELATION_GLOB || !*literal->text || *literal->text == '/';
	default:
		return true;
	}
}

/* Not inlined, or each level of a deep condition would have its buffers on the stack. */
static __attribute__((noinline)) int
comparison_check(const struct scope *scope, const struct json_path *place, const struct condition *node)
{
	const struct operand *left = &node->left, *right = &node->right;
	const char *typed = node->clause->typed;
	struct constant_fault fault = { "" };

	if (left->source <= OPERAND_UNREADABLE || right->source <= OPERAND_UNREADABLE)
		return 0;
	if (left->is_text != right->is_text)
		return json_path_fail(place, "%s compares %s", typed,
				      left->is_text ? "text with a number" : "a number with text");
	if (left->is_text && node->relation > RELATION_UNEQUAL && right->source != OPERAND_LITERAL)
		return json_path_fail(place, "%s treats text as a number; text has ==, != and ~", typed);
	if (lacks_unit(left, right))
		return json_path_fail(place, "%s compares a time with a bare number; add a unit, as in 10ms",
				      typed);
	if (!constant_is_possible(scope, node, &fault))
		return json_path_fail(place, "%s asks for a value that the field cannot hold: it %s", typed,
				      fault.text);
	return 0;
}

bool condition_range(const struct condition *node, bool is_signed, struct number_range *range)
{
	const __int128_t least = is_signed ? INT64_MIN : 0,
			 most = is_signed ? (__int128_t)INT64_MAX : UINT64_MAX;
	const __int128_t number = node->right.number; /* 0 for a value alone */
	bool inside = node->relation != RELATION_UNEQUAL && node->relation != RELATION_TRUTH;
	__int128_t low = number, high = number;

	if (node->relation == RELATION_BITS) {
		*range = (struct number_range){ (uint64_t)number, 1, UINT64_MAX, true };
		return number >= INT64_MIN;
	}
	if (node->relation == RELATION_LESS || node->relation == RELATION_AT_MOST) {
		low = least;
		high = number - (node->relation == RELATION_LESS);
	} else if (node->relation == RELATION_GREATER || node->relation == RELATION_AT_LEAST) {
		low = number + (node->relation == RELATION_GREATER);
		high = most;
	}
	low = MAX(low, least);
	high = MIN(high, most);
	/* No value passes. An empty range cannot be written down, so test for being outside the full range.
	 */
	if (low > high) {
		low = least;
		high = most;
		inside = !inside;
	}
	*range = (struct number_range){ UINT64_MAX, (uint64_t)low, (uint64_t)high, inside };
	return true;
}

// NOLINTBEGIN(misc-no-recursion): the parser bounds the depth.
static int clause_bind(const struct scope *scope, const struct json_path *place, const struct clause *clause,
		       struct condition **slot)
{
	struct condition *node;

	if (!clause)
		return 0;
	node = *slot = calloc(1, sizeof(*node));
	if (!node)
		return error_no_memory(place->error);
	node->relation = clause->relation;
	node->clause = clause;
	if (clause->first)
		return clause_bind(scope, place, clause->first, &node->first) < 0
			       ? -1
			       : clause_bind(scope, place, clause->second, &node->second);
	if (operand_bind(scope, place, &clause->left, clause, &node->left) < 0)
		return -1;
	if (clause->relation == RELATION_TRUTH)
		return 0;
	if (operand_bind(scope, place, &clause->right, clause, &node->right) < 0)
		return -1;
	return comparison_check(scope, place, node);
}

static unsigned int clause_size(const struct clause *clause)
{
	return clause ? 1 + clause_size(clause->first) + clause_size(clause->second) : 0;
}

int condition_compile(const struct scope *scope, const struct json_path *place, const char *text,
		      struct condition **condition)
{
	/* A filter's larger limit is for tracepoints. Among hundreds of calls it would stall the daemon. */
	const unsigned int most = scope->use == SCOPE_FILTER && !event_set_has_calls(scope->end)
					  ? CLAUSE_FILTER_PARTS_MAX
					  : CLAUSE_PARTS_MAX;
	struct clause *tree;
	struct error fault;
	int result;

	if (clause_parse(text, scope->use == SCOPE_FILTER ? CLAUSE_FILTER : CLAUSE_WHERE, &tree, &fault) < 0)
		return json_path_fail(place, "%s", fault.message);
	result = clause_size(tree) > most
			 ? json_path_fail(place, "has more than %u comparisons and operators", most)
			 : clause_bind(scope, place, tree, condition);
	if (*condition)
		(*condition)->tree = tree;
	else
		clause_free(tree);
	return result;
}

int condition_read(const struct scope *scope, const struct json_path *place, struct condition **condition)
{
	const char *text = "";

	if (!place->json)
		return 0;
	return json_path_string(place, &text) < 0 ? -1 : condition_compile(scope, place, text, condition);
}

bool condition_split(const struct condition *condition,
		     bool (*take)(void *context, const struct condition *node, const struct operand *left,
				  bool negated),
		     void *context)
{
	const struct condition *node = condition->relation == RELATION_NOT ? condition->first : condition;

	if (condition->relation == RELATION_AND)
		return condition_split(condition->first, take, context) &&
		       condition_split(condition->second, take, context);
	return !node->first && !node->left.is_text &&
	       (node->relation == RELATION_TRUTH || node->right.source == OPERAND_LITERAL) &&
	       take(context, node, &node->left, node != condition);
}

void condition_free(struct condition *condition)
{
	if (!condition)
		return;
	condition_free(condition->first);
	condition_free(condition->second);
	operand_release(&condition->left);
	operand_release(&condition->right);
	clause_free(condition->tree);
	free(condition);
}

/* Not inlined, or each level of a deep condition would have these buffers on the stack. */
static __attribute__((noinline)) bool texts_compare(const struct condition *node, const struct facts *facts)
{
	char left_scratch[PLAN_TEXT_MAX], right_scratch[PLAN_TEXT_MAX];
	struct bytes left, right;
	bool equal;

	if (!operand_text(&node->left, facts, left_scratch, &left))
		return false;
	if (node->relation == RELATION_TRUTH)
		return left.size > 0;
	if (node->clause->right.kind == TERM_TEXT)
		return clause_holds_for_text(node->clause, (const char *)left.data, left.size);
	if (!operand_text(&node->right, facts, right_scratch, &right) || !node->right.is_text)
		return false;
	equal = left.size == right.size && !memcmp(left.data, right.data, left.size);
	return equal == (node->relation == RELATION_EQUAL);
}

static bool numbers_compare(const struct condition *node, const struct facts *facts)
{
	__int128_t left, right = 0;

	return operand_number(&node->left, facts, &left) &&
	       (node->relation == RELATION_TRUTH || operand_number(&node->right, facts, &right)) &&
	       relation_holds(node->relation, left, right);
}

bool condition_evaluate(const struct condition *condition, const struct facts *facts)
{
	switch (condition->relation) {
	case RELATION_OR:
		return condition_evaluate(condition->first, facts) ||
		       condition_evaluate(condition->second, facts);
	case RELATION_AND:
		return condition_evaluate(condition->first, facts) &&
		       condition_evaluate(condition->second, facts);
	case RELATION_NOT:
		return !condition_evaluate(condition->first, facts);
	default:
		return condition->left.is_text ? texts_compare(condition, facts)
					       : numbers_compare(condition, facts);
	}
}
// NOLINTEND(misc-no-recursion)

const struct operand *condition_bit_test(const struct condition *condition, uint32_t bits, bool negated)
{
	if (negated != (condition->relation == RELATION_NOT))
		return NULL;
	if (negated)
		condition = condition->first;
	if (condition->relation != RELATION_BITS || condition->right.source != OPERAND_LITERAL ||
	    condition->right.number != bits)
		return NULL;
	return &condition->left;
}
