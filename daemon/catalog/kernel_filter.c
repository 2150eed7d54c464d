#include "catalog/kernel_filter.h"

#include "decode/tracepoint/constant.h"
#include "decode/tracepoint/plan.h"
#include "privsep/fetch.h"
#include "proto/suggest.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#define SPACE " \t\r\n\v\f"
#define HINT "write comparisons such as fd == 1 or comm ~ \"ba*\", joined by && and ||"
#define STRING_MAX 255 /* MAX_FILTER_STR_VAL, without the NUL */
#define SIGN_BIT (UINT64_C(1) << 63)

enum sign {
	SIGN_EQUAL,
	SIGN_UNEQUAL,
	SIGN_AT_MOST,
	SIGN_AT_LEAST,
	SIGN_LESS,
	SIGN_MORE,
	SIGN_BITS,
	SIGN_GLOB,
	SIGNS
};

static const char *const signs[SIGNS] = { "==", "!=", "<=", ">=", "<", ">", "&", "~" };

struct translation {
	const struct traced_event *event;
	const char *typed, *at;
	struct text out;
	struct error *error;
	bool negated; /* the comparison at hand is under an odd number of ! */
	bool inexact;
};

struct comparison {
	char name[128];
	const struct field *field; /* NULL for one that every event has */
	bool in_user, as_function; /* by the kernel's suffixes */
	enum sign sign;
	uint64_t number;
	bool respelled;		     /* the kernel would not take the value as it was typed */
	char string[STRING_MAX + 2]; /* with room for `glob_respell` */
	bool is_glob;
};

static __attribute__((format(printf, 2, 3))) int fail(const struct translation *self, const char *format, ...)
{
	char fault[1024];

	FORMAT_INTO(fault, format);
	return error_set(self->error, ERROR_PARAMS, "bad filter \"%.300s\" for \"%s\": %s", self->typed,
			 self->event->name, fault);
}

static int fail_here(const struct translation *self, const char *wanted)
{
	if (!*self->at)
		return fail(self, "%s is missing at its end; " HINT, wanted);
	return fail(self, "%s is missing before \"%.40s\"; " HINT, wanted, self->at);
}

static int fail_unknown(const struct translation *self, const char *name)
{
	const struct plan *plan = self->event->plan;
	struct suggestion suggestion = { .typed = name };
	char buffer[768];
	struct text known = text_in(buffer, sizeof(buffer));

	for (size_t i = 0; i < plan_field_count(plan); i++) {
		suggestion_offer(&suggestion, plan_field_info(plan, i)->name);
		text_string(&known, ", ");
		text_string(&known, plan_field_info(plan, i)->name);
	}
	if (suggestion.best[0])
		return fail(self, "it has no field \"%s\"; did you mean \"%s\"?", name, suggestion.best);
	return fail(self, "it has no field \"%s\"; it has common_pid, comm%.*s", name, (int)text_size(&known),
		    buffer);
}

static bool take(struct translation *self, const char *word)
{
	self->at += strspn(self->at, SPACE);
	if (strncmp(self->at, word, strlen(word)) != 0)
		return false;
	self->at += strlen(word);
	return true;
}

static bool copy(struct translation *self, const char *word)
{
	if (!take(self, word))
		return false;
	text_string(&self->out, word);
	return true;
}

static size_t word_size(const char *text)
{
	size_t size = 0;

	while (isalnum((unsigned char)text[size]) || text[size] == '_')
		size++;
	return size;
}

static bool is_common(const char *name)
{
	return !strncmp(name, "common_", strlen("common_")) || !strcasecmp(name, "cpu") ||
	       !strcasecmp(name, "comm");
}

/* Reads FIELD SIGN, and the space behind them. */
static int head_read(struct translation *self, struct comparison *test)
{
	size_t size = word_size(self->at);
	int field;

	if (!size)
		return fail_here(self, "a field");
	snprintf(test->name, sizeof(test->name), "%.*s", (int)size, self->at);
	self->at += size;
	field = plan_field_find(self->event->plan, test->name);
	if (field < 0 && !is_common(test->name))
		return fail_unknown(self, test->name);
	test->field = field < 0 ? NULL : plan_field(self->event->plan, (size_t)field);
	test->in_user = take(self, ".ustring");
	test->as_function = take(self, ".function");
	while (test->sign < SIGNS && !take(self, signs[test->sign]))
		test->sign++;
	if (test->sign == SIGNS)
		return *self->at == '=' ? fail(self, "compare with \"==\", not \"=\"")
					: fail_here(self, "a sign such as ==");
	self->at += strspn(self->at, SPACE);
	return 0;
}

