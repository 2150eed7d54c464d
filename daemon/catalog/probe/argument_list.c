/* Reads --args. */
#include "catalog/probe/values.h"
#include "proto/util/array.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define SPACE " \t\r\n"
#define TYPE_CHOICES "s8, s16, s32, s64, u8, u16, u32, u64, ptr, bool and str"

static const struct argument types[] = {
	{ "s8", ARGUMENT_SIGNED, 1 },	 { "s16", ARGUMENT_SIGNED, 2 },	  { "s32", ARGUMENT_SIGNED, 4 },
	{ "s64", ARGUMENT_SIGNED, 8 },	 { "u8", ARGUMENT_UNSIGNED, 1 },  { "u16", ARGUMENT_UNSIGNED, 2 },
	{ "u32", ARGUMENT_UNSIGNED, 4 }, { "u64", ARGUMENT_UNSIGNED, 8 }, { "ptr", ARGUMENT_POINTER },
	{ "bool", ARGUMENT_BOOL, 1 },	 { "str", ARGUMENT_STRING },
};

int argument_list_fail(const struct probe_request *request, struct error *error, const char *format, ...)
{
	char fault[1024];

	FORMAT_INTO(fault, format);
	return error_set(error, ERROR_PARAMS, "bad --args \"%.300s\" for \"%s\": %s", request->args,
			 request->text, fault);
}

/* Copies the text before the next of `ends`, without the space around it, and moves on to there. */
static void word_take(const char **at, const char *ends, char word[static 64])
{
	const char *start = *at + strspn(*at, SPACE);
	size_t size = strcspn(start, ends);

	*at = start + size;
	while (size && strchr(SPACE, start[size - 1]))
		size--;
	snprintf(word, 64, "%.*s", (int)(size < 64 ? size : 63), start);
}

static int item_parse(const struct probe_request *request, const char **at, struct argument *item,
		      struct error *error)
{
	char name[64], type[64];

	word_take(at, ":,", name);
	if (**at != ':' && !strcmp(name, "_"))
		return 0;
	if (**at != ':')
		return argument_list_fail(
			request, error,
			"\"%s\" has no type; write NAME:TYPE or _ for each argument, or just "
			"auto. The types are " TYPE_CHOICES,
			name);
	++*at;
	word_take(at, ",", type);
	if (!fetch_name_is_valid(name))
		return argument_list_fail(request, error,
					  "\"%s\" cannot name a field; use up to %d letters, digits and "
					  "underscores, and do not begin with a digit, __ or common_",
					  name, FETCH_NAME_MAX - 1);
	for (size_t i = 0; i < ARRAY_LENGTH(types); i++) {
		if (strcmp(type, types[i].name) != 0)
			continue;
		*item = (struct argument){ .type = types[i].type, .size = types[i].size };
		memcpy(item->name, name, strlen(name));
		return 0;
	}
	return argument_list_fail(request, error, "there is no type \"%s\"; the types are " TYPE_CHOICES,
				  type);
}

int argument_list_parse(const struct probe_request *request, struct argument_list *list, struct error *error)
{
	const char *at = request->args;
	unsigned int named = 0;

	*list = (struct argument_list){ .is_auto = at && !strcmp(at, "auto") };
	if (!at || list->is_auto)
		return 0;
	do {
		struct argument *item = &list->items[list->count];

		if (list->count == ARRAY_LENGTH(list->items))
			return argument_list_fail(request, error,
						  "that is too many arguments; a probe reaches the first %zu",
						  ARRAY_LENGTH(list->items));
		if (item_parse(request, &at, item, error) < 0)
			return -1;
		if (item->type && ++named > PROBE_ARGUMENTS_MAX)
			return argument_list_fail(
				request, error,
				"that is too many arguments; name at most %d, and skip others with _",
				PROBE_ARGUMENTS_MAX);
		for (unsigned int i = 0; i < list->count && item->type; i++)
			if (!strcmp(list->items[i].name, item->name))
				return argument_list_fail(request, error, "two arguments are named \"%s\"",
							  item->name);
		list->count++;
	} while (*at++);
	if (request->on_return && (list->count > 1 || strcmp(list->items[0].name, "ret") != 0))
		return argument_list_fail(
			request, error,
			"a return probe has only its result; write ret:TYPE or auto, and give "
			"an entry probe an -e of its own");
	return 0;
}
