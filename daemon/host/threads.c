#include "host/threads.h"

#include "proto/util/array.h"
#include "base/fd.h"
#include "host/keeper_client.h"
#include "privsep/proc_stat.h"
#include "proto/spec.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define FLAG_EXITING 4 /* the kernel's PF_EXITING */
#define CGROUP_DEPTH_MAX 32
#define LISTING_BYTES_FIRST (32U << 10)
#define LISTING_ATTEMPTS 1000
#define TASK_ENTRY_BYTES_MAX 32 /* a struct dirent64 with a tid for its name */

int threads_add(struct threads *threads, int32_t pid, int32_t tid)
{
	if (ARRAY_RESERVE(threads->items, threads->capacity, threads->count + 1) < 0)
		return -ENOMEM;
	threads->items[threads->count++] = (struct thread){ pid, tid };
	return 0;
}

static int tid_compare(const void *a, const void *b)
{
	return ((const struct thread *)a)->tid - ((const struct thread *)b)->tid;
}

void threads_sort(struct threads *threads)
{
	size_t kept = 0;

	if (threads->count)
		qsort(threads->items, threads->count, sizeof(*threads->items), tid_compare);
	for (size_t i = 0; i < threads->count; i++)
		if (!kept || threads->items[kept - 1].tid != threads->items[i].tid)
			threads->items[kept++] = threads->items[i];
	threads->count = kept;
}

void threads_release(struct threads *threads)
{
	free(threads->items);
	*threads = (struct threads){ 0 };
}

bool threads_have(const struct threads *threads, int32_t tid)
{
	return threads->count && bsearch(&(struct thread){ .tid = tid }, threads->items, threads->count,
					 sizeof(*threads->items), tid_compare);
}

int threads_join(struct threads *threads, const struct threads *more)
{
	int result = 0;

	for (size_t i = 0; i < more->count && result == 0; i++)
		result = threads_add(threads, more->items[i].pid, more->items[i].tid);
	threads_sort(threads);
	return result;
}

static char *proc_read(int32_t tid, const char *file)
{
	char path[64], *text;

	/* Outside task/, the kernel sums over all of the process's threads for each read. */
	snprintf(path, sizeof(path), "%d/task/%d/%s", tid, tid, file);
	return keeper_read(KEEPER_ROOT_PROC, path, 1 << 20, &text, NULL) < 0 ? NULL : text;
}

static bool stat_read(int32_t tid, struct proc_stat *stat)
{
	char path[64];

	/* A task that is gone looks like one that /proc hides, and would cost a request to the keeper. */
	if (kill(tid, 0) < 0 && errno == ESRCH)
		return false;
	snprintf(path, sizeof(path), "/proc/%d/task/%d/stat", tid, tid);
	return proc_stat_read(keeper_open_public(path), stat);
}

/* The number on the line of /proc/PID/status that `key` begins, or 0 where the thread is gone. */
static uint64_t status_number(int32_t tid, const char *key)
{
	char *text = proc_read(tid, "status");
	const char *line = text ? strstr(text, key) : NULL;
	uint64_t number = line ? strtoull(line + strlen(key), NULL, 10) : 0;

	free(text);
	return number;
}

bool thread_is_running(int32_t tid)
{
	struct proc_stat stat;

	return stat_read(tid, &stat) && !(stat.flags & FLAG_EXITING);
}

static bool call_starts_task(long number)
{
	/* A 32-bit program has these for fork, clone and vfork, on x86 and Arm alike. */
	if (number == 2 || number == 120 || number == 190)
		return true;
#ifdef SYS_fork
	if (number == SYS_fork || number == SYS_vfork)
		return true;
#endif
	return number == SYS_clone || number == SYS_clone3;
}

enum thread_activity thread_activity(int32_t tid)
{
	struct proc_stat stat;
	char *call, *end;
	bool forking = true;

	/* A fork sleeps only in state D. */
	if (!stat_read(tid, &stat) || (stat.flags & FLAG_EXITING) || (stat.state != 'R' && stat.state != 'D'))
		return THREAD_NOT_FORKING;
	if (stat.state == 'R')
		return THREAD_ON_CPU;
	call = proc_read(tid, "syscall");
	if (call)
		forking = call_starts_task(strtol(call, &end, 10)) || end == call;
	free(call);
	return forking ? THREAD_BLOCKED : THREAD_NOT_FORKING;
}

