#include "proto/condition/clause.h"

#include "proto/condition/code_names.h"
#include "proto/util/array.h"
#include "proto/util/quantity.h"
#include "proto/util/suggest.h"

#include <ctype.h>
#include <sys/param.h>

#define SPACE " \t\r\n\v\f"
#define WORD_ENDS SPACE "()&|=!<>~'\""
#define NAME_BYTES "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"
#define WORD_MAX 128
#define QUOTED_MAX 400 /* of a comparison in a message */

#define fail(parser, ...) error_set((parser)->error, ERROR_PARAMS, __VA_ARGS__)

/* Longer signs come first, so that "<=" is not read as "<". */
static const char *const signs[] = {
	[RELATION_OR] = "||",	   [RELATION_AND] = "&&",      [RELATION_NOT] = "!",
	[RELATION_TRUTH] = "",	   [RELATION_EQUAL] = "==",    [RELATION_UNEQUAL] = "!=",
	[RELATION_AT_MOST] = "<=", [RELATION_AT_LEAST] = ">=", [RELATION_LESS] = "<",
	[RELATION_GREATER] = ">",  [RELATION_BITS] = "&",      [RELATION_GLOB] = "~",
};

struct parser {
	const char *at;
	struct error *error;
	bool is_filter;
	unsigned int parts;
};

const char *relation_sign(enum relation relation)
{
	return signs[relation];
}

static bool parser_sees(struct parser *parser, const char *sign)
{
	parser->at += strspn(parser->at, SPACE);
	return !strncmp(parser->at, sign, strlen(sign));
}

static bool prefix_skip(const char **text, const char *prefix)
{
	if (strncmp(*text, prefix, strlen(prefix)) != 0)
		return false;
	*text += strlen(prefix);
	return true;
}

static bool parser_takes(struct parser *parser, const char *sign)
{
	return parser_sees(parser, sign) && prefix_skip(&parser->at, sign);
}

static int term_keep(struct parser *parser, struct term *term, enum term_kind kind, const char *text,
		     size_t size)
{
	term->kind = kind;
	term->size = size;
	term->text = strndup(text, size);
	return term->text ? 0 : error_no_memory(parser->error);
}

static int number_read(struct parser *parser, const char *word, struct term *term)
{
	const char *digits = word + (word[0] == '-');
	uint64_t value;
	bool valid;
	char *end;

	errno = 0;
	value = strtoull(digits, &end, 0);
	valid = !errno && !*end;
	/* As in a session's other keys, 1M is a size and 1m a minute. */
	if (*end && isalpha((unsigned char)word[strlen(word) - 1])) {
		bool is_size = isupper((unsigned char)digits[strspn(digits, "0123456789.")]) &&
			       size_parse(digits, &value) == 0;

		term->is_time = !is_size && duration_parse(digits, &value) == 0;
		valid = is_size || term->is_time;
	}
	if (!valid || !isdigit((unsigned char)digits[0]))
		return fail(parser,
			    "\"%s\" is neither a 64-bit integer nor a time or a size, such as 10ms or 4K%s",
			    word,
			    *digits == '0' && isdigit((unsigned char)*end)
				    ? "; a number that begins with 0 is octal"
				    : "");
	term->kind = TERM_NUMBER;
	term->number = digits == word ? (__int128_t)value : -(__int128_t)value;
	return 0;
}

bool term_is_own_key(const struct term *term)
{
	static const char *const keys[] = { "pid",  "tid",    "cpu",	   "period", "comm",
					    "unit", "cgroup", "container", "event" };

	for (size_t i = 0; i < ARRAY_LENGTH(keys) && (term->kind == TERM_WORD || term->kind == TERM_OWN); i++)
		if (!strcmp(term->text, keys[i]))
			return !term->has_element;
	return false;
}

