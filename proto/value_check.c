#include "proto/value_check.h"

#include "proto/util/quantity.h"
#include "proto/util/suggest.h"

#include <errno.h>
#include <inttypes.h>
#include <json-c/json.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int value_fail(const struct value_source *source, const char *key, const char *format, ...)
{
	char cause[ERROR_MESSAGE_MAX];

	FORMAT_INTO(cause, format);
	return error_set(source->error, ERROR_PARAMS, "%s%s%s%s%s", source->place,
			 *source->place && key ? "." : "", key ? key : "", *source->place || key ? ": " : "",
			 cause);
}

static int mismatch(const struct value_source *source, const char *key, const char *expected,
		    struct json_object *found)
{
	return value_fail(source, key, "expected %s, not %.80s", expected,
			  json_object_to_json_string_ext(found, JSON_C_TO_STRING_NOSLASHESCAPE));
}

static int word_find(const struct value_source *source, const char *key, const char *noun, const char *word,
		     const char *const *known)
{
	struct suggestion suggestion = { .typed = word };
	char list[ERROR_MESSAGE_MAX / 2] = "none";
	size_t used = 0;

	for (int i = 0; known[i]; i++)
		if (strcmp(word, known[i]) == 0)
			return i;
	for (int i = 0; known[i]; i++) {
		suggestion_offer(&suggestion, known[i]);
		if (used < sizeof(list))
			used += (size_t)snprintf(list + used, sizeof(list) - used, "%s%s", i ? ", " : "",
						 known[i]);
	}
	if (suggestion.best[0])
		return value_fail(source, key, "unknown %s \"%.200s\"; did you mean \"%s\"?", noun, word,
				  suggestion.best);
	return value_fail(source, key, "unknown %s \"%.200s\"; known %ss: %s", noun, word, noun, list);
}

int value_check_keys(const struct value_source *source, const char *const *keys)
{
	if (!json_object_is_type(source->object, json_type_object))
		return mismatch(source, NULL, "an object", source->object);
	for (struct lh_entry *entry = json_object_get_object(source->object)->head; entry;
	     entry = entry->next)
		if (word_find(source, NULL, "key", lh_entry_k(entry), keys) < 0)
			return -1;
	return 0;
}

int value_require(const struct value_source *source, const char *key)
{
	if (json_object_object_get_ex(source->object, key, NULL))
		return 0;
	return value_fail(source, NULL, "the key \"%s\" is missing", key);
}

static int typed_get(const struct value_source *source, const char *key, enum json_type type,
		     const char *expected, struct json_object **found)
{
	if (!json_object_object_get_ex(source->object, key, found))
		return 0;
	return json_object_is_type(*found, type) ? 1 : mismatch(source, key, expected, *found);
}

static bool is_word(struct json_object *json)
{
	return json_object_get_string_len(json) > 0 &&
	       strlen(json_object_get_string(json)) == (size_t)json_object_get_string_len(json);
}

static bool is_number(struct json_object *json)
{
	return json_object_is_type(json, json_type_int) || json_object_is_type(json, json_type_double);
}

int value_string(const struct value_source *source, const char *key, const char **value)
{
	struct json_object *found;
	int result = typed_get(source, key, json_type_string, "a string", &found);

	if (result <= 0)
		return result;
	if (!is_word(found))
		return mismatch(source, key, "some text", found);
	*value = json_object_get_string(found);
	return 1;
}

int value_bool(const struct value_source *source, const char *key, bool *value)
{
	struct json_object *found;
	int result = typed_get(source, key, json_type_boolean, "true or false", &found);

	if (result > 0)
		*value = json_object_get_boolean(found);
	return result;
}

bool value_is_whole(struct json_object *json)
{
	double number = json_object_get_double(json);

	return json_object_is_type(json, json_type_int) || (json_object_is_type(json, json_type_double) &&
							    fabs(number) < 0x1p53 && number == floor(number));
}

int value_unsigned(const struct value_source *source, const char *key, uint64_t min, uint64_t max,
		   uint64_t *value)
{
	struct json_object *found;
	char expected[80];

	if (!json_object_object_get_ex(source->object, key, &found))
		return 0;
	if (value_is_whole(found) && json_object_get_int64(found) >= 0 &&
	    json_object_get_uint64(found) >= min && json_object_get_uint64(found) <= max) {
		*value = json_object_get_uint64(found);
		return 1;
	}
	snprintf(expected, sizeof(expected), "a whole number from %" PRIu64 " to %" PRIu64, min, max);
	return mismatch(source, key, expected, found);
}

