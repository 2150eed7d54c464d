#include "proto/util/json_parse.h"

#include "proto/util/text.h"

#include <ctype.h>
#include <errno.h>
#include <json-c/json.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define PATH_SIZE 256

/* A string with its quotes, a number or literal, or one punctuation mark. Empty at the end of the text. */
struct token {
	const char *text;
	size_t size;
};

static struct token token_next(const char **at)
{
	const char *start = *at + strspn(*at, " \t\r\n"), *end = start;

	if (*start == '"') {
		for (end++; *end && *end != '"'; end++)
			end += *end == '\\' && end[1];
		end += *end == '"';
	} else if (*start) {
		end += strcspn(start, "{}[],:\" \t\r\n");
		end += end == start;
	}
	*at = end;
	return (struct token){ start, (size_t)(end - start) };
}

static char token_peek(const char *at)
{
	return at[strspn(at, " \t\r\n")];
}

static unsigned line_of(const char *text, const char *at)
{
	unsigned line = 1;

	for (; text < at; text++)
		line += *text == '\n';
	return line;
}

static void blank(char *from, const char *to)
{
	for (; from < to; from++)
		if (*from != '\n')
			*from = ' ';
}

/* Overwrites with spaces what a file may have beyond JSON, so that every line keeps its number. */
static void extras_blank(char *text)
{
	char *comma = NULL, previous = '[';

	if (strncmp(text, BYTE_ORDER_MARK, 3) == 0)
		blank(text, text + 3);
	for (char *at = text; *at;) {
		const char *end = at + 1;

		if (*at == '#' || strncmp(at, "//", 2) == 0) {
			end = strchrnul(at, '\n');
			blank(at, end);
		} else if (strncmp(at, "/*", 2) == 0) {
			end = strstr(at + 2, "*/");
			if (!end)
				return;
			end += 2;
			blank(at, end);
		} else if (!isspace((unsigned char)*at)) {
			if (comma && (*at == '}' || *at == ']'))
				*comma = ' ';
			comma = *at == ',' && previous != '[' && previous != '{' ? at : NULL;
			previous = *at;
			if (*at == '"') {
				end = at;
				token_next(&end);
			}
		}
		at += end - at;
	}
}

/* Returns a copy with a NUL behind it. */
static char *text_prepare(const char *text, size_t size, enum json_parse_dialect dialect)
{
	char *copy = calloc(size + 1, 1);

	if (copy && size)
		memcpy(copy, text, size);
	if (copy && dialect == JSON_PARSE_FILE)
		extras_blank(copy);
	return copy;
}

static const char *string_fault(struct token token)
{
	for (size_t i = 0, length; i < token.size; i += length) {
		uint32_t c;

		length = text_decode(token.text + i, token.size - i, &c);
		if (!length)
			return "a string is not UTF-8";
		if (c < 0x20)
			return "a string holds a line break or another control character";
		if (c == '\\' && strncmp(token.text + i, "\\u0000", 6) == 0)
			return "a string holds a NUL character";
		length += c == '\\';
	}
	return NULL;
}

static bool digits_skip(const char **at)
{
	size_t count = strspn(*at, "0123456789");

	*at += count;
	return count > 0;
}

static bool token_is(struct token token, const char *word)
{
	return strlen(word) == token.size && memcmp(token.text, word, token.size) == 0;
}

static const char *scalar_fault(struct token token)
{
	static const char *const malformed =
		"expected a number, true, false, null or a string in double quotes";
	const char *at = token.text + (*token.text == '-'), *end = token.text + token.size;

	if (token_is(token, "true") || token_is(token, "false") || token_is(token, "null"))
		return NULL;
	if ((*at == '0' && isdigit((unsigned char)at[1])) || !digits_skip(&at))
		return malformed;
	if (at == end) {
		errno = 0;
		if (*token.text == '-' ? strtoll(token.text, NULL, 10) == LLONG_MIN
				       : strtoull(token.text, NULL, 10) == ULLONG_MAX)
			return errno == ERANGE ? "an integer does not fit into 64 bits" : NULL;
		return NULL;
	}
	if (*at == '.') {
		at++;
		if (!digits_skip(&at))
			return malformed;
	}
	if (*at == 'e' || *at == 'E') {
		at += 1 + (at[1] == '+' || at[1] == '-');
		if (!digits_skip(&at))
			return malformed;
	}
	return at == end ? NULL : malformed;
}