/* Reads [start.|end.][fields.|names.|labels.|line.]NAME[[INDEX]][?] */
static int value_read(struct parser *parser, const char *word, struct term *term)
{
	const char *name = word, *rest;
	enum term_kind kind;
	size_t size;

	term->side = prefix_skip(&name, "start.") ? SIDE_START
		     : prefix_skip(&name, "end.") ? SIDE_END
						  : SIDE_NONE;
	/* A system call's argument may be called `start`. */
	if (term->side && (!strcmp(name, "ustring") || !strcmp(name, "function")) && parser->is_filter) {
		term->side = SIDE_NONE;
		name = word;
	}
	kind = prefix_skip(&name, "fields.")   ? TERM_FIELD
	       : prefix_skip(&name, "names.")  ? TERM_SYMBOL
	       : prefix_skip(&name, "labels.") ? TERM_LABEL
	       : prefix_skip(&name, "line.")   ? TERM_KEY
					       : TERM_WORD;
	size = strspn(name, NAME_BYTES);
	rest = name + size;
	if (*rest == '[' && kind != TERM_SYMBOL && isdigit((unsigned char)rest[1])) {
		char *end;
		unsigned long element = strtoul(rest + 1, &end, 10);

		if (element > UINT16_MAX || *end != ']')
			return fail(parser, "\"%s\" has a bad index", word);
		term->has_element = true;
		term->element = (uint32_t)element;
		rest = end + 1;
	}
	term->is_optional = prefix_skip(&rest, "?");
	term->in_user = parser->is_filter && prefix_skip(&rest, ".ustring");
	term->as_function = parser->is_filter && prefix_skip(&rest, ".function");
	if (!strcmp(rest, ".ustring") || !strcmp(rest, ".function"))
		return fail(parser, "only an event's filter takes \"%s\"", rest);
	if (!size || *rest)
		return fail(parser, "\"%s\" is not a field's name; put text in quotes", word);
	if (kind == TERM_WORD && !parser->is_filter &&
	    (!strcmp(name, "common_pid") || !strcmp(name, "common_cpu"))) {
		name = strcmp(name, "common_pid") == 0 ? "tid" : "cpu";
		size = strlen(name);
	}
	if (term_keep(parser, term, kind, name, size) < 0)
		return -1;
	if (!parser->is_filter && term_is_own_key(term))
		term->kind = TERM_OWN;
	return 0;
}

/* Whether the word is shaped like an address, a device, an event or a path, which no value's name is. */
static bool needs_no_quotes(const char *word, size_t size)
{
	const char *dot = memchr(word, '.', size);

	return *word == '/' || *word == '@' || memchr(word, ':', size) ||
	       (isdigit((unsigned char)*word) && dot && dot != memrchr(word, '.', size));
}

/* `left` is the term before the sign, or NULL for a term that follows no sign. */
static int term_read(struct parser *parser, const struct term *left, struct term *term)
{
	const char *at = parser->at + strspn(parser->at, SPACE), *close;
	size_t size = strcspn(at, WORD_ENDS);
	bool is_name = left && isupper((unsigned char)*at);
	char word[WORD_MAX];

	if (*at == '\'' || *at == '"') {
		close = strchr(at + 1, *at);
		if (!close)
			return fail(parser, "the quote in %.40s is not closed", at);
		parser->at = close + 1;
		return term_keep(parser, term, TERM_TEXT, at + 1, (size_t)(close - at - 1));
	}
	if (!*at)
		return fail(parser, "a value is missing at the end");
	parser->at = at + size;
	if (left && left->as_function && size)
		return term_keep(parser, term, TERM_KERNEL, at, size);
	if (left && !strncmp(at, "CPUS{", strlen("CPUS{"))) {
		close = strchr(at, '}');
		if (!close || !parser->is_filter)
			return fail(parser,
				    close ? "only an event's filter takes CPUS{}" : "CPUS{ lacks its }");
		parser->at = close + 1;
		return term_keep(parser, term, TERM_KERNEL, at, (size_t)(parser->at - at));
	}
	if (is_name || needs_no_quotes(at, size)) {
		while (is_name && at[size] == '|' && isalnum((unsigned char)at[size + 1]))
			size += 1 + strcspn(at + size + 1, WORD_ENDS);
		parser->at = at + size;
		term->is_bare = true;
		return term_keep(parser, term, TERM_TEXT, at, size);
	}
	if (!size || size >= sizeof(word))
		return fail(parser, "expected a value at \"%.40s\"", at);
	*(char *)mempcpy(word, at, size) = '\0';
	return *word == '-' || isdigit((unsigned char)*word) ? number_read(parser, word, term)
							     : value_read(parser, word, term);
}

int term_parse(const char *text, struct term *term, struct error *error)
{
	struct parser parser = { text, error };

	*term = (struct term){ TERM_NONE };
	if (term_read(&parser, NULL, term) < 0)
		return -1;
	if (parser.at[strspn(parser.at, SPACE)])
		return fail(&parser, "expected one value, but \"%.40s\" follows it", parser.at);
	return 0;
}

void term_release(struct term *term)
{
	free(term->text);
	term->text = NULL;
}

static int parser_spend(struct parser *parser)
{
	unsigned int most = parser->is_filter ? CLAUSE_FILTER_PARTS_MAX : CLAUSE_PARTS_MAX;

	if (++parser->parts > most)
		return fail(parser, "has more than %u comparisons, operators and parentheses", most);
	return 0;
}

