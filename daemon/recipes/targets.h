/* A spec's "targets": the kinds of target to which it can attribute its events. */
#pragma once

#include "proto/error.h"

struct json_object;

/* Fails if the "targets" of `recipe` rule out the target of `spec`. `name` is the recipe's, or "". */
int recipe_targets_check(struct json_object *recipe, const char *name, struct json_object *spec,
			 struct error *error);

/* The words for the targets that it allows, in a new array. */
struct json_object *recipe_targets_list(struct json_object *recipe);
