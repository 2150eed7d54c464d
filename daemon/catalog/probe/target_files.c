#include "catalog/probe/target_files.h"

#include "base/fd.h"
#include "host/cgroup_watch.h"
#include "host/keeper_client.h"
#include "host/library_cache.h"
#include "host/proc_maps.h"
#include "proto/spec.h"
#include "proto/util/array.h"
#include "proto/util/file_names.h"

#include <errno.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysmacros.h>
#include <unistd.h>

/* How many processes are remembered for each mapped file, since some may exit before it is opened. */
#define USERS_MAX 4

struct mapped_file {
	struct file_identity identity;
	struct user {
		int32_t tid;
		uint64_t start, end;
	} users[USERS_MAX];
	size_t user_count;
	bool deleted;
	struct mapped_file *next;
	char *path;
};

struct target_view {
	struct threads processes; /* one running thread of each */
	struct mapped_file *mapped;
	void *tree; /* a tsearch tree of the same */
	char path[PATH_MAX];
	struct target_files found; /* for `path` */
};

static int mapped_compare(const void *left, const void *right)
{
	const struct mapped_file *a = left, *b = right;

	if (a->identity.inode != b->identity.inode)
		return a->identity.inode < b->identity.inode ? -1 : 1;
	if (a->identity.major != b->identity.major || a->identity.minor != b->identity.minor)
		return a->identity.major != b->identity.major ? (int)(a->identity.major - b->identity.major)
							      : (int)(a->identity.minor - b->identity.minor);
	return strcmp(a->path, b->path);
}

static void mapped_free(void *file)
{
	if (file)
		free(((struct mapped_file *)file)->path);
	free(file);
}

static int mapping_note(struct target_view *view, int32_t tid, const struct proc_mapping *mapping)
{
	struct mapped_file key = { mapping->identity, .deleted = path_cut_deleted(mapping->path),
				   .next = view->mapped, .path = mapping->path };
	struct mapped_file **known = tfind(&key, &view->tree, mapped_compare), *file = known ? *known : NULL;

	if (!file) {
		if ((file = malloc(sizeof(*file)))) {
			*file = key;
			file->path = strdup(key.path);
		}
		if (!file || !file->path || !tsearch(file, &view->tree, mapped_compare)) {
			mapped_free(file);
			return -ENOMEM;
		}
		view->mapped = file;
	}
	if (file->user_count < USERS_MAX)
		file->users[file->user_count++] = (struct user){ tid, mapping->start, mapping->end };
	return 0;
}

/* Returns 1, 0 where the thread has exited, or -ENOMEM. */
static int process_read(struct target_view *view, const struct thread *thread)
{
	FILE *stream = proc_maps_open(thread->tid);
	struct proc_mapping mapping;
	char *line = NULL;
	size_t size = 0;
	int result = 0;

	while (stream && result >= 0 && getline(&line, &size, stream) > 0)
		if (proc_maps_parse(line, &mapping) && mapping.path[0] == '/')
			result = mapping_note(view, thread->tid, &mapping) < 0 ? -ENOMEM : 1;
	free(line);
	if (stream)
		fclose(stream);
	return result > 0 && threads_add(&view->processes, thread->pid, thread->tid) < 0 ? -ENOMEM : result;
}

static int pid_compare(const void *left, const void *right)
{
	const struct thread *a = left, *b = right;

	return a->pid != b->pid ? a->pid - b->pid : a->tid - b->tid;
}

struct target_view *target_view_new(const struct threads *threads)
{
	struct target_view *view = calloc(1, sizeof(*view));
	struct threads sorted = { 0 };
	int result = view ? threads_join(&sorted, threads) : -ENOMEM;

	if (sorted.count)
		qsort(sorted.items, sorted.count, sizeof(*sorted.items), pid_compare);
	for (size_t i = 0; i < sorted.count && result >= 0; i++)
		if (result == 0 || sorted.items[i].pid != sorted.items[i - 1].pid)
			result = process_read(view, &sorted.items[i]);
	threads_release(&sorted);
	if (result >= 0)
		return view;
	target_view_free(view);
	return NULL;
}

