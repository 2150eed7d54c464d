#include "client/export/formats/html/words.h"

#include "client/lib/escape.h"

struct text text_beginning(struct text text, size_t size)
{
	if (text.size <= size)
		return text;
	while (size && (text.at[size] & 0xc0) == 0x80)
		size--;
	return (struct text){ text.at, size };
}

void phrase_cut(struct phrase *phrase)
{
	if (phrase->is_cut)
		return;
	memcpy(phrase->bytes + phrase->size, ELLIPSIS, strlen(ELLIPSIS));
	phrase->size += strlen(ELLIPSIS);
	phrase->is_cut = true;
}

void phrase_add(struct phrase *phrase, struct text text)
{
	struct text kept;

	if (phrase->is_cut || !text.size)
		return;
	kept = text_beginning(text, PAGE_TEXT_MAX - phrase->size);
	memcpy(phrase->bytes + phrase->size, kept.at, kept.size);
	phrase->size += kept.size;
	if (kept.size < text.size)
		phrase_cut(phrase);
}

void string_write(FILE *file, struct text text)
{
	fputc('"', file);
	for (const char *bracket; text.size && (bracket = memchr(text.at, '<', text.size));) {
		escape_json(file, (struct text){ text.at, (size_t)(bracket - text.at) });
		fputs("\\u003c", file);
		text = (struct text){ bracket + 1, (size_t)(text.at + text.size - bracket - 1) };
	}
	escape_json(file, text);
	fputc('"', file);
}

void strings_write(FILE *file, const struct table *table)
{
	fputs("[null", file);
	for (uint32_t id = 1; id <= table->count; id++) {
		fputc(',', file);
		string_write(file, table_key(table, id));
	}
	fputs("]\n", file);
}
