#include "analyze/condition_internal.h"

#include "decode/tracepoint/constant.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* Bounds the parser's depth and the work for each event. */
#define CONDITION_NODES_MAX 128

/* Longer operators come first, so that "<=" is not read as "<". */
static const char *const signs[] = {
	[RELATION_OR] = "||",	   [RELATION_AND] = "&&",     [RELATION_EQUAL] = "==",
	[RELATION_UNEQUAL] = "!=", [RELATION_AT_MOST] = "<=", [RELATION_AT_LEAST] = ">=",
	[RELATION_LESS] = "<",	   [RELATION_GREATER] = ">",  [RELATION_BITS] = "&",
	[RELATION_GLOB] = "~",
};

struct parser {
	const struct scope *scope;
	const struct json_path *place;
	const char *at;
	unsigned int nodes;
};

static bool parser_sees(struct parser *parser, const char *sign)
{
	parser->at += strspn(parser->at, " \t\r\n");
	return !strncmp(parser->at, sign, strlen(sign));
}

static bool parser_takes(struct parser *parser, const char *sign)
{
	if (!parser_sees(parser, sign))
		return false;
	parser->at += strlen(sign);
	return true;
}

static int parser_spend(struct parser *parser)
{
	if (++parser->nodes > CONDITION_NODES_MAX)
		return json_path_fail(parser->place,
				      "has more than %d comparisons, operators and parentheses",
				      CONDITION_NODES_MAX);
	return 0;
}

/* Puts a new node in the slot, above whatever was there. */
static struct condition *node_insert(struct parser *parser, enum relation relation, struct condition **slot)
{
	struct condition *node;

	if (parser_spend(parser) < 0)
		return NULL;
	node = calloc(1, sizeof(*node));
	if (!node) {
		error_no_memory(parser->place->error);
		return NULL;
	}
	node->relation = relation;
	node->first = *slot;
	*slot = node;
	return node;
}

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

static bool field_allows(const struct field *field, const struct operand *value, enum relation relation,
			 const struct operand *literal, struct constant_fault *fault)
{
	int64_t least;
	uint64_t most;

	if (value->source == OPERAND_NAME)
		return relation == RELATION_GLOB || constant_name_fits(field, literal->text, fault);
	if (value->is_text)
		return constant_text_fits(field, literal->text, relation == RELATION_GLOB, fault);
	constant_range(field, &least, &most);
	return range_allows(relation, least, most, literal->number, fault);
}

