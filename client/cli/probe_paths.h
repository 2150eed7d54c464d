/* Finds the files of user probes where the daemon could not: it has another working directory, PATH and
 * library path than the user and the user's command. */
#pragma once

#include "client/cli/options.h"

struct json_object;

/* The list of events `text` as a JSON string, with those files as absolute paths. A bare name stays as it is
 * if `options` name a running target, among whose mappings the daemon looks first. `command` is the program
 * that is about to be traced, or NULL. */
struct json_object *probe_paths_resolve(const char *text, const struct options *options, const char *command);
