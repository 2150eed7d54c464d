#include "proto/util/suggest.h"

#include <ctype.h>
#include <string.h>
#include <sys/param.h>

#define WORD_MAX sizeof(((struct suggestion *)0)->best)

/* Insertions, deletions, replacements and swaps of neighbours cost one each; case is free. */
static size_t edit_distance(const char *a, size_t a_size, const char *b, size_t b_size)
{
	size_t rows[3][WORD_MAX];

	for (size_t j = 0; j <= b_size; j++)
		rows[0][j] = j;
	for (size_t i = 1; i <= a_size; i++) {
		size_t *row = rows[i % 3], *above = rows[(i + 2) % 3], *above_two = rows[(i + 1) % 3];

		row[0] = i;
		for (size_t j = 1; j <= b_size; j++) {
			size_t differs = tolower((unsigned char)a[i - 1]) != tolower((unsigned char)b[j - 1]);

			row[j] = MIN(above[j - 1] + differs, MIN(above[j], row[j - 1]) + 1);
			if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
				row[j] = MIN(row[j], above_two[j - 2] + 1);
		}
	}
	return rows[a_size % 3][b_size];
}

void suggestion_offer(struct suggestion *suggestion, const char *word)
{
	size_t typed_size = strlen(suggestion->typed), size = strlen(word), distance;

	if (typed_size >= WORD_MAX || size >= WORD_MAX)
		return;
	distance = edit_distance(suggestion->typed, typed_size, word, size);
	/* A word that takes as many edits as there are letters, such as "pid" for "fd", is not alike. */
	if (distance > MAX(2, typed_size / 3) || (distance && distance >= typed_size))
		return;
	if (suggestion->best[0] && distance >= suggestion->distance)
		return;
	suggestion->distance = distance;
	memcpy(suggestion->best, word, size + 1);
}