int value_number(const struct value_source *source, const char *key, double min, double max, double *value)
{
	struct json_object *found;
	char expected[80];

	if (!json_object_object_get_ex(source->object, key, &found))
		return 0;
	if (is_number(found) && json_object_get_double(found) >= min &&
	    json_object_get_double(found) <= max) {
		*value = json_object_get_double(found);
		return 1;
	}
	snprintf(expected, sizeof(expected), "a number from %g to %g", min, max);
	return mismatch(source, key, expected, found);
}

struct quantity_kind {
	int (*parse)(const char *text, uint64_t *value);
	struct quantity_text (*format)(uint64_t value);
	const char *noun, *example;
};

static int quantity_get(const struct value_source *source, const char *key, const struct quantity_kind *kind,
			uint64_t min, uint64_t max, uint64_t *value)
{
	struct json_object *found;
	char digits[64], expected[128];
	uint64_t amount = 0;
	int result = -EINVAL;

	if (!json_object_object_get_ex(source->object, key, &found))
		return 0;
	if (json_object_is_type(found, json_type_double)) {
		snprintf(digits, sizeof(digits), "%.9f", json_object_get_double(found));
		result = kind->parse(digits, &amount);
	} else if (is_number(found) || is_word(found)) {
		result = kind->parse(json_object_get_string(found), &amount);
	}
	if (result == 0 && amount >= min && amount <= max) {
		*value = amount;
		return 1;
	}
	if (result == -EINVAL)
		snprintf(expected, sizeof(expected), "%s such as \"%s\"", kind->noun, kind->example);
	else
		snprintf(expected, sizeof(expected), "%s from %s to %s", kind->noun, kind->format(min).text,
			 kind->format(max).text);
	return mismatch(source, key, expected, found);
}

int value_size(const struct value_source *source, const char *key, uint64_t min, uint64_t max,
	       uint64_t *bytes)
{
	static const struct quantity_kind kind = { size_parse, size_text, "a size", "64M" };

	return quantity_get(source, key, &kind, min, max, bytes);
}

int value_duration(const struct value_source *source, const char *key, uint64_t min_ns, uint64_t max_ns,
		   uint64_t *ns)
{
	static const struct quantity_kind kind = { duration_parse, duration_text, "a duration", "500ms" };

	return quantity_get(source, key, &kind, min_ns, max_ns, ns);
}

int value_choice(const struct value_source *source, const char *key, const char *const *choices, int *index)
{
	const char *word = "";
	int result = value_string(source, key, &word);

	if (result <= 0)
		return result;
	result = word_find(source, key, "value", word, choices);
	if (result < 0)
		return -1;
	*index = result;
	return 1;
}

int value_array(const struct value_source *source, const char *key, size_t max_count,
		struct json_object **array)
{
	struct json_object *found;
	int result = typed_get(source, key, json_type_array, "a list", &found);

	if (result <= 0)
		return result;
	if (json_object_array_length(found) > max_count)
		return value_fail(source, key, "the list has %zu items, and the limit is %zu",
				  json_object_array_length(found), max_count);
	*array = found;
	return 1;
}

int value_words(const struct value_source *source, const char *key, size_t max_count,
		struct spec_words *words)
{
	struct json_object *found, *array = NULL;
	const char **list;
	size_t count;

	if (!json_object_object_get_ex(source->object, key, &found))
		return 0;
	if (!is_word(found) && value_array(source, key, max_count, &array) < 0)
		return -1;
	count = array ? json_object_array_length(array) : 1;
	list = calloc(count + 1, sizeof(*list));
	if (!list)
		return error_no_memory(source->error);
	for (size_t i = 0; i < count; i++) {
		struct json_object *item = array ? json_object_array_get_idx(array, i) : found;

		if (!is_word(item)) {
			free(list);
			return mismatch(source, key, "strings in the list", item);
		}
		list[i] = json_object_get_string(item);
	}
	*words = (struct spec_words){ list, count };
	return 1;
}
