#include "catalog/kernel_filter.h"

#include "decode/tracepoint/constant.h"
#include "decode/tracepoint/plan.h"
#include "privsep/fetch.h"
#include "proto/util/suggest.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#define HINT "write comparisons such as fd == 1 or comm ~ \"ba*\", joined by && and ||"
#define STRING_MAX 255 /* MAX_FILTER_STR_VAL, without the NUL */
#define SIGN_BIT (UINT64_C(1) << 63)

/* What became of one comparison. */
enum outcome {
	OUTCOME_REFUSED = -1,
	OUTCOME_WRITTEN,
	OUTCOME_LEFT, /* to the daemon or the client */
};

struct translation {
	const struct traced_event *event;
	const char *typed;
	struct text out;
	struct error *error;
	bool is_prefilter;
	bool negated; /* the comparison at hand is under an odd number of ! */
	bool inexact;
	unsigned int written; /* comparisons */
};

struct comparison {
	const struct clause *clause;
	const char *name;	   /* as the kernel knows the field */
	const struct field *field; /* NULL for one that every event has */
	enum relation relation;
	uint64_t number;
};

static __attribute__((format(printf, 2, 3))) int fail(const struct translation *self, const char *format, ...)
{
	char fault[1024];

	FORMAT_INTO(fault, format);
	return error_set(self->error, ERROR_PARAMS, "bad filter \"%.300s\" for \"%s\": %s", self->typed,
			 self->event->name, fault);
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
	suggestion_offer(&suggestion, "comm");
	if (suggestion.best[0])
		return fail(self, "it has no field \"%s\"; did you mean \"%s\"?", name, suggestion.best);
	return fail(self, "it has no field \"%s\"; it has common_pid, comm%.*s", name, (int)text_size(&known),
		    buffer);
}

