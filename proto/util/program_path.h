/* Finds the other programs of this package. */
#pragma once

#include "proto/error.h"

#include <limits.h>

/* Looks beside this program, as in a build tree; then where `directory` would be if the installation has been
 * moved; then in `directory` itself, which is SBINDIR or PKGLIBEXECDIR. */
int program_find(const char *directory, const char *name, char path[static PATH_MAX], struct error *error);
