/* Lists a folder of sysfs or tracefs. */
#include "catalog/catalog_internal.h"
#include "host/keeper_client.h"
#include "proto/util/array.h"
#include "base/fd.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

static int name_compare(const void *a, const void *b)
{
	return strcmp(*(char *const *)a, *(char *const *)b);
}

static int dir_list_add(struct dir_list *folder, const char *name)
{
	if (ARRAY_RESERVE(folder->names, folder->capacity, folder->count + 1) < 0)
		return -ENOMEM;
	folder->names[folder->count] = strdup(name);
	return folder->names[folder->count++] ? 0 : -ENOMEM;
}

/* scandirat would open the folder again, with the worker's own rights. */
int dir_list_read(int root, const char *path, bool folders_only, struct dir_list *folder)
{
	int fd = keeper_open(root, path), code = 0;
	struct dirent *entry;
	DIR *dir = fd_to_folder(fd);

	*folder = (struct dir_list){ 0 };
	if (!dir)
		return fd < 0 ? fd : -errno;
	while (!code && (entry = readdir(dir)))
		if (entry->d_name[0] != '.' && (!folders_only || entry->d_type == DT_DIR))
			code = dir_list_add(folder, entry->d_name);
	closedir(dir);
	if (code)
		dir_list_free(folder);
	else if (folder->count)
		qsort(folder->names, folder->count, sizeof(*folder->names), name_compare);
	return code;
}

void dir_list_free(struct dir_list *folder)
{
	for (size_t i = 0; i < folder->count; i++)
		free(folder->names[i]);
	free(folder->names);
	*folder = (struct dir_list){ 0 };
}
