#include "decode/tracepoint/lexer.h"

#include "proto/util/array.h"

#include <ctype.h>
#include <string.h>

static bool is_word_byte(char byte)
{
	return isalnum((unsigned char)byte) || byte == '_';
}

/* Zero where it never closes. */
static size_t literal_size(const char *start, size_t left)
{
	for (size_t i = 1; i < left; i++) {
		if (start[i] == '\\')
			i++;
		else if (start[i] == start[0])
			return i + 1;
	}
	return 0;
}

static size_t sign_size(const char *start, size_t left)
{
	static const char pairs[][2] = { { '-', '>' }, { '<', '<' }, { '>', '>' }, { '<', '=' }, { '>', '=' },
					 { '=', '=' }, { '!', '=' }, { '&', '&' }, { '|', '|' } };

	for (size_t i = 0; left >= 2 && i < ARRAY_LENGTH(pairs); i++)
		if (!memcmp(start, pairs[i], 2))
			return 2;
	return 1;
}

void lexer_next(struct lexer *lexer)
{
	const char *at = lexer->start + lexer->size;
	size_t left, size = 0;

	while (at < lexer->end && isspace((unsigned char)*at))
		at++;
	left = (size_t)(lexer->end - at);
	if (!left) {
		lexer->kind = TOKEN_END;
	} else if (is_word_byte(*at)) {
		lexer->kind = isdigit((unsigned char)*at) ? TOKEN_NUMBER : TOKEN_WORD;
		while (size < left && is_word_byte(at[size]))
			size++;
	} else if (*at == '"' || *at == '\'') {
		lexer->kind = *at == '"' ? TOKEN_STRING : TOKEN_CHARACTER;
		size = literal_size(at, left);
		if (!size) {
			lexer->kind = TOKEN_END;
			at = lexer->end;
		}
	} else {
		lexer->kind = TOKEN_SIGN;
		size = sign_size(at, left);
	}
	lexer->start = at;
	lexer->size = size;
}

struct lexer lexer_of(const char *start, const char *end)
{
	struct lexer lexer = { .start = start, .end = end };

	lexer_next(&lexer);
	return lexer;
}

bool lexer_is(const struct lexer *lexer, const char *token)
{
	return lexer->size && *lexer->start == *token && strlen(token) == lexer->size &&
	       !memcmp(lexer->start, token, lexer->size);
}

bool lexer_take(struct lexer *lexer, const char *token)
{
	if (!lexer_is(lexer, token))
		return false;
	lexer_next(lexer);
	return true;
}

struct lexer lexer_take_argument(struct lexer *lexer)
{
	const char *start = lexer->start;
	size_t depth = 0;

	for (; lexer->kind != TOKEN_END; lexer_next(lexer)) {
		char sign = *lexer->start;
		bool closes = sign == ')' || sign == ']' || sign == '}';

		if (!depth && (closes || sign == ','))
			break;
		depth += sign == '(' || sign == '[' || sign == '{';
		depth -= closes;
	}
	return lexer_of(start, lexer->start);
}

size_t lexer_literal(const struct lexer *lexer, char *value)
{
	size_t length = 0;

	for (size_t i = 1; i + 1 < lexer->size; i++) {
		char byte = lexer->start[i];

		if (byte == '\\') {
			byte = lexer->start[++i];
			if (byte == 'n')
				byte = '\n';
			else if (byte == 't')
				byte = '\t';
			else if (byte == '0')
				byte = '\0';
		}
		value[length++] = byte;
	}
	return length;
}
