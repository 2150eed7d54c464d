/* Runs a helper program that prints stream lines, and writes them as the command's output. */
#pragma once

#include "client/cli/output.h"

/* The last three arguments are those of `exec_helper`. Returns the exit status. */
int helper_output_copy(const struct options *options, struct output_sink *sink, const char *name,
		       bool with_endpoint, const char *extra);

/* Whether one of the command's arguments names the file that the sink writes. */
bool output_is_an_argument(const struct options *options, const struct output_sink *sink);