static bool holds_text(const struct comparison *test)
{
	return test->field ? test->field->form == FORM_TEXT && test->field->info.size != 1
			   : !strcasecmp(test->name, "comm");
}

static bool is_ipv4(const struct field *field)
{
	return field && (field->form == FORM_IPV4 || field->form == FORM_IPV4_REVERSED);
}

static bool tests_equality(const struct comparison *test)
{
	return test->sign == SIGN_EQUAL || test->sign == SIGN_UNEQUAL;
}

/* To the kernel, what lines show as "10.0.0.1" or "8:1" is a number. */
static int notation_read(struct translation *self, struct comparison *test, const char *text, size_t size)
{
	const struct field *field = test->field;
	char word[INET_ADDRSTRLEN + 1], *colon, *end;
	uint64_t major, minor;
	uint32_t address;

	/* Text that is too long is read as empty. If it were cut, its beginning might be a valid address. */
	snprintf(word, sizeof(word), "%.*s", size < sizeof(word) ? (int)size : 0, text);
	if (is_ipv4(field) && field->place == PLACE_FIXED && field->info.size == sizeof(address)) {
		if (!tests_equality(test) || inet_pton(AF_INET, word, &address) != 1)
			return fail(self, "\"%s\" takes == or != and an address such as \"10.0.0.1\"",
				    test->name);
		test->number = field->form == FORM_IPV4 ? address : __builtin_bswap32(address);
	} else if (field->form == FORM_DEVICE) {
		major = strtoull(word, &colon, 10);
		minor = strtoull(colon + (*colon == ':'), &end, 10);
		if (!tests_equality(test) || colon == word || *colon != ':' || end == colon + 1 || *end ||
		    major >> (32 - DEVICE_MINOR_BITS) || minor >> DEVICE_MINOR_BITS)
			return fail(self, "\"%s\" takes == or != and a device such as \"8:1\"", test->name);
		test->number = major << DEVICE_MINOR_BITS | minor;
	} else {
		return fail(self, "the kernel cannot compare \"%s\" with a string; a metric's \"where\" can",
			    test->name);
	}
	test->respelled = true;
	return 0;
}

/* The kernel has short cuts for simple patterns, and two of them go wrong. It compares one that begins with a
 * digit as plain text. And in an array it looks for "*sh" at the end of the array, not of the string, and for
 * "*sh*" also behind the NUL. These spellings mean the same, and get its full matcher. */
static void glob_respell(char *pattern, bool in_array)
{
	if (isdigit((unsigned char)*pattern) && strpbrk(pattern, "*?[\\")) {
		memmove(pattern + 1, pattern, strlen(pattern) + 1);
		*pattern = '\\';
	} else if (*pattern == '*' && pattern[1] && in_array) {
		memmove(pattern + 1, pattern, strlen(pattern) + 1);
	}
}

static int string_check(const struct translation *self, struct comparison *test, const char *text,
			size_t size)
{
	const struct field *field = test->field ? test->field : &constant_comm;
	struct constant_fault fault;
	char *pattern = test->string;

	snprintf(test->string, STRING_MAX + 1, "%.*s", (int)size, text);
	test->is_glob = test->sign == SIGN_GLOB;
	/* To the kernel, a ! before a pattern negates it. */
	pattern += test->is_glob && *pattern == '!';
	if (size <= STRING_MAX && field->form == FORM_TEXT &&
	    !constant_text_fits(field, pattern, test->is_glob, &fault))
		return fail(self, "\"%s\" %s", test->name, fault.text);
	if (test->is_glob)
		glob_respell(pattern, field->form == FORM_TEXT && field->place == PLACE_FIXED);
	if (size > STRING_MAX || strlen(test->string) > STRING_MAX)
		return fail(self, "the kernel compares at most %d bytes; match the beginning with ~ and a *",
			    STRING_MAX);
	return 0;
}

