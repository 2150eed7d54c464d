/* Ready-made session files, which the build embeds from daemon/recipes/. Both calls are thread-safe. */
#pragma once

#include "proto/error.h"

struct json_object;

/* Puts the keys of `spec` over those of the recipe that its "recipe" names, and refuses a target to which the
 * recipe cannot attribute its events. A spec without a recipe comes back as it is. The caller owns a
 * reference to `*expanded`, in which "recipe" stays; expanding that once more changes nothing. */
int recipe_expand(struct json_object *spec, struct json_object **expanded, struct error *error);

/* The result of `recipe.list`, which the caller owns. */
int recipe_list(struct json_object **result, struct error *error);
