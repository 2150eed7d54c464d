/* Finds and runs the other programs of this package. */
#pragma once

#include "client/cli/options.h"

#include <limits.h>

/* Looks beside this program, as in a build tree; then where `directory` would be if the installation has been
 * moved; then in `directory` itself, which is SBINDIR or PKGLIBEXECDIR. */
int program_find(const char *directory, const char *name, char path[static PATH_MAX], struct error *error);

/* Becomes the helper `name`. Its arguments are the endpoint (if `with_endpoint`), the options that are passed
 * on, `extra` unless it is NULL, and the command's own arguments. Returns only after a message, with the exit
 * status. */
int program_exec_helper(const struct options *options, const char *name, bool with_endpoint,
			const char *extra);
