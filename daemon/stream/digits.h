/* Integers as JSON text, without a loop, a table or a division per digit.
 *
 * Each function writes at `at`, may scribble on up to DIGITS_ROOM bytes from there, and returns where its
 * text ends. The caller has checked the room. */
#pragma once

#include <stdint.h>
#include <string.h>

#define DIGITS_ROOM 32
/* jq and JavaScript round larger integers silently. */
#define DIGITS_EXACT_MAX ((1ULL << 53) - 1)
#define DIGITS_EIGHT 100000000U

/* The eight decimal digits of a value below 10^8, one in each byte, the first in the lowest. Each step splits
 * all lanes at once; the multipliers are exact reciprocals for the lanes' ranges. */
static inline uint64_t digits_spread(uint32_t value)
{
	uint64_t fours = value / 10000 | (uint64_t)(value % 10000) << 32;
	uint64_t hundreds = (fours * 10486 >> 20) & 0x7f0000007f;
	uint64_t twos = hundreds | (fours - hundreds * 100) << 16;
	uint64_t tens = (twos * 103 >> 10) & 0x000f000f000f000f;

	return tens | (twos - tens * 10) << 8;
}

static inline char *digits_store(char *at, uint64_t spread, unsigned int skipped)
{
	uint64_t text = (spread | 0x3030303030303030) >> 8 * skipped;

	memcpy(at, &text, sizeof(text));
	return at + 8 - skipped;
}

/* With leading zeros. */
static inline char *digits_eight(char *at, uint32_t value)
{
	return digits_store(at, digits_spread(value), 0);
}

static inline char *digits_short(char *at, uint32_t value)
{
	uint64_t spread;

	if (value < 10) {
		*at = (char)('0' + value);
		return at + 1;
	}
	spread = digits_spread(value);
	return digits_store(at, spread, (unsigned int)__builtin_ctzll(spread) / 8);
}

char *digits_long(char *at, uint64_t value);

/* These are json_bare, json_unsigned, json_signed and json_address. */
static inline char *digits_bare(char *at, uint64_t value)
{
	return value < DIGITS_EIGHT ? digits_short(at, (uint32_t)value) : digits_long(at, value);
}

char *digits_wide(char *at, uint64_t magnitude, int negative);

static inline char *digits_unsigned(char *at, uint64_t value)
{
	return value < DIGITS_EIGHT ? digits_short(at, (uint32_t)value) : digits_wide(at, value, 0);
}

static inline char *digits_signed(char *at, int64_t value)
{
	if ((uint64_t)value < DIGITS_EIGHT)
		return digits_short(at, (uint32_t)value);
	return digits_wide(at, value < 0 ? -(uint64_t)value : (uint64_t)value, value < 0);
}

char *digits_address(char *at, uint64_t value);
