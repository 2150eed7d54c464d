#include "client/lib/read/json_scan.h"

#include "proto/util/text.h"

#include <endian.h>
#include <stdlib.h>

/* Every function here takes a position and returns the next one, or NULL after a fault. None checks for the
 * end: the byte there is a control character, which no rule accepts. */

static const char *scan_fail(struct scanner *scanner, const char *at, const char *fault)
{
	scanner->at = at;
	scanner->fault = at >= scanner->end ? "it ends too early" : fault;
	return NULL;
}

static const char *scan_space(const char *at)
{
	while ((unsigned char)*at <= ' ' && (*at == ' ' || *at == '\t' || *at == '\r'))
		at++;
	return at;
}

static int hex_digit(char c)
{
	if (c >= '0' && c <= '9')
		return c - '0';
	c |= 0x20;
	return c >= 'a' && c <= 'f' ? c - 'a' + 10 : -1;
}

/* The code unit of "\uXXXX", or -1. */
static int unicode_escape(const char *at)
{
	int unit = 0;

	if (at[0] != '\\' || at[1] != 'u')
		return -1;
	for (int i = 2; i < 6; i++) {
		if (at[i] < '0' || hex_digit(at[i]) < 0)
			return -1;
		unit = unit << 4 | hex_digit(at[i]);
	}
	return unit;
}

static char *utf8_put(char *out, unsigned point)
{
	static const unsigned char leads[] = { 0, 0xc0, 0xe0, 0xf0 };
	int more = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);

	*out++ = (char)(leads[more] | point >> (6 * more));
	while (more--)
		*out++ = (char)(0x80 | (point >> (6 * more) & 0x3f));
	return out;
}

static const char *scan_escape(struct scanner *scanner, const char *at)
{
	static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
	const char *letter = memchr(letters, at[1], sizeof(letters) - 1);
	int point, low;

	if (letter) {
		*scanner->strings_at++ = meanings[letter - letters];
		return at + 2;
	}
	point = unicode_escape(at);
	if (point < 0)
		return scan_fail(scanner, at, "a bad escape in a string");
	at += 6;
	low = point >= 0xd800 && point < 0xdc00 ? unicode_escape(at) : -1;
	if (low >= 0xdc00 && low < 0xe000) {
		point = 0x10000 + ((point - 0xd800) << 10) + (low - 0xdc00);
		at += 6;
	} else if (point >= 0xd800 && point < 0xe000) {
		point = 0xfffd;
	}
	scanner->strings_at = utf8_put(scanner->strings_at, (unsigned)point);
	return at;
}

static const char *scan_string_slowly(struct scanner *scanner, const char *at, struct text *text)
{
	text->at = scanner->strings_at;
	while (at && *at != '"') {
		uint32_t point;
		size_t size = text_decode(at, (size_t)(scanner->end + 1 - at), &point);

		if ((unsigned char)*at < ' ')
			return scan_fail(scanner, at, "a control character in a string");
		if (!size)
			return scan_fail(scanner, at, "bytes that are not UTF-8");
		if (*at == '\\') {
			at = scan_escape(scanner, at);
			continue;
		}
		scanner->strings_at = mempcpy(scanner->strings_at, at, size);
		at += size;
	}
	text->size = (size_t)(scanner->strings_at - text->at);
	return at ? at + 1 : NULL;
}

/* Sets the top bit of the first byte that is a quote, a backslash, a control character or not ASCII. Later
 * bytes may be marked wrongly. */
static uint64_t word_mark_special(uint64_t word)
{
	const uint64_t ones = 0x0101010101010101ULL;

	return (((word ^ ones * '"') - ones) | ((word ^ ones * '\\') - ones) | (word - ones * ' ') | word) &
	       ones * 0x80;
}

static inline const char *scan_string(struct scanner *scanner, const char *quote, struct text *text)
{
	const char *start = quote + 1, *at = start;
	uint64_t word;

	for (; scanner->end - at >= (ptrdiff_t)sizeof(word); at += sizeof(word)) {
		memcpy(&word, at, sizeof(word));
		word = word_mark_special(le64toh(word));
		if (word) {
			at += __builtin_ctzll(word) / 8;
			break;
		}
	}
	while ((signed char)*at >= ' ' && *at != '"' && *at != '\\')
		at++;
	if (*at != '"')
		return scan_string_slowly(scanner, start, text);
	*text = (struct text){ start, (size_t)(at - start) };
	return at + 1;
}

static inline const char *scan_digits(struct scanner *scanner, const char *start)
{
	const char *at = start;

	while (*at >= '0' && *at <= '9')
		at++;
	return at > start ? at : scan_fail(scanner, at, "a value is missing or malformed");
}

static const char *scan_number(struct scanner *scanner, const char *at, enum token_type *type)
{
	*type = TOKEN_INTEGER;
	at += *at == '-';
	at = *at == '0' ? at + 1 : scan_digits(scanner, at);
	if (at && *at == '.') {
		*type = TOKEN_REAL;
		at = scan_digits(scanner, at + 1);
	}
	if (at && (*at == 'e' || *at == 'E')) {
		*type = TOKEN_REAL;
		at = scan_digits(scanner, at + 1 + (at[1] == '+' || at[1] == '-'));
	}
	return at;
}

static const char *scan_word_or_number(struct scanner *scanner, const char *at, enum token_type *type)
{
	static const char *const words[] = {
		[TOKEN_NULL] = "null", [TOKEN_FALSE] = "false", [TOKEN_TRUE] = "true"
	};

	for (*type = TOKEN_NULL; *at > '9' && *type <= TOKEN_TRUE; ++*type)
		if (strncmp(at, words[*type], strlen(words[*type])) == 0)
			return at + strlen(words[*type]);
	return scan_number(scanner, at, type);
}