uint64_t thread_page_table_bytes(int32_t tid)
{
	return status_number(tid, "\nVmPTE:") << 10;
}

bool thread_start_time(int32_t tid, uint64_t *ticks)
{
	struct proc_stat stat;

	if (!stat_read(tid, &stat))
		return false;
	*ticks = stat.start_ticks;
	return true;
}

int32_t thread_process(int32_t tid)
{
	return (int32_t)status_number(tid, "\nTgid:");
}

/* Adds each process's id as a tid. */
static int processes_list(struct threads *threads)
{
	int fd = keeper_open(KEEPER_ROOT_PROC, "."), result = 0;
	DIR *folder = fd_to_folder(fd);

	if (!folder)
		return fd < 0 ? fd : -ENOMEM;
	for (struct dirent *entry; result == 0 && (entry = readdir(folder));) {
		long number = strtol(entry->d_name, NULL, 10);

		if (number > 0)
			result = threads_add(threads, 0, (int32_t)number);
	}
	closedir(folder);
	return result;
}

/* Reads a task folder in one call. Returns 1, 0 where threads may be missing, or -ENOMEM.
 *
 * The kernel stops early if the thread that it is at exits, and a second call would go on by position, which
 * skips as many threads as have exited. So the list is whole only if it had room, and its last thread lives.
 */
static int tasks_read(int fd, int32_t pid, size_t *room, struct threads *threads)
{
	char *entries = malloc(*room);
	const struct dirent64 *last = NULL;
	ssize_t size = entries && lseek(fd, 0, SEEK_SET) == 0 ? getdents64(fd, entries, *room) : 0;
	int result = entries ? 0 : -ENOMEM;
	off_t count = 0;

	for (ssize_t at = 0; at < size && result == 0; at += last->d_reclen, count++) {
		long tid;

		last = (const struct dirent64 *)(entries + at);
		tid = strtol(last->d_name, NULL, 10);
		if (tid > 0)
			result = threads_add(threads, pid, (int32_t)tid);
	}
	if (size + TASK_ENTRY_BYTES_MAX > (ssize_t)*room)
		*room *= 4;
	else if (result == 0)
		result = !last || (last->d_off == count &&
				   (faccessat(fd, last->d_name, F_OK, 0) == 0 || errno != ENOENT));
	free(entries);
	return result;
}

static int threads_of_process(int32_t pid, struct threads *threads)
{
	size_t room = LISTING_BYTES_FIRST;
	char path[32];
	int fd, result = 0;

	snprintf(path, sizeof(path), "%d/task", pid);
	fd = keeper_open(KEEPER_ROOT_PROC, path);
	if (fd < 0)
		return fd == -ENOENT || fd == -ESRCH ? 0 : fd;
	for (int attempt = 0; result == 0 && attempt < LISTING_ATTEMPTS; attempt++) {
		if (attempt)
			threads_sort(threads);
		result = tasks_read(fd, pid, &room, threads);
	}
	close(fd);
	return result < 0 ? result : 0;
}

static int threads_of_processes(const struct threads *processes, struct threads *threads)
{
	int result = 0;

	for (size_t i = 0; i < processes->count && result == 0; i++)
		result = threads_of_process(processes->items[i].tid, threads);
	threads_sort(threads);
	return result;
}

