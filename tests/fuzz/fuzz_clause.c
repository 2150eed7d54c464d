/* A condition, and after a newline a text for its comparisons. */
#include "proto/condition/clause.h"

#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Checks what the header promises of a tree. */
// NOLINTNEXTLINE(misc-no-recursion): the parser bounds the depth.
static void clause_check(const struct clause *clause, const char *text)
{
	const struct term *left = &clause->left, *right = &clause->right;

	if (!clause->first != (clause->relation > RELATION_NOT) ||
	    !clause->second != (clause->relation > RELATION_AND))
		abort();
	if (clause->second)
		clause_check(clause->second, text);
	if (clause->first) {
		clause_check(clause->first, text);
		return;
	}
	if ((right->kind == TERM_NONE) != (clause->relation == RELATION_TRUTH) ||
	    (term_is_constant(left) && right->kind != TERM_NONE && !term_is_constant(right)) ||
	    (clause->relation == RELATION_GLOB && right->kind != TERM_TEXT))
		abort();
	if (right->kind != TERM_TEXT)
		return;
	clause_holds_for_text(clause, text, strlen(text));
	if (strlen(right->text) != right->size ||
	    (clause->relation == RELATION_EQUAL && !clause_holds_for_text(clause, right->text, right->size)))
		abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	char *typed = strndup((const char *)data, size), *text = typed;
	struct error error;
	struct term term;

	strsep(&text, "\n");
	for (enum clause_use use = CLAUSE_WHERE; use <= CLAUSE_FILTER; use++) {
		struct clause *clause = NULL;

		*error.message = '\0';
		if (clause_parse(typed, use, &clause, &error) == 0)
			clause_check(clause, text ?: "");
		else if (clause || !*error.message)
			abort();
		clause_free(clause);
	}
	term_parse(typed, &term, &error);
	term_release(&term);
	free(typed);
	return 0;
}
