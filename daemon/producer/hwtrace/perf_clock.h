/* Converts perf's default clock and the CPU's time stamp counter (TSC) to CLOCK_MONOTONIC.
 *
 * NTP slews CLOCK_MONOTONIC but not the other two, so no fixed offset would do. We keep pairs of readings,
 * and interpolate between the two around the time in question. The struct can be copied. Without a reading,
 * times stay as they are. */
#pragma once

#include "producer/hwtrace/tsc.h"

#include <linux/perf_event.h>
#include <stdbool.h>
#include <stddef.h>

#define PERF_CLOCK_READINGS 2048

struct perf_clock {
	struct tsc_scale scale;
	uint64_t tsc; /* at the last reading */
	size_t count;
	struct perf_clock_reading {
		uint64_t perf, monotonic; /* `perf` is first, for `address_search` */
	} readings[PERF_CLOCK_READINGS];
};

/* Takes a reading. `page` belongs to an event on the default clock, and holds the TSC's scale. Returns false
 * if the kernel withholds the scale, as it does when the TSC is not stable. */
bool perf_clock_read(struct perf_clock *clock, const struct perf_event_mmap_page *page);

void perf_clock_add(struct perf_clock *clock, struct perf_clock_reading reading);

uint64_t perf_clock_to_monotonic(const struct perf_clock *clock, uint64_t time);

/* The same for a value of the time stamp counter. `clock` is a `struct perf_clock`. */
uint64_t perf_clock_from_tsc(const void *clock, uint64_t tsc);
