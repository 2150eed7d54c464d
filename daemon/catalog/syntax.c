/* The grammar that all kinds of events share: lists, terms and modifiers. */
#include "catalog/catalog_internal.h"
#include "proto/util/array.h"
#include "proto/util/suggest.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define PRECISE_MAX 3

/* The length of the word "operator" at `at` with its symbol, if that looks like a bracket or a comma. */
static size_t operator_length(const char *at)
{
	static const char *const symbols[] = { "<=>", "<<", ">>", "<", ">", "," };
	size_t word = strlen("operator");

	if (strncmp(at, "operator", word) != 0 || at[-1] != ':')
		return 0;
	for (size_t i = 0; i < ARRAY_LENGTH(symbols); i++)
		if (!strncmp(at + word, symbols[i], strlen(symbols[i])))
			return word + strlen(symbols[i]);
	return 0;
}

/* Walks over the PATH:FUNCTION of a user probe, and returns its end. `*colon` is the one between the two, or
 * NULL. A function's name can hold commas, colons and braces, but only between brackets, as in
 * shop::two<int, long>, label[abi:cxx11] or main::{{closure}}. Between round, square or curly ones, "<" and
 * ">" may be operators or arrows, and are not counted. */
static const char *probe_scan(const char *text, const char **colon)
{
	const char *at = strchr(text, ':');
	size_t brackets = 0, angles = 0;

	for (*colon = NULL; at && *at; at += MAX(operator_length(at), 1)) {
		if (strchr("([{", *at))
			brackets++;
		else if (brackets)
			brackets -= strchr(")]}", *at) != NULL;
		else if (*at == '<')
			angles++;
		else if (angles)
			angles -= *at == '>' && at[-1] != '-';
		else if (*at == ',' || *at == '}')
			break;
		/* Go's compiler makes functions such as type:.eq.main.Order. */
		else if (*at == ':' && at[1] != ':' && at[-1] != ':' &&
			 !(*colon && (!strncmp(*colon, ":type:", 6) || !strncmp(*colon, ":go:", 4))))
			*colon = at;
	}
	return at ? at : text + strcspn(text, ",}");
}

const char *syntax_probe_colon(const char *text)
{
	const char *colon;

	probe_scan(text, &colon);
	return colon;
}

/* A comma belongs to the event between a PMU's slashes, and in a probe's path or function. */
size_t syntax_event_length(const char *text)
{
	const char *name = text + (text[0] == '!'), *at = text;

	if (kind_by_prefix(name)) {
		at = strchr(name, ':') + 1;
		if (name[0] == 'u')
			return (size_t)(probe_scan(at, &(const char *){ NULL }) - text);
	} else if (text[0] != '!') {
		at += strcspn(at, "/,}");
		if (*at == '/')
			at = strchrnul(at + 1, '/');
	}
	return (size_t)(at - text) + strcspn(at, ",}");
}

static void word_copy(char *word, const char *start, const char *end)
{
	snprintf(word, EVENT_NAME_MAX, "%.*s", (int)(end - start), start);
}

int syntax_split(const char *text, struct event_words *words, struct error *error)
{
	const char *slash = strchr(text, '/'), *end = text + strlen(text), *closing;

	*words = (struct event_words){ .has_terms = slash };
	word_copy(words->head, text, slash ? slash : end);
	if (!slash)
		return 0;
	closing = strchr(slash + 1, '/');
	if (!closing)
		return error_set(error, ERROR_PARAMS,
				 "the terms of \"%s\" lack their closing slash; write NAME/TERM=VALUE,.../",
				 text);
	word_copy(words->terms, slash + 1, closing);
	word_copy(words->modifiers, closing + 1 + (closing[1] == ':'), end);
	return 0;
}

static bool number_read(const char *text, int base, uint64_t *value)
{
	uint64_t number;
	char *end;

	if (!isdigit((unsigned char)text[0]))
		return false;
	errno = 0;
	number = strtoull(text, &end, base);
	if (errno || *end)
		return false;
	*value = number;
	return true;
}

/* Decimal or 0x hexadecimal. As in perf, a leading zero does not make it octal. */
bool syntax_number(const char *text, uint64_t *value)
{
	return number_read(text, strncasecmp(text, "0x", 2) ? 10 : 16, value);
}

bool catalog_parse_address(const char *text, uint64_t *value)
{
	return number_read(text, text[0] == '0' ? 16 : 10, value);
}

static char *word_trim(char *word)
{
	size_t size = strlen(word);

	while (size && isspace((unsigned char)word[size - 1]))
		word[--size] = '\0';
	return word + strspn(word, " \t");
}

bool syntax_next_term(char **list, char **name, char **value)
{
	while (*list) {
		char *rest = strsep(list, ",");

		*name = word_trim(strsep(&rest, "="));
		*value = rest ? word_trim(rest) : NULL;
		if (**name || rest)
			return true;
	}
	return false;
}

static unsigned int letter_count(const char *text, char letter)
{
	unsigned int count = 0;

	for (; *text; text++)
		count += *text == letter;
	return count;
}

bool syntax_are_modifiers(const char *text)
{
	return !text[strspn(text, "ukhIGHpPSDe")];
}

