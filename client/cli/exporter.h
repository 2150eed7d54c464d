/* perfstream-export as a child that reads a stream from a pipe, for `-o cpu.svg` and the like. */
#pragma once

#include "proto/error.h"

#include <stdbool.h>
#include <sys/types.h>

/* Whether the name implies a format other than the stream's own. */
bool exporter_is_implied(const char *path);

/* Returns the descriptor to write the stream to. Ctrl-C does not reach the child, which ends with its input.
 */
int exporter_start(const char *path, pid_t *pid, struct error *error);
/* Call it once the descriptor is closed. */
int exporter_wait(pid_t pid, const char *path, struct error *error);
