/* Perf's default clock and the time stamp counter, as CLOCK_MONOTONIC.
 *
 * NTP slews that clock and not the others, so the conversion goes by readings of both that were taken around
 * the time in question. It is plain data, and zeroed it converts nothing. */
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
		uint64_t perf, monotonic;
	} readings[PERF_CLOCK_READINGS];
};

/* Takes a reading, with the scale in the page of an event on the default clock. Returns false where the
 * kernel withholds that, as it does when the counter is not stable. */
bool perf_clock_read(struct perf_clock *clock, const struct perf_event_mmap_page *page);

void perf_clock_add(struct perf_clock *clock, struct perf_clock_reading reading);

uint64_t perf_clock_to_monotonic(const struct perf_clock *clock, uint64_t time);

/* The same for a value of the time stamp counter. `clock` is a `struct perf_clock`. */
uint64_t perf_clock_from_tsc(const void *clock, uint64_t tsc);