/* Puts a new clause in the slot, above whatever was there. */
static struct clause *clause_insert(struct parser *parser, enum relation relation, struct clause **slot)
{
	struct clause *clause;

	if (parser_spend(parser) < 0)
		return NULL;
	clause = calloc(1, sizeof(*clause));
	if (!clause) {
		error_no_memory(parser->error);
		return NULL;
	}
	clause->relation = relation;
	clause->first = *slot;
	*slot = clause;
	return clause;
}

static void sides_swap(struct clause *clause)
{
	static const enum relation mirrors[RELATION_GLOB + 1] = {
		[RELATION_AT_MOST] = RELATION_AT_LEAST,
		[RELATION_AT_LEAST] = RELATION_AT_MOST,
		[RELATION_LESS] = RELATION_GREATER,
		[RELATION_GREATER] = RELATION_LESS,
	};
	struct term left = clause->left;

	clause->left = clause->right;
	clause->right = left;
	clause->relation = mirrors[clause->relation] ?: clause->relation;
}

static bool compares_name(const struct clause *clause)
{
	const struct term *right = &clause->right;

	return right->kind == TERM_TEXT && *right->text >= 'A' && *right->text <= 'Z' &&
	       !term_is_constant(&clause->left) && clause->relation != RELATION_GLOB;
}

static bool name_is_code(const struct clause *clause)
{
	const char *value = clause->left.text, *name = clause->right.text;

	return !strpbrk(name, "_|") && ((!strcmp(value, "ret") && *name == 'E') ||
					(!strcmp(value, "sig") && !strncmp(name, "SIG", 3)));
}

/* Whether some error or signal has the suggestion's typed name. It offers the others. */
static bool code_exists(struct suggestion *suggestion)
{
	for (int code = 1; code < CODE_NAMED_MAX; code++) {
		const struct code_name name =
			*suggestion->typed == 'E' ? code_error_name(code) : code_signal_name(code);

		if (!strcmp(name.text, suggestion->typed))
			return true;
		if (*name.text)
			suggestion_offer(suggestion, name.text);
	}
	return false;
}

bool clause_has_known_name(const struct clause *clause)
{
	return compares_name(clause) && name_is_code(clause) &&
	       code_exists(&(struct suggestion){ .typed = clause->right.text });
}

bool clause_has_unchecked_name(const struct clause *clause)
{
	return compares_name(clause) && !clause_has_known_name(clause);
}

/* Stored lines come without the tables of their names, so a query could not tell a mistyped name from one
 * that did not occur. Those of errors and signals are the same everywhere. A few tracepoints have a `ret`
 * with names of their own, which may look like an error's. Quotes let them pass. */
static int code_check(struct parser *parser, const struct clause *clause)
{
	const struct term *right = &clause->right;
	struct suggestion suggestion = { .typed = right->text };
	bool is_error;

	if (!right->is_bare || !compares_name(clause) || !name_is_code(clause) || code_exists(&suggestion))
		return 0;
	is_error = *right->text == 'E';
	return fail(parser, "no %s is shown as %.40s; %s %s%s", is_error ? "error" : "signal", right->text,
		    *suggestion.best ? "did you mean" : "write one such as",
		    *suggestion.best ? suggestion.best
		    : is_error	     ? "EAGAIN"
				     : "SIGKILL",
		    *suggestion.best ? "?" : "");
}

enum known_type {
	TYPE_UNKNOWN,
	TYPE_NUMBER,
	TYPE_TEXT,
};

/* A field's type depends on its event. Those of constants and of a line's own keys do not. */
static enum known_type term_type(const struct term *term)
{
	if (term->kind == TERM_OWN)
		return !strcmp(term->text, "pid") || !strcmp(term->text, "tid") ||
				       !strcmp(term->text, "cpu") || !strcmp(term->text, "period")
			       ? TYPE_NUMBER
			       : TYPE_TEXT;
	return term->kind == TERM_NUMBER			      ? TYPE_NUMBER
	       : term->kind == TERM_TEXT || term->kind == TERM_SYMBOL ? TYPE_TEXT
								      : TYPE_UNKNOWN;
}

bool clause_has_known_types(const struct clause *clause)
{
	return term_type(&clause->left) && term_type(&clause->right);
}

