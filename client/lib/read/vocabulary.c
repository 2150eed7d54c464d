#include "client/lib/read/vocabulary.h"

#include "proto/util/suggest.h"

#include <fnmatch.h>
#include <stdlib.h>

/* These bound the memory, whatever the lines are. */
#define WORDS_MAX 16384
#define WORD_SIZE_MAX 255

/* An event or a name in the condition, or one flag of that. */
struct name {
	unsigned pick;
	char *text;
	bool is_event, is_quoted, is_met;
	struct table others; /* what the lines had there */
};

/* A comparison whose types depend on the line. It is met by a line in which they fit. */
struct comparison {
	const struct clause *clause;
	unsigned left, right;
	bool is_met;
	const char *fault; /* of a line in which they did not, or NULL */
};

struct vocabulary {
	const struct picks *picks;
	const char *const *globs;
	size_t glob_count;
	unsigned *unmet_picks, unmet_pick_count;
	bool *may_be_text; /* by pick: it is a word that may just lack its quotes */
	bool *globs_met;
	size_t unmet_glob_count;
	struct name *names;
	size_t name_count, name_capacity, unmet_name_count;
	struct comparison *comparisons;
	size_t comparison_count, comparison_capacity, unmet_comparison_count;
	bool has_lines;	     /* of an event */
	bool has_field_list; /* a `session` line has named the fields of its events */
	/* The keys of the first line of each event, or of each type without one, are the suggestions. */
	struct table kinds, events, fields, keys;
	struct scanner scanner;
};

static void comparison_note(void *context, const struct clause *clause, unsigned left, unsigned right)
{
	struct vocabulary *vocabulary = context;
	const struct term *term = &clause->right;
	bool equates = clause->relation == RELATION_EQUAL || clause->relation == RELATION_UNEQUAL;
	bool is_event = equates && term->kind == TERM_TEXT && clause->left.kind == TERM_OWN &&
			strcmp(clause->left.text, "event") == 0;

	if (equates && term->kind == TERM_WORD)
		vocabulary->may_be_text[right] = true;
	/* A line's own key may rightly be absent from all lines, which would keep the learning going. */
	if (!clause_has_known_types(clause) && !clause_has_known_name(clause) &&
	    !(clause->left.kind == TERM_OWN && term->kind == TERM_NONE)) {
		memory_reserve(vocabulary->comparisons, vocabulary->comparison_capacity,
			       vocabulary->comparison_count + 1);
		vocabulary->comparisons[vocabulary->comparison_count++] =
			(struct comparison){ clause, left, right };
		vocabulary->unmet_comparison_count++;
	}
	if (!is_event &&
	    (!clause_has_unchecked_name(clause) || (clause->left.kind == TERM_OWN && !term->is_bare)))
		return;
	for (struct flags flags = { term->text, term->text + term->size }, flag; flags_next(&flags, &flag);) {
		memory_reserve(vocabulary->names, vocabulary->name_capacity, vocabulary->name_count + 1);
		vocabulary->names[vocabulary->name_count++] =
			(struct name){ left, memory_format("%.*s", (int)(flag.end - flag.at), flag.at),
				       is_event, !is_event && !term->is_bare };
		vocabulary->unmet_name_count++;
	}
}

static void name_meet(struct vocabulary *vocabulary, struct name *name)
{
	vocabulary->unmet_name_count -= !name->is_met;
	name->is_met = true;
}

static void comparison_meet(struct vocabulary *vocabulary, struct comparison *comparison)
{
	vocabulary->unmet_comparison_count -= !comparison->is_met;
	comparison->is_met = true;
}

struct vocabulary *vocabulary_new(const struct picks *picks, const struct where *where,
				  const char *const *globs, size_t glob_count)
{
	struct vocabulary *vocabulary = memory_zeroed(sizeof(*vocabulary));

	*vocabulary = (struct vocabulary){
		.picks = picks, .globs = globs, .glob_count = glob_count, .unmet_glob_count = glob_count
	};
	vocabulary->may_be_text = memory_zeroed(picks_count(picks));
	vocabulary->globs_met = memory_zeroed(glob_count + 1);
	vocabulary->unmet_picks = memory_zeroed(picks_count(picks) * sizeof(unsigned));
	for (unsigned pick = 0; pick < picks_count(picks); pick++) {
		const struct term *term = picks_term(picks, pick);

		if (term && term->kind != TERM_OWN && !term->is_optional)
			vocabulary->unmet_picks[vocabulary->unmet_pick_count++] = pick;
	}
	if (where)
		where_visit(where, comparison_note, vocabulary);
	return vocabulary;
}

