/* Text of unknown origin: task names, symbols, paths, messages that quote them. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

/* Returns the length of the character at `text`, or 0 if the bytes are not UTF-8. `size` is at least 1. */
size_t text_decode(const char *text, size_t size, uint32_t *code_point);

/* Copies text to `out` with U+FFFD for each byte that is not UTF-8, up to the last whole character that fits
 * into `room`. Returns the size of the copy. With a NULL `out` it only measures. */
size_t text_repair(const char *text, size_t size, char *out, size_t room);

static inline bool text_is_utf8(const char *text)
{
	return text_repair(text, strlen(text), NULL, SIZE_MAX) == strlen(text);
}

static inline bool text_ends_with(const char *text, const char *end)
{
	return strlen(text) >= strlen(end) && !strcmp(text + strlen(text) - strlen(end), end);
}

/* Whether it is UTF-8 without anything that `text_print` would escape. */
bool text_is_printable(const char *text);

/* Writes text so that a terminal only shows it: control characters, direction overrides and bytes that are
 * not UTF-8 become \n, \x1b or \u202e. Stops before exceeding `max_columns`. Returns the columns used, by
 * the locale's widths. With a NULL `out` it only measures. */
size_t text_print(FILE *out, const char *text, size_t size, size_t max_columns);

/* Writes "perfstream: MESSAGE\n" to standard error, through `text_print`. */
void text_complain(const char *format, ...) __attribute__((format(printf, 1, 2)));
