/* Puts what a user gave over a recipe. */
#pragma once

#include "proto/error.h"

#include <stdbool.h>

struct json_object;

/* The key that names the items of the list under `key`: "event" or "name". NULL if that is no list that is
 * merged item by item. */
const char *merge_item_key(const char *key);
const char *merge_item_name(struct json_object *item, const char *item_key);
bool merge_has_item(struct json_object *list, const char *item_key, const char *name);

/* Sets each key of `from` in `to`. Returns 0, or -1 without memory. */
int merge_members(struct json_object *to, struct json_object *from);

/* The keys of `spec` replace those of `recipe`, except that events, pairs, metrics and records are merged by
 * name. */
int merge_spec(struct json_object *recipe, struct json_object *spec, struct error *error);
