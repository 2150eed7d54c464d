#include "decode/tracepoint/constant.h"

#include "proto/util/suggest.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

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

/* Looks for one flag among the names of a field. */
struct name_search {
	struct name_visitor visitor;
	struct flags wanted;
	unsigned int found;
	uint64_t mask, value; /* the bits in which all entries of that name agree */
	bool is_shadowed, is_reached;
	struct suggestion suggestion;
	char example[64];
};

static bool name_is_wanted(const struct name_search *search, const struct value_name *name)
{
	return name->size == (size_t)(search->wanted.end - search->wanted.at) &&
	       !memcmp(name->text, search->wanted.at, name->size);
}

static void name_match(struct name_visitor *visitor, const struct value_name *name)
{
	struct name_search *search = (struct name_search *)visitor;

	if (!name_is_wanted(search, name))
		return;
	search->mask =
		search->found++ ? search->mask & name->mask & ~(search->value ^ name->value) : name->mask;
	search->value = name->value & search->mask;
}

/* Notes whether an earlier entry can take the bits of the one that was found. */
static void name_shadow(struct name_visitor *visitor, const struct value_name *name)
{
	struct name_search *search = (struct name_search *)visitor;
	const uint64_t shared = search->mask & name->mask;

	search->is_reached |= name_is_wanted(search, name);
	search->is_shadowed |= !search->is_reached && shared && !((search->value ^ name->value) & shared);
}

static void name_offer(struct name_visitor *visitor, const struct value_name *name)
{
	struct name_search *search = (struct name_search *)visitor;
	char word[sizeof(search->example)];

	snprintf(word, sizeof(word), "%.*s", (int)name->size, name->text);
	suggestion_offer(&search->suggestion, word);
	if (!*search->example)
		memcpy(search->example, word, sizeof(word));
}

/* A value without a name stands for itself, and so do bits without one. */
static bool flag_is_number(struct flags flag)
{
	return isdigit((unsigned char)flag.at[*flag.at == '-']);
}

static bool name_refuse(const struct plan *plan, const struct field *field, struct flags flag,
			struct constant_fault *fault)
{
	char word[64];
	struct name_search search = { { name_offer }, .suggestion.typed = word };
	const char *best = search.suggestion.best;

	snprintf(word, sizeof(word), "%.*s", (int)(flag.end - flag.at), flag.at);
	plan_list_names(plan, field, &search.visitor);
	fault->worth = *best ? sizeof(word) - search.suggestion.distance : *search.example != '\0';
	if (*best)
		return refuse(fault, "has no name \"%s\"; did you mean \"%s\"?", word, best);
	if (!*search.example)
		return refuse(fault, "holds a number, and its values have no names");
	return refuse(fault, "has no name \"%s\"; it has names such as \"%s\"", word,
		      field->naming == NAMING_ERRNO    ? "EAGAIN"
		      : field->naming == NAMING_SIGNAL ? "SIGKILL"
						       : search.example);
}

bool constant_name_fits(const struct plan *plan, const struct field *field, const char *text,
			struct constant_fault *fault)
{
	struct flags flags = { text, text + strlen(text) };

	for (struct flags flag; flags_next(&flags, &flag);) {
		struct name_search search = { { name_match }, flag };

		if (!flag_is_number(flag) && plan_list_names(plan, field, &search.visitor) != NAMES_OPEN &&
		    !search.found)
			return name_refuse(plan, field, flag, fault);
	}
	return true;
}

/* Sets the test to one for a single flag. False if its bits are not known. */
static bool flag_test(const struct plan *plan, const struct field *field, struct flags flag,
		      struct name_test *test)
{
	struct name_search search = { { name_match }, flag };
	const enum name_list list = plan_list_names(plan, field, &search.visitor);

	if (list == NAMES_OPEN || flag_is_number(flag))
		return false;
	search.visitor.visit = name_shadow;
	if (search.found == 1 && list == NAMES_PLAIN)
		plan_list_names(plan, field, &search.visitor);
	*test = (struct name_test){ integer_fit(search.mask, field->width, false),
				    integer_fit(search.value, field->width, false),
				    .never_passes = !search.found,
				    .is_exact = !search.found || (search.is_reached && !search.is_shadowed) };
	return true;
}

bool constant_name_test(const struct plan *plan, const struct field *field, const struct clause *clause,
			bool negated, struct name_test *test)
{
	const struct term *constant = &clause->right;
	struct flags flags = { constant->text, constant->text + constant->size }, flag;
	const bool is_any = clause->relation == RELATION_BITS;
	struct name_test next;

	if (clause->relation == RELATION_GLOB || !flags_next(&flags, &flag) ||
	    !flag_test(plan, field, flag, test))
		return false;
	/* A name is equal to one flag only if no bit is left for another. */
	if (!is_any && !test->never_passes)
		test->is_exact &= test->mask == integer_fit(UINT64_MAX, field->width, false) &&
				  (size_t)(flag.end - flag.at) == constant->size;
	while (flags_next(&flags, &flag)) {
		if (is_any || !flag_test(plan, field, flag, &next))
			return false;
		test->mask |= next.mask;
		test->value |= next.value;
		test->never_passes |= next.never_passes;
		test->is_exact = test->never_passes;
	}
	test->is_inverted = clause->relation == RELATION_UNEQUAL;
	return test->is_exact || test->is_inverted == negated;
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
