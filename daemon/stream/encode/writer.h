/* The writer of event lines: appends JSON text to a bounded buffer, without allocating or calling printf. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* A write that does not fit sets `full` and leaves the text unusable, so a caller checks once, at the end. */
struct json {
	char *at, *end;
	bool full;
};

/* Whether `size` more bytes fit. Sets `full` where they do not. */
static inline bool json_room(struct json *json, size_t size)
{
	if (__builtin_expect(size <= (size_t)(json->end - json->at), 1))
		return true;
	json->full = true;
	return false;
}

static inline void json_raw(struct json *json, const void *text, size_t size)
{
	if (size && json_room(json, size)) {
		memcpy(json->at, text, size);
		json->at += size;
	}
}

#define json_literal(json, text) json_raw(json, "" text, sizeof(text) - 1)

/* Writes ,"key": for a literal key, and then the value with `write`, such as json_bare. */
#define json_member(json, key, write, ...) (json_literal(json, ",\"" key "\":"), write(json, __VA_ARGS__))

/* A bare number of any size: for `seq`, `ts` and other keys that are always numbers. */
void json_bare(struct json *json, uint64_t value);
/* A number, or a decimal string beyond 2^53 - 1 either way. */
void json_unsigned(struct json *json, uint64_t value);
void json_signed(struct json *json, int64_t value);
/* "0x1f", with the quotes. */
void json_address(struct json *json, uint64_t value);
/* "1f00", with the quotes. */
void json_hex(struct json *json, const void *bytes, size_t size);
/* A quoted string. Returns false where bytes that were not UTF-8 became U+FFFD. */
bool json_string(struct json *json, const void *text, size_t size);
/* The same for a string that ends in NUL. */
static inline bool json_text(struct json *json, const char *text)
{
	return json_string(json, text, strlen(text));
}
