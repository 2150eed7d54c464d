/* How the client programs fail. They exit with 0, 1 (EXIT_FAILURE) or, for a wrong command line, 2. */
#pragma once

#include "proto/error.h"
#include "proto/util/text.h"

#include <stdlib.h>

#define EXIT_USAGE 2

/* Both print a message, and give the status to exit with. */
#define fail_saying(...) (text_complain(__VA_ARGS__), EXIT_FAILURE)

static inline int fail_with(const struct error *error)
{
	return fail_saying("%s", error->message);
}
