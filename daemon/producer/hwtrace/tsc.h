/* The time stamp counter as perf's default clock, by the formula in <linux/perf_event.h>. */
#pragma once

#include <stdint.h>

#define TSC_TRACED_BITS 56

struct tsc_scale {
	uint64_t zero;
	uint32_t multiplier;
	uint16_t shift; /* at most 32 */
};

static inline uint64_t tsc_to_time(const struct tsc_scale *scale, uint64_t tsc)
{
	uint64_t remainder = tsc & ((1ULL << scale->shift) - 1);

	return scale->zero + (tsc >> scale->shift) * scale->multiplier +
	       (remainder * scale->multiplier >> scale->shift);
}

/* A trace holds only the counter's low bits. This is the value with those bits that is nearest to
 * `reference`. */
static inline uint64_t tsc_extend(uint64_t traced, uint64_t reference)
{
	const unsigned int unused = 64 - TSC_TRACED_BITS;

	if (reference >> (TSC_TRACED_BITS - 1) == 0)
		return traced;
	return reference + (uint64_t)((int64_t)((traced - reference) << unused) >> unused);
}
