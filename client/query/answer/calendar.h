/* Where the intervals of --every begin and end. Those of over 15 minutes go by the local clock, so a day
 * lasts from midnight to midnight, also where that takes 23 or 25 hours. Times are in nanoseconds. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Zones differ by multiples of 15 minutes, so up to that length they would agree on every usual interval. */
bool calendar_is_local(int64_t every);

/* Both are for the interval that `moment` lies in. With `no_clock`, it is a `ts`, which knows no zone. */
int64_t calendar_start(int64_t moment, int64_t every, bool no_clock);
/* MOMENT_MAX if that is beyond the range. */
int64_t calendar_end(int64_t moment, int64_t every, bool no_clock);

/* The local zone as a value for TZ that needs no file, such as "CET-1CEST,M3.5.0,M10.5.0/3". The caller frees
 * it. */
char *calendar_zone(void);
