#include "client/cli/view/call.h"

#include "proto/util/json_get.h"
#include "proto/util/quantity.h"
#include "proto/util/text.h"

#include <stdlib.h>

#define PREFIX "syscall:"
#define HEX_DIGITS "0123456789abcdef"
/* JSON has integers as strings from 2^53 on, which has so many digits. */
#define LARGE_INTEGER_DIGITS 16

bool call_is_event(const char *event)
{
	return !strncmp(event, PREFIX, strlen(PREFIX));
}

static bool is_cut(struct json_object *line, const char *key)
{
	struct json_object *cut = member(line, "cut");

	for (size_t i = 0; i < array_length(cut); i++)
		if (!strcmp(json_object_get_string(json_object_array_get_idx(cut, i)) ?: "", key))
			return true;
	return false;
}

/* A backslash goes before `closer`, so that the text cannot seem to end early and pose as further arguments.
 */
static void escaped_print(FILE *out, const char *text, size_t size, char closer)
{
	const char *from = text, *end = text + size;

	for (const char *at = text; at < end; at++) {
		if (*at != closer && *at != '\\')
			continue;
		text_print(out, from, (size_t)(at - from), SIZE_MAX);
		fputc('\\', out);
		from = at;
	}
	text_print(out, from, (size_t)(end - from), SIZE_MAX);
}

/* Text that is not UTF-8 is shown by its true bytes, which the line's `bytes` has in hex under `place`. */
static void enclosed_print(FILE *out, struct json_object *line, const char *place, struct json_object *value,
			   const char marks[static 2])
{
	const char *hex = member_string(member(line, "bytes"), place);
	size_t size = strspn(hex, HEX_DIGITS) / 2;
	char *bytes = size ? malloc(size) : NULL;

	for (size_t i = 0; bytes && i < size; i++)
		bytes[i] = (char)strtoul((char[]){ hex[2 * i], hex[2 * i + 1], '\0' }, NULL, 16);
	fputc(marks[0], out);
	if (bytes)
		escaped_print(out, bytes, size, marks[1]);
	else
		escaped_print(out, json_object_get_string(value), (size_t)json_object_get_string_len(value),
			      marks[1]);
	fputc(marks[1], out);
	free(bytes);
}

/* Pointers and large integers are strings in JSON. A file can have such a name too, which the key tells. */
static bool stands_for_number(const char *key, const char *text)
{
	if (strstr(key, "name") || strstr(key, "path"))
		return false;
	if (!strncmp(text, "0x", 2))
		return text[2] && !text[2 + strspn(text + 2, HEX_DIGITS)];
	text += *text == '-';
	return strlen(text) >= LARGE_INTEGER_DIGITS && !text[strspn(text, "0123456789")];
}

static void plain_print(FILE *out, const char *text)
{
	text_print(out, text, strlen(text), SIZE_MAX);
}

static void list_print(FILE *out, struct json_object *line, const char *key, struct json_object *list)
{
	fputc('[', out);
	for (size_t i = 0; i < array_length(list); i++) {
		struct json_object *item = json_object_array_get_idx(list, i);
		char place[96];

		snprintf(place, sizeof(place), "fields.%s[%zu]", key, i);
		fputs(i ? ", " : "", out);
		if (json_object_is_type(item, json_type_string))
			enclosed_print(out, line, place, item, "\"\"");
		else
			plain_print(out, json_object_to_json_string(item));
	}
	fputs(is_cut(line, key) ? "...]" : "]", out);
}

/* A descriptor's name says what it refers to, and follows the number. Any other name replaces it. */
static bool is_descriptor(const char *key, struct json_object *value)
{
	return json_object_is_type(value, json_type_int) && json_object_get_int64(value) >= 0 &&
	       (strstr(key, "fd") || !strcmp(key, "fildes"));
}

