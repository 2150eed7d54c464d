/* Makes one spec of several, which are called its parts.
 *
 * Each part keeps its own exclusions, call graph and choice of whether its samples are streamed. An event
 * that several parts name is opened once: it passes if any of their filters does, and has a stack if a part
 * that it passes for wants one. */
#pragma once

#include <stddef.h>

struct json_object;

#define JOIN_PARTS_MAX 32

/* Sets the events, pairs, metrics, records and "stream" of `joined`. The last part is the user's own, whose
 * exclusions hold for all. The parts have passed `spec_parse`, and are changed. */
void join_parts(struct json_object *const *parts, size_t count, struct json_object *joined);
