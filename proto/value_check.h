/* Checked reading of the members of a JSON object that a user wrote.
 *
 * `place` is the path of `object` in its document, such as "pairs[0].start", or "" at the top. Messages begin
 * with the path of the faulty value and ": ", which is how `spec_locate_error` finds its line.
 *
 * A reader returns 1 after storing the value, 0 if the key is absent (or `object` is NULL), and -1 on a
 * fault. What it stores is borrowed from `object`. Strings are never empty and hold no NUL. */
#pragma once

#include "proto/error.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct json_object;

struct value_source {
	struct json_object *object;
	const char *place;
	struct error *error;
};

/* A list of strings in a spec or a request. */
struct spec_words {
	const char **words;
	size_t count;
};

/* Fails with ERROR_PARAMS and "PLACE.KEY: " before the message. `key` may be NULL. Returns -1. */
int value_fail(const struct value_source *source, const char *key, const char *format, ...)
	__attribute__((format(printf, 3, 4)));

/* Returns 0 if `object` is an object that has only keys from the NULL-terminated list. */
int value_check_keys(const struct value_source *source, const char *const *keys);
/* Returns 0 if the key is there. */
int value_require(const struct value_source *source, const char *key);

/* Whether it is a whole number: 7, and also 7.0, as some programs write it. */
bool value_is_whole(struct json_object *json);

int value_string(const struct value_source *source, const char *key, const char **value);
int value_bool(const struct value_source *source, const char *key, bool *value);
int value_unsigned(const struct value_source *source, const char *key, uint64_t min, uint64_t max,
		   uint64_t *value);
int value_number(const struct value_source *source, const char *key, double min, double max, double *value);
/* A number of bytes, or a text for `size_parse`. */
int value_size(const struct value_source *source, const char *key, uint64_t min, uint64_t max,
	       uint64_t *bytes);
/* A number of seconds, or a text for `duration_parse`. */
int value_duration(const struct value_source *source, const char *key, uint64_t min_ns, uint64_t max_ns,
		   uint64_t *ns);
/* One of the NULL-terminated `choices`, as its index. */
int value_choice(const struct value_source *source, const char *key, const char *const *choices, int *index);
int value_array(const struct value_source *source, const char *key, size_t max_count,
		struct json_object **array);
/* An array of strings, or one string. The caller frees `words->words`. */
int value_words(const struct value_source *source, const char *key, size_t max_count,
		struct spec_words *words);
