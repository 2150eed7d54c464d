#include "client/lib/escape.h"

#include "proto/util/text.h"

static const char *replacement(uint32_t point, enum escape_syntax syntax)
{
	if (syntax == ESCAPE_FOLDED)
		return point == ';' ? ":" : NULL;
	switch (point) {
	case '<':
		return "&lt;";
	case '>':
		return "&gt;";
	case '&':
		return "&amp;";
	case 0xfffe:
		return "\\ufffe";
	case 0xffff:
		return "\\uffff";
	default:
		return NULL;
	}
}

void escape_write(FILE *file, struct text text, enum escape_syntax syntax)
{
	size_t done = 0;

	for (size_t i = 0, size; i < text.size; i += size) {
		uint32_t point = 0;

		size = text_decode(text.at + i, text.size - i, &point) ?: 1;
		if (!replacement(point, syntax))
			continue;
		text_print(file, text.at + done, i - done, SIZE_MAX);
		fputs(replacement(point, syntax), file);
		done = i + size;
	}
	if (done < text.size)
		text_print(file, text.at + done, text.size - done, SIZE_MAX);
}

char *escape_plain(struct text text)
{
	/* The worst case is four bytes for one. */
	size_t size = text.size * 4 + 1;
	char *plain = memory_zeroed(size);
	FILE *file = fmemopen(plain, size, "w");

	if (file) {
		text_print(file, text.at, text.size, SIZE_MAX);
		fclose(file);
	}
	return plain;
}

void escape_json(FILE *file, struct text text)
{
	for (size_t i = 0; i < text.size; i++) {
		unsigned char byte = (unsigned char)text.at[i];

		if (byte < ' ' || byte == '"' || byte == '\\' || byte == 0x7f)
			fprintf(file, "\\u%04x", byte);
		else
			putc_unlocked(byte, file);
	}
}