/* Checks what can be checked without knowing the events. */
static int comparison_finish(struct parser *parser, struct clause *clause)
{
	struct term *right = &clause->right;

	if (clause->relation == RELATION_GLOB && right->kind != TERM_TEXT)
		return fail(parser, "%s needs text before the ~ and a pattern in quotes after it",
			    clause->typed);
	if (term_is_constant(&clause->left) && right->kind != TERM_NONE && !term_is_constant(right))
		sides_swap(clause);
	if (right->kind == TERM_TEXT && clause->relation >= RELATION_AT_MOST &&
	    clause->relation <= RELATION_GREATER)
		return fail(parser, "%s treats text as a number; text has ==, != and ~, and flags also &",
			    clause->typed);
	if (!parser->is_filter && clause_has_known_types(clause) &&
	    term_type(&clause->left) != term_type(right))
		return fail(parser, "%s compares %s", clause->typed,
			    term_type(right) == TYPE_NUMBER ? "text with a number" : "a number with text");
	if (!parser->is_filter && term_type(&clause->left) == TYPE_TEXT && term_type(right) == TYPE_TEXT &&
	    clause->relation > RELATION_UNEQUAL && right->kind != TERM_TEXT)
		return fail(parser, "%s treats text as a number; text has ==, != and ~", clause->typed);
	clause->negated = parser->is_filter && clause->relation == RELATION_GLOB && *right->text == '!';
	if (clause->negated)
		memmove(right->text, right->text + 1, right->size--);
	return code_check(parser, clause);
}

/* Not inlined, or each level of a deep condition would have its buffers on the stack. */
static __attribute__((noinline)) int comparison_parse(struct parser *parser, struct clause **slot)
{
	struct clause *clause = clause_insert(parser, RELATION_TRUTH, slot);
	const char *begin = parser->at, *end;

	if (!clause || term_read(parser, NULL, &clause->left) < 0)
		return -1;
	end = parser->at;
	for (enum relation relation = RELATION_EQUAL;
	     relation <= RELATION_GLOB && !parser_sees(parser, signs[RELATION_AND]); relation++) {
		if (!parser_takes(parser, signs[relation]))
			continue;
		clause->relation = relation;
		if (term_read(parser, &clause->left, &clause->right) < 0)
			return -1;
		end = parser->at;
		break;
	}
	if (clause->relation == RELATION_TRUTH && *parser->at == '=')
		return fail(parser, "compare with \"==\", not \"=\"");
	clause->typed = strndup(begin, (size_t)MIN(end - begin, QUOTED_MAX));
	return clause->typed ? comparison_finish(parser, clause) : error_no_memory(parser->error);
}

// NOLINTBEGIN(misc-no-recursion): the limit on parts bounds the depth.
/* The first three relations are also the levels of the grammar, loosest first. */
static int level_parse(struct parser *parser, enum relation level, struct clause **slot)
{
	struct clause *clause;

	if (level != RELATION_NOT) {
		if (level_parse(parser, level + 1, slot) < 0)
			return -1;
		if (!parser_takes(parser, signs[level]))
			return 0;
		clause = clause_insert(parser, level, slot);
		return clause ? level_parse(parser, level, &clause->second) : -1;
	}
	if (parser_takes(parser, signs[RELATION_NOT])) {
		clause = clause_insert(parser, RELATION_NOT, slot);
		return clause ? level_parse(parser, RELATION_NOT, &clause->first) : -1;
	}
	if (!parser_takes(parser, "("))
		return comparison_parse(parser, slot);
	if (parser_spend(parser) < 0 || level_parse(parser, RELATION_OR, slot) < 0)
		return -1;
	if (parser_takes(parser, ")"))
		return 0;
	return *parser->at ? fail(parser, "expected \")\" at \"%.40s\"", parser->at)
			   : fail(parser, "expected \")\" at the end");
}

void clause_free(struct clause *clause)
{
	if (!clause)
		return;
	clause_free(clause->first);
	clause_free(clause->second);
	term_release(&clause->left);
	term_release(&clause->right);
	free(clause->typed);
	free(clause);
}
// NOLINTEND(misc-no-recursion)

int clause_parse(const char *text, enum clause_use use, struct clause **clause, struct error *error)
{
	struct parser parser = { text, error, use == CLAUSE_FILTER };
	struct clause *made = NULL;
	int result = level_parse(&parser, RELATION_OR, &made);

	if (result == 0 && *parser.at == ')')
		result = fail(&parser, "has a ) too many");
	else if (result == 0 && *parser.at)
		result = fail(&parser, "expected one of == != < <= > >= & ~ && || at \"%.40s\"", parser.at);
	if (result < 0)
		clause_free(made);
	else
		*clause = made;
	return result;
}
