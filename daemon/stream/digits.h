/* Integers as JSON text, four digits at a time.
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

/* "0000" to "9999". */
extern const char digits_table[4 * DIGITS_FOUR + 1];

/* With leading zeros. */
static inline char *digits_eight(char *at, uint32_t value)
{
	memcpy(at, digits_table + 4 * (value / DIGITS_FOUR), 4);
	memcpy(at + 4, digits_table + 4 * (value % DIGITS_FOUR), 4);
	return at + 8;
}

/* Below 10^4. The length comes from comparisons, so that what follows need not wait for the table. */
static inline char *digits_few(char *at, uint32_t value)
{
	const unsigned int length = 1 + (value >= 10) + (value >= 100) + (value >= 1000);

	memcpy(at, digits_table + 4 * value + 4 - length, 4);
	return at + length;
}

/* Below 10^8. */
static inline char *digits_short(char *at, uint32_t value)
{
	if (value < 10) {
		*at = (char)('0' + value);
		return at + 1;
	}
	if (value < DIGITS_FOUR)
		return digits_few(at, value);
	at = digits_few(at, value / DIGITS_FOUR);
	memcpy(at, digits_table + 4 * (value % DIGITS_FOUR), 4);
	return at + 4;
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