static const char *scan_key(struct scanner *scanner, const char *at, struct text *key)
{
	if (*at != '"')
		return scan_fail(scanner, at, "a key in quotes is missing");
	at = scan_string(scanner, at, key);
	if (!at)
		return NULL;
	at = scan_space(at);
	return *at == ':' ? scan_space(at + 1) : scan_fail(scanner, at, "a colon is missing");
}

/* The objects and arrays that have begun and not ended, as indexes of their tokens. */
struct nesting {
	size_t open[SCAN_DEPTH_MAX];
	int depth;
	bool in_object;
};

/* Takes a whole scalar or the bracket that opens a container, and the key before it. */
static const char *scan_value(struct scanner *scanner, const char *at, struct nesting *nesting)
{
	struct token *token;

	memory_reserve(scanner->tokens, scanner->capacity, scanner->count + 1);
	token = &scanner->tokens[scanner->count++];
	token->span = 1;
	token->key = (struct text){ 0 };
	if (nesting->in_object) {
		at = scan_key(scanner, at, &token->key);
		if (!at)
			return NULL;
	}
	if (*at == '"') {
		token->type = TOKEN_STRING;
		return scan_string(scanner, at, &token->text);
	}
	token->text.at = at;
	if (*at != '{' && *at != '[') {
		at = scan_word_or_number(scanner, at, &token->type);
		token->text.size = at ? (size_t)(at - token->text.at) : 0;
		return at;
	}
	if (nesting->depth == SCAN_DEPTH_MAX)
		return scan_fail(scanner, at, "it is nested too deeply");
	nesting->in_object = *at == '{';
	nesting->open[nesting->depth++] = scanner->count - 1;
	token->type = nesting->in_object ? TOKEN_OBJECT : TOKEN_ARRAY;
	return at + 1;
}

/* Takes what lies between two values: closing brackets and a comma. */
static const char *scan_between(struct scanner *scanner, const char *at, struct nesting *nesting)
{
	for (at = scan_space(at); nesting->depth; at = scan_space(at)) {
		size_t index = nesting->open[nesting->depth - 1];
		struct token *token = &scanner->tokens[index];
		bool empty = index + 1 == scanner->count;

		nesting->in_object = token->type == TOKEN_OBJECT;
		if (*at == ',' && !empty)
			return scan_space(at + 1);
		if (*at != (nesting->in_object ? '}' : ']'))
			return empty ? at : scan_fail(scanner, at, "a comma or a closing bracket is missing");
		token->text.size = (size_t)(++at - token->text.at);
		token->span = (uint32_t)(scanner->count - index);
		nesting->depth--;
	}
	return at == scanner->end ? at : scan_fail(scanner, at, "more follows the value");
}

const struct token *scanner_run(struct scanner *scanner, struct text json)
{
	const char *at = scan_space(json.at);
	struct nesting nesting;

	nesting.depth = 0;
	nesting.in_object = false;
	/* Unescaping never lengthens a string. */
	memory_reserve(scanner->strings, scanner->strings_capacity, json.size + 1);
	scanner->strings_at = scanner->strings;
	scanner->end = json.at + json.size;
	scanner->count = 0;
	do {
		at = scan_value(scanner, at, &nesting);
		if (at)
			at = scan_between(scanner, at, &nesting);
	} while (at && nesting.depth);
	return at ? scanner->tokens : NULL;
}

void scanner_release(struct scanner *scanner)
{
	free(scanner->tokens);
	free(scanner->strings);
}

static bool integer_from_hex(const char *at, const char *end, uint64_t *value)
{
	uint64_t sum = 0;

	for (; at < end; at++) {
		if (*at < '0' || hex_digit(*at) < 0 || sum >> 60)
			return false;
		sum = sum << 4 | (uint64_t)hex_digit(*at);
	}
	*value = sum;
	return true;
}

/* Tools that hold every number as a double write 7 as 7.0. */
static bool integer_from_real(const char *at, uint64_t *value)
{
	double real = strtod(at, NULL);

	if (real <= -0x1p53 || real >= 0x1p53 || real != (double)(int64_t)real)
		return false;
	*value = (uint64_t)(int64_t)real;
	return true;
}

bool token_integer(const struct token *token, uint64_t *value)
{
	const char *at, *end;
	uint64_t sum = 0;
	bool negative;

	if (token && token->type == TOKEN_REAL)
		return integer_from_real(token->text.at, value);
	if (!token || (token->type != TOKEN_INTEGER && token->type != TOKEN_STRING) || !token->text.size)
		return false;
	at = token->text.at;
	end = at + token->text.size;
	if (end - at > 2 && at[0] == '0' && at[1] == 'x')
		return integer_from_hex(at + 2, end, value);
	negative = *at == '-' && end - at > 1;
	at += negative;
	/* No 19 digits overflow, so those need no check. */
	for (const char *safe = end - at > 19 ? at + 19 : end; at < safe; at++) {
		unsigned digit = (unsigned char)*at - (unsigned)'0';

		if (digit > 9)
			return false;
		sum = sum * 10 + digit;
	}
	for (; at < end; at++)
		if (*at < '0' || *at > '9' || __builtin_mul_overflow(sum, 10, &sum) ||
		    __builtin_add_overflow(sum, *at - '0', &sum))
			return false;
	if (negative && sum > 1ULL << 63)
		return false;
	*value = negative ? -sum : sum;
	return true;
}
