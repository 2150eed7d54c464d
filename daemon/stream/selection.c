#include "stream/selection.h"

#include "decode/syscall/calls.h"
#include "proto/util/json_get.h"
#include "proto/util/json_parse.h"
#include "proto/util/moment.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define VERDICTS 64

/* Whether an event is selected, by its name as a line writes it. */
struct verdict {
	char name[110];
	unsigned char size;
	bool taken;
};

int selection_add(struct selection *selection, const char *glob)
{
	char **globs = reallocarray(selection->globs, selection->glob_count + 1, sizeof(*globs));

	if (!globs)
		return -ENOMEM;
	selection->globs = globs;
	globs[selection->glob_count] = strdup(glob);
	if (!globs[selection->glob_count])
		return -ENOMEM;
	selection->glob_count++;
	return 0;
}

void selection_release(struct selection *selection)
{
	while (selection->glob_count)
		free(selection->globs[--selection->glob_count]);
	free(selection->globs);
	selection->globs = NULL;
}

bool selection_glob_takes(const char *glob, const char *event)
{
	return strcmp(glob, event) == 0 || event_name_matches(glob, event);
}

bool selection_takes_event(const struct selection *selection, const char *event)
{
	for (size_t i = 0; i < selection->glob_count; i++)
		if (selection_glob_takes(selection->globs[i], event))
			return true;
	return !selection->glob_count;
}

static size_t line_size(const char *lines, size_t size)
{
	const char *newline = memchr(lines, '\n', size);

	return newline ? (size_t)(newline + 1 - lines) : size;
}

/* A line's own `event` precedes its nested objects, in which a field may have that name too. */
static bool line_is_taken(const struct selection *selection, const char *line, size_t size,
			  struct verdict *verdicts)
{
	const char *name = memmem(line, size, ",\"event\":\"", 10), *end;
	struct json_object *parsed;
	struct verdict *verdict;
	size_t hash = 0, length;
	bool taken;

	if (!name || memmem(line, (size_t)(name - line), "\":{", 3))
		return true;
	name += 10;
	for (end = name; end < line + size - 1 && *end != '"'; end += 1 + (*end == '\\'))
		hash = hash * 31 + (unsigned char)*end;
	length = (size_t)(end - name);
	verdict = &verdicts[hash % VERDICTS];
	if (verdict->size == length && memcmp(verdict->name, name, length) == 0)
		return verdict->taken;
	if (length < sizeof(verdict->name) && !memchr(name, '\\', length)) {
		*(char *)mempcpy(verdict->name, name, length) = '\0';
		verdict->size = (unsigned char)length;
		return verdict->taken = selection_takes_event(selection, verdict->name);
	}
	parsed = json_parse_trusted(line, size);
	taken = selection_takes_event(selection, member_string(parsed, "event"));
	json_object_put(parsed);
	return taken;
}

size_t lines_too_old(const char *lines, size_t size, int64_t since)
{
	size_t old = 0;
	int64_t moment;

	for (size_t at = 0, length; since != MOMENT_MIN && at < size; at += length) {
		length = line_size(lines + at, size - at);
		if (!moment_of_line(lines + at, length, &moment))
			continue;
		if (moment >= since)
			break;
		old = at + length;
	}
	return old;
}

size_t lines_recent(const char *lines, size_t size, int64_t since)
{
	int64_t moment;

	for (size_t at = 0, length; since != MOMENT_MIN && at < size; at += length) {
		length = line_size(lines + at, size - at);
		if (moment_of_line(lines + at, length, &moment) && moment < since)
			return at;
	}
	return size;
}

size_t selection_apply(const struct selection *selection, char *lines, size_t size)
{
	struct verdict verdicts[VERDICTS] = { 0 };
	size_t kept = 0, at = 0;

	while (at < size) {
		size_t end;

		at += lines_too_old(lines + at, size - at, selection->since);
		end = at + lines_recent(lines + at, size - at, selection->since);
		for (size_t length; at < end; at += length) {
			length = selection->glob_count ? line_size(lines + at, end - at) : end - at;
			if (selection->glob_count && !line_is_taken(selection, lines + at, length, verdicts))
				continue;
			if (kept != at)
				memmove(lines + kept, lines + at, length);
			kept += length;
		}
	}
	return kept;
}