void vocabulary_free(struct vocabulary *vocabulary)
{
	if (!vocabulary)
		return;
	for (size_t i = 0; i < vocabulary->name_count; i++) {
		free(vocabulary->names[i].text);
		table_release(&vocabulary->names[i].others);
	}
	free(vocabulary->names);
	free(vocabulary->comparisons);
	table_release(&vocabulary->kinds);
	table_release(&vocabulary->events);
	table_release(&vocabulary->fields);
	table_release(&vocabulary->keys);
	scanner_release(&vocabulary->scanner);
	free(vocabulary->unmet_picks);
	free(vocabulary->may_be_text);
	free(vocabulary->globs_met);
	free(vocabulary);
}

bool vocabulary_is_settled(const struct vocabulary *vocabulary)
{
	return !vocabulary->unmet_pick_count && !vocabulary->unmet_glob_count &&
	       !vocabulary->unmet_name_count && !vocabulary->unmet_comparison_count;
}

/* True if it is new. */
static bool word_add(struct table *words, struct text word)
{
	bool added = false;

	if (word.size && word.size <= WORD_SIZE_MAX && words->count < WORDS_MAX)
		table_add_text(words, word, &added);
	return added;
}

static void vocabulary_learn_event(struct vocabulary *vocabulary, struct text event)
{
	char *name;

	if (!vocabulary->unmet_glob_count || !event.size ||
	    table_find(&vocabulary->events, event.at, event.size))
		return;
	word_add(&vocabulary->events, event);
	name = memory_check(strndup(event.at, event.size));
	for (size_t i = 0; i < vocabulary->glob_count; i++) {
		if (vocabulary->globs_met[i] || fnmatch(vocabulary->globs[i], name, 0) != 0)
			continue;
		vocabulary->globs_met[i] = true;
		vocabulary->unmet_glob_count--;
	}
	free(name);
}

static const struct token *line_parse(struct vocabulary *vocabulary, const struct picker *picker)
{
	struct text line = picker_line(picker);

	return scanner_run(&vocabulary->scanner, (struct text){ line.at, line.size - 1 });
}

static void keys_learn(struct vocabulary *vocabulary, const struct token *root)
{
	const struct token *fields = token_member(root, "fields"), *labels = token_member(root, "labels");

	token_for_each(member, root) word_add(fields ? &vocabulary->keys : &vocabulary->fields, member->key);
	token_for_each(member, fields) word_add(&vocabulary->fields, member->key);
	token_for_each(member, labels) word_add(&vocabulary->fields, member->key);
}

static void pick_meet(struct vocabulary *vocabulary, unsigned index)
{
	memmove(&vocabulary->unmet_picks[index], &vocabulary->unmet_picks[index + 1],
		(--vocabulary->unmet_pick_count - index) * sizeof(unsigned));
}

/* A metric's line stands for the values that it has summed up. */
static bool term_is_measured(const struct term *term)
{
	return term->kind == TERM_WORD &&
	       (strcmp(term->text, "duration") == 0 || strcmp(term->text, "value") == 0);
}

static void name_learn(struct vocabulary *vocabulary, struct name *name, struct text shown)
{
	if (name->is_met || !shown.at)
		return;
	for (struct flags flags = { shown.at, shown.at + shown.size }, flag; flags_next(&flags, &flag);) {
		struct text word = { flag.at, (size_t)(flag.end - flag.at) };

		if (text_is(word, name->text))
			name_meet(vocabulary, name);
		word_add(&name->others, word);
	}
}

static void names_learn(struct vocabulary *vocabulary, struct picker *picker)
{
	for (size_t i = 0; i < vocabulary->name_count; i++) {
		struct name *name = &vocabulary->names[i];
		struct text shown;

		if (name->is_met)
			continue;
		shown = picker_name(picker, name->pick);
		if (!shown.at) {
			shown = token_string(picker_value(picker, name->pick));
			/* In quotes and against a string, it is just text, which need not occur. */
			if (shown.at && name->is_quoted)
				name_meet(vocabulary, name);
		}
		name_learn(vocabulary, name, shown);
	}
}

static void types_learn(struct vocabulary *vocabulary, struct picker *picker)
{
	for (size_t i = 0; i < vocabulary->comparison_count; i++) {
		struct comparison *comparison = &vocabulary->comparisons[i];

		if (!comparison->is_met &&
		    where_judge_types(comparison->clause, comparison->left, comparison->right, picker,
				      &comparison->fault) &&
		    !comparison->fault)
			comparison_meet(vocabulary, comparison);
	}
}

