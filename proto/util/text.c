#include "proto/util/text.h"

#include "proto/error.h"
#include "proto/util/utf8.h"

#include <wchar.h>

size_t text_decode(const char *text, size_t size, uint32_t *code_point)
{
	const unsigned char *bytes = (const unsigned char *)text;
	bool whole = true;
	size_t length = *bytes < 0x80 ? 1 : utf8_sequence_length(bytes, size, &whole);

	if (!whole)
		return 0;
	*code_point = length == 1 ? *bytes : *bytes & (0x7fU >> length);
	for (size_t i = 1; i < length; i++)
		*code_point = *code_point << 6 | (bytes[i] & 0x3f);
	return length;
}

size_t text_repair(const char *text, size_t size, char *out, size_t room)
{
	size_t used = 0;

	for (const char *end = text + size; text < end;) {
		uint32_t c;
		size_t valid = text_decode(text, (size_t)(end - text), &c),
		       written = valid ?: UTF8_REPLACEMENT_BYTES;

		if (written > room - used)
			break;
		if (out)
			memcpy(out + used, valid ? text : UTF8_REPLACEMENT, written);
		used += written;
		text += valid ?: 1;
	}
	return used;
}

/* C0, DEL and C1; then the line and paragraph separators, and the overrides and isolates of direction. */
static bool is_control(uint32_t c)
{
	return c < 0x20 || (c >= 0x7f && c < 0xa0) || (c >= 0x2028 && c <= 0x202e) ||
	       (c >= 0x2066 && c <= 0x2069);
}

bool text_is_printable(const char *text)
{
	for (size_t size = strlen(text), length; size; text += length, size -= length) {
		uint32_t c;

		length = text_decode(text, size, &c);
		if (!length || is_control(c))
			return false;
	}
	return true;
}

static size_t escape_format(char escape[static 12], const char *text, size_t length, uint32_t c)
{
	if (length > 1)
		return (size_t)snprintf(escape, 12, "\\u%04x", c);
	if (*text == '\n' || *text == '\t' || *text == '\r')
		return (size_t)snprintf(escape, 12, "\\%c", *text == '\n' ? 'n' : *text == '\t' ? 't' : 'r');
	return (size_t)snprintf(escape, 12, "\\x%02x", (unsigned char)*text);
}

size_t text_print(FILE *out, const char *text, size_t size, size_t max_columns)
{
	size_t columns = 0;

	while (size) {
		uint32_t c = 0;
		size_t length = text_decode(text, size, &c), shown_size = length, width = 1;
		const char *shown = text;
		char escape[12];

		if (!length || is_control(c)) {
			length += !length;
			shown = escape;
			width = shown_size = escape_format(escape, text, length, c);
		} else if (length > 1 && wcwidth((wchar_t)c) >= 0) {
			width = (size_t)wcwidth((wchar_t)c);
		}
		if (width > max_columns - columns)
			break;
		for (size_t i = 0; out && i < shown_size; i++)
			putc_unlocked(shown[i], out);
		columns += width;
		text += length;
		size -= length;
	}
	return columns;
}

void text_complain(const char *format, ...)
{
	/* Built in memory, so that the line is one write and others' output cannot split it. */
	char message[2 * ERROR_MESSAGE_MAX], line[sizeof(message) * 4 + 1] = "";
	FILE *memory = fmemopen(line, sizeof(line), "w");

	FORMAT_INTO(message, format);
	if (memory) {
		text_print(memory, message, strlen(message), SIZE_MAX);
		fclose(memory);
	}
	fprintf(stderr, "perfstream: %s\n", memory ? line : "out of memory");
}
