#include "decode/tracepoint/field.h"

#include "decode/socket_address.h"

#include <arpa/inet.h>
#include <sys/param.h>

bool field_locate(const struct field *field, struct bytes raw, struct bytes *bytes)
{
	size_t offset = field->info.offset, size = field->info.size;

	if (!raw.size || offset + size > raw.size || (field->is_present && !field->is_present(field, raw)))
		return false;
	if (field->place == PLACE_TAIL) {
		/* Up to 7 bytes of padding follow, which only a NUL or the size of an element can tell apart.
		 */
		if (field->form != FORM_TEXT && field->width < 8)
			return false;
		size = raw.size - offset;
	} else if (field->place != PLACE_FIXED) {
		uint32_t location;

		memcpy(&location, raw.data + offset, sizeof(location));
		offset = (location & 0xffff) + (field->place == PLACE_REL_LOC ? offset + size : 0);
		size = location >> 16;
		if (offset + size > raw.size || field->skip > size)
			return false;
		offset += field->skip;
		size -= field->skip;
	}
	*bytes = (struct bytes){ raw.data + offset, size };
	return true;
}

bool field_read_integer(const struct field *field, struct bytes raw, uint64_t *value)
{
	if (field->is_present)
		return field_is_integer(field) && field_read_element(field, raw, 0, value);
	if (!field_is_integer(field) || (size_t)field->info.offset + field->info.size > raw.size)
		return false;
	*value = field_load(field, raw.data + field->info.offset);
	return true;
}

bool field_read_element(const struct field *field, struct bytes raw, uint64_t index, uint64_t *value)
{
	struct bytes bytes;

	if (!field_locate(field, raw, &bytes) || index >= bytes.size / field->width)
		return false;
	*value = field_load(field, bytes.data + index * field->width);
	return true;
}

bool field_read_word(const struct field *field, struct bytes raw, uint64_t index, struct bytes *word)
{
	struct bytes words;

	if (!field_locate(field, raw, &words))
		return false;
	while (words_next(&words, word))
		if (!index--)
			return true;
	return false;
}

static void write_words(struct text *text, struct bytes words)
{
	struct bytes word;

	while (words_next(&words, &word)) {
		text_add(text, word.data, word.size);
		text_add(text, " ", words.size > 0);
	}
}

/* Each digit of `layout` is the index of a byte, and anything else stands for itself. */
static void write_layout(struct text *text, const unsigned char *bytes, const char *layout, unsigned int base)
{
	static const char indexes[] = "0123456789abcdef";

	for (; *layout; layout++) {
		const char *index = strchr(indexes, *layout);

		if (index)
			text_number(text, bytes[index - indexes], base, base == 16 ? 2 : 1);
		else
			text_add(text, layout, 1);
	}
}

static void write_ipv6(struct text *text, const unsigned char *bytes)
{
	char address[INET6_ADDRSTRLEN];

	text_string(text, inet_ntop(AF_INET6, bytes, address, sizeof(address)));
}

static bool bit_is_set(struct bytes bytes, size_t bit)
{
	return bit / 8 < bytes.size && bytes.data[bit / 8] >> bit % 8 & 1;
}

static void write_bit_list(struct text *text, struct bytes bytes)
{
	for (size_t bit = 0; bit < 8 * bytes.size && !text->full; bit++) {
		size_t first = bit;

		if (!bit_is_set(bytes, bit))
			continue;
		while (bit_is_set(bytes, bit + 1))
			bit++;
		if (text_size(text))
			text_string(text, ",");
		text_number(text, first, 10, 1);
		if (bit > first) {
			text_string(text, "-");
			text_number(text, bit, 10, 1);
		}
	}
}

static bool write_notation(struct text *text, const struct field *field, struct bytes bytes)
{
	static const struct {
		const char *layout;
		uint8_t size, base;
	} layouts[] = {
		[FORM_IPV4] = { "0.1.2.3", 4, 10 },
		[FORM_IPV4_REVERSED] = { "3.2.1.0", 4, 10 },
		[FORM_MAC] = { "0:1:2:3:4:5", 6, 16 },
		[FORM_MAC_REVERSED] = { "5:4:3:2:1:0", 6, 16 },
		[FORM_UUID] = { "0123-45-67-89-abcdef", 16, 16 },
		[FORM_GUID] = { "3210-54-76-89-abcdef", 16, 16 },
	};

	switch (field->form) {
	case FORM_DEVICE:
		text_number(text, (uint32_t)field_load(field, bytes.data) >> DEVICE_MINOR_BITS, 10, 1);
		text_string(text, ":");
		text_number(text, field_load(field, bytes.data) & ((1U << DEVICE_MINOR_BITS) - 1), 10, 1);
		return true;
	case FORM_IPV6:
		if (bytes.size == sizeof(struct in6_addr))
			write_ipv6(text, bytes.data);
		return bytes.size == sizeof(struct in6_addr);
	case FORM_SOCKET_ADDRESS:
		return socket_address_write_ip(text, bytes);
	case FORM_ANY_ADDRESS:
		socket_address_write(text, bytes);
		return true;
	case FORM_WORDS:
		write_words(text, bytes);
		return true;
	case FORM_BIT_LIST:
		write_bit_list(text, bytes);
		return true;
	default:
		if (!layouts[field->form].layout || bytes.size != layouts[field->form].size)
			return false;
		write_layout(text, bytes.data, layouts[field->form].layout, layouts[field->form].base);
		return true;
	}
}

