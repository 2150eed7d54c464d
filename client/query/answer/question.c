#include "client/query/answer/question.h"

#include "proto/util/quantity.h"

#include <stdlib.h>

#define EVERY_MAX (366 * 86400 * NS_PER_SECOND)
#define TOP_DIGITS_MAX 9

static int value_read(struct question_value *value, const char *option, struct text text, struct error *error)
{
	struct error cause;

	value->typed = memory_format("%.*s", (int)text.size, text.at);
	if (term_parse(value->typed, &value->term, &cause) < 0)
		return error_set(error, ERROR_PARAMS, "%s: %s", option, cause.message);
	if (term_is_constant(&value->term) || value->term.side)
		return error_set(error, ERROR_PARAMS,
				 "%s: expected a value of a line, such as comm or duration, not \"%s\"",
				 option, value->typed);
	return 0;
}

static int keys_read(struct question *question, const char *list, struct error *error)
{
	for (size_t size; *(list += strspn(list, QUESTION_SEPARATORS)); list += size) {
		struct text text = { list, size = strcspn(list, QUESTION_SEPARATORS) };

		for (size_t i = 0; i < question->by_count; i++)
			if (text_is(text, question->by[i].typed))
				return error_set(error, ERROR_PARAMS, "--by: \"%s\" is named twice",
						 question->by[i].typed);
		if (question->by_count == QUESTION_BY_MAX)
			return error_set(error, ERROR_PARAMS, "--by takes at most %d values",
					 QUESTION_BY_MAX);
		if (value_read(&question->by[question->by_count++], "--by", text, error) < 0)
			return -1;
	}
	return question->by_count ? 0 : error_set(error, ERROR_PARAMS, "--by: the list is empty");
}

static int question_read(struct question *question, const struct question_text *text, struct error *error)
{
	uint64_t every = 0;

	if ((text->by && keys_read(question, text->by, error) < 0) ||
	    (text->sum && value_read(&question->sum, "--sum", text_of(text->sum), error) < 0) ||
	    (text->hist && value_read(&question->hist, "--hist", text_of(text->hist), error) < 0))
		return -1;
	if (text->every &&
	    (duration_parse(text->every, &every) < 0 || every < NS_PER_MS || every > EVERY_MAX))
		return error_set(error, ERROR_PARAMS,
				 "--every: expected a time from 1ms to 366d, such as 10s or 5m, not \"%s\"",
				 text->every);
	question->every = (int64_t)every;
	if (!text->top)
		return 0;
	question->top = strtoull(text->top, NULL, 10);
	if (!question->top || text->top[strspn(text->top, "0123456789")] ||
	    strlen(text->top) > TOP_DIGITS_MAX)
		return error_set(error, ERROR_PARAMS,
				 "--top: expected a number of rows, such as 10, not \"%s\"", text->top);
	return text->by ? 0 : error_set(error, ERROR_PARAMS, "--top needs --by, to say what the rows are");
}

int question_new(const struct question_text *text, struct picks *picks, struct question **result,
		 struct error *error)
{
	struct question *question = memory_zeroed(sizeof(*question));

	if (question_read(question, text, error) < 0) {
		question_free(question);
		return -1;
	}
	for (size_t i = 0; i < question->by_count; i++)
		question->by[i].pick = picks_add(picks, &question->by[i].term);
	if (text->sum)
		question->sum.pick = picks_add(picks, &question->sum.term);
	if (text->hist)
		question->hist.pick = picks_add(picks, &question->hist.term);
	*result = question;
	return 0;
}

static void value_release(struct question_value *value)
{
	term_release(&value->term);
	free(value->typed);
}

void question_free(struct question *question)
{
	if (!question)
		return;
	for (size_t i = 0; i < question->by_count; i++)
		value_release(&question->by[i]);
	value_release(&question->sum);
	value_release(&question->hist);
	free(question);
}
