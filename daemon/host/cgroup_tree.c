#include "host/cgroup_tree.h"

#include "host/keeper_client.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MEMBERSHIP_MAX (64U << 10)
#define DEPTH_MAX 64 /* each level holds a descriptor */
#define CONTAINER_ID_DIGITS 64
#define DECIMAL "0123456789"
#define HEX DECIMAL "abcdef"

/* Finds the path in a line of /proc/PID/cgroup, such as "4:cpu,cpuacct:/a". cgroup v2 has the controller "".
 */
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

static bool ends_with(const char *text, const char *end)
{
	return strlen(text) > strlen(end) && !strcmp(text + strlen(text) - strlen(end), end);
}

bool cgroup_tree_read_task(int32_t pid, int32_t tid, char path[PATH_MAX])
{
	static const char *const controllers[] = { "", "name=systemd", "perf_event" };
	char *text = membership_read(pid, tid);

	if (!text)
		return false;
	snprintf(path, PATH_MAX, "/");
	for (size_t i = 0; i < sizeof(controllers) / sizeof(controllers[0]) && !path[1]; i++)
		membership_find(text, controllers[i], path);
	free(text);
	if (ends_with(path, " (deleted)"))
		*strrchr(path, ' ') = '\0';
	return path[0] == '/';
}

static const char *mount_check(const char *mount, const char *file)
{
	char path[PATH_MAX];
	int fd;

	snprintf(path, sizeof(path), "%s/%s", mount, file);
	fd = keeper_open(KEEPER_ROOT_SYS, path);
	if (fd < 0)
		return NULL;
	close(fd);
	return mount;
}

void cgroup_tree_find(struct cgroup_tree *tree)
{
	char path[PATH_MAX], *text = membership_read(getpid(), getpid());
	const char *v2 = mount_check("fs/cgroup", "cgroup.controllers");

	if (!v2)
		v2 = mount_check("fs/cgroup/unified", "cgroup.controllers");
	tree->perf_on_v1 = text && membership_find(text, "perf_event", path);
	tree->perf = tree->perf_on_v1 ? mount_check("fs/cgroup/perf_event", "cgroup.procs") : v2;
	tree->units = v2 ? v2 : mount_check("fs/cgroup/systemd", "cgroup.procs");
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
		DIR *dir = fd < 0 ? NULL : fdopendir(fd);
		size_t size;

		if (dir) {
			levels[depth].dir = dir;
			levels[depth++].size = strlen(path);
		} else if (fd >= 0) {
			close(fd);
		}
		fd = -1;
		if (!depth)
			return;
		dir = levels[depth - 1].dir;
		size = levels[depth - 1].size;
		entry = readdir(dir);
		if (!entry) {
			closedir(levels[--depth].dir);
			continue;
		}
		if (entry->d_type != DT_DIR || !strcmp(entry->d_name, ".") || !strcmp(entry->d_name, "..") ||
		    (size_t)snprintf(path + size, sizeof(path) - size, "/%s", entry->d_name) >=
			    sizeof(path) - size ||
		    !visit(context, path, entry->d_ino) || depth == DEPTH_MAX)
			continue;
		/* Nearly every cgroup is open to all, which saves asking the keeper. */
		fd = openat(dirfd(dir), entry->d_name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
		if (fd < 0 && errno == EACCES)
			fd = cgroup_tree_open(mount, path);
	}
}

bool cgroup_is_slice_name(const char *name)
{
	return ends_with(name, ".slice");
}

bool cgroup_is_unit_name(const char *name)
{
	return ends_with(name, ".service") || ends_with(name, ".scope") || ends_with(name, ".socket") ||
	       ends_with(name, ".mount") || ends_with(name, ".swap") || cgroup_is_slice_name(name);
}

/* Takes the next name off a path. systemd puts "_" before a name that could clash with a controller's file.
 */
static bool name_take(const char **path, char name[CGROUP_NAME_BYTES])
{
	size_t size;

	*path += strspn(*path, "/");
	*path += **path == '_';
	size = strcspn(*path, "/");
	snprintf(name, CGROUP_NAME_BYTES, "%.*s", (int)size, *path);
	*path += size;
	return size || **path;
}

