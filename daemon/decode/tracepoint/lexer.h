/* The tokens of the C fragments in a tracepoint's format. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum token_kind {
	TOKEN_END, /* also at a literal that never closes */
	TOKEN_WORD,
	TOKEN_NUMBER,
	TOKEN_CHARACTER,
	TOKEN_STRING,
	TOKEN_SIGN, /* an operator or a bracket */
};

/* The current token is `size` bytes at `start`; a literal includes its quotes. Copy a lexer to look ahead. */
struct lexer {
	enum token_kind kind;
	const char *start, *end;
	size_t size;
};

/* Stands on the first token of the text from `start` to `end`. */
struct lexer lexer_of(const char *start, const char *end);
void lexer_next(struct lexer *lexer);

bool lexer_is(const struct lexer *lexer, const char *token);
/* Moves on if the current token is `token`. */
bool lexer_take(struct lexer *lexer, const char *token);

/* Moves to the next comma or closing bracket that is outside all brackets opened from here on, and returns
 * a lexer over what it passed. */
struct lexer lexer_take_argument(struct lexer *lexer);

/* Writes the value of the current literal to `value`, which has room for `size` bytes. Returns its length. */
size_t lexer_literal(const struct lexer *lexer, char *value);
