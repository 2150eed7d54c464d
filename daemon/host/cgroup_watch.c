/* A unit's cgroup is looked for in the slices themselves, so neither D-Bus nor a running unit is needed. */
#include "host/cgroup_watch.h"

#include "base/fd.h"
#include "proto/util/array.h"
#include "base/clock.h"
#include "host/cgroup_joins.h"
#include "host/unit_name.h"
#include "proto/spec.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <unistd.h>

enum presence {
	PRESENCE_THERE,
	PRESENCE_AWAY,
	PRESENCE_UNKNOWN_UNIT, /* it has neither a cgroup nor a unit file */
};

struct cgroup_watch {
	struct cgroup_tree tree;
	int watch_fd;
	bool wide, found;
	char unit[CGROUP_NAME_BYTES];	 /* or empty */
	char nearest[CGROUP_NAME_BYTES]; /* to a unit that was unknown at the start, or empty */
	char path[PATH_MAX];
	_Atomic enum presence presence;
	struct cgroup_joins joins;
	uint64_t joins_id; /* of the cgroup that `joins` is up to date for, or 0 */
	uint64_t last_joined;
	_Atomic bool hides_renames;
};

static bool path_is_within(const char *path, const char *parent)
{
	size_t size = strlen(parent);

	return !strncmp(path, parent, size) && (!path[size] || path[size] == '/');
}

/* Takes a path in the hierarchy, as /proc/PID/cgroup shows it, or one in the file system. */
static int path_parse(const struct cgroup_tree *tree, const char *typed, char path[PATH_MAX],
		      struct error *error)
{
	const char *mounts[] = { tree->perf, tree->units, "fs/cgroup" }, *at = typed;
	size_t size = 0;

	for (size_t i = 0; i < ARRAY_LENGTH(mounts) && at == typed; i++)
		if (mounts[i] && !strncmp(typed, "/sys/", 5) && path_is_within(typed + 5, mounts[i]))
			at += 5 + strlen(mounts[i]);
	snprintf(path, PATH_MAX, "/");
	for (size_t name; *(at += strspn(at, "/")); at += name) {
		name = strcspn(at, "/");
		if (name == 2 && !strncmp(at, "..", 2))
			return error_set(error, ERROR_PARAMS, "the cgroup \"%s\" has \"..\" in its path",
					 typed);
		if (name != 1 || *at != '.')
			size += (size_t)snprintf(path + size, PATH_MAX - size, "/%.*s", (int)name, at);
		if (size >= PATH_MAX)
			return error_set(error, ERROR_PARAMS, "a cgroup's path has at most %d bytes",
					 PATH_MAX - 1);
	}
	return 0;
}

static int path_check(const char *mount, const char *path)
{
	int fd = cgroup_tree_open(mount, path);
	struct stat status;
	bool is_folder;

	if (fd < 0)
		return fd;
	is_folder = fstat(fd, &status) == 0 && S_ISDIR(status.st_mode);
	close(fd);
	return is_folder ? 0 : -ENOTDIR;
}

static int target_parse(struct cgroup_watch *target, const struct spec *spec, const bool *was_wide,
			struct error *error)
{
	const struct cgroup_tree *tree = &target->tree;
	int code;

	if (!tree->perf && !(tree->perf_on_v1 && tree->units))
		return error_set(error, ERROR_UNSUPPORTED,
				 "cannot follow a cgroup: none is mounted at /sys/fs/cgroup");
	if (spec->unit) {
		target->wide = tree->perf_on_v1;
		return unit_name_parse(spec->unit, target->unit, error);
	}
	if (path_parse(tree, spec->cgroup, target->path, error) < 0)
		return -1;
	if (was_wide) {
		target->wide = *was_wide;
		return 0;
	}
	code = path_check(tree->perf, target->path);
	target->wide = code == -ENOENT && tree->perf_on_v1 && !path_check(tree->units, target->path);
	if (!code || target->wide)
		return 0;
	if (code == -ENOENT || code == -ENOTDIR)
		return error_set(error, ERROR_NO_TARGET,
				 "no cgroup \"%s\" in /sys/%s; only a --unit may be named before it exists",
				 target->path, tree->units ? tree->units : tree->perf);
	return error_set(error, ERROR_NO_TARGET, "cannot open the cgroup \"%s\": %s", target->path,
			 strerror(-code));
}

static int target_prepare(struct cgroup_watch *target, const struct spec *spec, const bool *was_wide,
			  struct error *error)
{
	cgroup_tree_find(&target->tree);
	if (target_parse(target, spec, was_wide, error) < 0)
		return -1;
	if (target->wide && spec->count)
		return error_set(
			error, ERROR_UNSUPPORTED,
			"cannot count for \"%s\": the perf_event controller is on cgroup v1, where that cgroup "
			"does not exist; name its pids, or boot with systemd.unified_cgroup_hierarchy=1",
			spec->unit ? spec->unit : spec->cgroup);
	if (!strcmp(target->unit, "-.slice")) {
		target->unit[0] = '\0';
		snprintf(target->path, sizeof(target->path), "/");
		target->wide = false;
	}
	target->watch_fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
	if (target->watch_fd < 0)
		return error_set(
			error, ERROR_LIMIT,
			"cannot watch for cgroups: %s; stop a session, or raise fs.inotify.max_user_instances",
			strerror(errno));
	return 0;
}

int cgroup_watch_new(const struct spec *spec, const bool *was_wide, struct cgroup_watch **target,
		     struct error *error)
{
	struct cgroup_watch *self = calloc(1, sizeof(*self));

