#include "client/lib/read/globs.h"

#include <fnmatch.h>

#define VERDICTS_MAX 4096

void globs_add(struct globs *globs, char *list)
{
	/* The commas between a PMU's slashes are part of one event's name. */
	for (const char *glob; (glob = strsep(&list, list && strchr(list, '/') ? "" : ","));) {
		memory_reserve(globs->items, globs->capacity, globs->count + 1);
		globs->items[globs->count++] = glob;
	}
}

bool globs_select(const struct globs *globs, struct table *verdicts, struct text event)
{
	bool added, *selected;
	uint32_t id;

	if (!globs->count)
		return true;
	if (verdicts->count == VERDICTS_MAX)
		table_release(verdicts);
	verdicts->value_size = sizeof(*selected);
	id = table_add_text(verdicts, event, &added);
	selected = table_value(verdicts, id);
	for (size_t i = 0; added && i < globs->count; i++)
		*selected |= fnmatch(globs->items[i], table_key(verdicts, id).at, 0) == 0;
	return *selected;
}
