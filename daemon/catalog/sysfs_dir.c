#include "catalog/catalog_internal.h"
#include "host/keeper_client.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int name_compare(const void *a, const void *b)
{
	return strcmp(*(char *const *)a, *(char *const *)b);
}

static int folder_add(struct folder *folder, const char *name)
{
	char **names = reallocarray(folder->names, folder->count + 1, sizeof(*names));

	if (!names)
		return -ENOMEM;
	folder->names = names;
	names[folder->count] = strdup(name);
	if (!names[folder->count])
		return -ENOMEM;
	folder->count++;
	return 0;
}

/* scandirat would open the folder again, with the worker's own rights. */
int folder_read(int root, const char *path, bool folders_only, struct folder *folder)
{
	int fd = keeper_open(root, path), code = 0;
	struct dirent *entry;
	DIR *dir;

	*folder = (struct folder){ 0 };
	if (fd < 0)
		return fd;
	dir = fdopendir(fd);
	if (!dir) {
		code = -errno;
		close(fd);
		return code;
	}
	while (!code && (entry = readdir(dir)))
		if (entry->d_name[0] != '.' && (!folders_only || entry->d_type == DT_DIR))
			code = folder_add(folder, entry->d_name);
	closedir(dir);
	if (code)
		folder_free(folder);
	else if (folder->count)
		qsort(folder->names, folder->count, sizeof(*folder->names), name_compare);
	return code;
}

void folder_free(struct folder *folder)
{
	for (size_t i = 0; i < folder->count; i++)
		free(folder->names[i]);
	free(folder->names);
	*folder = (struct folder){ 0 };
}