	if (!self)
		return error_no_memory(error);
	if (target_prepare(self, spec, was_wide, error) < 0) {
		free(self);
		return -1;
	}
	cgroup_watch_look(self);
	if (self->presence == PRESENCE_UNKNOWN_UNIT)
		unit_name_suggest(self->unit, self->tree.units, self->nearest);
	*target = self;
	return 0;
}

void cgroup_watch_free(struct cgroup_watch *target)
{
	if (!target)
		return;
	close(target->watch_fd);
	free(target);
}

int cgroup_watch_fd(const struct cgroup_watch *target)
{
	return target->watch_fd;
}

static const char *target_mount(const struct cgroup_watch *target)
{
	return target->wide ? target->tree.units : target->tree.perf;
}

/* A cgroup is watched before it is read, so that no child can appear unnoticed in between. */
static void children_watch(struct cgroup_watch *target, const char *path)
{
	int fd = cgroup_tree_open(target_mount(target), path);

	if (fd < 0)
		return;
	inotify_add_watch(target->watch_fd, fd_link(fd).text, IN_CREATE | IN_DELETE | IN_MOVE | IN_ONLYDIR);
	close(fd);
}

static bool unit_visit(void *context, const char *path, uint64_t id)
{
	struct cgroup_watch *target = context;

	(void)id;
	if (cgroup_path_in_unit(path, target->unit)) {
		snprintf(target->path, sizeof(target->path), "%s", path);
		target->found = true;
		return false;
	}
	if (!cgroup_is_slice_name(path))
		return false;
	children_watch(target, path);
	return true;
}

static void ancestors_watch(struct cgroup_watch *target)
{
	for (char *slash = target->path; (slash = strchr(slash + 1, '/'));) {
		*slash = '\0';
		children_watch(target, target->path);
		*slash = '/';
	}
}

/* Returns whether anything happened. */
static bool changes_read(struct cgroup_watch *target)
{
	_Alignas(struct inotify_event) char changes[4096];
	bool any = false;

	for (ssize_t size; (size = read(target->watch_fd, changes, sizeof(changes))) > 0;) {
		for (const char *at = changes; at < changes + size;) {
			const struct inotify_event *change = (const void *)at;

			if (change->mask & IN_Q_OVERFLOW || cgroup_joins_have(&target->joins, change->wd)) {
				any = true;
				if (change->mask != IN_MODIFY)
					target->joins_id = 0;
			}
			at += sizeof(*change) + change->len;
		}
	}
	return any;
}

static void joins_follow(struct cgroup_watch *target, int fd, uint64_t id)
{
	/* No task is ever outside the root, and a wide session sees every rename. */
	if (id == target->joins_id || target->wide || !strcmp(target->path, "/"))
		return;
	target->hides_renames =
		!cgroup_joins_watch(&target->joins, target->watch_fd, fd) || cgroup_splits_processes(fd);
	target->joins_id = id;
	/* A task may have come before its new cgroup was watched. */
	target->last_joined = clock_now();
}

int cgroup_watch_find(struct cgroup_watch *target, uint64_t *id)
{
	struct stat status;
	int fd;

	if (changes_read(target))
		target->last_joined = clock_now();
	children_watch(target, "/");
	target->found = !target->unit[0];
	if (target->found)
		ancestors_watch(target);
	else
		cgroup_tree_walk(target_mount(target), unit_visit, target);
	fd = target->found ? cgroup_tree_open(target_mount(target), target->path) : -ENOENT;
	if (fd >= 0)
		target->presence = PRESENCE_THERE;
	else if (target->unit[0] && !unit_name_has_file(target->unit))
		target->presence = PRESENCE_UNKNOWN_UNIT;
	else
		target->presence = PRESENCE_AWAY;
	if (fd < 0)
		return fd;
	if (fstat(fd, &status) < 0) {
		close(fd);
		return -ENOENT;
	}
	*id = status.st_ino;
	joins_follow(target, fd, *id);
	return fd;
}

void cgroup_watch_look(struct cgroup_watch *target)
{
	uint64_t id;
	int fd = cgroup_watch_find(target, &id);

	if (fd >= 0)
		close(fd);
}

int cgroup_watch_check_present(const struct cgroup_watch *target, struct error *error)
{
	enum presence presence = target->presence;

	if (presence == PRESENCE_THERE)
		return 0;
	if (!target->unit[0])
		return error_set(error, ERROR_NO_TARGET, "the cgroup is gone; waiting for it to come back");
	if (presence == PRESENCE_AWAY)
		return error_set(error, ERROR_NO_TARGET,
				 "the unit \"%s\" is not running; waiting for it to start", target->unit);
	if (target->nearest[0])
		return error_set(error, ERROR_NO_TARGET,
				 "there is no unit \"%s\" (did you mean \"%s\"?); waiting for it to appear",
				 target->unit, target->nearest);
	return error_set(error, ERROR_NO_TARGET, "there is no unit \"%s\"; waiting for it to appear",
			 target->unit);
}

uint64_t cgroup_watch_last_joined(const struct cgroup_watch *target)
{
	return target->last_joined;
}

bool cgroup_watch_hides_renames(const struct cgroup_watch *target)
{
	return target->hides_renames;
}

const char *cgroup_watch_path(const struct cgroup_watch *target)
{
	return target->path;
}

bool cgroup_watch_is_wide(const struct cgroup_watch *target)
{
	return target->wide;
}

bool cgroup_watch_covers(const struct cgroup_watch *target, const char *path)
{
	return target->unit[0] ? cgroup_path_in_unit(path, target->unit) : path_is_within(path, target->path);
}
