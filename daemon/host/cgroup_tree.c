#include "host/cgroup_tree.h"

#include "proto/util/array.h"
#include "base/fd.h"
#include "host/keeper_client.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MEMBERSHIP_MAX (64U << 10)
#define DEPTH_MAX 64 /* each level holds a descriptor */

/* Finds the path in a line of /proc/PID/cgroup, like "4:cpu,cpuacct:/a". cgroup v2 has the controller "". */
static bool membership_find(const char *text, const char *controller, char path[PATH_MAX])
{
	size_t size = strlen(controller);

	for (const char *line = text, *end; *line; line = end + !!*end) {
		const char *name = strchr(line, ':'), *names_end = name ? strchr(name + 1, ':') : NULL;

		end = strchrnul(line, '\n');
		for (; names_end && names_end < end && name < names_end;
		     name += 1 + strcspn(name + 1, ",:")) {
			if (strcspn(name + 1, ",:") == size && !strncmp(name + 1, controller, size)) {
				snprintf(path, PATH_MAX, "%.*s", (int)(end - names_end - 1), names_end + 1);
				return true;
			}
		}
	}
	return false;
}

static char *membership_read(int32_t pid, int32_t tid)
{
	char file[64], *text;

	snprintf(file, sizeof(file), "%d/task/%d/cgroup", pid, tid);
	return keeper_read(KEEPER_ROOT_PROC, file, MEMBERSHIP_MAX, &text, NULL) < 0 ? NULL : text;
}

bool cgroup_tree_read_task(int32_t pid, int32_t tid, char path[PATH_MAX])
{
	static const char *const controllers[] = { "", "name=systemd", "perf_event" };
	char *text = membership_read(pid, tid);

	if (!text)
		return false;
	snprintf(path, PATH_MAX, "/");
	for (size_t i = 0; i < ARRAY_LENGTH(controllers) && !path[1]; i++)
		membership_find(text, controllers[i], path);
	free(text);
	if (fnmatch("* (deleted)", path, 0) == 0)
		*strrchr(path, ' ') = '\0';
	return path[0] == '/';
}

static const char *mount_check(const char *mount, const char *file)
{
	int fd = cgroup_tree_open(mount, file);

	if (fd < 0)
		return NULL;
	close(fd);
	return mount;
}

void cgroup_tree_find(struct cgroup_tree *tree)
{
	char path[PATH_MAX], *text = membership_read(getpid(), getpid());
	const char *v2 = mount_check("fs/cgroup", "/cgroup.controllers");

	if (!v2)
		v2 = mount_check("fs/cgroup/unified", "/cgroup.controllers");
	tree->perf_on_v1 = text && membership_find(text, "perf_event", path);
	tree->perf = tree->perf_on_v1 ? mount_check("fs/cgroup/perf_event", "/cgroup.procs") : v2;
	tree->units = v2 ? v2 : mount_check("fs/cgroup/systemd", "/cgroup.procs");
	free(text);
}

int cgroup_tree_open(const char *mount, const char *path)
{
	char full[PATH_MAX];

	if (!mount)
		return -ENOENT;
	if (snprintf(full, sizeof(full), "%s%s", mount, strcmp(path, "/") ? path : "") >= (int)sizeof(full))
		return -ENAMETOOLONG;
	return keeper_open(KEEPER_ROOT_SYS, full);
}

void cgroup_tree_walk(const char *mount, bool (*visit)(void *context, const char *path, uint64_t id),
		      void *context)
{
	struct {
		DIR *dir;
		size_t size; /* of its path */
	} levels[DEPTH_MAX];
	char path[PATH_MAX] = "";
	int fd = cgroup_tree_open(mount, "/"), depth = 0;

	for (;;) {
		struct dirent *entry;
		DIR *dir = fd_to_folder(fd);
		size_t size;

		if (dir) {
			levels[depth].dir = dir;
			levels[depth++].size = strlen(path);
		}
		fd = -1;
		if (!depth)
			return;
		dir = levels[depth - 1].dir;
		size = levels[depth - 1].size;
		entry = folder_next_subfolder(dir);
		if (!entry) {
			closedir(levels[--depth].dir);
			continue;
		}
		if ((size_t)snprintf(path + size, sizeof(path) - size, "/%s", entry->d_name) >=
			    sizeof(path) - size ||
		    !visit(context, path, entry->d_ino) || depth == DEPTH_MAX)
			continue;
		/* Nearly every cgroup is open to all, which saves asking the keeper. */
		fd = openat(dirfd(dir), entry->d_name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
		if (fd < 0 && errno == EACCES)
			fd = cgroup_tree_open(mount, path);
	}
}
