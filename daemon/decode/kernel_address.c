#include "decode/kernel_address.h"

#include <ctype.h>

#define ADDRESS_DIGITS 16

bool words_hold_kernel_address(struct bytes bytes)
{
	uint64_t word;

	for (size_t at = 0; at + sizeof(word) <= bytes.size; at += sizeof(word)) {
		memcpy(&word, bytes.data + at, sizeof(word));
		if (is_kernel_address(word))
			return true;
	}
	return false;
}

/* A hash in a file's name may have 16 digits too, so without "0x" it takes four f's to be an address. */
static bool text_holds_kernel_address(struct bytes text)
{
	size_t size = strnlen((const char *)text.data, text.size), digits = 0;
	uint64_t value = 0;

	for (size_t at = 0; at <= size; at++) {
		int c = at < size ? tolower(text.data[at]) : 0;

		if (isxdigit(c)) {
			value = value << 4 | (uint64_t)(isdigit(c) ? c - '0' : c - 'a' + 10);
			digits++;
			continue;
		}
		if (digits == ADDRESS_DIGITS && is_kernel_address(value) &&
		    (value >> 48 == 0xffff || (at > digits && text.data[at - digits - 1] == 'x')))
			return true;
		digits = 0;
	}
	return false;
}

bool field_can_hold_kernel_address(const struct field *field)
{
	const char *type = field->info.c_type;

	if (field->form == FORM_TEXT)
		return field->place != PLACE_FIXED || field->info.size > ADDRESS_DIGITS;
	if (field->info.kind == VALUE_STRING)
		return false;
	/* A structure is shown byte by byte. */
	return field->width == sizeof(uint64_t) ||
	       (field->info.kind == VALUE_ARRAY && (strstr(type, "struct ") || strstr(type, "union ")));
}

bool field_is_withheld(const struct field *field, struct bytes raw)
{
	struct bytes bytes;

	if (!field->guarded || !field_locate(field, raw, &bytes))
		return false;
	return field->form == FORM_TEXT ? text_holds_kernel_address(bytes) : words_hold_kernel_address(bytes);
}
