/* Finds the known word nearest to a mistyped one. Set `typed`, offer every known word, read `best`. */
#pragma once

#include <stddef.h>

struct suggestion {
	const char *typed;
	char best[256]; /* empty while no word is near enough to be worth naming */
	size_t distance;
};

void suggestion_offer(struct suggestion *suggestion, const char *word);
