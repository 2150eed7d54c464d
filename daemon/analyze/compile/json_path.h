/* A value in a spec's JSON together with its path, such as "pairs[0].start", so that every message can begin
 * with the path. Variables of this type are called `place`. */
#pragma once

#include "proto/value_check.h"

struct json_path {
	struct json_object *json; /* NULL where the spec has nothing here */
	struct error *error;
	char path[192];
};

/* For reading the members of the object at a place. */
#define JSON_PATH_SOURCE(place) (&(struct value_source){ (place)->json, (place)->path, (place)->error })

struct json_path json_path_member(const struct json_path *object, const char *key);

/* One value may stand for a list of one. */
size_t json_path_count(const struct json_path *list);
struct json_path json_path_item(const struct json_path *list, size_t index);

/* Sets "PATH: MESSAGE" and returns -1. */
#define json_path_fail(place, ...) value_fail(JSON_PATH_SOURCE(place), NULL, __VA_ARGS__)
/* Lengthens the message by a word of a list, with a comma unless it is the first. */
void json_path_list_word(const struct json_path *place, size_t index, const char *word);

/* Demands an object with no keys but `keys`, which end in NULL, and with the first `required` of them. */
int json_path_object(const struct json_path *place, const char *const *keys, size_t required);

int json_path_string(const struct json_path *place, const char **text);
/* Letters, digits and "_", not beginning with a digit, and for a `dashed` name also "-" and ".". */
int json_path_check_name(const struct json_path *place, const char *name, bool dashed);
/* Reads and checks the member "name". */
int json_path_name(const struct json_path *object, bool dashed, const char **name);
