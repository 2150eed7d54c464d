/* Parses JSON text that a user or a client wrote.
 *
 * json-c builds the tree. We also refuse what json-c would silently change or wrongly accept: a repeated key,
 * an integer beyond 64 bits, \u0000, single quotes, NaN and raw control characters. */
#pragma once

#include "proto/error.h"

#include <stddef.h>

struct json_object;

#define JSON_PARSE_SIZE_MAX (1U << 20)
#define JSON_PARSE_DEPTH_MAX 32

enum json_parse_dialect {
	JSON_PARSE_STRICT,
	JSON_PARSE_FILE, /* also comments, trailing commas and a byte-order mark */
};

/* The caller owns `*json`, which is NULL for the text "null". A failure sets `*line`, counting from 1. */
int json_parse(const char *text, size_t size, enum json_parse_dialect dialect, struct json_object **json,
	       unsigned *line, struct error *error);

/* The line of a parsed file that a message is about: that of the path it begins with ("events[1]: ..."), or
 * of the first word it quotes. */
unsigned json_parse_locate(const char *text, size_t size, const char *message);

/* For a reply or a stream line, which a daemon wrote: json-c alone, without the checks above. The caller owns
 * the result, which is NULL for a line that is not JSON. */
struct json_object *json_parse_trusted(const char *line, size_t size);