/* Whatever lies below the first unit that is no slice is that unit's own business, even another systemd. */
bool cgroup_path_unit(const char *path, char unit[CGROUP_NAME_BYTES])
{
	while (name_take(&path, unit))
		if (!cgroup_is_slice_name(unit))
			return cgroup_is_unit_name(unit);
	return false;
}

bool cgroup_path_in_unit(const char *path, const char *unit)
{
	char name[CGROUP_NAME_BYTES];

	while (name_take(&path, name) && strcmp(name, unit) != 0)
		if (!cgroup_is_slice_name(name))
			return false;
	return !strcmp(name, unit);
}

/* A socket with Accept=yes names each instance NUMBER-LOCAL-PEER, NUMBER-PID-UID or NUMBER-unknown; newer
 * versions of systemd put in more numbers. postgresql@15-main.service is none of these. */
static bool instance_is_connection(const char *instance)
{
	const char *rest = instance + strspn(instance, DECIMAL), *end = strrchr(instance, '.');

	if (rest == instance || *rest++ != '-')
		return false;
	return ends_with(instance, "-unknown.service") ||
	       (strchr(rest, '-') && rest + strspn(rest, HEX ".:_-") > end);
}

/* Where the part of a unit's name that varies begins, or NULL. It reaches up to the unit's type. */
static const char *unit_id_find(const char *unit, const char *type)
{
	const char *at = strchr(unit, '@');

	/* Programs make scopes as they run, and tell them apart by some word with a digit in it. */
	if (!strcmp(type, ".scope")) {
		at = strpbrk(unit + strcspn(unit, "-.@"), DECIMAL);
		while (at && !strchr("-.@", at[-1]))
			at--;
		return at;
	}
	if (strcmp(type, ".service") != 0)
		return NULL;
	if (at)
		return instance_is_connection(at + 1) ? at + 1 : NULL;
	/* systemd-run has used run-PID, run-uNUMBER, run-rHEX and run-pPID-iNUMBER. */
	if (!strncmp(unit, "run-", strlen("run-"))) {
		at = unit + strlen("run-");
		return strpbrk(at, DECIMAL) && at + 1 + strspn(at + 1, HEX "-i") == type ? at : NULL;
	}
	/* Podman names the service of a health check for its container. */
	return strspn(unit, HEX) == CONTAINER_ID_DIGITS ? unit : NULL;
}

bool cgroup_unit_pattern(const char *unit, char pattern[CGROUP_NAME_BYTES])
{
	const char *type = strrchr(unit, '.'), *id = type ? unit_id_find(unit, type) : NULL;

	if (id)
		stpcpy(stpcpy(mempcpy(pattern, unit, (size_t)(id - unit)), "*"), type);
	return id;
}

/* ID, RUNTIME-ID, RUNTIME-ID.scope or SLICE:RUNTIME:ID. A container's monitor, conmon, runs outside it. */
static const char *container_id_find(char *name)
{
	size_t size = strlen(name) - (ends_with(name, ".scope") ? strlen(".scope") : 0);
	char *id;

	if (size < CONTAINER_ID_DIGITS || strstr(name, "-conmon-"))
		return NULL;
	id = name + size - CONTAINER_ID_DIGITS;
	if (strspn(id, HEX) != CONTAINER_ID_DIGITS || (id > name && !strchr("-:", id[-1])))
		return NULL;
	name[size] = '\0';
	return id;
}

/* Where containers nest, the innermost is the one that the task was started in. */
bool cgroup_path_container(const char *path, char container[CGROUP_NAME_BYTES])
{
	char name[CGROUP_NAME_BYTES];
	bool found = false, in_lxc = false;

	while (name_take(&path, name)) {
		const char *id = container_id_find(name);

		if (!id && !strncmp(name, "lxc.payload.", strlen("lxc.payload.")))
			id = name + strlen("lxc.payload.");
		if (!id && in_lxc)
			id = name;
		in_lxc = !strcmp(name, "lxc") || !strcmp(name, "lxc.payload");
		if (id && *id) {
			snprintf(container, CGROUP_NAME_BYTES, "%s", id);
			found = true;
		}
	}
	return found;
}