static bool term_may_mean(const struct term *term, struct text field)
{
	for (const char *const *other = term_other_names(term); other && *other; other++)
		if (text_is(field, *other))
			return true;
	return term->kind != TERM_KEY && term->kind != TERM_LABEL && text_is(field, term->text);
}

/* An event that is traced is no mistake, even if it never happened. Nor is one of its fields. */
static void session_learn(struct vocabulary *vocabulary, const struct token *line)
{
	const struct token *events = token_member(line, "events"),
			   *fields = token_member(line, "field_names");

	token_for_each(member, events)
	{
		vocabulary_learn_event(vocabulary, token_string(member));
		for (size_t i = 0; i < vocabulary->name_count; i++)
			if (vocabulary->names[i].is_event)
				name_learn(vocabulary, &vocabulary->names[i], token_string(member));
	}
	vocabulary->has_field_list |= fields != NULL;
	token_for_each(member, fields)
	{
		word_add(&vocabulary->fields, token_string(member));
		for (unsigned i = vocabulary->unmet_pick_count; i--;)
			if (term_may_mean(picks_term(vocabulary->picks, vocabulary->unmet_picks[i]),
					  token_string(member)))
				pick_meet(vocabulary, i);
	}
}

void vocabulary_learn(struct vocabulary *vocabulary, struct picker *picker)
{
	struct text event, type;

	if (vocabulary_is_settled(vocabulary))
		return;
	type = picker_type(picker);
	if (text_is(type, "session")) {
		session_learn(vocabulary, line_parse(vocabulary, picker));
		return;
	}
	if (text_is(type, "lost") || text_is(type, "end"))
		return;
	vocabulary->has_lines = true;
	event = token_string(picker_value(picker, PICK_EVENT));
	vocabulary_learn_event(vocabulary, event);
	names_learn(vocabulary, picker);
	types_learn(vocabulary, picker);
	for (unsigned i = vocabulary->unmet_pick_count; i--;)
		if (picker_has(picker, vocabulary->unmet_picks[i]) ||
		    (text_is(type, "metric") &&
		     term_is_measured(picks_term(vocabulary->picks, vocabulary->unmet_picks[i]))))
			pick_meet(vocabulary, i);
	if (vocabulary->unmet_pick_count && word_add(&vocabulary->kinds, event.size ? event : type))
		keys_learn(vocabulary, line_parse(vocabulary, picker));
}

void vocabulary_trust(struct vocabulary *vocabulary, unsigned end)
{
	while (vocabulary->unmet_pick_count && vocabulary->unmet_picks[0] < end)
		pick_meet(vocabulary, 0);
	for (size_t i = 0; end && i < vocabulary->name_count; i++)
		name_meet(vocabulary, &vocabulary->names[i]);
	for (size_t i = 0; end && i < vocabulary->comparison_count; i++)
		comparison_meet(vocabulary, &vocabulary->comparisons[i]);
}

static bool pick_is_unmet(const struct vocabulary *vocabulary, unsigned pick)
{
	for (unsigned i = 0; i < vocabulary->unmet_pick_count; i++)
		if (vocabulary->unmet_picks[i] == pick)
			return true;
	return false;
}

static void words_merge(struct table *words, const struct table *others)
{
	for (uint32_t id = 1; id <= others->count; id++)
		word_add(words, table_key(others, id));
}

void vocabulary_merge(struct vocabulary *vocabulary, const struct vocabulary *other)
{
	for (unsigned i = vocabulary->unmet_pick_count; i--;)
		if (!pick_is_unmet(other, vocabulary->unmet_picks[i]))
			pick_meet(vocabulary, i);
	for (size_t i = 0; i < vocabulary->glob_count; i++) {
		vocabulary->unmet_glob_count -= other->globs_met[i] && !vocabulary->globs_met[i];
		vocabulary->globs_met[i] |= other->globs_met[i];
	}
	for (size_t i = 0; i < vocabulary->name_count; i++) {
		if (other->names[i].is_met)
			name_meet(vocabulary, &vocabulary->names[i]);
		words_merge(&vocabulary->names[i].others, &other->names[i].others);
	}
	for (size_t i = 0; i < vocabulary->comparison_count; i++) {
		if (other->comparisons[i].is_met)
			comparison_meet(vocabulary, &vocabulary->comparisons[i]);
		if (other->comparisons[i].fault)
			vocabulary->comparisons[i].fault = other->comparisons[i].fault;
	}
	words_merge(&vocabulary->events, &other->events);
	words_merge(&vocabulary->fields, &other->fields);
	words_merge(&vocabulary->keys, &other->keys);
	vocabulary->has_lines |= other->has_lines;
	vocabulary->has_field_list |= other->has_field_list;
}

