/* Builds a short text in a fixed buffer. What does not fit sets `full`, so a caller checks once. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

struct text {
	char *start, *at, *end;
	bool full;
};

static inline struct text text_in(char *buffer, size_t size)
{
	return (struct text){ buffer, buffer, buffer + size, false };
}

static inline size_t text_size(const struct text *text)
{
	return (size_t)(text->at - text->start);
}

static inline void text_add(struct text *text, const void *bytes, size_t size)
{
	if (size > (size_t)(text->end - text->at)) {
		text->full = true;
	} else if (size) {
		memcpy(text->at, bytes, size);
		text->at += size;
	}
}

static inline void text_string(struct text *text, const char *string)
{
	text_add(text, string, strlen(string));
}

/* In base 8, 10 or 16, with at least `digits` digits, which is at most 22. */
static inline void text_number(struct text *text, uint64_t value, unsigned int base, unsigned int digits)
{
	char buffer[22];
	size_t size = 0;

	while (value || size < digits) {
		buffer[sizeof(buffer) - ++size] = "0123456789abcdef"[value % base];
		value /= base;
	}
	text_add(text, buffer + sizeof(buffer) - size, size);
}
