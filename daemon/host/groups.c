#include "host/groups.h"

#include <grp.h>
#include <stdlib.h>
#include <string.h>

#define GROUP_ENTRY_MAX (4U << 20) /* it lists every member */

static bool group_find(const char *name, gid_t *gid)
{
	char *buffer = malloc(GROUP_ENTRY_MAX);
	struct group entry, *found = NULL;

	if (buffer && getgrnam_r(name, &entry, buffer, GROUP_ENTRY_MAX, &found) == 0 && found)
		*gid = entry.gr_gid;
	free(buffer);
	if (found)
		return true;
	if (name[strspn(name, "0123456789")] || strlen(name) > 10 || strtoull(name, NULL, 10) >= (gid_t)-1)
		return false;
	*gid = (gid_t)strtoull(name, NULL, 10);
	return true;
}

int groups_resolve(const struct spec_words *words, gid_t *groups, size_t room, uint32_t *count,
		   struct error *error)
{
	if (words->count > room)
		return error_set(error, ERROR_LIMIT, "readers: at most %zu groups may be named", room);
	for (size_t i = 0; i < words->count; i++)
		if (!group_find(words->words[i], &groups[i]))
			return error_set(error, ERROR_PARAMS,
					 "readers: there is no group \"%s\"; create it, or name another",
					 words->words[i]);
	*count = (uint32_t)words->count;
	return 0;
}
