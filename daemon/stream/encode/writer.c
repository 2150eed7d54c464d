#include "stream/encode/writer.h"

#include "stream/encode/digits.h"
#include "proto/util/utf8.h"

static const char hex_digits[] = "0123456789abcdef";

/* Near the end of the buffer a number goes through a spare one, so that all of the room can be used. */
static inline void write_number(struct json *json, char *(*write)(char *, uint64_t), uint64_t value)
{
	char spare[DIGITS_ROOM];

	if (json->end - json->at >= DIGITS_ROOM)
		json->at = write(json->at, value);
	else
		json_raw(json, spare, (size_t)(write(spare, value) - spare));
}

void json_bare(struct json *json, uint64_t value)
{
	write_number(json, digits_bare, value);
}

void json_unsigned(struct json *json, uint64_t value)
{
	write_number(json, digits_unsigned, value);
}

static char *write_signed(char *at, uint64_t value)
{
	return digits_signed(at, (int64_t)value);
}

void json_signed(struct json *json, int64_t value)
{
	write_number(json, write_signed, (uint64_t)value);
}

void json_address(struct json *json, uint64_t value)
{
	write_number(json, digits_address, value);
}

void json_hex(struct json *json, const void *bytes, size_t size)
{
	const unsigned char *byte = bytes;
	char *at = json->at;

	if (!json_room(json, 2 * size + 2))
		return;
	*at++ = '"';
	for (size_t i = 0; i < size; i++) {
		*at++ = hex_digits[byte[i] >> 4];
		*at++ = hex_digits[byte[i] & 15];
	}
	*at++ = '"';
	json->at = at;
}

static inline bool is_plain(unsigned char byte)
{
	return byte >= 0x20 && byte < 0x7f && byte != '"' && byte != '\\';
}

/* Whether all eight bytes are plain. A carry between lanes can only begin in a lane that is not. */
static inline bool is_plain_word(uint64_t word)
{
	const uint64_t ones = 0x0101010101010101;

	return !((word | (word + ones) | (word - 0x20 * ones) | ((word ^ '"' * ones) - ones) |
		  ((word ^ '\\' * ones) - ones)) &
		 0x80 * ones);
}

static size_t plain_length(const unsigned char *text, size_t size)
{
	size_t length = 0;

	for (uint64_t word; length + sizeof(word) <= size; length += sizeof(word)) {
		memcpy(&word, text + length, sizeof(word));
		if (!is_plain_word(word))
			break;
	}
	while (length < size && is_plain(text[length]))
		length++;
	return length;
}

static void write_escape(struct json *json, unsigned char code)
{
	static const char shorts[0x60] = {
		['"'] = '"', ['\\'] = '\\', ['\n'] = 'n', ['\r'] = 'r', ['\t'] = 't'
	};
	char escape[] = { '\\', 'u', '0', '0', hex_digits[code >> 4], hex_digits[code & 15] };
	bool is_short = code < sizeof(shorts) && shorts[code];

	if (is_short)
		escape[1] = shorts[code];
	json_raw(json, escape, is_short ? 2 : sizeof(escape));
}

/* DEL and the C1 controls are escaped although JSON allows them, because terminals obey them. */
bool json_string(struct json *json, const void *text, size_t size)
{
	const unsigned char *at = text;
	bool valid = true;

	json_literal(json, "\"");
	while (size && !json->full) {
		size_t length = plain_length(at, size);
		bool whole = true;

		if (!length && *at >= 0x80)
			length = utf8_sequence_length(at, size, &whole);
		if (!whole)
			json_literal(json, UTF8_REPLACEMENT);
		else if (!length)
			write_escape(json, at[length++]);
		else if (*at == 0xc2 && at[1] < 0xa0)
			write_escape(json, at[1]);
		else
			json_raw(json, at, length);
		valid &= whole;
		at += length;
		size -= length;
	}
	json_literal(json, "\"");
	return valid;
}
