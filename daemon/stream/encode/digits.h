/* Integers as JSON text, eight digits at a time.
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
#define DIGITS_FOUR 10000U

/* The eight digits of a value below 10^8, the first in the lowest byte. Each step splits every group of
 * digits in two at once, and divides by multiplying. A table would take fewer instructions, but the stream of
 * lines keeps pushing it out of the cache. */
static inline uint64_t digits_lanes(uint32_t value)
{
	uint64_t fours = value / DIGITS_FOUR | (uint64_t)(value % DIGITS_FOUR) << 32;
	uint64_t hundreds = fours * 10486 >> 20 & 0x0000007f0000007f;
	uint64_t twos = (fours << 16) - hundreds * ((100 << 16) - 1);
	uint64_t tens = twos * 103 >> 10 & 0x000f000f000f000f;

	return (twos << 8) - tens * ((10 << 8) - 1) + 0x3030303030303030;
}

/* With leading zeros. */
static inline char *digits_eight(char *at, uint32_t value)
{
	uint64_t text = digits_lanes(value);

	memcpy(at, &text, sizeof(text));
	return at + sizeof(text);
}

/* Below 10^8. The length comes from comparisons, so that what follows need not wait for the digits. */
static inline char *digits_short(char *at, uint32_t value)
{
	unsigned int length;
	uint64_t text;

	if (value < 10) {
		*at = (char)('0' + value);
		return at + 1;
	}
	if (value < DIGITS_FOUR)
		length = 2 + (value >= 100) + (value >= 1000);
	else
		length = 5 + (value >= 100000) + (value >= 1000000) + (value >= 10000000);
	text = digits_lanes(value) >> 8 * (8 - length);
	memcpy(at, &text, sizeof(text));
	return at + length;
}

char *digits_long(char *at, uint64_t value);

/* The functions below write what json_bare, json_unsigned, json_signed and json_address do. */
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
