#include "client/lib/read/line.h"

#include "proto/stream/stream_version.h"
#include "proto/util/array.h"

#include <stdlib.h>

enum key_kind {
	KEY_INTEGER,
	KEY_TEXT,
	KEY_FLAG,
	KEY_OBJECT,
	KEY_STACK,
};

struct key {
	struct text name;
	enum key_kind kind;
	size_t offset;
};

#define NAME(literal)                                                                                        \
	{                                                                                                    \
		literal, sizeof(literal) - 1                                                                 \
	}
#define AT(member) offsetof(struct line, member)

static const struct key keys[] = {
	{ NAME("type"), KEY_TEXT, AT(type_name) },
	{ NAME("seq"), KEY_INTEGER, AT(seq) },
	{ NAME("ts"), KEY_INTEGER, AT(ts) },
	{ NAME("event"), KEY_TEXT, AT(event) },
	{ NAME("cpu"), KEY_INTEGER, AT(cpu) },
	{ NAME("pid"), KEY_INTEGER, AT(pid) },
	{ NAME("tid"), KEY_INTEGER, AT(tid) },
	{ NAME("comm"), KEY_TEXT, AT(comm) },
	{ NAME("unit"), KEY_TEXT, AT(unit) },
	{ NAME("time"), KEY_TEXT, AT(time) },
	{ NAME("period"), KEY_INTEGER, AT(period) },
	{ NAME("flags"), KEY_INTEGER, AT(flags) },
	{ NAME("size"), KEY_INTEGER, AT(size) },
	{ NAME("in_tx"), KEY_FLAG, AT(in_tx) },
	{ NAME("ip"), KEY_INTEGER, AT(from.ip) },
	{ NAME("from"), KEY_INTEGER, AT(from.ip) },
	{ NAME("from_symbol"), KEY_TEXT, AT(from.symbol) },
	{ NAME("from_dso"), KEY_TEXT, AT(from.dso) },
	{ NAME("from_symbol_offset"), KEY_INTEGER, AT(from.offset) },
	{ NAME("to"), KEY_INTEGER, AT(to.ip) },
	{ NAME("to_symbol"), KEY_TEXT, AT(to.symbol) },
	{ NAME("to_dso"), KEY_TEXT, AT(to.dso) },
	{ NAME("to_symbol_offset"), KEY_INTEGER, AT(to.offset) },
	{ NAME("fields"), KEY_OBJECT, AT(fields) },
	{ NAME("names"), KEY_OBJECT, AT(names) },
	{ NAME("stack"), KEY_STACK, 0 },
	{ NAME("stack_truncated"), KEY_FLAG, AT(stack_truncated) },
};

static const char *const kind_names[] = {
	[KEY_INTEGER] = "a 64-bit integer", [KEY_TEXT] = "a string",	      [KEY_FLAG] = "true or false",
	[KEY_OBJECT] = "an object",	    [KEY_STACK] = "a list of frames",
};

static const char *const type_names[] = {
	[LINE_BRANCH] = "branch", [LINE_SAMPLE] = "sample",   [LINE_SWITCH] = "switch",
	[LINE_SPAN] = "span",	  [LINE_COUNTER] = "counter", [LINE_METRIC] = "metric",
	[LINE_LOST] = "lost",	  [LINE_SESSION] = "session", [LINE_END] = "end",
};

/* The key's slot, or an empty one. This runs for every key of every line, so it hashes only its two ends. */
static inline const struct key **key_slot(struct line_reader *reader, struct text name)
{
	size_t at = name.size ? name.size * 37 + (size_t)name.at[0] * 5 + (size_t)name.at[name.size - 1] : 0;

	while (reader->keys[at % LINE_KEY_SLOTS] &&
	       !text_equal(reader->keys[at % LINE_KEY_SLOTS]->name, name))
		at++;
	return &reader->keys[at % LINE_KEY_SLOTS];
}

static void keys_index(struct line_reader *reader)
{
	for (size_t i = 0; i < ARRAY_LENGTH(keys); i++)
		*key_slot(reader, keys[i].name) = &keys[i];
	reader->keys_ready = true;
}

