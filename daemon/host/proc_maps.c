#include "host/proc_maps.h"

#include "base/fd.h"
#include "host/keeper_client.h"

#include <stdlib.h>
#include <string.h>

FILE *proc_maps_open(int32_t tid)
{
	char path[32];

	snprintf(path, sizeof(path), "%d/maps", tid);
	return fd_to_stream(keeper_open(KEEPER_ROOT_PROC, path));
}

/* "START-END r-xp OFFSET MAJOR:MINOR INODE   PATH", where a newline in the path is written as \012. */
bool proc_maps_parse(char *line, struct proc_mapping *mapping)
{
	char *at = line;

	*mapping = (struct proc_mapping){ .start = strtoull(at, &at, 16) };
	mapping->end = *at == '-' ? strtoull(at + 1, &at, 16) : 0;
	if (strnlen(at, 5) < 5 || at[3] != 'x')
		return false;
	mapping->offset = strtoull(at + 5, &at, 16);
	mapping->identity.major = (uint32_t)strtoul(at, &at, 16);
	mapping->identity.minor = *at == ':' ? (uint32_t)strtoul(at + 1, &at, 16) : 0;
	mapping->identity.inode = strtoull(at, &at, 10);
	at += strspn(at, " ");
	at[strcspn(at, "\n")] = '\0';
	for (char *escape = at; (escape = strstr(escape, "\\012")); escape++) {
		*escape = '\n';
		memmove(escape + 1, escape + 4, strlen(escape + 4) + 1);
	}
	mapping->path = at;
	return true;
}