/* Whether `value RELATION literal` can hold for some sample of some event. */
static bool value_allows(const struct scope *scope, const struct operand *value, enum relation relation,
			 const struct operand *literal, struct constant_fault *fault)
{
	const struct event_list *events = scope->end->list;

	switch (literal->source == OPERAND_LITERAL ? value->source : OPERAND_ABSENT) {
	case OPERAND_FIELD:
	case OPERAND_ELEMENT:
	case OPERAND_NAME:
		for (size_t i = 0; i < events->count; i++)
			if (value->fields[i].layout &&
			    field_allows(value->fields[i].layout, value, relation, literal, fault))
				return true;
		return false;
	case OPERAND_COMM:
		return field_allows(&constant_comm, value, relation, literal, fault);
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

/* The relation with its sides swapped. */
static enum relation relation_mirror(enum relation relation)
{
	static const enum relation mirrors[RELATION_GLOB + 1] = {
		[RELATION_AT_MOST] = RELATION_AT_LEAST,
		[RELATION_AT_LEAST] = RELATION_AT_MOST,
		[RELATION_LESS] = RELATION_GREATER,
		[RELATION_GREATER] = RELATION_LESS,
	};

	return mirrors[relation] ?: relation;
}

static int constant_check(const struct parser *parser, const struct condition *node, const char *begin)
{
	struct constant_fault fault;

	if (value_allows(parser->scope, &node->left, node->relation, &node->right, &fault) &&
	    value_allows(parser->scope, &node->right, relation_mirror(node->relation), &node->left, &fault))
		return 0;
	return json_path_fail(parser->place, "%.*s asks for a value that the field cannot hold: it %s",
			      (int)MIN(parser->at - begin, 400), begin, fault.text);
}

static int types_check(const struct parser *parser, const struct condition *node, const char *begin)
{
	const struct operand *left = &node->left, *right = &node->right;
	const char *fault = NULL;

	if (left->source == OPERAND_ABSENT || right->source == OPERAND_ABSENT)
		return 0;
	if (left->is_text != right->is_text)
		fault = left->is_text ? "compares text with a number" : "compares a number with text";
	else if (left->is_text && node->relation > RELATION_UNEQUAL && node->relation != RELATION_GLOB)
		fault = "treats text as a number; text has ==, != and ~";
	else if (node->relation == RELATION_GLOB && (!right->is_text || right->source != OPERAND_LITERAL))
		fault = "needs text before the ~ and a pattern in quotes after it";
	else if (lacks_unit(left, right) || lacks_unit(right, left))
		fault = "compares a time with a bare number; add a unit, as in 10ms";
	return fault ? json_path_fail(parser->place, "%.*s %s", (int)MIN(parser->at - begin, 400), begin,
				      fault)
		     : constant_check(parser, node, begin);
}

/* As for a tracepoint, a filter compares a field with a constant, and a ! before a pattern negates it. */
static int filter_check(const struct parser *parser, struct condition *node, const char *begin)
{
	struct operand *right = &node->right;

	if (*parser->at == '=')
		return json_path_fail(parser->place, "compare with \"==\", not \"=\"");
	if (node->left.source == OPERAND_LITERAL || right->source != OPERAND_LITERAL)
		return json_path_fail(
			parser->place,
			"%.*s must compare a field with a number or with text in quotes, as in ret < 0",
			(int)MIN(parser->at - begin, 400), begin);
	node->negated = node->relation == RELATION_GLOB && right->is_text && *right->text == '!';
	if (node->negated)
		memmove(right->text, right->text + 1, right->text_max--);
	return 0;
}

static int comparison_parse(struct parser *parser, struct condition **slot)
{
	struct condition *node = node_insert(parser, RELATION_TRUTH, slot);
	const char *begin = parser->at;

	if (!node || operand_parse(parser->scope, parser->place, &parser->at, &node->left) < 0)
		return -1;
	for (enum relation relation = RELATION_EQUAL;
	     relation <= RELATION_GLOB && !parser_sees(parser, signs[RELATION_AND]); relation++) {
		if (!parser_takes(parser, signs[relation]))
			continue;
		node->relation = relation;
		if (operand_parse(parser->scope, parser->place, &parser->at, &node->right) < 0)
			return -1;
		return parser->scope->is_filter && filter_check(parser, node, begin) < 0
			       ? -1
			       : types_check(parser, node, begin);
	}
	return parser->scope->is_filter ? filter_check(parser, node, begin) : 0;
}

/* The first three relations are also the levels of the grammar, loosest first. */
static int level_parse(struct parser *parser, enum relation level, struct condition **slot)
{
	struct condition *node;

	if (level != RELATION_NOT) {
		if (level_parse(parser, level + 1, slot) < 0)
			return -1;
		if (!parser_takes(parser, signs[level]))
			return 0;
		node = node_insert(parser, level, slot);
		return node ? level_parse(parser, level, &node->second) : -1;
	}
	if (parser_takes(parser, "!")) {
		node = node_insert(parser, RELATION_NOT, slot);
		return node ? level_parse(parser, RELATION_NOT, &node->first) : -1;
	}
	if (!parser_takes(parser, "("))
		return comparison_parse(parser, slot);
	if (parser_spend(parser) < 0 || level_parse(parser, RELATION_OR, slot) < 0)
		return -1;
	return parser_takes(parser, ")")
		       ? 0
		       : json_path_fail(parser->place, "expected \")\" at \"%.40s\"", parser->at);
}

int condition_read(const struct scope *scope, const struct json_path *place, struct condition **condition)
{
	struct parser parser = { scope, place, "" };

	if (!place->json)
		return 0;
	if (json_path_string(place, &parser.at) < 0 || level_parse(&parser, RELATION_OR, condition) < 0)
		return -1;
	if (*parser.at)
		return json_path_fail(place, "expected one of == != < <= > >= & ~ && || at \"%.40s\"",
				      parser.at);
	return 0;
}

void condition_free(struct condition *condition)
{
	if (!condition)
		return;
	condition_free(condition->first);
	condition_free(condition->second);
	operand_release(&condition->left);
	operand_release(&condition->right);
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
	if (!operand_text(&node->right, facts, right_scratch, &right))
		return false;
	if (node->relation == RELATION_GLOB) {
		/* The pattern is a literal, so its buffer is free. */
		*(char *)mempcpy(right_scratch, left.data, MIN(left.size, sizeof(right_scratch) - 1)) = '\0';
		return (fnmatch(node->right.text, right_scratch, 0) == 0) != node->negated;
	}
	equal = left.size == right.size && !memcmp(left.data, right.data, left.size);
	return equal == (node->relation == RELATION_EQUAL);
}

static bool numbers_compare(const struct condition *node, const struct facts *facts)
{
	__int128_t left, right;

	if (!operand_number(&node->left, facts, &left))
		return false;
	if (node->relation == RELATION_TRUTH)
		return left != 0;
	if (!operand_number(&node->right, facts, &right))
		return false;
	switch (node->relation) {
	case RELATION_EQUAL:
		return left == right;
	case RELATION_UNEQUAL:
		return left != right;
	case RELATION_AT_MOST:
		return left <= right;
	case RELATION_AT_LEAST:
		return left >= right;
	case RELATION_LESS:
		return left < right;
	case RELATION_GREATER:
		return left > right;
	default:
		return (left & right) != 0;
	}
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