/* Adds the processes of one cgroup and of those below it. */
static int cgroup_list(int cgroup_fd, int depth, struct threads *processes) /* NOLINT(misc-no-recursion) */
{
	FILE *file = fd_to_stream(openat(cgroup_fd, "cgroup.procs", O_RDONLY | O_CLOEXEC));
	DIR *folder = NULL;
	int result = 0;

	for (char line[32]; file && result == 0 && fgets(line, sizeof(line), file);)
		result = threads_add(processes, 0, (int32_t)strtol(line, NULL, 10));
	if (file)
		fclose(file);
	if (depth < CGROUP_DEPTH_MAX)
		folder = fd_to_folder(openat(cgroup_fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
	for (struct dirent *entry; result == 0 && (entry = folder_next_subfolder(folder));) {
		int fd = openat(cgroup_fd, entry->d_name, O_PATH | O_DIRECTORY | O_CLOEXEC);

		if (fd >= 0) {
			result = cgroup_list(fd, depth + 1, processes);
			close(fd);
		}
	}
	if (folder)
		closedir(folder);
	return result;
}

int threads_of_cgroup(int cgroup_fd, struct threads *threads)
{
	struct threads processes = { 0 };
	int result = cgroup_fd < 0 ? processes_list(&processes) : cgroup_list(cgroup_fd, 0, &processes);

	if (result == 0)
		result = threads_of_processes(&processes, threads);
	threads_release(&processes);
	return result;
}

static bool is_spared(const int32_t *spared, int32_t pid)
{
	while (*spared && *spared != pid)
		spared++;
	return *spared != 0;
}

void thread_family_release(struct thread_family *family)
{
	threads_release(&family->members);
	threads_release(&family->others);
}

/* Adds the descendants of the members, one generation at a time. A process never gains an ancestor, so only
 * those that are new since the last call have their parent read. */
static int family_complete(struct thread_family *family, const int32_t *spared)
{
	struct threads *members = &family->members;
	struct threads all = { 0 }, children = { 0 }; /* in both, `pid` is the parent's */
	int result = processes_list(&all);

	for (size_t i = 0; i < all.count; i++) {
		int32_t pid = all.items[i].tid;
		struct proc_stat stat;

		if (!is_spared(spared, pid) && !threads_have(&family->others, pid) &&
		    !threads_have(members, pid) && stat_read(pid, &stat))
			all.items[i].pid = stat.parent;
	}
	do {
		threads_release(&children);
		for (size_t i = 0; i < all.count && result == 0; i++)
			if (threads_have(members, all.items[i].pid) &&
			    !threads_have(members, all.items[i].tid))
				result = threads_add(&children, all.items[i].pid, all.items[i].tid);
		if (result == 0)
			result = threads_join(members, &children);
	} while (result == 0 && children.count);
	threads_release(&children);
	threads_release(&family->others);
	threads_sort(&all);
	family->others = all;
	return result;
}

int threads_of_spec(const struct spec *spec, const int32_t *spared, struct thread_family *family,
		    struct threads *threads)
{
	bool first = !family->members.count;
	int result = 0;

	for (size_t i = 0; first && i < spec->pid_count && result == 0; i++) {
		int32_t pid = thread_process(spec->pids[i]);

		if (pid)
			result = threads_add(&family->members, 0, pid);
	}
	threads_sort(&family->members);
	if (result == 0 && family->members.count && !(first && spec->on_exec))
		result = family_complete(family, spared);
	for (size_t i = 0; i < spec->tid_count && result == 0; i++) {
		int32_t pid = thread_process(spec->tids[i]);

		if (!pid || threads_have(&family->members, pid))
			continue;
		result = threads_add(threads, pid, spec->tids[i]);
		if (result == 0)
			threads->items[threads->count - 1].alone = true;
	}
	return result < 0 ? result : threads_of_processes(&family->members, threads);
}

static int target_check(const char *kind, int32_t id, struct error *error)
{
	struct proc_stat stat;

	if (!stat_read(id, &stat))
		return error_set(error, ERROR_NO_TARGET, "no %s %d is running; check the number with ps",
				 kind, id);
	/* A leader that has exited stays a zombie while its other threads run. */
	if (stat.state == 'Z' && stat.threads <= 1)
		return error_set(error, ERROR_NO_TARGET, "%s %d has exited; name one that is running", kind,
				 id);
	return 0;
}

/* Its NSpid line has one id for each level of pid namespaces. */
static bool is_in_inner_namespace(int32_t pid)
{
	static const char key[] = "\nNSpid:\t";
	char *text = proc_read(pid, "status");
	const char *line = text ? strstr(text, key) : NULL;
	const char *first_id_end = line ? strpbrk(line + strlen(key), "\t\n") : NULL;
	bool inner = first_id_end && *first_id_end == '\t';

	free(text);
	return inner;
}

int threads_check_namespace(const struct spec *spec, int32_t asker, struct error *error)
{
	if (!asker || !(spec->pid_count + spec->tid_count) || (asker > 0 && !is_in_inner_namespace(asker)))
		return 0;
	return error_set(
		error, ERROR_NO_TARGET,
		"this client is in another pid namespace than the daemon, where its process ids mean other tasks; trace a cgroup or a unit, or run a daemon beside the client");
}

int threads_check_spec(const struct spec *spec, struct error *error)
{
	for (size_t i = 0; i < spec->pid_count; i++)
		if (target_check("process", spec->pids[i], error) < 0)
			return -1;
	for (size_t i = 0; i < spec->tid_count; i++)
		if (target_check("thread", spec->tids[i], error) < 0)
			return -1;
	return 0;
}
