/* Prints the result of a call: JSON lines, or a table for people.
 *
 * Each function takes over `result` and returns the exit status. A NULL result stands for a failure that has
 * been reported. */
#pragma once

#include "client/cli/options.h"
#include "client/cli/view/table.h"

/* The JSON form has a line for each item of the array `key`, or the whole result if `key` is NULL. */
int print_reply(const struct options *options, struct json_object *result, const char *key,
		void (*print_table)(FILE *out, struct json_object *result));
/* The same for a wide table. `width` is the terminal's, or 0. */
int print_reply_fitted(const struct options *options, struct json_object *result, const char *key,
		       void (*print_table)(FILE *out, struct json_object *result, size_t width));

/* For a session that has just been started, stopped, paused or resumed. */
int print_reply_change(const struct options *options, struct json_object *result, const char *outcome);

/* Prints the `warnings` of a session's status on standard error. It only borrows `info`. */
void print_reply_warnings(struct json_object *info);
