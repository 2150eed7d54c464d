/* A session as JSON. Any thread may make these calls. */
#pragma once

#include "session/engine.h"

/* The `session` line of its stream. `source` is "live" or "snapshot". */
struct json_object *describe_header(const struct engine *engine, const char *source);

/* The members of its status that never change. */
void describe_fixed(const struct engine *engine, struct json_object *info);

/* Adds a warning if its unit or cgroup is missing at present. */
void describe_waiting(const struct engine *engine, struct json_object *info);

/* Adds a sentence to the `warnings` of a status: something that its user would not expect of a session that
 * has started. The client prints them. */
void describe_warning(struct json_object *info, const char *format, ...)
	__attribute__((format(printf, 2, 3)));

struct time_text {
	char text[40];
};

/* Nanoseconds since 1970 in RFC 3339. */
struct time_text describe_time(uint64_t wall);
