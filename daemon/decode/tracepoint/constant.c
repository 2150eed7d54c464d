#include "decode/tracepoint/constant.h"

#include "decode/tracepoint/system_names.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

/* Above every error and signal that has a name. */
#define NAMED_NUMBER_MAX 1024

const struct field constant_comm = { .form = FORM_TEXT, .text_max = FIELD_COMM_MAX };

/* Says why as printf would, and is false. */
#define refuse(fault, ...) (snprintf((fault)->text, sizeof((fault)->text), __VA_ARGS__), false)

/* The length of the shortest string that matches. */
static size_t glob_shortest(const char *at)
{
	size_t size = 0;

	for (; *at; at++) {
		/* A class may begin with ], as in []a] and [!]a]. */
		const char *first = *at == '[' ? at + 1 + (at[1] == '!') : "";
		const char *close = *first ? strchr(first + 1, ']') : NULL;

		size += *at != '*';
		if (close)
			at = close + (close[-1] == ':' && close[1] == ']');
		else if (*at == '\\' && at[1])
			at++;
	}
	return size;
}

static bool length_fits(const struct field *field, const char *text, bool is_glob,
			struct constant_fault *fault)
{
	size_t most = field->text_max, size = is_glob ? glob_shortest(text) : strlen(text), kept = most;
	size_t mark = field->cutting == CUTTING_MARKED ? strlen(FIELD_CUT_MARK) : 0;

	if (!most || size <= most)
		return true;
	if (is_glob ? size <= most + mark : size == most + mark && !strcmp(text + most, FIELD_CUT_MARK))
		return true;
	if (is_glob)
		return refuse(
			fault,
			"holds only the first %zu bytes of a string, and the pattern needs %zu; end it sooner, with a *",
			most, size);
	/* The message must not end in half a character. */
	while (kept && ((unsigned char)text[kept] & 0xc0) == 0x80)
		kept--;
	if (mark || kept < most)
		return refuse(
			fault,
			"holds only the first %zu bytes of a string, and this one has %zu; match its beginning with ~ \"%.*s*\"",
			most, size, (int)kept, text);
	return refuse(fault,
		      "holds only the first %zu bytes of a string, and this one has %zu; write \"%.*s\"",
		      most, size, (int)kept, text);
}

static bool address_fits(int family, const char *text, const char *example, struct constant_fault *fault)
{
	char shown[INET6_ADDRSTRLEN];
	struct in6_addr address;

	if (inet_pton(family, text, &address) != 1)
		return refuse(fault, "holds an address such as \"%s\"", example);
	inet_ntop(family, &address, shown, sizeof(shown));
	return !strcmp(shown, text) || refuse(fault, "holds that address as \"%s\"", shown);
}

static bool device_fits(const char *text, struct constant_fault *fault)
{
	char *colon, shown[32];
	unsigned long major = strtoul(text, &colon, 10), minor = *colon ? strtoul(colon + 1, NULL, 10) : 0;

	snprintf(shown, sizeof(shown), "%lu:%lu", major % (1UL << (32 - DEVICE_MINOR_BITS)),
		 minor % (1UL << DEVICE_MINOR_BITS));
	return !strcmp(shown, text) ||
	       refuse(fault, "holds a device's numbers, such as \"8:1\"; lsblk lists them");
}

/* Whether the text has a hex digit wherever the example has one, and is the same elsewhere. */
static bool shape_fits(const char *text, const char *example, struct constant_fault *fault)
{
	bool same = strlen(text) == strlen(example);

	for (size_t i = 0; same && text[i]; i++)
		same = isxdigit((unsigned char)example[i]) ? !!strchr("0123456789abcdef", text[i])
							   : text[i] == example[i];
	return same || refuse(fault, "holds a value such as \"%s\", in lower case", example);
}

bool constant_text_fits(const struct field *field, const char *text, bool is_glob,
			struct constant_fault *fault)
{
	if (field->form == FORM_TEXT)
		return length_fits(field, text, is_glob, fault);
	/* An address of varying size is shown in plain hex where it does not suit its notation. */
	if (is_glob || field->place != PLACE_FIXED)
		return true;
	switch (field->form) {
	case FORM_DEVICE:
		return device_fits(text, fault);
	case FORM_IPV4:
	case FORM_IPV4_REVERSED:
		return address_fits(AF_INET, text, "10.0.0.1", fault);
	case FORM_IPV6:
		return address_fits(AF_INET6, text, "2001:db8::1", fault);
	case FORM_MAC:
	case FORM_MAC_REVERSED:
		return shape_fits(text, "02:42:ac:11:00:02", fault);
	case FORM_UUID:
	case FORM_GUID:
		return shape_fits(text, "01234567-89ab-cdef-0123-456789abcdef", fault);
	default:
		return true;
	}
}

bool constant_name_fits(const struct field *field, const char *text, struct constant_fault *fault)
{
	bool is_errno = field->naming == NAMING_ERRNO;

	/* A value without a name stands for itself. */
	if ((!is_errno && field->naming != NAMING_SIGNAL) || isdigit((unsigned char)text[*text == '-']))
		return true;
	for (int number = 1; number < NAMED_NUMBER_MAX; number++) {
		char buffer[64] = "";
		struct text name = text_in(buffer, sizeof(buffer) - 1);

		if (is_errno)
			system_name_errno(&name, -number);
		else
			system_name_signal(&name, number);
		if (*buffer && !strcmp(buffer, text))
			return true;
	}
	return refuse(fault, "holds the name of %s, and none is shown as \"%.40s\"",
		      is_errno ? "an error, such as \"EAGAIN\"" : "a signal, such as \"SIGKILL\"", text);
}

void constant_range(const struct field *field, int64_t *least, uint64_t *most)
{
	uint64_t all = integer_fit(UINT64_MAX, field->width, false);

	*least = field->is_signed ? (int64_t) ~(all >> 1) : 0;
	*most = field->is_signed ? all >> 1 : all;
	if (field->info.c_type && !strcmp(field->info.c_type, "bool")) {
		*least = 0;
		*most = 1;
	}
}
