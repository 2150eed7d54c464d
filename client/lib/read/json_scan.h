/* Splits one JSON text into a flat list of tokens, without allocating per value.
 *
 * json-c takes longer to parse a branch line than the whole SQLite export may take for it, and it rounds
 * integers that the exports must keep. The scanner is strict: it takes RFC 8259 in UTF-8 and nothing else. */
#pragma once

#include "client/lib/containers.h"

#define SCAN_DEPTH_MAX 32

enum token_type {
	TOKEN_NULL,
	TOKEN_FALSE,
	TOKEN_TRUE,
	TOKEN_INTEGER,
	TOKEN_REAL,
	TOKEN_STRING,
	TOKEN_ARRAY,
	TOKEN_OBJECT,
};

struct token {
	struct text key;  /* in an object; unescaped */
	struct text text; /* a string's unescaped content, and any other value's JSON */
	enum token_type type;
	uint32_t span; /* this token and all inside it */
};

/* Visits the members of an object or array, which may be NULL. */
#define token_for_each(member, parent)                                                                       \
	for (const struct token *member = (parent) ? (parent) + 1 : NULL;                                    \
	     (member) && (member) < (parent) + (parent)->span; (member) += (member)->span)

/* A zeroed scanner is ready. */
struct scanner {
	const char *fault; /* after a failure: what was wrong, */
	const char *at;	   /* and where */
	const char *end;
	struct token *tokens;
	size_t count, capacity;
	char *strings, *strings_at;
	size_t strings_capacity;
};

/* The byte after `json` must be a newline or NUL. Returns the first token, or NULL. Tokens point into `json`
 * and the scanner, and last until the next call. */
const struct token *scanner_run(struct scanner *scanner, struct text json);
void scanner_release(struct scanner *scanner);

/* NULL where `object` is NULL or lacks the key. It is inline, so that a constant key is compared without a
 * call. */
static inline const struct token *token_member(const struct token *object, const char *key)
{
	struct text wanted = text_of(key);

	token_for_each(member, object) if (text_equal(member->key, wanted)) return member;
	return NULL;
}

/* Reads an integer from -2^63 to 2^64 - 1, given as a number or as a decimal or "0x" string. A negative one
 * comes out in two's complement. False for NULL and anything else. */
bool token_integer(const struct token *token, uint64_t *value);

/* The content of a string; absent for NULL and anything else. */
static inline struct text token_string(const struct token *token)
{
	return token && token->type == TOKEN_STRING ? token->text : (struct text){ 0 };
}