static int string_read(struct translation *self, struct comparison *test)
{
	const char *text = self->at + 1, *end = strchr(text, *self->at);
	const struct field *field = test->field;

	if (!end)
		return fail(self, "a string lacks its closing quote");
	self->at = end + 1;
	if (field && field->info.kind == VALUE_STRING && field->form != FORM_TEXT)
		return notation_read(self, test, text, (size_t)(end - text));
	if (field && field->form == FORM_POINTER && strstr(field->info.c_type, "char")) {
		if (field->is_argument && !test->in_user)
			return fail(
				self,
				"\"%s\" is an address; %s.ustring compares the string there, but misses one in a page that the program has not touched yet",
				test->name, test->name);
	} else if (field ? field_is_integer(field) : !holds_text(test)) {
		return fail(self, "\"%s\" holds a number, not a string", test->name);
	}
	if (!tests_equality(test) && test->sign != SIGN_GLOB)
		return fail(self, "strings are compared with ==, != or ~");
	return string_check(self, test, text, (size_t)(end - text));
}

/* The fields that every event has, and lines do not show. */
static struct field common_layout(const char *name)
{
	if (!strcmp(name, "common_flags") || !strcmp(name, "common_preempt_count"))
		return (struct field){ .width = 1 };
	if (!strcmp(name, "common_type"))
		return (struct field){ .width = 2 };
	return (struct field){ .width = 4, .is_signed = true };
}

/* The kernel would cut a number that is too large down to the field's size. */
static int range_check(const struct translation *self, const struct comparison *test, bool negative)
{
	const struct field field = test->field ? *test->field : common_layout(test->name);
	uint64_t all = integer_fit(UINT64_MAX, field.width, false), most;
	int64_t least;

	constant_range(&field, &least, &most);
	if (!test->field)
		least = 0;
	if (negative ? least && test->number >= (uint64_t)least
		     : test->number <= (test->sign == SIGN_BITS ? all : most))
		return 0;
	return fail(self, "\"%s\" holds numbers from %" PRId64 " to %" PRIu64, test->name, least, most);
}

/* The beginning of an --args that names the field `name`, which is ret or argN. */
static struct example {
	char text[160];
} example_of(const char *name)
{
	struct example example;
	int skipped = name[0] == 'a' ? name[3] - '0' : 0;

	snprintf(example.text, sizeof(example.text), "%.*s%s", 2 * skipped, "_,_,_,_,_,", name);
	return example;
}

static int number_read(struct translation *self, struct comparison *test)
{
	const struct field *field = test->field;
	bool minus = *self->at == '-';
	const char *digits = self->at + minus;
	size_t size = word_size(digits);
	char *end;

	if (holds_text(test) && size)
		return fail(self, "\"%s\" holds a string; put the value in quotes", test->name);
	if (!size)
		return fail_here(self, "a value");
	if (!isdigit((unsigned char)*digits))
		return fail(self, "\"%s\" can only be compared with a number, not with a name", test->name);
	errno = 0;
	test->number = strtoull(digits, &end, 0);
	if (errno || end != digits + size)
		return fail(self, "%.*s is no 64-bit number; one that begins with 0 is octal", (int)size,
			    digits);
	self->at = end;
	if (test->sign == SIGN_GLOB)
		return fail(self, "~ compares strings, and \"%s\" holds a number", test->name);
	if (minus)
		test->number = -test->number;
	if (field && field->width_is_unknown && (minus || (!tests_equality(test) && test->sign != SIGN_BITS)))
		return fail(
			self,
			"without debug information \"%s\" is a whole register, in which an int of -1 can be "
			"4294967295; state its width, as in --args '%s:s32' or --args '%s:s64'",
			test->name, example_of(test->name).text, example_of(test->name).text);
	if (!field && test->sign == SIGN_BITS && strcasestr(test->name, "cpu"))
		return fail(self, "to the kernel, %s & NUMBER never holds; compare with ==, or use -C",
			    test->name);
	if (!field)
		return range_check(self, test, minus && test->number);
	if (is_ipv4(field) && test->sign != SIGN_BITS)
		return fail(self, "\"%s\" takes an address in quotes, such as \"10.0.0.1\"", test->name);
	test->respelled = field->is_signed && test->number & SIGN_BIT;
	if (field_is_integer(field))
		return range_check(self, test, minus && test->number);
	/* To the kernel a short array is one number, and a long one equals nothing. */
	if (field->place != PLACE_FIXED || field->info.size > 8 || __builtin_popcount(field->info.size) != 1)
		return fail(self, "the kernel cannot compare \"%s\" with a number", test->name);
	return 0;
}

