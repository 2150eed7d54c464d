#include "stream/digits.h"

// clang-format off
#define ONES(s) s "0" s "1" s "2" s "3" s "4" s "5" s "6" s "7" s "8" s "9"
#define TENS(s) ONES(s "0") ONES(s "1") ONES(s "2") ONES(s "3") ONES(s "4") \
		ONES(s "5") ONES(s "6") ONES(s "7") ONES(s "8") ONES(s "9")
#define HUNDREDS(s) TENS(s "0") TENS(s "1") TENS(s "2") TENS(s "3") TENS(s "4") \
		    TENS(s "5") TENS(s "6") TENS(s "7") TENS(s "8") TENS(s "9")

const char digits_table[4 * DIGITS_FOUR + 1] =
	HUNDREDS("0") HUNDREDS("1") HUNDREDS("2") HUNDREDS("3") HUNDREDS("4")
	HUNDREDS("5") HUNDREDS("6") HUNDREDS("7") HUNDREDS("8") HUNDREDS("9");
// clang-format on

char *digits_long(char *at, uint64_t value)
{
	uint64_t high = value / DIGITS_EIGHT;

	if (high < DIGITS_EIGHT)
		at = digits_short(at, (uint32_t)high);
	else
		at = digits_eight(digits_short(at, (uint32_t)(high / DIGITS_EIGHT)),
				  (uint32_t)(high % DIGITS_EIGHT));
	return digits_eight(at, (uint32_t)(value % DIGITS_EIGHT));
}

char *digits_wide(char *at, uint64_t magnitude, int negative)
{
	int quoted = magnitude > DIGITS_EXACT_MAX;

	*at = '"';
	at += quoted;
	*at = '-';
	at = digits_bare(at + negative, magnitude);
	*at = '"';
	return at + quoted;
}

/* Eight hex digits as text, the first in the lowest byte. */
static uint64_t hex_eight(uint32_t value)
{
	uint64_t lanes = value;

	lanes = (lanes | lanes << 16) & 0x0000ffff0000ffff;
	lanes = (lanes | lanes << 8) & 0x00ff00ff00ff00ff;
	lanes = __builtin_bswap64((lanes | lanes << 4) & 0x0f0f0f0f0f0f0f0f);
	/* Adding 6 carries into the upper half of the lanes that hold a letter. */
	return lanes + 0x3030303030303030 +
	       ((lanes + 0x0606060606060606) >> 4 & 0x0101010101010101) * ('a' - '0' - 10);
}

char *digits_address(char *at, uint64_t value)
{
	unsigned int skipped = (unsigned int)__builtin_clzll(value | 1) / 4;
	uint64_t aligned = value << 4 * skipped;
	const uint64_t text[2] = { hex_eight((uint32_t)(aligned >> 32)), hex_eight((uint32_t)aligned) };

	memcpy(at, "\"0x", 4);
	memcpy(at + 3, text, sizeof(text));
	at += 3 + 16 - skipped;
	*at = '"';
	return at + 1;
}