/* A group's modifiers come after a member's own, and add to them. */
int syntax_apply_modifiers(struct event_def *def, const char *modifiers, struct error *error)
{
	struct perf_event_attr *attr = &def->attr;
	unsigned int precise = attr->precise_ip + letter_count(modifiers, 'p');

	if (!syntax_are_modifiers(modifiers))
		return error_set(
			error, ERROR_PARAMS,
			"\"%s\" in \"%s\" is no list of modifiers; they are u, k, h, I, G, H, p, P, S, D and e",
			modifiers, def->name);
	if (precise > PRECISE_MAX)
		return error_set(error, ERROR_PARAMS, "\"%s\" asks for too much precision; the most is :ppp",
				 def->name);
	if (strpbrk(modifiers, "ukh")) {
		if (!def->chose_mode)
			attr->exclude_user = attr->exclude_kernel = attr->exclude_hv = 1;
		def->chose_mode = true;
		attr->exclude_user &= !strchr(modifiers, 'u');
		attr->exclude_kernel &= !strchr(modifiers, 'k');
		attr->exclude_hv &= !strchr(modifiers, 'h');
	}
	if (strpbrk(modifiers, "GH")) {
		def->chose_guest = true;
		attr->exclude_guest = !strchr(modifiers, 'G');
		attr->exclude_host = !strchr(modifiers, 'H');
	}
	if (strchr(modifiers, 'P') && attr->type != PERF_TYPE_SOFTWARE && !def->tracepoint[0])
		precise = MAX(precise, MIN(pmu_max_precise(), PRECISE_MAX));
	attr->precise_ip = precise;
	attr->exclude_idle |= !!strchr(modifiers, 'I');
	attr->pinned |= !!strchr(modifiers, 'D');
	attr->exclusive |= !!strchr(modifiers, 'e');
	if (strchr(modifiers, 'S'))
		attr->sample_type |= PERF_SAMPLE_READ;
	return 0;
}

enum term {
	TERM_NAME,
	TERM_PERIOD,
	TERM_FREQ,
	TERM_CONFIG,
	TERM_CONFIG1,
	TERM_CONFIG2,
	TERM_MAX_STACK,
	TERM_COUNT,
};

static const struct {
	const char *name;
	uint64_t least, most;
} terms[TERM_COUNT] = {
	[TERM_NAME] = { "name" },
	[TERM_PERIOD] = { "period", 1, INT64_MAX },
	[TERM_FREQ] = { "freq", 1, INT32_MAX },
	[TERM_CONFIG] = { "config", 0, UINT64_MAX },
	[TERM_CONFIG1] = { "config1", 0, UINT64_MAX },
	[TERM_CONFIG2] = { "config2", 0, UINT64_MAX },
	[TERM_MAX_STACK] = { "max-stack", 1, UINT16_MAX },
};

void syntax_suggest_terms(struct suggestion *suggestion)
{
	for (enum term term = 0; term < TERM_COUNT; term++)
		suggestion_offer(suggestion, terms[term].name);
}

static int term_rename(struct event_def *def, const char *value, struct error *error)
{
	size_t size = value ? strlen(value) : 0;

	if (size >= 2 && value[0] == '\'' && value[size - 1] == '\'') {
		value++;
		size -= 2;
	}
	if (!size)
		return error_set(error, ERROR_PARAMS, "the term \"name\" of \"%s\" needs a value", def->name);
	word_copy(def->name, value, value + size);
	def->renamed = true;
	return 0;
}

int syntax_apply_term(struct event_def *def, const char *name, const char *value, struct error *error)
{
	struct perf_event_attr *attr = &def->attr;
	uint64_t number = 1;
	enum term term = 0;

	/* aux-output moves samples into the trace, where nothing decodes them. aux-sample-size needs an
	 * AUX area that overwrites, and makes the kernel warn about any other. */
	if (!strcmp(name, "aux-output") || !strcmp(name, "aux-sample-size"))
		return error_set(error, ERROR_UNSUPPORTED,
				 "the term \"%s\" of \"%s\" is not supported in live sessions; leave it out",
				 name, def->name);
	while (term < TERM_COUNT && strcmp(terms[term].name, name) != 0)
		term++;
	/* The config of a tracepoint is its id, and another id would be decoded by the wrong format. */
	if (term == TERM_COUNT || (term == TERM_CONFIG && def->kind == EVENT_TRACEPOINT))
		return NOT_FOUND;
	if (term == TERM_NAME)
		return term_rename(def, value, error);
	if ((value && !syntax_number(value, &number)) || number < terms[term].least ||
	    number > terms[term].most)
		return error_set(error, ERROR_PARAMS,
				 "the term \"%s\" of \"%s\" takes a number from %llu to %llu", name,
				 def->name, (unsigned long long)terms[term].least,
				 (unsigned long long)terms[term].most);
	switch (term) {
	case TERM_PERIOD:
	case TERM_FREQ:
		attr->freq = term == TERM_FREQ;
		attr->sample_period = number;
		break;
	case TERM_CONFIG:
		attr->config = number;
		break;
	case TERM_CONFIG1:
		attr->config1 = number;
		break;
	case TERM_CONFIG2:
		attr->config2 = number;
		break;
	default:
		attr->sample_max_stack = (uint16_t)number;
	}
	return 0;
}
