#include "client/export/formats/html/facts.h"

#include "proto/condition/clause.h"
#include "proto/util/array.h"

#include <ctype.h>
#include <sys/param.h>

#define EVENT_NAME_BYTES 128

enum event_role event_role_of(struct text event)
{
	static const struct {
		const char *event;
		enum event_role role;
	} roles[] = {
		{ "syscall:execve", ROLE_EXEC },
		{ "syscall:execveat", ROLE_EXEC },
		{ "sched:sched_process_exec", ROLE_EXEC },
		{ "syscall:exited", ROLE_EXIT },
		{ "syscall:getsockopt", ROLE_SOCKET_OPTION },
		{ "oom:mark_victim", ROLE_OOM_KILL },
	};

	for (size_t i = 0; i < ARRAY_LENGTH(roles); i++)
		if (text_is(event, roles[i].event))
			return roles[i].role;
	return ROLE_NONE;
}

/* The field's name, or else its text. Absent where the line lacks it. */
static struct text field_text(const struct line *line, const char *field)
{
	const struct token *token = token_member(line->names, field) ?: token_member(line->fields, field);

	return token ? token->text : (struct text){ 0 };
}

static bool field_is_set(const struct line *line, const char *field)
{
	uint64_t value;

	return token_integer(token_member(line->fields, field), &value) && value;
}

static bool word_needs_quotes(struct text word)
{
	for (size_t i = 0; i < word.size; i++)
		if (!word.at[i] ||
		    (isascii(word.at[i]) && !isalnum(word.at[i]) && !strchr("%+,-./:=@_", word.at[i])))
			return true;
	return !word.size;
}

static void word_add(struct phrase *command, struct text word)
{
	struct text quote = text_of(word_needs_quotes(word) ? "'" : "");

	phrase_add(command, text_of(command->size ? " " : ""));
	phrase_add(command, quote);
	for (const char *inner; word.size && (inner = memchr(word.at, '\'', word.size));) {
		phrase_add(command, (struct text){ word.at, (size_t)(inner - word.at) });
		phrase_add(command, text_of("'\\''"));
		word = (struct text){ inner + 1, (size_t)(word.at + word.size - inner - 1) };
	}
	phrase_add(command, word);
	phrase_add(command, quote);
}

bool fact_command(const struct line *line, enum event_role role, struct phrase *command)
{
	const struct token *argv, *cut;

	if (role != ROLE_EXEC || field_is_set(line, "ret") || line_flag(line, "unfinished"))
		return false;
	argv = token_member(line->fields, "argv");
	cut = token_member(line->root, "cut");
	phrase_clear(command);
	token_for_each(word, argv) word_add(command, word->text);
	if (!command->size)
		word_add(command, field_text(line, "filename"));
	token_for_each(field, cut) if (text_is(field->text, "argv")) phrase_cut(command);
	return true;
}

/* These only say "not yet", and a program that gets one tries again. */
static bool error_is_routine(struct text name)
{
	return text_is(name, "EAGAIN") || text_is(name, "EINPROGRESS") || text_is(name, "EINTR") ||
	       text_is(text_beginning(name, strlen("ERESTART")), "ERESTART");
}

static struct text error_of(const struct line *line, const char *field)
{
	struct text name = token_string(token_member(line->names, field));

	return name.size && name.at[0] == 'E' && !error_is_routine(name) ? name : (struct text){ 0 };
}

bool fact_failure(const struct line *line, enum event_role role, struct phrase *cause, struct text *comm)
{
	phrase_clear(cause);
	*comm = line->comm;
	if (role == ROLE_EXIT && field_is_set(line, "signal")) {
		phrase_add(cause, text_of("killed by "));
		phrase_add(cause, field_text(line, "signal"));
	} else if (role == ROLE_EXIT && field_is_set(line, "status")) {
		phrase_add(cause, text_of("exited with status "));
		phrase_add(cause, field_text(line, "status"));
	} else if (role == ROLE_OOM_KILL) {
		/* The line's own task is the one that asked for memory. */
		phrase_add(cause, text_of("killed for lack of memory"));
		*comm = field_text(line, "comm");
	} else {
		phrase_add(cause, error_of(line, "ret"));
		if (role == ROLE_SOCKET_OPTION && !cause->size)
			phrase_add(cause, error_of(line, "error"));
	}
	*comm = text_beginning(*comm, PAGE_TEXT_MAX);
	return cause->size > 0;
}

/* The text of the field that a condition calls `word`. */
static struct text field_called(const struct line *line, char *word)
{
	const struct term term = { .kind = TERM_WORD, .text = word };
	char event[EVENT_NAME_BYTES];

	*(char *)mempcpy(event, line->event.at ?: "", MIN(line->event.size, sizeof(event) - 1)) = '\0';
	for (const char *const *field = term_other_names(&term); *field; field++) {
		struct text text = token_string(token_member(line->fields, *field));

		if (text.size && term_means_field(&term, event, *field))
			return text;
	}
	return (struct text){ 0 };
}

void fact_object(const struct line *line, struct phrase *object)
{
	const struct token *labels = line->type == LINE_SPAN ? token_member(line->root, "labels") : NULL;

	phrase_clear(object);
	token_for_each(label, labels)
	{
		phrase_add(object, text_of(object->size ? " " : ""));
		phrase_add(object, label->key);
		phrase_add(object, text_of("="));
		phrase_add(object, label->text);
	}
	if (!object->size)
		phrase_add(object, field_called(line, "path"));
	if (!object->size)
		phrase_add(object, field_called(line, "address"));
	if (!object->size)
		phrase_add(object, token_string(token_member(line->names, "fd")));
}

void fact_gather_locales(struct text cause, struct phrase *object)
{
	static const char *const folders[] = { "/usr/lib/locale/", "/usr/share/locale/",
					       "/usr/share/locale-langpack/" };

	for (size_t i = 0; i < ARRAY_LENGTH(folders) && text_is(cause, "ENOENT"); i++) {
		if (!text_is(text_beginning(phrase_text(object), strlen(folders[i])), folders[i]))
			continue;
		phrase_clear(object);
		phrase_add(object, text_of(folders[i]));
		phrase_add(object, text_of("*"));
	}
}

struct text fact_result(const struct line *line)
{
	return line_flag(line, "unfinished") ? text_of("unfinished") : field_text(line, "ret");
}