static void term_write(struct text *out, const char *name, enum sign sign, uint64_t number, bool holds)
{
	text_string(out, holds ? "" : "!");
	text_string(out, name);
	text_string(out, signs[sign]);
	text_string(out, "0x");
	text_number(out, number, 16, 1);
}

/* A signed number of 64 bits, by comparisons that take it as unsigned. */
static void wide_less_write(struct text *out, const struct comparison *test, bool or_equal)
{
	term_write(out, test->name, SIGN_BITS, SIGN_BIT, true);
	text_string(out, test->number & SIGN_BIT ? "&&" : "||");
	term_write(out, test->name, or_equal ? SIGN_AT_MOST : SIGN_LESS, test->number, true);
}

/* Writes < for a system call's argument that is narrower than its register. The bits above it hold
 * anything, and & is the only operator that can ignore them. So the comparison is spelled out bit by bit
 * from the top: the first bit that differs decides. */
static void narrow_less_write(struct text *out, const struct comparison *test, bool or_equal)
{
	uint64_t top = UINT64_C(1) << (8 * test->field->width - 1);
	uint64_t sign_bit = test->field->is_signed ? top : 0, number = test->number ^ sign_bit;
	size_t depth = 0;

	for (uint64_t bit = top; bit; bit >>= 1, depth++) {
		uint64_t mask = bit;

		while (mask != sign_bit && bit > 1 && !(number & (bit | bit >> 1)))
			mask |= bit >>= 1;
		term_write(out, test->name, SIGN_BITS, mask, mask == sign_bit);
		text_string(out, number & mask ? "||(" : "&&(");
	}
	term_write(out, test->name, SIGN_BITS, 0, !or_equal);
	while (depth--)
		text_string(out, ")");
}

static void narrow_equal_write(struct text *out, const struct comparison *test)
{
	term_write(out, test->name, SIGN_BITS, integer_fit(~test->number, test->field->width, false), false);
	for (uint64_t ones = integer_fit(test->number, test->field->width, false); ones; ones &= ones - 1) {
		text_string(out, "&&");
		term_write(out, test->name, SIGN_BITS, ones & -ones, true);
	}
}

static void argument_write(struct text *out, const struct comparison *test)
{
	enum sign sign = test->sign;
	bool narrow = test->field->width < 8, or_equal = sign == SIGN_AT_MOST || sign == SIGN_MORE;

	text_string(out, sign == SIGN_UNEQUAL || sign == SIGN_AT_LEAST || sign == SIGN_MORE ? "!(" : "(");
	if (sign == SIGN_BITS)
		term_write(out, test->name, sign, integer_fit(test->number, test->field->width, false), true);
	else if (!tests_equality(test))
		(narrow ? narrow_less_write : wide_less_write)(out, test, or_equal);
	else if (narrow)
		narrow_equal_write(out, test);
	else
		term_write(out, test->name, SIGN_EQUAL, test->number, true);
	text_string(out, ")");
}

/* Tests that the field at `offset` of a probe's record begins with the `size` bytes of `text`. */
static void word_equal_write(struct text *out, unsigned int offset, const char *text, size_t size)
{
	struct comparison word = { .field = &(struct field){ .width = (uint8_t)size } };

	snprintf(word.name, sizeof(word.name), FETCH_UNNAMED_FORMAT, offset);
	memcpy(&word.number, text, size);
	if (size == sizeof(word.number))
		term_write(out, word.name, SIGN_EQUAL, word.number, true);
	else
		narrow_equal_write(out, &word);
}

/* To the kernel, a string that a probe copies is a row of numbers. So it can compare only the first bytes,
 * and no pattern but a beginning. In the place of any other comparison it gets one that cannot lose a hit.
 * `text` is the constant as it was typed. */