static bool frame_read(const struct token *object, struct frame *frame, const struct token **inlined)
{
	bool good = object->type == TOKEN_OBJECT;

	*frame = (struct frame){ 0 };
	token_for_each(member, object)
	{
		if (text_is(member->key, "ip"))
			good &= token_integer(member, &frame->ip);
		else if (text_is(member->key, "symbol"))
			frame->symbol = token_string(member);
		else if (text_is(member->key, "dso"))
			frame->dso = token_string(member);
		else if (text_is(member->key, "symbol_offset"))
			good &= token_integer(member, &frame->offset);
		else if (text_is(member->key, "file"))
			frame->file = token_string(member);
		else if (text_is(member->key, "line"))
			good &= token_integer(member, &frame->line);
		else if (text_is(member->key, "inlined"))
			*inlined = member;
	}
	return good;
}

static bool frame_add(struct line_reader *reader, const struct token *object, struct line *line)
{
	const struct token *inlined = NULL, *ignored;
	struct frame holder, frame;

	if (!frame_read(object, &holder, &inlined) || (inlined && inlined->type != TOKEN_ARRAY))
		return false;
	if (inlined)
		token_for_each(member, inlined)
		{
			if (!frame_read(member, &frame, &ignored))
				return false;
			frame.ip = holder.ip;
			frame.dso = holder.dso;
			frame.is_inlined = true;
			memory_reserve(reader->frames, reader->frame_capacity, line->depth + 1);
			reader->frames[line->depth++] = frame;
		}
	memory_reserve(reader->frames, reader->frame_capacity, line->depth + 1);
	reader->frames[line->depth++] = holder;
	return true;
}

static bool stack_read(struct line_reader *reader, const struct token *array, struct line *line)
{
	line->depth = 0;
	token_for_each(member, array)
	{
		if (!frame_add(reader, member, line)) {
			line->depth = 0;
			return false;
		}
	}
	line->stack = reader->frames;
	return array->type == TOKEN_ARRAY;
}

static bool key_read(struct line_reader *reader, const struct key *key, const struct token *token,
		     struct line *line)
{
	void *member = (char *)line + key->offset;

	switch (key->kind) {
	case KEY_INTEGER:
		return token_integer(token, member);
	case KEY_TEXT:
		*(struct text *)member = token_string(token);
		return token->type == TOKEN_STRING;
	case KEY_FLAG:
		*(bool *)member = token->type == TOKEN_TRUE;
		return token->type == TOKEN_TRUE || token->type == TOKEN_FALSE;
	case KEY_OBJECT:
		*(const struct token **)member = token->type == TOKEN_OBJECT ? token : NULL;
		return token->type == TOKEN_OBJECT;
	default:
		return stack_read(reader, token, line);
	}
}

static int session_read(struct line_reader *reader, struct line *line, struct error *error)
{
	int64_t version = line_integer(line, "version", -1);
	struct text host = line_string(line, "host"), boot = line_string(line, "boot_id");
	char *machine;

	if (version < 0)
		return error_set(error, ERROR_PARSE, "the session line has no stream version");
	if (version != STREAM_VERSION)
		return error_set(error, ERROR_UNSUPPORTED,
				 "the stream has version %lld, and this perfstream reads version %d; "
				 "read it with the release that wrote it",
				 (long long)version, STREAM_VERSION);
	machine = memory_format("%.*s/%.*s", (int)host.size, host.at ?: "", (int)boot.size, boot.at ?: "");
	reader->machine = table_add_text(&reader->machines, text_of(machine), NULL);
	free(machine);
	return 0;
}

static uint64_t flags_of_kind(struct table *kinds, struct text kind)
{
	char name[BRANCH_KIND_BYTES];
	uint32_t id;

	if (!kinds->count) {
		kinds->value_size = sizeof(unsigned);
		for (unsigned flags = 0; flags <= BRANCH_KIND_FLAGS_MAX; flags++)
			if (branch_kind_name(flags, name))
				*(unsigned *)table_value(kinds, table_add_text(kinds, text_of(name), NULL)) =
					flags;
	}
	id = kind.at ? table_find(kinds, kind.at, kind.size) : 0;
	return id ? *(unsigned *)table_value(kinds, id) : 0;
}

bool line_type_is_plausible(struct text name)
{
	for (size_t i = 0; i < name.size; i++)
		if (!name.at[i] || !strchr("abcdefghijklmnopqrstuvwxyz0123456789_-", name.at[i]))
			return false;
	return name.size > 0;
}

