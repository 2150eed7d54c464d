/* How the client programs fail. They exit with 0, 1 (EXIT_FAILURE) or, for a wrong command line, 2. */
#pragma once

#include "proto/error.h"
#include "proto/text.h"

#include <stdlib.h>

#define EXIT_USAGE 2

/* Prints the error, and returns the status to exit with. */
static inline int fail_with(const struct error *error)
{
	text_complain("%s", error->message);
	return EXIT_FAILURE;
}