static void words_offer(const struct table *words, struct suggestion *suggestion)
{
	for (uint32_t id = 1; id <= words->count; id++)
		suggestion_offer(suggestion, table_key(words, id).at);
}

/* Where nothing is near, the first few words show what there is. */
static int word_refuse(const char *what, const struct suggestion *suggestion, const char *prefix,
		       const struct table *words, struct error *error)
{
	char *list = NULL;

	if (suggestion->best[0])
		return error_set(error, ERROR_PARAMS, "no line has the %s \"%s\"; did you mean \"%s%s\"?",
				 what, suggestion->typed, prefix, suggestion->best);
	for (uint32_t id = 1; id <= words->count && id <= 30; id++)
		memory_append(&list,
			      memory_format("%s%s", list ? ", " : "; there are ", table_key(words, id).at));
	error_set(error, ERROR_PARAMS, "no line has the %s \"%s\"%s%s", what, suggestion->typed, list ?: "",
		  words->count > 30 ? " and more" : "");
	free(list);
	return -1;
}

static int field_refuse(const struct vocabulary *vocabulary, const struct term *term, struct error *error)
{
	struct suggestion field = { .typed = term->text }, key = field;
	struct term own = { 0 };
	struct error ignored;
	bool is_own;

	words_offer(&vocabulary->fields, &field);
	words_offer(&vocabulary->keys, &key);
	if (!key.best[0] || (field.best[0] && field.distance <= key.distance))
		return word_refuse("field", &field, "", &vocabulary->fields, error);
	is_own = term_parse(key.best, &own, &ignored) == 0 && own.kind == TERM_OWN;
	term_release(&own);
	return word_refuse("field", &key, is_own ? "" : "line.", &vocabulary->fields, error);
}

static int event_refuse(const struct vocabulary *vocabulary, const char *glob, struct error *error)
{
	struct suggestion suggestion = { .typed = glob };

	words_offer(&vocabulary->events, &suggestion);
	return word_refuse("event", &suggestion, "", &vocabulary->events, error);
}

int vocabulary_check(const struct vocabulary *vocabulary, struct error *error)
{
	const struct term *term;
	struct error cause;

	if (!vocabulary->has_lines && !vocabulary->events.count)
		return 0;
	for (size_t i = 0; i < vocabulary->glob_count; i++)
		if (!vocabulary->globs_met[i])
			return event_refuse(vocabulary, vocabulary->globs[i], error);
	if (!vocabulary->has_lines || !vocabulary->unmet_pick_count)
		return 0;
	term = picks_term(vocabulary->picks, vocabulary->unmet_picks[0]);
	field_refuse(vocabulary, term, &cause);
	return vocabulary->may_be_text[vocabulary->unmet_picks[0]]
		       ? error_set(error, ERROR_PARAMS, "%s (as text, \"%s\" needs its quotes)",
				   cause.message, term->text)
		       : error_set(error, ERROR_PARAMS, "%s", cause.message);
}

/* Without a line, a word that is no field may still be a label or a key of the lines that did not come. */
static int unmet_fields_check(const struct vocabulary *vocabulary, struct error *error)
{
	for (unsigned i = 0; i < vocabulary->unmet_pick_count && !vocabulary->has_lines; i++) {
		const struct term *term = picks_term(vocabulary->picks, vocabulary->unmet_picks[i]);

		if (term->kind == TERM_KEY || term->kind == TERM_LABEL || term_is_measured(term))
			continue;
		return vocabulary->has_field_list
			       ? field_refuse(vocabulary, term, error)
			       : error_set(error, ERROR_PARAMS,
					   "no event has come to show whether there is a field \"%s\"",
					   term->text);
	}
	return 0;
}

int vocabulary_remark(const struct vocabulary *vocabulary, struct error *error)
{
	for (size_t i = 0; i < vocabulary->comparison_count; i++) {
		const struct comparison *comparison = &vocabulary->comparisons[i];

		if (!comparison->is_met && comparison->fault)
			return error_set(error, ERROR_PARAMS, "no line can match %s, which %s",
					 comparison->clause->typed, comparison->fault);
	}
	for (size_t i = 0; i < vocabulary->name_count; i++) {
		const struct name *name = &vocabulary->names[i];
		struct suggestion suggestion = { .typed = name->text };

		if (name->is_met || !name->others.count)
			continue;
		words_offer(&name->others, &suggestion);
		return word_refuse(name->is_event ? "event" : "name", &suggestion, "", &name->others, error);
	}
	return unmet_fields_check(vocabulary, error);
}
