/* Seeded random numbers for property tests: SplitMix64, the same on every machine. */
#pragma once

#include <stddef.h>
#include <stdint.h>

static inline uint64_t dice_roll(uint64_t *state)
{
	uint64_t value = *state += 0x9e3779b97f4a7c15;

	value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
	value = (value ^ value >> 27) * 0x94d049bb133111eb;
	return value ^ value >> 31;
}

static inline uint64_t dice_below(uint64_t *state, uint64_t limit)
{
	return dice_roll(state) % limit;
}

/* Every number of bits is as likely as any other. */
static inline uint64_t dice_any_size(uint64_t *state)
{
	uint64_t value = dice_roll(state);

	return value >> dice_below(state, 64);
}

static inline void dice_fill(uint64_t *state, void *bytes, size_t size)
{
	for (size_t i = 0; i < size; i++)
		((unsigned char *)bytes)[i] = (unsigned char)dice_roll(state);
}
