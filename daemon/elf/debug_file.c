#include "elf/debug_file.h"

#include "host/keeper_client.h"
#include "proto/array.h"

#include <elfutils/libdwelf.h>
#include <stdio.h>

#define DEBUG_ROOT "/usr/lib/debug"

void debug_file_id_name(struct bytes id, char name[NAME_MAX])
{
	name[0] = '\0';
	for (size_t i = 0; i < id.size && i < NAME_MAX / 2 - 1; i++)
		name += sprintf(name, i ? "%02x" : "%02x/", id.data[i]);
}

bool debug_file_path(char text[PATH_MAX], size_t attempt, struct bytes id, const char *path, const char *link)
{
	static const char *const around[][2] = { { "", "" }, { "", "/.debug" }, { DEBUG_ROOT, "" } };
	const char *slash = strrchr(path, '/');
	char name[NAME_MAX];

	if (attempt == 0) {
		debug_file_id_name(id, name);
		return snprintf(text, PATH_MAX, DEBUG_ROOT "/.build-id/%s.debug", name) > 0;
	}
	return link && slash && attempt <= ARRAY_LENGTH(around) &&
	       snprintf(text, PATH_MAX, "%s%.*s%s/%s", around[attempt - 1][0], (int)(slash - path), path,
			around[attempt - 1][1], link) < PATH_MAX;
}

int debug_file_open_by_id(Elf *elf)
{
	const void *id;
	ssize_t size = dwelf_elf_gnu_build_id(elf, &id);
	char path[PATH_MAX];

	if (size < 2 || !debug_file_path(path, 0, (struct bytes){ id, (size_t)size }, "", NULL))
		return -ENOENT;
	return keeper_open_elf(path);
}
