#include "client/lib/read/where.h"

#include <stdlib.h>

#define LIST_FAULT "compares a whole array or object; name an element, as in args[0]"

/* A clause, with the picks of its terms. */
struct test {
	const struct clause *clause;
	struct test *first, *second;
	unsigned left, right;
};

struct where {
	struct clause *clause;
	struct test *root;
};

/* One side of a comparison in one line. */
struct operand {
	enum {
		OPERAND_UNKNOWN,
		OPERAND_INTEGER,
		OPERAND_REAL,
		OPERAND_TEXT
	} kind;
	__int128_t integer;
	long double real;
	struct text text;
};

/* NOLINTBEGIN(misc-no-recursion): CLAUSE_PARTS_MAX bounds the depth */
static void test_free(struct test *test)
{
	if (!test)
		return;
	test_free(test->first);
	test_free(test->second);
	free(test);
}

static unsigned term_pick(const struct term *term, struct picks *picks, const struct term **sided)
{
	if (term->side != SIDE_NONE)
		*sided = term;
	return term->kind == TERM_NONE || term_is_constant(term) ? 0 : picks_add(picks, term);
}

static struct test *test_new(const struct clause *clause, struct picks *picks, const struct term **sided)
{
	struct test *test;

	if (!clause)
		return NULL;
	test = memory_zeroed(sizeof(*test));
	test->clause = clause;
	test->first = test_new(clause->first, picks, sided);
	test->second = test_new(clause->second, picks, sided);
	test->left = term_pick(&clause->left, picks, sided);
	test->right = term_pick(&clause->right, picks, sided);
	return test;
}

static void operand_read(struct picker *picker, const struct term *term, unsigned pick,
			 struct operand *operand)
{
	const struct token *value;

	operand->kind = OPERAND_INTEGER;
	operand->integer = term->number;
	if (term->kind == TERM_NUMBER || term->kind == TERM_NONE)
		return;
	if (term->kind == TERM_TEXT) {
		*operand = (struct operand){ .kind = OPERAND_TEXT, .text = { term->text, term->size } };
		return;
	}
	if (term->kind != TERM_SYMBOL && picker_integer(picker, pick, &operand->integer))
		return;
	value = term->kind == TERM_SYMBOL ? NULL : picker_value(picker, pick);
	if (value && (value->type == TOKEN_TRUE || value->type == TOKEN_FALSE)) {
		operand->integer = value->type == TOKEN_TRUE;
	} else if (value && (value->type == TOKEN_REAL || value->type == TOKEN_INTEGER)) {
		operand->kind = OPERAND_REAL;
		operand->real = strtold(value->text.at, NULL);
	} else {
		operand->text = picker_text(picker, pick);
		operand->kind = operand->text.at ? OPERAND_TEXT : OPERAND_UNKNOWN;
	}
}

static long double operand_real(const struct operand *operand)
{
	return operand->kind == OPERAND_REAL ? operand->real : (long double)operand->integer;
}

static bool operands_compare(enum relation relation, const struct operand *left, const struct operand *right)
{
	long double a, b;

	if (left->kind == OPERAND_INTEGER && right->kind == OPERAND_INTEGER)
		return relation_holds(relation, left->integer, right->integer);
	if (left->kind == OPERAND_UNKNOWN || right->kind == OPERAND_UNKNOWN)
		return false;
	if (left->kind == OPERAND_TEXT && relation == RELATION_TRUTH)
		return left->text.size;
	if (left->kind == OPERAND_TEXT || right->kind == OPERAND_TEXT)
		return left->kind == right->kind &&
		       relation == (text_equal(left->text, right->text) ? RELATION_EQUAL : RELATION_UNEQUAL);
	a = operand_real(left);
	b = operand_real(right);
	return relation != RELATION_BITS && relation_holds(relation, (a > b) - (a < b), 0);
}

static bool test_compares(const struct test *test, struct picker *picker)
{
	const struct clause *clause = test->clause;
	struct operand left, right;
	struct text text;

	if (clause->right.kind == TERM_TEXT && clause->left.kind != TERM_NUMBER) {
		text = clause->left.kind == TERM_TEXT ? (struct text){ clause->left.text, clause->left.size }
						      : picker_name(picker, test->left);
		if (!text.at)
			text = picker_text(picker, test->left);
		return text.at && clause_holds_for_text(clause, text.at, text.size);
	}
	operand_read(picker, &clause->left, test->left, &left);
	operand_read(picker, &clause->right, test->right, &right);
	return operands_compare(clause->relation, &left, &right);
}