/* A target that does not exist is left for the session to complain of. */
struct target_view *target_view_of_spec(const struct spec *spec)
{
	struct thread_family family = { 0 };
	struct threads threads = { 0 };
	struct cgroup_watch *watch;
	struct target_view *view;
	struct error ignored;

	if (spec->pid_count || spec->tid_count) {
		threads_of_spec(spec, (const int32_t[]){ getpid(), getppid(), 0 }, &family, &threads);
	} else if ((spec->cgroup || spec->unit) && cgroup_watch_new(spec, NULL, &watch, &ignored) == 0) {
		int fd = cgroup_watch_find(watch, &(uint64_t){ 0 });

		if (fd >= 0) {
			threads_of_cgroup(fd, &threads);
			close(fd);
		}
		cgroup_watch_free(watch);
	}
	view = target_view_new(&threads);
	thread_family_release(&family);
	threads_release(&threads);
	return view;
}

static void found_clear(struct target_files *found)
{
	while (found->count)
		close(found->items[--found->count].program.fd);
	found->failure = -ENOENT;
}

void target_view_free(struct target_view *view)
{
	if (!view)
		return;
	found_clear(&view->found);
	tdestroy(view->tree, mapped_free);
	threads_release(&view->processes);
	free(view);
}

bool target_view_is_empty(const struct target_view *view)
{
	return !view->processes.count;
}

static int mapped_file_open(const struct mapped_file *file, int32_t *tid)
{
	int fd = -ESRCH;

	for (const struct user *user = file->users; user < file->users + file->user_count && fd < 0; user++) {
		struct mapped_request request = { MAPPED_MEMORY, user->tid, user->start, user->end,
						  file->identity };

		fd = keeper_open_mapped(&request, -1);
		*tid = user->tid;
	}
	return fd;
}

/* On btrfs and overlayfs a mapping shows another device than its file does, so the file itself is asked. */
static bool mapped_may_be(const struct mapped_file *file, const struct file_stamp *stamp)
{
	struct file_stamp own;
	bool same;
	int fd;

	if ((uint32_t)file->identity.inode != stamp->inode)
		return false;
	if (makedev(file->identity.major, file->identity.minor) == stamp->device ||
	    (fd = mapped_file_open(file, &(int32_t){ 0 })) < 0)
		return true;
	same = !file_stamp_read(fd, &own, &(uint64_t){ 0 }) || file_stamp_same_file(&own, stamp);
	close(fd);
	return same;
}

bool target_view_maps(const struct target_view *view, const struct file_stamp *stamp)
{
	const struct mapped_file *file = view->mapped;

	while (file && !mapped_may_be(file, stamp))
		file = file->next;
	return file != NULL;
}

/* Takes over `fd`, which may be a negative errno. Returns the file's entry, or NULL. With `pid` 0 it is the
 * host's file, which without `add` is only compared with those that were found. */
static struct target_file *found_take(struct target_files *found, int fd, int32_t pid, bool add)
{
	struct target_file file = { { fd, pid } }, *entry = found->items;

	if (fd < 0) {
		if (fd != -ENOENT && fd != -ESRCH && fd != -ELOOP)
			found->failure = fd;
		return NULL;
	}
	if (!file_stamp_read(fd, &file.stamp, &file.modified)) {
		close(fd);
		return NULL;
	}
	while (entry < found->items + found->count && !file_stamp_same_file(&entry->stamp, &file.stamp))
		entry++;
	if (entry == found->items + found->count && add && found->count < TARGET_FILES_MAX)
		found->items[found->count++] = file;
	else
		close(fd);
	if (entry == found->items + found->count)
		return NULL;
	entry->on_host |= !pid;
	return entry;
}

static int program_open(int32_t tid, const char *path)
{
	struct mapped_request request = { MAPPED_PROGRAM, tid };

	snprintf(request.path, sizeof(request.path), "%s", path);
	return keeper_open_mapped(&request, -1);
}