/* Adds a key to those that its object has had. They are compared decoded: "a" and "\u0061" are one key. */
static int key_note(struct json_object *seen, struct json_tokener *tokener, struct token token,
		    struct error *error)
{
	struct json_object *key;
	int result = 0;

	json_tokener_reset(tokener);
	key = json_tokener_parse_ex(tokener, token.text, (int)token.size);
	if (key && json_object_object_get_ex(seen, json_object_get_string(key), NULL))
		result = error_set(error, ERROR_PARSE, "the key \"%.200s\" is given twice",
				   json_object_get_string(key));
	else if (!key || !seen || json_object_object_add(seen, json_object_get_string(key), NULL) < 0)
		result = error_no_memory(error);
	json_object_put(key);
	return result;
}

/* Goes over text that json-c has accepted, so its brackets match and stay within the depth. */
static int tokens_check(const char *text, struct json_tokener *tokener, const char **fault,
			struct error *error)
{
	struct json_object *seen[JSON_PARSE_DEPTH_MAX + 2] = { 0 };
	int depth = 0, result = 0;

	for (struct token token = token_next(&text); token.size && result == 0; token = token_next(&text)) {
		const char *cause = NULL;

		*fault = token.text;
		if (*token.text == '{' && depth <= JSON_PARSE_DEPTH_MAX)
			seen[++depth] = json_object_new_object();
		else if (*token.text == '}' && depth > 0)
			json_object_put(seen[depth--]);
		else if (*token.text == '"')
			cause = string_fault(token);
		else if (*token.text == ',' && (token_peek(text) == '}' || token_peek(text) == ']'))
			cause = "a comma has nothing after it";
		else if (!strchr("[],:", *token.text))
			cause = scalar_fault(token);

		if (cause)
			result = error_set(error, ERROR_PARSE, "invalid JSON: %s", cause);
		else if (*token.text == '"' && token_peek(text) == ':')
			result = key_note(seen[depth], tokener, token, error);
	}
	while (depth > 0)
		json_object_put(seen[depth--]);
	return result;
}

static int tree_build(const char *text, size_t size, struct json_tokener *tokener, struct json_object **json,
		      const char **fault, struct error *error)
{
	enum json_tokener_error status;

	*fault = text + strlen(text);
	if (*fault != text + size)
		return error_set(error, ERROR_PARSE,
				 "invalid JSON: the text holds a NUL byte; it must be UTF-8");
	/* json-c's strict mode is not used, because in 0.18 it refuses every string that is not ASCII. */
	*json = json_tokener_parse_ex(tokener, text, (int)size + 1);
	status = json_tokener_get_error(tokener);
	if (json_tokener_get_parse_end(tokener) < size)
		*fault = text + json_tokener_get_parse_end(tokener);
	if (status == json_tokener_error_depth)
		return error_set(error, ERROR_PARSE, "the JSON is nested deeper than the limit of %d",
				 JSON_PARSE_DEPTH_MAX);
	if (status != json_tokener_success && !**fault)
		return error_set(error, ERROR_PARSE, "invalid JSON: unexpected end of the text");
	if (status != json_tokener_success)
		return error_set(error, ERROR_PARSE, "invalid JSON: %s", json_tokener_error_desc(status));
	if (json_tokener_get_parse_end(tokener) < size)
		return error_set(error, ERROR_PARSE, "invalid JSON: more text follows the end of the value");
	return tokens_check(text, tokener, fault, error);
}

