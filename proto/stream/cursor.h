/* A position in a session's stream, written ID:SEQ: the line after which delivery goes on. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct cursor {
	uint64_t id, seq;
};

struct cursor_text {
	char text[16 + 1 + 20 + 1];
};

/* Both return -EINVAL for anything but 16 hex digits, followed for a cursor by ":" and a number. */
int cursor_parse(const char *text, struct cursor *cursor);
int cursor_parse_id(const char *text, uint64_t *id);

struct cursor_text cursor_text(struct cursor cursor);
struct cursor_text cursor_id_text(uint64_t id);

/* Moves the cursor past one stream line, which ends in a newline. Returns false for a line that has no
 * position. A `session` line has none, but one of another session moves the cursor to that one's start. */
bool cursor_advance(struct cursor *cursor, const char *line, size_t size);