static bool is_common(const char *name)
{
	return !strncmp(name, "common_", strlen("common_")) || !strcasecmp(name, "cpu") ||
	       !strcasecmp(name, "comm");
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
	return test->relation == RELATION_EQUAL || test->relation == RELATION_UNEQUAL;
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
static int range_check(const struct translation *self, const struct comparison *test, __int128_t number)
{
	const struct field field = test->field ? *test->field : common_layout(test->name);
	uint64_t all = integer_fit(UINT64_MAX, field.width, false), most;
	int64_t least;

	constant_range(&field, &least, &most);
	if (!test->field)
		least = 0;
	if (number >= least && number <= (test->relation == RELATION_BITS ? all : most))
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

static int number_check(const struct translation *self, const struct comparison *test, __int128_t number)
{
	const struct field *field = test->field;

	if (holds_text(test))
		return fail(self, "\"%s\" holds a string; put the value in quotes", test->name);
	if (field && field->width_is_unknown &&
	    (number < 0 || (!tests_equality(test) && test->relation != RELATION_BITS)))
		return fail(
			self,
			"without debug information \"%s\" is a whole register, in which an int of -1 can be "
			"4294967295; state its width, as in --args '%s:s32' or --args '%s:s64'",
			test->name, example_of(test->name).text, example_of(test->name).text);
	if (is_ipv4(field) && test->relation != RELATION_BITS)
		return fail(self, "\"%s\" takes an address, such as 10.0.0.1", test->name);
	if (!field || field_is_integer(field))
		return range_check(self, test, number);
	/* To the kernel a short array is one number, and a long one equals nothing. */
	if (field->place != PLACE_FIXED || field->info.size > 8 || __builtin_popcount(field->info.size) != 1)
		return fail(self, "the kernel cannot compare \"%s\" with a number", test->name);
	return 0;
}

/* Every event has `common_type`, and no number has a bit in common with 0. */
static void verdict_write(struct text *out, bool holds)
{
	text_string(out, holds ? "!common_type&0" : "common_type&0");
}

static void term_write(struct text *out, const char *name, enum relation sign, uint64_t number, bool holds)
{
	text_string(out, holds ? "" : "!");
	text_string(out, name);
	text_string(out, relation_sign(sign));
	text_string(out, "0x");
	text_number(out, number, 16, 1);
}

/* A signed number of 64 bits, by comparisons that take it as unsigned. */
static void wide_less_write(struct text *out, const struct comparison *test, bool or_equal)
{
	term_write(out, test->name, RELATION_BITS, SIGN_BIT, true);
	text_string(out, test->number & SIGN_BIT ? "&&" : "||");
	term_write(out, test->name, or_equal ? RELATION_AT_MOST : RELATION_LESS, test->number, true);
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
		term_write(out, test->name, RELATION_BITS, mask, mask == sign_bit);
		text_string(out, number & mask ? "||(" : "&&(");
	}
	term_write(out, test->name, RELATION_BITS, 0, !or_equal);
	while (depth--)
		text_string(out, ")");
}

/* Tests that the bits under `mask` equal `value`. */
static void bits_equal_write(struct text *out, const char *name, uint64_t mask, uint64_t value)
{
	term_write(out, name, RELATION_BITS, mask & ~value, false);
	for (uint64_t ones = mask & value; ones; ones &= ones - 1) {
		text_string(out, "&&");
		term_write(out, name, RELATION_BITS, ones & -ones, true);
	}
}

static void argument_write(struct text *out, const struct comparison *test)
{
	enum relation sign = test->relation;
	bool narrow = test->field->width < 8, or_equal = sign == RELATION_AT_MOST || sign == RELATION_GREATER;

	text_string(out, sign == RELATION_UNEQUAL || sign == RELATION_AT_LEAST || sign == RELATION_GREATER
				 ? "!("
				 : "(");
	if (sign == RELATION_BITS)
		term_write(out, test->name, sign, integer_fit(test->number, test->field->width, false), true);
	else if (!tests_equality(test))
		(narrow ? narrow_less_write : wide_less_write)(out, test, or_equal);
	else if (narrow)
		bits_equal_write(out, test->name, integer_fit(UINT64_MAX, test->field->width, false),
				 test->number);
	else
		term_write(out, test->name, RELATION_EQUAL, test->number, true);
	text_string(out, ")");
}

static void number_write(struct text *out, const struct comparison *test)
{
	const struct field *field = test->field;
	const bool negative = field && field->is_signed && test->number & SIGN_BIT;

	if (field && field->is_argument && (field->is_signed || field->width < 8)) {
		argument_write(out, test);
		return;
	}
	text_string(out, test->name);
	text_string(out, relation_sign(test->relation));
	text_string(out, negative ? "-" : "");
	text_number(out, negative ? -test->number : test->number, 10, 1);
}

static enum outcome number_translate(struct translation *self, struct comparison *test)
{
	const struct field *field = test->field;
	const __int128_t number = test->clause->right.number; /* 0 for a value alone */

	/* To the kernel, cpu & NUMBER never holds. Only a filter may take an array or a device for a number.
	 */
	if ((!field && test->relation == RELATION_BITS && strcasestr(test->name, "cpu")) ||
	    ((self->is_prefilter || test->relation == RELATION_TRUTH) &&
	     (field ? !field_is_number(field) : holds_text(test))))
		return OUTCOME_LEFT;
	if (test->relation == RELATION_TRUTH)
		test->relation = RELATION_UNEQUAL;
	if (number_check(self, test, number) < 0)
		return OUTCOME_REFUSED;
	test->number = (uint64_t)number;
	number_write(&self->out, test);
	return OUTCOME_WRITTEN;
}

static enum outcome name_translate(struct translation *self, struct comparison *test)
{
	const struct field *field = test->field;
	struct constant_fault fault;
	struct name_test bits;

	if (!field || (!field->info.named && !self->is_prefilter))
		return fail(self, "\"%s\" holds a number, and its values have no names", test->name);
	if (!self->is_prefilter && test->relation != RELATION_GLOB &&
	    !constant_name_fits(self->event->plan, field, test->clause->right.text, &fault))
		return fail(self, "\"%s\" %s", test->name, fault.text);
	if (!constant_name_test(self->event->plan, field, test->clause, self->negated, &bits))
		return OUTCOME_LEFT;
	if (bits.never_passes) {
		verdict_write(&self->out, bits.is_inverted);
	} else if (bits.mask == integer_fit(UINT64_MAX, field->width, false)) {
		test->relation = bits.is_inverted ? RELATION_UNEQUAL : RELATION_EQUAL;
		test->number = integer_fit(bits.value, field->width, field->is_signed);
		number_write(&self->out, test);
	} else if (bits.mask & SIGN_BIT && field->is_signed) {
		return OUTCOME_LEFT;
	} else {
		text_string(&self->out, bits.is_inverted ? "!(" : "(");
		bits_equal_write(&self->out, test->name, bits.mask, bits.value);
		text_string(&self->out, ")");
	}
	self->inexact |= !bits.is_exact;
	return OUTCOME_WRITTEN;
}

/* To the kernel, what lines show as "10.0.0.1" or "8:1" is a number. `text` is known to be well formed. */
static enum outcome notation_translate(struct translation *self, struct comparison *test, const char *text)
{
	const struct field *field = test->field;
	uint32_t address;
	char *colon;

	if (!tests_equality(test) || field->place != PLACE_FIXED)
		return OUTCOME_LEFT;
	if (field->form == FORM_DEVICE) {
		test->number = strtoull(text, &colon, 10) << DEVICE_MINOR_BITS;
		test->number |= strtoull(colon + 1, NULL, 10);
	} else if (is_ipv4(field) && field->info.size == sizeof(address) &&
		   inet_pton(AF_INET, text, &address) == 1) {
		test->number = field->form == FORM_IPV4 ? address : __builtin_bswap32(address);
	} else {
		return OUTCOME_LEFT;
	}
	if (field->is_signed)
		test->number = integer_fit(test->number, field->info.size, true);
	number_write(&self->out, test);
	return OUTCOME_WRITTEN;
}

/* Tests that the field at `offset` of a probe's record begins with the `size` bytes of `text`. */
static void word_equal_write(struct text *out, unsigned int offset, const char *text, size_t size)
{
	uint64_t word = 0;
	char name[32];

	snprintf(name, sizeof(name), FETCH_UNNAMED_FORMAT, offset);
	memcpy(&word, text, size);
	if (size == sizeof(word))
		term_write(out, name, RELATION_EQUAL, word, true);
	else
		bits_equal_write(out, name, integer_fit(UINT64_MAX, (unsigned int)size, false), word);
}

/* To the kernel, a string that a probe copies is a row of numbers. So it can compare only the first bytes,
 * and no pattern but a beginning. */
static enum outcome copy_translate(struct translation *self, const struct comparison *test)
{
	const struct field *field = test->field;
	const char *text = test->clause->right.text;
	const bool is_counted = field->cutting == CUTTING_COUNTED_COPY,
		   is_glob = test->relation == RELATION_GLOB;
	const bool unequal = test->relation == RELATION_UNEQUAL;
	const size_t room = 8UL * field->single_words;
	size_t size = strlen(text), plain = is_glob ? strcspn(text, "*?[\\") : size;
	bool is_prefix = is_glob && size && text[size - 1] == '*';
	char helper[32];

	size -= is_prefix;
	if (test->clause->negated || !room)
		return OUTCOME_LEFT;
	if (plain < size || size >= room) {
		if (unequal || self->negated)
			return OUTCOME_LEFT;
		self->inexact = is_prefix = true;
		size = MIN(plain, room);
	}
	snprintf(helper, sizeof(helper), FETCH_UNNAMED_FORMAT, field->info.offset + field->info.size);
	text_string(&self->out, unequal ? "!(" : "(");
	if (is_counted)
		term_write(&self->out, helper, is_prefix ? RELATION_AT_LEAST : RELATION_EQUAL, size, true);
	else
		term_write(&self->out, helper, RELATION_UNEQUAL, 0, true);
	size += !is_counted && !is_prefix; /* the NUL */
	for (unsigned int at = 0; at < size; at += 8) {
		text_string(&self->out, "&&");
		word_equal_write(&self->out, field->info.offset + at, text + at, MIN(size - at, 8));
	}
	text_string(&self->out, ")");
	return OUTCOME_WRITTEN;
}

static enum outcome string_translate(struct translation *self, const struct comparison *test)
{
	const struct clause *clause = test->clause;
	const struct field *field = test->field ? test->field : &constant_comm;
	const bool is_glob = test->relation == RELATION_GLOB;
	const char *text = clause->right.text, *quote = strchr(text, '"') ? "'" : "\"";
	char string[STRING_MAX + 2]; /* with room for `glob_respell` */

	snprintf(string, STRING_MAX + 1, "%s", text);
	if (is_glob)
		glob_respell(string, field->form == FORM_TEXT && field->place == PLACE_FIXED);
	if (clause->right.size > STRING_MAX || strlen(string) + clause->negated > STRING_MAX)
		return field->form == FORM_TEXT
			       ? OUTCOME_LEFT
			       : fail(self,
				      "the kernel compares at most %d bytes; match the beginning with ~ and a *",
				      STRING_MAX);
	/* The kernel reads a ! before a pattern as a negation, and knows neither [^a] nor [[:alpha:]]. */
	if (is_glob && field->form == FORM_TEXT && (*text == '!' || strstr(text, "[^") || strstr(text, "[:")))
		return OUTCOME_LEFT;
	text_string(&self->out, test->name);
	text_string(&self->out, clause->left.in_user ? ".ustring" : "");
	text_string(&self->out, relation_sign(test->relation));
	text_string(&self->out, quote);
	text_string(&self->out, clause->negated ? "!" : "");
	text_string(&self->out, string);
	text_string(&self->out, quote);
	return OUTCOME_WRITTEN;
}

static enum outcome text_translate(struct translation *self, struct comparison *test)
{
	const struct term *constant = &test->clause->right;
	const struct field *field = test->field, *layout = field ? field : &constant_comm;
	const bool is_glob = test->relation == RELATION_GLOB;
	const bool is_flags =
		test->relation == RELATION_BITS || (constant->is_bare && strchr(constant->text, '|'));
	struct constant_fault fault;

	if (field && field->form == FORM_POINTER && strstr(field->info.c_type, "char") &&
	    !self->is_prefilter && !is_flags) {
		if (field->is_argument && !test->clause->left.in_user)
			return fail(
				self,
				"\"%s\" is an address; %s.ustring compares the string there, but misses one in a page that the program has not touched yet",
				test->name, test->name);
		return string_translate(self, test);
	}
	if (field ? field_is_number(field) : !holds_text(test))
		return name_translate(self, test);
	if (layout->info.kind == VALUE_ARRAY || layout->info.named || is_flags)
		return OUTCOME_LEFT;
	if (!constant_text_fits(layout, constant->text, is_glob, &fault))
		return fail(self, "\"%s\" %s", test->name, fault.text);
	if (field && field->form != FORM_TEXT)
		return notation_translate(self, test, constant->text);
	/* A line may lack a string that the kernel compares, and then the negated comparison holds. */
	if (!holds_text(test) || (self->is_prefilter && self->negated))
		return OUTCOME_LEFT;
	return field && field->cutting >= CUTTING_COPY ? copy_translate(self, test)
						       : string_translate(self, test);
}

/* For what only the kernel understands. */
static enum outcome verbatim_translate(struct translation *self, const struct comparison *test)
{
	text_string(&self->out, test->name);
	text_string(&self->out, test->clause->left.as_function ? ".function" : "");
	text_string(&self->out, relation_sign(test->relation));
	text_string(&self->out, test->clause->right.text);
	text_string(&self->out, " "); /* only a space ends a function's name */
	return OUTCOME_WRITTEN;
}

/* Not inlined, or each level of a deep condition would have its buffers on the stack. */
static __attribute__((noinline)) enum outcome comparison_translate(struct translation *self,
								   const struct clause *clause)
{
	const struct term *left = &clause->left, *right = &clause->right;
	struct comparison test = { clause, left->text, .relation = clause->relation };
	int field;

	if (term_is_constant(left) || left->kind == TERM_LABEL || left->kind == TERM_KEY || left->side ||
	    left->has_element || (right->kind != TERM_NONE && !term_is_constant(right)) ||
	    (left->kind == TERM_SYMBOL && right->kind != TERM_TEXT))
		return OUTCOME_LEFT;
	field = left->kind == TERM_OWN ? -1 : plan_field_find(self->event->plan, left->text);
	if (field >= 0) {
		test.field = plan_field(self->event->plan, (size_t)field);
		/* Lines leave such a field out where it holds a kernel address. */
		if (test.field->guarded && self->is_prefilter)
			return OUTCOME_LEFT;
	} else if (term_is_own_key(left) && !strcmp(left->text, "event") && right->kind == TERM_TEXT) {
		verdict_write(&self->out,
			      clause_holds_for_text(clause, self->event->name, strlen(self->event->name)));
		return OUTCOME_WRITTEN;
	} else if (term_is_own_key(left) && !is_common(left->text)) {
		return OUTCOME_LEFT;
	} else if (left->kind == TERM_OWN) {
		/* In capitals these are the task's, also if the event has such a field. */
		test.name = !strcmp(left->text, "comm") ? "COMM" : "CPU";
	} else if (self->is_prefilter || left->is_optional) {
		/* In a line without fields, the word is a key. */
		if (!plan_field_count(self->event->plan))
			return OUTCOME_LEFT;
		verdict_write(&self->out, false);
		return OUTCOME_WRITTEN;
	} else if (!is_common(left->text)) {
		return fail_unknown(self, left->text);
	}
	if (right->kind == TERM_KERNEL)
		return verbatim_translate(self, &test);
	return right->kind == TERM_TEXT ? text_translate(self, &test) : number_translate(self, &test);
}

// NOLINTBEGIN(misc-no-recursion): the parser bounds the depth.
static int clause_translate(struct translation *self, const struct clause *clause);

static int part_translate(struct translation *self, const struct clause *clause, bool in_parentheses)
{
	text_string(&self->out, in_parentheses ? "(" : "");
	if (clause_translate(self, clause) < 0)
		return -1;
	text_string(&self->out, in_parentheses ? ")" : "");
	return 0;
}

static int clause_translate(struct translation *self, const struct clause *clause)
{
	const bool is_and = clause->relation == RELATION_AND;
	enum outcome outcome;
	int result;

	if (clause->relation == RELATION_NOT) {
		text_string(&self->out, "!");
		self->negated = !self->negated;
		result = part_translate(self, clause->first, true);
		self->negated = !self->negated;
		return result;
	}
	if (clause->first) {
		if (part_translate(self, clause->first, is_and && clause->first->relation == RELATION_OR) < 0)
			return -1;
		text_string(&self->out, relation_sign(clause->relation));
		return part_translate(self, clause->second,
				      is_and && clause->second->relation == RELATION_OR);
	}
	outcome = comparison_translate(self, clause);
	if (outcome == OUTCOME_REFUSED && !self->is_prefilter)
		return -1;
	self->written += outcome == OUTCOME_WRITTEN;
	self->inexact |= outcome != OUTCOME_WRITTEN;
	/* In the place of a comparison that it cannot make, the kernel gets the verdict that loses no sample.
	 */
	if (outcome != OUTCOME_WRITTEN)
		verdict_write(&self->out, !self->negated);
	return 0;
}
// NOLINTEND(misc-no-recursion)

static int typed_translate(struct translation *self, bool in_parentheses)
{
	struct clause *clause;
	struct error fault;
	int result;

	if (clause_parse(self->typed, self->is_prefilter ? CLAUSE_WHERE : CLAUSE_FILTER, &clause, &fault) < 0)
		return fail(self, "%s", fault.message);
	result = part_translate(self, clause, in_parentheses);
	clause_free(clause);
	return result;
}

int kernel_filter_translate(const struct traced_event *event, const char *typed,
			    char filter[KERNEL_FILTER_MAX], struct error *error)
{
	struct translation self = { event, typed, text_in(filter, KERNEL_FILTER_MAX - 1), error };

	if (typed_translate(&self, false) < 0)
		return -1;
	if (self.out.full)
		return fail(&self,
			    "spelled out for the kernel it takes more than %d bytes; use fewer comparisons",
			    KERNEL_FILTER_MAX - 1);
	*self.out.at = '\0';
	return self.inexact;
}

bool kernel_filter_narrow(const struct traced_event *event, const char *prefilter, const char *filter,
			  char narrowed[KERNEL_FILTER_MAX])
{
	struct error ignored;
	struct translation self = { event, prefilter, text_in(narrowed, KERNEL_FILTER_MAX - 1), &ignored,
				    true };

	if (filter) {
		text_string(&self.out, "(");
		text_string(&self.out, filter);
		text_string(&self.out, ")&&");
	}
	if (typed_translate(&self, true) < 0 || self.out.full || !self.written)
		return false;
	*self.out.at = '\0';
	return true;
}

int kernel_filter_explain(const struct traced_event *event, const char *typed, int code, struct error *error)
{
	/* Other codes come from the kernel's filter parser, and only look like errno values. */
	return fail(&(struct translation){ .event = event, .typed = typed, .error = error }, "%s",
		    code == -ENOMEM ? strerror(ENOMEM) : "this kernel refuses it; " HINT);
}