static void mapped_take(struct target_view *view, const struct mapped_file *file)
{
	int32_t tid = 0;
	int fd = mapped_file_open(file, &tid);

	found_take(&view->found, fd, tid, true);
}

/* Whether two paths differ in one folder's name alone, as those of two releases do. */
static bool paths_are_siblings(const char *a, const char *b)
{
	while (*a && *a == *b)
		a++, b++;
	a = strchr(a, '/');
	b = strchr(b, '/');
	return a && b && !strcmp(a, b);
}

/* Whether `path`, which now leads to `real`, may have led to the mapped file. An upgrade can replace the file
 * itself, or point a symbolic link at another version beside it, or at another release's folder. */
static bool mapped_was_at(const struct mapped_file *file, const char *path, const char *real)
{
	const char *name = strrchr(real, '/');
	size_t folder = name ? (size_t)(name - real) + 1 : 0;

	if (!strcmp(file->path, path) || !strcmp(file->path, real))
		return true;
	if (!name || !strcmp(path, real))
		return false;
	return paths_are_siblings(file->path, real) ||
	       (file->deleted && !strncmp(file->path, real, folder) && !strchr(file->path + folder, '/') &&
		file_is_named(file->path, strrchr(path, '/') + 1));
}

/* Returns whether any file was found by `path`. */
static bool path_find(struct target_view *view, const char *path)
{
	struct target_files *found = &view->found;
	size_t first = found->count, in_roots;
	char real[PATH_MAX] = "";
	bool any = false;

	for (size_t i = 0; i < view->processes.count; i++) {
		int32_t tid = view->processes.items[i].tid;

		any |= found_take(found, program_open(tid, path), tid, true) != NULL;
	}
	in_roots = found->count;
	for (size_t i = first; i == first || i < in_roots; i++) {
		if (i < in_roots)
			fd_path(found->items[i].program.fd, real);
		for (const struct mapped_file *file = view->mapped; file; file = file->next)
			if (mapped_was_at(file, path, real))
				mapped_take(view, file);
	}
	any |= found->count > first;
	/* The path may also be the host's way into a container, such as /proc/PID/root/bin/sh. */
	return found_take(found, keeper_open_elf(path), 0, !any) || any;
}

static void library_consider(void *context, const char *name, const char *path)
{
	struct target_view *view = context;

	if (file_is_named(name, view->path))
		path_find(view, path);
}

static void name_find(struct target_view *view, const char *name)
{
	static const char *const folders[] = { "/usr/local/sbin", "/usr/local/bin", "/usr/sbin",
					       "/usr/bin",	  "/sbin",	    "/bin" };
	char path[PATH_MAX];

	for (const struct mapped_file *file = view->mapped; file; file = file->next) {
		if (!file_is_named(file->path, name))
			continue;
		mapped_take(view, file);
		/* Also the file that is at this path now, which a new process would run. */
		found_take(&view->found, program_open(file->users[0].tid, file->path), file->users[0].tid,
			   true);
	}
	if (!view->found.count)
		library_cache_visit(library_consider, view);
	for (size_t i = 0; i < ARRAY_LENGTH(folders) && !view->found.count; i++)
		if (snprintf(path, sizeof(path), "%s/%s", folders[i], name) < (int)sizeof(path))
			path_find(view, path);
}

const struct target_files *target_files_find(struct target_view *view, const char *path)
{
	struct target_files *found = &view->found;
	size_t mapped = 0;

	if (!strcmp(view->path, path))
		return found;
	found_clear(found);
	snprintf(view->path, sizeof(view->path), "%s", path);
	if (path[0] == '/')
		path_find(view, path);
	else
		name_find(view, path);
	for (size_t i = 0; i < found->count; i++) {
		struct target_file file = found->items[i];

		if (!target_view_maps(view, &file.stamp))
			continue;
		found->items[i] = found->items[mapped];
		found->items[mapped++] = file;
	}
	return found;
}
