#include "stream/encode/digits.h"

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