static void field_print(FILE *out, struct json_object *line, const char *key)
{
	struct json_object *value = member(member(line, "fields"), key);
	struct json_object *name = member(member(line, "names"), key);
	const char *text = json_object_get_string(value) ?: "null";
	char place[96];

	snprintf(place, sizeof(place), "%s.%s", name ? "names" : "fields", key);
	if (json_object_is_type(value, json_type_array)) {
		list_print(out, line, key, value);
		return;
	}
	if (name && is_descriptor(key, value)) {
		fputs(text, out);
		enclosed_print(out, line, place, name, "<>");
	} else if (name) {
		plain_print(out, json_object_get_string(name));
	} else if (json_object_is_type(value, json_type_string) && !stands_for_number(key, text)) {
		enclosed_print(out, line, place, value, "\"\"");
	} else {
		plain_print(out, strcmp(text, "0x0") ? text : "NULL");
	}
	fputs(is_cut(line, key) ? "..." : "", out);
}

/* Fields that are no arguments, and so follow the result. */
static bool is_context(const char *call, const char *key)
{
	if (!strcmp(call, "getsockopt"))
		return !strcmp(key, "error");
	return !strncmp(call, "execve", strlen("execve")) &&
	       (!strcmp(key, "ppid") || !strcmp(key, "uid") || !strcmp(key, "cwd"));
}

/* open() takes a mode only where it may create a file. */
static bool is_unused(struct json_object *line, const char *call, const char *key)
{
	const char *flags = member_string(member(line, "names"), "flags");

	return !strcmp(key, "mode") && (!strcmp(call, "open") || !strcmp(call, "openat")) && *flags &&
	       !strstr(flags, "O_CREAT") && !strstr(flags, "O_TMPFILE");
}

static void outcome_print(FILE *out, struct json_object *line)
{
	struct json_object *fields = member(line, "fields");
	uint64_t duration = member_unsigned(fields, "duration");

	fputs(" = ", out);
	if (member(fields, "ret"))
		field_print(out, line, "ret");
	else
		fputc('?', out);
	if (member_bool(line, "unfinished") && duration)
		fputs("  unfinished after", out);
	if (duration)
		fprintf(out, " %s%s%s", member_bool(line, "unfinished") ? "" : " ",
			is_cut(line, "duration") ? "more than " : "", duration_text(duration).text);
}

/* `syscall:exited` is no call, but the end of a process. Its duration is the age of that. */
static void process_end_print(FILE *out, struct json_object *line)
{
	struct json_object *fields = member(line, "fields");
	bool killed = member_unsigned(fields, "signal");

	fputs(killed ? "killed by " : "exited with status ", out);
	field_print(out, line, killed ? "signal" : "status");
	if (member_bool(fields, "core_dumped"))
		fputs(" (core dumped)", out);
	if (member(fields, "duration"))
		fprintf(out, " after %s", duration_text(member_unsigned(fields, "duration")).text);
}

void call_print(FILE *out, struct json_object *line)
{
	const char *event = member_string(line, "event"), *separator = "";
	const char *call = event + strnlen(event, strlen(PREFIX));
	struct json_object *fields = member(line, "fields");

	if (!strcmp(call, "exited")) {
		process_end_print(out, line);
		return;
	}
	plain_print(out, call);
	if (!json_object_is_type(fields, json_type_object))
		return;
	fputc('(', out);
	json_object_object_foreach(fields, key, value)
	{
		(void)value;
		if (!strcmp(key, "ret") || !strcmp(key, "duration") || is_context(call, key) ||
		    is_unused(line, call, key))
			continue;
		fputs(separator, out);
		field_print(out, line, key);
		separator = ", ";
	}
	fputc(')', out);
	outcome_print(out, line);
	separator = "  ";
	json_object_object_foreach(fields, extra, unused)
	{
		(void)unused;
		if (!is_context(call, extra))
			continue;
		fprintf(out, "%s%s=", separator, extra);
		field_print(out, line, extra);
		separator = " ";
	}
}
