/* What --by, --sum, --hist, --every and --top ask for. It never changes, so threads may share it. */
#pragma once

#include "client/lib/read/picker.h"

#define QUESTION_BY_MAX 8
/* What separates the values of --by. */
#define QUESTION_SEPARATORS ", \t"

/* The options as they were typed, or NULL. They outlive the question. */
struct question_text {
	const char *by, *sum, *hist, *every, *top;
};

struct question_value {
	char *typed; /* NULL where it is not asked for */
	struct term term;
	unsigned pick;
};

struct question {
	struct question_value by[QUESTION_BY_MAX], sum, hist;
	size_t by_count;
	int64_t every; /* in nanoseconds, or 0 */
	uint64_t top;  /* or 0 */
};

static inline bool question_is_asked(const struct question_text *text)
{
	return text->by || text->sum || text->hist || text->every || text->top;
}

/* Adds the values that it needs to `picks`, which must not be used after `question_free`. Fails with
 * ERROR_PARAMS and a message that names the option. */
int question_new(const struct question_text *text, struct picks *picks, struct question **result,
		 struct error *error);
void question_free(struct question *question);