int line_read(struct line_reader *reader, const struct token *root, struct line *line, struct error *error)
{
	const struct key *wrong = NULL;

	if (!reader->keys_ready)
		keys_index(reader);
	*line = (struct line){ .root = root, .cpu = -1, .pid = -1, .tid = -1 };
	token_for_each(member, root)
	{
		const struct key *key = *key_slot(reader, member->key);

		if (key && member->type != TOKEN_NULL && !key_read(reader, key, member, line))
			wrong = key;
	}
	if (!line->type_name.at)
		return error_set(error, ERROR_PARSE, "it has no \"type\", so it is no line of a stream");
	for (enum line_type type = LINE_BRANCH; type <= LINE_END && !line->type; type++)
		if (text_is(line->type_name, type_names[type]))
			line->type = type;
	if (!line->type && !line_type_is_plausible(line->type_name))
		return error_set(error, ERROR_PARSE, "\"%.*s\" is no type of line that a stream has",
				 line->type_name.size < 40 ? (int)line->type_name.size : 40,
				 line->type_name.at);
	/* Other records use some of these keys in their own way. */
	if (wrong && (line->type == LINE_SAMPLE || line->type == LINE_BRANCH || line->type == LINE_SPAN ||
		      wrong->offset == AT(ts)))
		return error_set(error, ERROR_PARSE, "\"%s\" must be %s", wrong->name.at,
				 kind_names[wrong->kind]);
	if (line->seq > INT64_MAX)
		return error_set(error, ERROR_PARSE, "\"seq\" must be a line's number");
	if (line->type == LINE_BRANCH && !line->flags)
		line->flags = flags_of_kind(&reader->kinds, line_string(line, "kind"));
	if (line->type == LINE_SESSION && session_read(reader, line, error) < 0)
		return -1;
	/* Lines before any `session` line are taken to be from the first machine that is named. */
	line->machine = reader->machine ?: 1;
	return 0;
}

int line_refuse_syntax(const struct scanner *scanner, struct text text, struct error *error)
{
	if (strncmp(text.at, "PERFILE2", 8) == 0)
		return error_set(error, ERROR_PARSE,
				 "this is a perf.data file; `perfstream replay FILE` turns it into a stream");
	return error_set(error, ERROR_PARSE,
			 "not JSON at byte %td: %s; a stream has one JSON object per line, in UTF-8",
			 scanner->at - text.at + 1, scanner->fault);
}

void line_reader_release(struct line_reader *reader)
{
	table_release(&reader->machines);
	table_release(&reader->kinds);
	free(reader->frames);
}

struct text path_basename(struct text path)
{
	const char *slash = path.size ? memrchr(path.at, '/', path.size) : NULL;

	return slash ? (struct text){ slash + 1, (size_t)(path.at + path.size - slash - 1) } : path;
}

struct text frame_name(const struct frame *frame, char scratch[FRAME_SCRATCH])
{
	struct text file = path_basename(frame->dso);

	if (frame->symbol.size)
		return frame->symbol;
	if (!file.size || file.size + 2 > FRAME_SCRATCH)
		return text_of("[unknown]");
	if (file.at[0] == '[')
		return file;
	scratch[0] = '[';
	memcpy(scratch + 1, file.at, file.size);
	scratch[file.size + 1] = ']';
	return (struct text){ scratch, file.size + 2 };
}

bool line_is_call(const struct line *line)
{
	const size_t prefix = strlen("syscall:");

	return line->type == LINE_SAMPLE && line->event.size >= prefix &&
	       memcmp(line->event.at, "syscall:", prefix) == 0;
}

bool line_call_duration(const struct line *line, uint64_t *duration)
{
	return line_is_call(line) && !text_is(line->event, "syscall:exited") &&
	       token_integer(token_member(line->fields, "duration"), duration);
}

bool event_is_clock(struct text event)
{
	/* Modifiers and terms may follow the name. */
	for (size_t i = 0; i < event.size; i++)
		if (event.at[i] == ':' || event.at[i] == '/')
			event.size = i;
	return text_is(event, "cpu-clock") || text_is(event, "task-clock");
}
