/* The clocks, in nanoseconds. */
#pragma once

#include "proto/util/quantity.h"

#include <stdint.h>
#include <sys/time.h>
#include <time.h>

static inline uint64_t clock_read(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return (uint64_t)now.tv_sec * NS_PER_SECOND + (uint64_t)now.tv_nsec;
}

/* The clock of `ts`. */
static inline uint64_t clock_now(void)
{
	return clock_read(CLOCK_MONOTONIC);
}

/* How far `clock` is ahead of CLOCK_MONOTONIC. It takes the quickest of a few readings, because being
 * preempted during one would skew it. */
static inline int64_t clock_offset(clockid_t clock)
{
	uint64_t tightest = UINT64_MAX;
	int64_t offset = 0;

	for (int i = 0; i < 8 && tightest > 2000; i++) {
		uint64_t before = clock_now(), other = clock_read(clock), spread = clock_now() - before;

		if (spread < tightest) {
			tightest = spread;
			offset = (int64_t)(other - before - spread / 2);
		}
	}
	return offset;
}

/* A file's time, which its owner can set to anything. One that does not fit becomes INT64_MAX. */
static inline int64_t timespec_ns(struct timespec time)
{
	int64_t ns;

	return __builtin_mul_overflow(time.tv_sec, NS_PER_SECOND, &ns) || ns > INT64_MAX - time.tv_nsec
		       ? INT64_MAX
		       : ns + time.tv_nsec;
}

/* A delay as libevent takes it. */
static inline struct timeval timeval_of(uint64_t ns)
{
	return (struct timeval){ (time_t)(ns / NS_PER_SECOND), (suseconds_t)(ns % NS_PER_SECOND / 1000) };
}