int json_parse(const char *text, size_t size, enum json_parse_dialect dialect, struct json_object **json,
	       unsigned *line, struct error *error)
{
	struct json_object *tree = NULL;
	struct json_tokener *tokener;
	const char *fault;
	char *copy;
	int result;

	*line = 1;
	if (size > JSON_PARSE_SIZE_MAX)
		return error_set(error, ERROR_LIMIT, "the text is larger than the limit of 1 MiB");
	fault = copy = text_prepare(text, size, dialect);
	tokener = json_tokener_new_ex(JSON_PARSE_DEPTH_MAX);
	result = copy && tokener ? tree_build(copy, size, tokener, &tree, &fault, error)
				 : error_no_memory(error);
	if (result == 0) {
		*json = tree;
	} else {
		*line = line_of(copy, fault);
		json_object_put(tree);
	}
	if (tokener)
		json_tokener_free(tokener);
	free(copy);
	return result;
}

/* `wanted` is an error message that begins with a path, such as "events[1].filter". Finds the value in `text`
 * whose path is the longest prefix of it, and sets `*size` to that prefix's length. */
static const char *path_find(const char *text, const char *wanted, size_t *size)
{
	struct {
		size_t path_size;
		int index; /* -1 in an object */
	} levels[JSON_PARSE_DEPTH_MAX + 2] = { { 0, -1 } };
	const char *best = text + strspn(text, " \t\r\n");
	char path[PATH_SIZE] = "";
	int depth = 0;

	*size = 0;
	for (struct token token = token_next(&text); token.size; token = token_next(&text)) {
		size_t base = levels[depth].path_size, length;

		if (*token.text == '}' || *token.text == ']')
			depth -= depth > 0;
		if (strchr("}],:", *token.text))
			continue;
		if (levels[depth].index >= 0)
			snprintf(path + base, sizeof(path) - base, "[%d]", levels[depth].index++);
		else if (token.size >= 2 && token_peek(text) == ':')
			snprintf(path + base, sizeof(path) - base, "%s%.*s", base ? "." : "",
				 (int)token.size - 2, token.text + 1);
		length = strlen(path);
		if (length > *size && strncmp(wanted, path, length) == 0 && wanted[length] &&
		    strchr(":.[", wanted[length])) {
			*size = length;
			best = token.text;
		}
		if ((*token.text == '{' || *token.text == '[') && depth <= JSON_PARSE_DEPTH_MAX) {
			levels[++depth].path_size = length;
			levels[depth].index = *token.text == '[' ? 0 : -1;
		}
	}
	return best;
}

/* Finds the first word that a message quotes, as a whole string or else inside one, in the value (or the key
 * and its value) at `text`. */
static const char *quotation_find(const char *text, const char *message)
{
	const char *open = strchr(message, '"'), *close = open ? strchr(open + 1, '"') : NULL, *inside = NULL;
	int depth = 0;

	if (!close)
		return NULL;
	for (struct token token = token_next(&text); token.size; token = token_next(&text)) {
		size_t size = (size_t)(close - open) + 1;

		depth += (*token.text == '{' || *token.text == '[') -
			 (*token.text == '}' || *token.text == ']');
		if (depth < 0 || (depth == 0 && *token.text == ','))
			break;
		if (token.size == size && memcmp(token.text, open, size) == 0)
			return token.text;
		if (!inside && memmem(token.text, token.size, open + 1, size - 2))
			inside = token.text;
	}
	return inside;
}

unsigned json_parse_locate(const char *text, size_t size, const char *message)
{
	char *copy = text_prepare(text, size, JSON_PARSE_FILE);
	const char *place, *quotation;
	size_t path_size;
	unsigned line;

	if (!copy)
		return 1;
	place = path_find(copy, message, &path_size);
	quotation = quotation_find(place, message + path_size);
	line = line_of(copy, quotation ? quotation : place);
	free(copy);
	return line;
}

struct json_object *json_parse_trusted(const char *line, size_t size)
{
	struct json_tokener *tokener = json_tokener_new_ex(2 * JSON_PARSE_DEPTH_MAX);
	struct json_object *json;

	if (!tokener)
		return NULL;
	json = json_tokener_parse_ex(tokener, line, (int)size);
	json_tokener_free(tokener);
	return json;
}
