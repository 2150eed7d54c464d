/* A position in a spec's JSON that knows its own path, so that every message can begin with it. */
#pragma once

#include "proto/json_check.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct json_object;

struct place {
	struct json_object *json; /* NULL where the spec has nothing here */
	struct error *error;
	char path[192];
};

/* For reading the members of the object at a place. */
#define PLACE_SOURCE(place) (&(struct value_source){ (place)->json, (place)->path, (place)->error })

struct place place_member(const struct place *object, const char *key);

/* One value may stand for a list of one. */
size_t place_count(const struct place *list);
struct place place_item(const struct place *list, size_t index);

/* Sets "PATH: MESSAGE" and returns -1. */
int place_fail(const struct place *place, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* Lengthens the message by a word of a list, with a comma unless it is the first. */
void place_list_word(const struct place *place, size_t index, const char *word);

/* Demands an object with no keys but `keys`, which end in NULL, and with the first `required` of them. */
int place_object(const struct place *place, const char *const *keys, size_t required);

int place_string(const struct place *place, const char **text);
/* Letters, digits and "_", not beginning with a digit, and for a `dashed` name also "-" and ".". */
int place_check_name(const struct place *place, const char *name, bool dashed);
/* Reads and checks the member "name". */
int place_name(const struct place *object, bool dashed, const char **name);