/* The bytes behind a probe's string. They have no size if the record ends before them. */
static struct bytes helper_locate(const struct field *field, struct bytes raw)
{
	size_t offset = (size_t)field->info.offset + field->info.size;

	return (struct bytes){ raw.data + offset,
			       offset + field->helper_size <= raw.size ? field->helper_size : 0 };
}

static uint64_t helper_number(const struct field *field, struct bytes raw)
{
	struct bytes helper = helper_locate(field, raw);
	uint64_t number = 0;

	memcpy(&number, helper.data, helper.size);
	return number;
}

static bool has_nonzero(const unsigned char *bytes, size_t size)
{
	return size && (*bytes || memcmp(bytes, bytes + 1, size - 1) != 0);
}

static struct bytes up_to_nul(struct bytes bytes)
{
	return (struct bytes){ bytes.data, strnlen((const char *)bytes.data, bytes.size) };
}

/* A copy has zeroes for memory that could not be read, so a string in it is known to be empty only if
 * something else on its page was read. A string up to a NUL has no bytes at all if it could not be read. */
static bool probed_string_read(const struct field *field, struct bytes raw, struct bytes bytes,
			       struct bytes *string)
{
	const uint64_t smallest_page = 4096;
	uint64_t number;

	if (field->cutting == CUTTING_FETCHED) {
		*string = up_to_nul(bytes);
		return bytes.size;
	}
	number = helper_number(field, raw);
	if (field->cutting == CUTTING_COUNTED_COPY) {
		*string = (struct bytes){ bytes.data, MIN(bytes.size, number) };
		return !number || has_nonzero(string->data, string->size);
	}
	*string = up_to_nul(bytes);
	return has_nonzero(bytes.data, MIN(bytes.size, smallest_page - number % smallest_page));
}

bool field_read_string(const struct field *field, struct bytes raw, struct text *scratch,
		       struct bytes *string)
{
	struct bytes bytes;

	if ((field->info.kind != VALUE_STRING && field->form != FORM_WORDS) ||
	    !field_locate(field, raw, &bytes))
		return false;
	if (field->cutting >= CUTTING_FETCHED)
		return probed_string_read(field, raw, bytes, string);
	if (field->form == FORM_TEXT) {
		*string = up_to_nul(bytes);
		/* The kernel could not read a user string that has no bytes at all: even an empty one has
		 * its NUL. */
		return bytes.size || field->cutting != CUTTING_MARKED;
	}
	/* Bytes that the notation has no form for, such as an address of another family, stay as hex. */
	if (!write_notation(scratch, field, bytes))
		for (size_t i = 0; i < bytes.size; i++)
			text_number(scratch, bytes.data[i], 16, 2);
	*string = (struct bytes){ (const unsigned char *)scratch->start, text_size(scratch) };
	return !scratch->full;
}

bool field_is_cut(const struct field *field, struct bytes raw)
{
	const size_t mark = strlen(FIELD_CUT_MARK);
	struct bytes string;
	uint64_t length;

	if (field->cutting == CUTTING_FLAGGED)
		return field_read_integer(field->length, raw, &length) && length >> field->cut_from & 1 &&
		       field_locate(field, raw, &string);
	if (field->form != FORM_TEXT || !field_read_string(field, raw, &(struct text){ 0 }, &string))
		return false;
	switch (field->cutting) {
	case CUTTING_MARKED:
		return string.size >= field->cut_from &&
		       !memcmp(string.data + string.size - mark, FIELD_CUT_MARK, mark);
	case CUTTING_COUNTED:
		/* The string is cut if the buffer was longer, also where a NUL in it ended the string
		 * early. A NUL that is the buffer's last byte does not count. */
		return field_read_integer(field->length, raw, &length) && length > string.size &&
		       (length - 1 > string.size || !field_locate(field, raw, &string) ||
			string.size < length);
	case CUTTING_SILENT:
		return string.size == field->cut_from;
	case CUTTING_FETCHED:
		return string.size >= field->cut_from;
	case CUTTING_COPY:
		return string.size == field->info.size;
	case CUTTING_COUNTED_COPY:
		return string.size < helper_number(field, raw);
	default:
		return false;
	}
}
