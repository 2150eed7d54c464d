#include "proto/stream/cursor.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ID_DIGITS 16

static bool id_read(const char *text, char terminator, uint64_t *id)
{
	for (int i = 0; i < ID_DIGITS; i++)
		if (!isxdigit((unsigned char)text[i]))
			return false;
	if (text[ID_DIGITS] != terminator)
		return false;
	*id = strtoull(text, NULL, 16);
	return true;
}

/* Returns what follows the number, or NULL. */
static const char *seq_read(const char *text, uint64_t *seq)
{
	uint64_t value = 0;

	if (!isdigit((unsigned char)*text))
		return NULL;
	for (; isdigit((unsigned char)*text); text++)
		if (__builtin_mul_overflow(value, 10, &value) ||
		    __builtin_add_overflow(value, *text - '0', &value))
			return NULL;
	*seq = value;
	return text;
}

int cursor_parse(const char *text, struct cursor *cursor)
{
	struct cursor result;
	const char *end = id_read(text, ':', &result.id) ? seq_read(text + ID_DIGITS + 1, &result.seq) : NULL;

	if (!end || *end)
		return -EINVAL;
	*cursor = result;
	return 0;
}

int cursor_parse_id(const char *text, uint64_t *id)
{
	return id_read(text, '\0', id) ? 0 : -EINVAL;
}

struct cursor_text cursor_text(struct cursor cursor)
{
	struct cursor_text result;

	snprintf(result.text, sizeof(result.text), "%016" PRIx64 ":%" PRIu64, cursor.id, cursor.seq);
	return result;
}

struct cursor_text cursor_id_text(uint64_t id)
{
	struct cursor_text result;

	snprintf(result.text, sizeof(result.text), "%016" PRIx64, id);
	return result;
}

static const char *after(const char *line, size_t size, const char *mark)
{
	const char *found = memmem(line, size, mark, strlen(mark));

	return found ? found + strlen(mark) : NULL;
}

/* A plain search is enough to find the keys. Quotes inside strings are escaped, so `"key":` cannot occur in
 * one. `seq` comes right after `type`, and `to_seq` and `id` are only looked for in lines without nested
 * objects. */
bool cursor_advance(struct cursor *cursor, const char *line, size_t size)
{
	const char *type = after(line, size < 9 ? size : 9, "{\"type\":\""), *value;
	const char *type_end = type ? memchr(type, '"', size - 9) : NULL;
	uint64_t id;

	if (!type_end)
		return false;
	if (strncmp(type_end, "\",\"seq\":", 8) == 0)
		return seq_read(type_end + 8, &cursor->seq) != NULL;
	if (strncmp(type, "lost\"", 5) == 0 && (value = after(line, size, "\"to_seq\":")))
		return seq_read(value, &cursor->seq) != NULL;
	if (strncmp(type, "session\"", 8) == 0 && (value = after(line, size, "\"id\":\"")) &&
	    id_read(value, '"', &id) && id != cursor->id)
		*cursor = (struct cursor){ id, 0 };
	return false;
}