static void copy_write(struct translation *self, const struct comparison *test, const char *text, size_t size)
{
	const struct field *field = test->field;
	const bool is_counted = field->cutting == CUTTING_COUNTED_COPY;
	const size_t room = 8UL * field->single_words;
	bool is_prefix = test->is_glob && size && text[size - 1] == '*', unequal = test->sign == SIGN_UNEQUAL;
	char bytes[STRING_MAX + 1] = "", helper[32];
	size_t plain;

	size -= is_prefix;
	memcpy(bytes, text, size);
	plain = test->is_glob ? strcspn(bytes, "*?[\\") : size;
	if (test->is_glob && *bytes == '!') {
		unequal = true;
		plain = 0;
	}
	snprintf(helper, sizeof(helper), FETCH_UNNAMED_FORMAT, field->info.offset + field->info.size);
	if (plain < size || size >= room) {
		self->inexact = true;
		if (unequal || self->negated) {
			/* No number has a bit in common with 0. */
			term_write(&self->out, helper, SIGN_BITS, 0, self->negated);
			return;
		}
		is_prefix = true;
		size = MIN(plain, room);
	}
	text_string(&self->out, unequal ? "!(" : "(");
	if (is_counted)
		term_write(&self->out, helper, is_prefix ? SIGN_AT_LEAST : SIGN_EQUAL, size, true);
	else
		term_write(&self->out, helper, SIGN_UNEQUAL, 0, true);
	size += !is_counted && !is_prefix; /* the NUL */
	for (unsigned int at = 0; at < size; at += 8) {
		text_string(&self->out, "&&");
		word_equal_write(&self->out, field->info.offset + at, bytes + at, MIN(size - at, 8));
	}
	text_string(&self->out, ")");
}

static int comparison_translate(struct translation *self)
{
	const char *start = self->at;
	struct comparison test = { 0 };

	if (head_read(self, &test) < 0)
		return -1;
	if (test.as_function) {
		self->at += strcspn(self->at, SPACE "&|)");
	} else if (take(self, "CPUS{")) {
		self->at += strcspn(self->at, "}");
		if (!take(self, "}"))
			return fail_here(self, "a }");
	} else if (*self->at == '"' || *self->at == '\'') {
		const char *text = self->at + 1;

		if (string_read(self, &test) < 0)
			return -1;
		if (test.field && test.field->cutting >= CUTTING_COPY) {
			copy_write(self, &test, text, (size_t)(self->at - 1 - text));
			return 0;
		}
	} else if (number_read(self, &test) < 0) {
		return -1;
	} else if (test.field && test.field->is_argument &&
		   (test.field->is_signed || test.field->width < 8)) {
		argument_write(&self->out, &test);
		return 0;
	}
	if (test.is_glob) {
		/* All up to the opening quote, the pattern, and the closing quote. */
		text_add(&self->out, start, strcspn(start, "\"'") + 1);
		text_string(&self->out, test.string);
		text_add(&self->out, self->at - 1, 1);
		return 0;
	}
	if (test.respelled) {
		bool negative = test.number & SIGN_BIT;

		text_string(&self->out, test.name);
		text_string(&self->out, signs[test.sign]);
		text_string(&self->out, negative ? "-" : "");
		text_number(&self->out, negative ? -test.number : test.number, 10, 1);
		return 0;
	}
	text_add(&self->out, start, (size_t)(self->at - start));
	text_string(&self->out, " "); /* only a space ends a function's name */
	return 0;
}

int kernel_filter_translate(const struct traced_event *event, const char *typed,
			    char filter[KERNEL_FILTER_MAX], struct error *error)
{
	struct translation self = { event, typed, typed, text_in(filter, KERNEL_FILTER_MAX - 1), error };
	bool negated[KERNEL_FILTER_MAX] = { false }; /* by depth, for what is in the parentheses */
	size_t depth = 0;

	do {
		self.negated = negated[depth];
		for (bool opened; (opened = copy(&self, "(")) || copy(&self, "!");) {
			if (!opened)
				self.negated = !self.negated;
			else if (++depth == KERNEL_FILTER_MAX)
				return fail(&self, "it has too many parentheses");
			else
				negated[depth] = self.negated;
		}
		if (comparison_translate(&self) < 0)
			return -1;
		for (; copy(&self, ")"); depth--)
			if (!depth)
				return fail(&self, "it has a ) too many");
	} while (copy(&self, "&&") || copy(&self, "||"));
	if (*self.at)
		return fail_here(&self, "&& or ||");
	if (depth)
		return fail(&self, "a ( is not closed");
	if (self.out.full)
		return fail(&self,
			    "spelled out for the kernel it takes more than %d bytes; use fewer comparisons",
			    KERNEL_FILTER_MAX - 1);
	*self.out.at = '\0';
	return self.inexact;
}

int kernel_filter_explain(const struct traced_event *event, const char *typed, int code, struct error *error)
{
	/* Other codes come from the kernel's filter parser, and only look like errno values. */
	return fail(&(struct translation){ .event = event, .typed = typed, .error = error }, "%s",
		    code == -ENOMEM ? strerror(ENOMEM) : "this kernel refuses it; " HINT);
}
