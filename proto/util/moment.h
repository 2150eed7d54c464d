/* Points in time as people type them, in the forms that journalctl takes:
 *
 *   now   -10m   "1h 30min ago"   +5s   @1798684679.5
 *   02:00   yesterday   "yesterday 23:00"   2026-12-31   "Thu 2026-12-31 02:00:30"   2026-12-31T02:00:30.5Z
 *
 * Those of the second row may end in a zone: Z, UTC, +02:00, Europe/Berlin, or an abbreviation of the local
 * one. Without it they are local. Every value is in nanoseconds since 1970, as CLOCK_REALTIME counts. */
#pragma once

#include "proto/error.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define MOMENT_MIN INT64_MIN
#define MOMENT_MAX INT64_MAX

struct moment_text {
	char text[48];
};

/* From `since` up to, but not including, `until`. An open end is MOMENT_MIN or MOMENT_MAX. */
struct time_window {
	int64_t since, until;
	/* The same ends for another host, or empty where they are open. A time of day is fixed here, in the
	 * zone of whoever typed it. "10 min ago" stays relative, so that the clock that stamped the lines
	 * counts. */
	struct moment_text portable_since, portable_until;
};

int64_t moment_now(void);

/* Reads the values of --since and --until, either of which may be NULL. A time of day without a date is the
 * last one that has passed, so at 01:00, "23:00" is two hours ago. Only an `until` that would then precede
 * `since` may be still to come.
 *
 * It refuses a local time that a change of daylight saving time skips or repeats, and an empty window. A
 * zone's name sets TZ for a moment, so call it before starting threads. */
int time_window_parse(const char *since, const char *until, int64_t now, struct time_window *window,
		      struct error *error);

/* Takes only the forms that mean the same in every zone, and reads no file. */
int moment_parse_portable(const char *text, int64_t now, int64_t *moment, struct error *error);

/* Finds the `time` of a stream line without parsing it. False if it has none. */
bool moment_of_line(const char *line, size_t size, int64_t *moment);

struct moment_text moment_text(int64_t moment);	      /* "2026-12-31T02:37:59.032835121Z", as in a line */
struct moment_text moment_local_text(int64_t moment); /* "2026-12-31 03:37:59 CET" */
