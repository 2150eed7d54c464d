/* A session as JSON. Both calls read only what never changes, so any thread may make them. */
#pragma once

#include "session/engine.h"

/* The `session` line of its stream. `source` is "live" or "snapshot". */
struct json_object *describe_header(const struct engine *engine, const char *source);

/* The members of its status that never change. */
void describe_fixed(const struct engine *engine, struct json_object *info);

struct time_text {
	char text[40];
};

/* Nanoseconds since 1970 in RFC 3339. */
struct time_text describe_time(uint64_t wall);
