/* Ready-made session files, which the build embeds from daemon/recipes/. Both calls are thread-safe. */
#pragma once

#include "proto/error.h"

#include <stdbool.h>

struct json_object;

/* Finds out whether this host can run a spec. Where it cannot, `why` says what it lacks. */
struct recipe_trial {
	bool (*runs)(void *context, struct json_object *spec, struct error *why);
	void *context;
};

/* Puts the keys of `spec` over those of the recipe that its "recipe" names, and refuses a target to which the
 * recipe cannot attribute its events. A spec without a recipe comes back as it is. The caller owns a
 * reference to `*expanded`, in which "recipe" stays.
 *
 * A list of recipes, or a recipe that is such a list, is joined into one spec (see join.h), whose "recipe"
 * lists the parts. One that does not suit the target is left out, with a sentence in "missing". With `trial`,
 * so is one that the host cannot run, unless the keys under its "fallback" make it run. */
int recipe_expand(struct json_object *spec, const struct recipe_trial *trial, struct json_object **expanded,
		  struct error *error);

/* The result of `recipe.list`, which the caller owns. */
int recipe_list(struct json_object **result, struct error *error);
