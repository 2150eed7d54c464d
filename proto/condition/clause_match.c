/* The rules of clause.h that every evaluator shares: which field a word means, and when text matches. */
#include "proto/condition/clause.h"

#include <fnmatch.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>

#define CALL_PREFIX "syscall:"
#define SHORT_TEXT_MAX 1024

/* No call has two of one list, but for `name` and `addr`, which mean other things in most calls. */
static const char *const path_fields[] = { "filename", "pathname",	"path",	    "oldname",
					   "dev_name", "from_pathname", "new_root", "special",
					   "library",  "specialfile",	"name",	    NULL };
static const char *const calls_with_path_name[] = { "acct", "name_to_handle_at", "umount", "umount2", NULL };
static const char *const address_fields[] = { "address",   "uservaddr", "umyaddr", "upeer_sockaddr",
					      "usockaddr", "addr",	NULL };

static bool is_listed(const char *const *words, const char *word)
{
	while (*words && strcmp(*words, word) != 0)
		words++;
	return *words;
}

const char *const *term_other_names(const struct term *term)
{
	if (term->kind != TERM_WORD)
		return NULL;
	return !strcmp(term->text, "path")	? path_fields
	       : !strcmp(term->text, "address") ? address_fields
						: NULL;
}

bool term_means_field(const struct term *term, const char *event, const char *field)
{
	const char *const *others = term_other_names(term);

	if (!strcmp(term->text, field))
		return true;
	if (!others || strncmp(event, CALL_PREFIX, strlen(CALL_PREFIX)) != 0 || !is_listed(others, field))
		return false;
	event += strlen(CALL_PREFIX);
	if (!strcmp(field, "name"))
		return is_listed(calls_with_path_name, event);
	return strcmp(field, "addr") != 0 || !strncmp(event, "send", 4) || !strncmp(event, "recv", 4);
}

bool flags_next(struct flags *flags, struct flags *flag)
{
	while (flags->at < flags->end && flags_separated_by(*flags->at))
		flags->at++;
	flag->at = flags->at;
	while (flags->at < flags->end && !flags_separated_by(*flags->at))
		flags->at++;
	flag->end = flags->at;
	return flag->at < flag->end;
}

static bool flags_contain(struct flags flags, struct flags wanted)
{
	for (struct flags flag; flags_next(&flags, &flag);)
		if (flag.end - flag.at == wanted.end - wanted.at &&
		    !memcmp(flag.at, wanted.at, (size_t)(flag.end - flag.at)))
			return true;
	return false;
}

/* Whether `flags` has a flag that `others` has too, or with a false `shared`, one that `others` lacks. */
static bool flags_have_one(struct flags flags, struct flags others, bool shared)
{
	for (struct flags flag; flags_next(&flags, &flag);)
		if (flags_contain(others, flag) == shared)
			return true;
	return false;
}

static bool pattern_matches(const char *pattern, const char *text, size_t size)
{
	const size_t plain = strcspn(pattern, "*?[\\");
	char buffer[SHORT_TEXT_MAX], *copy;
	locale_t bytes, before;
	bool matches;

	if (plain > size || memcmp(pattern, text, plain) != 0)
		return false;
	if (!pattern[plain] || !strcmp(pattern + plain, "*"))
		return pattern[plain] || size == plain;
	copy = size < sizeof(buffer) ? buffer : malloc(size + 1);
	if (!copy)
		return false;
	*(char *)mempcpy(copy, text, size) = '\0';
	/* The client has the user's locale, in which a ? is a character. To the kernel it is a byte. */
	bytes = newlocale(LC_ALL_MASK, "C", (locale_t)0);
	before = uselocale(bytes);
	matches = fnmatch(pattern, copy, 0) == 0;
	uselocale(before);
	if (bytes)
		freelocale(bytes);
	if (copy != buffer)
		free(copy);
	return matches;
}

bool clause_holds_for_text(const struct clause *clause, const char *text, size_t size)
{
	const struct term *constant = &clause->right;
	const struct flags shown = { text, text + size },
			   wanted = { constant->text, constant->text + constant->size };
	bool equal;

	if (clause->relation == RELATION_GLOB)
		return pattern_matches(constant->text, text, size) != clause->negated;
	if (clause->relation == RELATION_BITS)
		return flags_have_one(wanted, shown, true);
	equal = size == constant->size && !memcmp(text, constant->text, size);
	if (!equal && constant->is_bare && memchr(constant->text, '|', constant->size))
		equal = !flags_have_one(wanted, shown, false) && !flags_have_one(shown, wanted, false);
	return equal == (clause->relation == RELATION_EQUAL);
}
