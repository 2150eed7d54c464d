/* The member_* calls: unchecked access to the members of JSON objects that a daemon wrote, such as replies
 * and stream lines. An absent object or member, or one of another type, reads as NULL, "" or zero. What users
 * write is read through proto/value_check.h instead. */
#pragma once

#include <json-c/json.h>
#include <stdbool.h>
#include <stdint.h>

static inline struct json_object *member(struct json_object *object, const char *key)
{
	return json_object_object_get(object, key);
}

static inline const char *member_string(struct json_object *object, const char *key)
{
	struct json_object *value = member(object, key);

	return json_object_is_type(value, json_type_string) ? json_object_get_string(value) : "";
}

/* Also reads the decimal strings that stand for large integers. */
static inline uint64_t member_unsigned(struct json_object *object, const char *key)
{
	return json_object_get_uint64(member(object, key));
}

static inline bool member_bool(struct json_object *object, const char *key)
{
	return json_object_get_boolean(member(object, key));
}

static inline size_t array_length(struct json_object *array)
{
	return json_object_is_type(array, json_type_array) ? json_object_array_length(array) : 0;
}

static inline void member_set_string(struct json_object *object, const char *key, const char *value)
{
	json_object_object_add(object, key, json_object_new_string(value));
}

static inline void member_set_unsigned(struct json_object *object, const char *key, uint64_t value)
{
	json_object_object_add(object, key, json_object_new_uint64(value));
}

static inline void member_set_bool(struct json_object *object, const char *key, bool value)
{
	json_object_object_add(object, key, json_object_new_boolean(value));
}
