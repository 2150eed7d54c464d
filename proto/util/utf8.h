/* The one definition of valid UTF-8. It is inline because the daemon's line writer calls it per event. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define UTF8_REPLACEMENT "\xef\xbf\xbd" /* U+FFFD */
#define UTF8_REPLACEMENT_BYTES 3

/* `text[0]` is above 0x7f. Returns how many bytes belong to it, and sets `*whole` if they are a valid
 * character. An invalid sequence is as long as Unicode's "maximal subpart", so a caller that replaces each
 * with U+FFFD writes as many of those as other decoders do. */
static inline size_t utf8_sequence_length(const unsigned char *text, size_t size, bool *whole)
{
	unsigned char first = text[0];
	unsigned char low = first == 0xe0 ? 0xa0 : first == 0xf0 ? 0x90 : 0x80;
	unsigned char high = first == 0xed ? 0x9f : first == 0xf4 ? 0x8f : 0xbf;
	size_t wanted = first < 0xc2 || first > 0xf4 ? 0
			: first < 0xe0		     ? 2
			: first < 0xf0		     ? 3
						     : 4,
	       length = 1;

	for (; length < wanted && length < size && text[length] >= low && text[length] <= high; length++) {
		low = 0x80;
		high = 0xbf;
	}
	*whole = length == wanted;
	return length;
}
