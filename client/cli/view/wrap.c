#include "client/cli/view/wrap.h"

#include "proto/util/text.h"

#include <sys/param.h>

#define INDENT 4
#define COLUMNS_MIN 20
#define PHRASE_MAX 30
#define STUB_MAX 4

/* The bytes of the characters that fit into `room` columns. */
static size_t fitting_size(const char *text, size_t size, size_t room)
{
	size_t at = 0;

	while (at < size) {
		uint32_t character;
		size_t length = text_decode(text + at, size - at, &character) ?: 1;
		size_t width = text_print(NULL, text + at, length, SIZE_MAX);

		if (width > room)
			break;
		room -= width;
		at += length;
	}
	return at;
}

static size_t spaces_size(const char *text, size_t size)
{
	size_t count = 0;

	while (count < size && text[count] == ' ')
		count++;
	return count;
}

static size_t indent_choose(const char *line, size_t size, size_t columns, enum wrap_indent indent)
{
	size_t start = spaces_size(line, size), limit = columns / 2;
	const char *gap = memmem(line, MIN(size, limit), "  ", 2);

	if (indent == WRAP_UNDER_VALUE && gap) {
		size_t name = (size_t)(gap - line);

		return MIN(text_print(NULL, line, name, SIZE_MAX) + spaces_size(gap, size - name), limit);
	}
	return MIN(start + INDENT, limit);
}

/* Moves a break at a space back where that reads better: before a short phrase that follows two spaces, such
 * as "2.4 us", before the "=" of a result, or by one word if only a stub such as "+2" would go below. */
static size_t break_improve(const char *text, size_t size, size_t at)
{
	size_t start = spaces_size(text, at);
	const char *earlier = memrchr(text + start, ' ', at - start);

	for (size_t gap = at; gap > start + 1 && at - gap < PHRASE_MAX; gap--)
		if (text[gap - 2] != ' ' && spaces_size(text + gap - 1, size - gap + 1) == 2)
			return gap;
	if (earlier && text + at - earlier < PHRASE_MAX &&
	    (size - at <= STUB_MAX || !memcmp(text + at - 2, " =", 2)))
		return (size_t)(earlier - text);
	return at;
}

/* Where to break, given that `fits` bytes fit here, and `room` columns into the next line. */
static size_t break_find(const char *text, size_t size, size_t fits, size_t room)
{
	const char *space = memrchr(text, ' ', fits + 1);
	size_t word, next;

	if (!space || (size_t)(space - text) < spaces_size(text, size))
		return fits;
	word = (size_t)(space - text) + 1;
	next = word + fitting_size(text + word, size - word, room);
	return next == size || memchr(text + word, ' ', next - word + 1) ? break_improve(text, size, word - 1)
									 : fits;
}

static void line_print(FILE *out, const char *line, size_t size, size_t columns, size_t indent)
{
	for (size_t room = columns, fits; (fits = fitting_size(line, size, room)) < size;) {
		size_t end, shown;

		room = columns - indent;
		end = shown = break_find(line, size, fits, room);
		while (shown && line[shown - 1] == ' ')
			shown--;
		fwrite(line, 1, shown, out);
		fprintf(out, "\n%*s", (int)indent, "");
		end += spaces_size(line + end, size - end);
		line += end;
		size -= end;
	}
	fwrite(line, 1, size, out);
}

void wrap_print(FILE *out, const char *lines, size_t size, size_t columns, enum wrap_indent indent)
{
	columns = MAX(columns, COLUMNS_MIN);
	while (size) {
		const char *newline = memchr(lines, '\n', size);
		size_t length = newline ? (size_t)(newline - lines) : size;

		line_print(out, lines, length, columns, indent_choose(lines, length, columns, indent));
		if (!newline)
			break;
		fputc('\n', out);
		lines += length + 1;
		size -= length + 1;
	}
}