static bool test_holds(const struct test *test, struct picker *picker)
{
	switch (test->clause->relation) {
	case RELATION_OR:
		return test_holds(test->first, picker) || test_holds(test->second, picker);
	case RELATION_AND:
		return test_holds(test->first, picker) && test_holds(test->second, picker);
	case RELATION_NOT:
		return !test_holds(test->first, picker);
	default:
		return test_compares(test, picker);
	}
}

/* Whether the clause can come out as `outcome` for a line of this event. */
static bool clause_can_be(const struct clause *clause, bool outcome, const char *event)
{
	if (clause->relation == RELATION_NOT)
		return clause_can_be(clause->first, !outcome, event);
	if (clause->relation == (outcome ? RELATION_OR : RELATION_AND))
		return clause_can_be(clause->first, outcome, event) ||
		       clause_can_be(clause->second, outcome, event);
	if (clause->first)
		return clause_can_be(clause->first, outcome, event) &&
		       clause_can_be(clause->second, outcome, event);
	if (clause->left.kind != TERM_OWN || strcmp(clause->left.text, "event") != 0 ||
	    clause->left.has_element || clause->right.kind != TERM_TEXT)
		return true;
	return clause_holds_for_text(clause, event, strlen(event)) == outcome;
}

static void test_visit(const struct test *test, where_visitor *visit, void *context)
{
	if (!test)
		return;
	if (!test->first)
		visit(context, test->clause, test->left, test->right);
	test_visit(test->first, visit, context);
	test_visit(test->second, visit, context);
}
/* NOLINTEND(misc-no-recursion) */

int where_new(const char *text, struct picks *picks, struct where **result, struct error *error)
{
	const struct term *sided = NULL;
	struct clause *clause;
	struct where *where;
	struct error cause;

	if (clause_parse(text, CLAUSE_WHERE, &clause, &cause) < 0)
		return error_set(error, ERROR_PARAMS, "--where: %s", cause.message);
	where = memory_zeroed(sizeof(*where));
	where->clause = clause;
	where->root = test_new(clause, picks, &sided);
	if (sided) {
		error_set(error, ERROR_PARAMS,
			  "--where: only a pair's definition has start. and end.; a line has plain \"%s\"",
			  sided->text);
		where_free(where);
		return -1;
	}
	*result = where;
	return 0;
}

void where_free(struct where *where)
{
	if (!where)
		return;
	test_free(where->root);
	clause_free(where->clause);
	free(where);
}

void where_visit(const struct where *where, where_visitor *visit, void *context)
{
	test_visit(where->root, visit, context);
}

/* Whether a number, as a line prints it, could equal this text or match it as a pattern. */
static bool may_be_numeral(const char *text)
{
	return *text && !text[strspn(text, "0123456789-.*?[]!")];
}

static const char *text_fault(const struct clause *clause, unsigned left, struct picker *picker)
{
	enum token_type type = picker_value(picker, left)->type;

	if (picker_name(picker, left).at)
		return NULL;
	if (type == TOKEN_INTEGER || type == TOKEN_REAL)
		return may_be_numeral(clause->right.text) ? NULL
							  : "compares a number that has no name with text";
	return picker_text(picker, left).at ? NULL : LIST_FAULT;
}

bool where_judge_types(const struct clause *clause, unsigned left, unsigned right, struct picker *picker,
		       const char **fault)
{
	struct operand a, b;

	if ((!term_is_constant(&clause->left) && !picker_value(picker, left)) ||
	    (clause->right.kind != TERM_NONE && !term_is_constant(&clause->right) &&
	     !picker_value(picker, right)))
		return false;
	if (clause->right.kind == TERM_TEXT && !term_is_constant(&clause->left)) {
		*fault = text_fault(clause, left, picker);
		return true;
	}
	operand_read(picker, &clause->left, left, &a);
	operand_read(picker, &clause->right, right, &b);
	if (a.kind == OPERAND_UNKNOWN || b.kind == OPERAND_UNKNOWN)
		*fault = LIST_FAULT;
	else if (clause->relation != RELATION_TRUTH && (a.kind == OPERAND_TEXT) != (b.kind == OPERAND_TEXT))
		*fault = a.kind == OPERAND_TEXT ? "compares text with a number"
						: "compares a number with text";
	else if (a.kind == OPERAND_TEXT && clause->relation > RELATION_UNEQUAL)
		*fault = "treats text as a number";
	else if (clause->relation == RELATION_BITS && (a.kind == OPERAND_REAL || b.kind == OPERAND_REAL))
		*fault = "takes the bits of a fraction";
	else
		*fault = NULL;
	return true;
}

bool where_holds(const struct where *where, struct picker *picker)
{
	return test_holds(where->root, picker);
}

bool where_admits_event(const struct where *where, const char *event)
{
	return clause_can_be(where->clause, true, event);
}
