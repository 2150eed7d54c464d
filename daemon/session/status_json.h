/* A session as JSON. Any thread may make these calls. */
#pragma once

#include "session/tracer.h"

/* The `session` line of its stream. `source` is "live" or "snapshot". */
struct json_object *describe_header(const struct tracer *tracer, const char *source);

/* A status with the members that never change. If `running`, it warns of a unit or cgroup that is missing
 * now. */
struct json_object *status_json_new(const struct tracer *tracer, bool running);

/* Adds a sentence to the `warnings` of a status: something that its user would not expect of a session that
 * has started. The client prints them. */
void status_json_warn(struct json_object *info, const char *format, ...)
	__attribute__((format(printf, 2, 3)));

struct time_text {
	char text[40];
};

/* Nanoseconds since 1970 in RFC 3339. */
struct time_text describe_time(uint64_t wall);
