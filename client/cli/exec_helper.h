/* Runs the other programs of this package. */
#pragma once

#include "client/cli/options.h"

/* Becomes the helper `name`. Its arguments are the endpoint (if `with_endpoint`), the options that are passed
 * on, `extra` unless it is NULL, and the command's own arguments. Returns only after a message, with the exit
 * status. */
int exec_helper(const struct options *options, const char *name, bool with_endpoint, const char *extra);
