#include "privsep/process_files.h"

#include "base/fd.h"
#include "privsep/proc_stat.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>
#include <time.h>
#include <unistd.h>

#define NAME_BYTES 64
/* File times come from a coarse clock, and a process's start is known to a tick. */
#define START_SLACK_SECONDS 2

/* What a JIT map file must match to count as a process's own. */
struct owner {
	uid_t uid;
	long pid; /* as the process itself sees it */
	time_t started;
};

static int result_of(long value)
{
	return value < 0 ? -errno : (int)value;
}

static int keep_if(bool right, int fd)
{
	if (right)
		return fd;
	close(fd);
	return -ESTALE;
}

/* The kernel's own file systems have regular files that act when they are opened or read. */
static bool holds_data(int handle)
{
	struct statfs system;
	struct stat file;

	if (fstat(handle, &file) < 0 || !S_ISREG(file.st_mode) || fstatfs(handle, &system) < 0)
		return false;
	return system.f_type != PROC_SUPER_MAGIC && system.f_type != SYSFS_MAGIC &&
	       system.f_type != DEBUGFS_MAGIC && system.f_type != TRACEFS_MAGIC;
}

/* O_NONBLOCK refuses to wait for a lease. */
int mapped_open_handle(int handle)
{
	int fd = -ESTALE;

	if (handle < 0)
		return handle;
	if (holds_data(handle))
		fd = result_of(open(fd_link(handle).text, O_RDONLY | O_CLOEXEC | O_NONBLOCK));
	close(handle);
	return fd;
}

/* `process` is a folder of /proc, or -1 for this process. */
static int open_in_root(int process, const char *path, int flags)
{
	int root = openat(process, process < 0 ? "/" : "root", O_PATH | O_DIRECTORY | O_CLOEXEC);
	int handle;

	if (root < 0)
		return -errno;
	handle = fd_open_resolved(root, path, O_PATH | O_CLOEXEC | flags,
				  RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS);
	close(root);
	return mapped_open_handle(handle);
}

/* On btrfs and overlayfs, stat and a mapping disagree about a file's device, so this compares two mappings.
 */
static bool maps_as(int fd, const struct file_identity *identity)
{
	void *page = mmap(NULL, 1, PROT_READ, MAP_PRIVATE, fd, 0);
	char wanted[NAME_BYTES], *line = NULL;
	bool same = false;
	size_t size = 0;
	FILE *maps;

	if (page == MAP_FAILED)
		return false;
	snprintf(wanted, sizeof(wanted), " %02x:%02x %" PRIu64 " ", identity->major, identity->minor,
		 identity->inode);
	maps = fd_to_stream(openat(AT_FDCWD, "/proc/self/maps", O_RDONLY | O_CLOEXEC));
	while (maps && getline(&line, &size, maps) > 0)
		if (strtoull(line, NULL, 16) == (uintptr_t)page) {
			const char *device = strchr(line, ':');

			device = device ? memrchr(line, ' ', (size_t)(device - line)) : NULL;
			same = device && strncmp(device, wanted, strlen(wanted)) == 0;
			break;
		}
	if (maps)
		fclose(maps);
	free(line);
	munmap(page, 1);
	return same;
}

bool mapped_has_identity(int fd, const struct file_identity *identity)
{
	unsigned int generation[2] = { 0 }; /* declared as a long, but written as an int */
	struct build_id id;
	struct stat file;

	if (identity->build_id.size)
		return build_id_from_file(fd, &id) && build_id_equal(&id, &identity->build_id);
	if (!identity->inode || fstat(fd, &file) < 0)
		return false;
	/* A new file often gets the number of one that was just deleted. */
	if (identity->generation && ioctl(fd, FS_IOC_GETVERSION, generation) == 0 &&
	    generation[0] != identity->generation)
		return false;
	return (file.st_ino == identity->inode && file.st_dev == makedev(identity->major, identity->minor)) ||
	       maps_as(fd, identity);
}

static int keep_program(int fd, const struct file_identity *identity)
{
	return fd < 0 ? fd : keep_if(mapped_is_program(fd) && mapped_has_identity(fd, identity), fd);
}

static int open_memory(int process, const struct mapped_request *request)
{
	char name[NAME_BYTES];
	int fd;

	snprintf(name, sizeof(name), "map_files/%" PRIx64 "-%" PRIx64, request->start, request->end);
	fd = mapped_open_handle(result_of(openat(process, name, O_PATH | O_CLOEXEC)));
	/* The mapping may have been split since, and `exe` takes less privilege. */
	if (fd < 0)
		fd = mapped_open_handle(result_of(openat(process, "exe", O_PATH | O_CLOEXEC)));
	return keep_program(fd, &request->identity);
}

static int open_debug(int process, const char *path, int program)
{
	struct file_identity identity = { 0 };

	if (!holds_data(program) || !build_id_from_file(program, &identity.build_id))
		return -EINVAL;
	return keep_program(open_in_root(process, path, 0), &identity);
}

static int open_shared_debug(int process, const struct mapped_request *request)
{
	int fd = request->identity.build_id.size ? open_in_root(process, request->path, 0) : -EINVAL;

	return fd < 0 ? fd : keep_if(mapped_has_identity(fd, &request->identity), fd);
}

static int open_program(int process, const char *path)
{
	int fd = open_in_root(process, path, 0);

	return fd < 0 ? fd : keep_if(mapped_is_program(fd), fd);
}

static bool owner_read_status(int process, struct owner *owner)
{
	FILE *status = fd_to_stream(openat(process, "status", O_RDONLY | O_CLOEXEC));
	bool has_uid = false;
	char *line = NULL;
	size_t size = 0;

	if (!status)
		return false;
	/* Each line's last column counts: the uid that files are made with, and the innermost pid. */
	while (getline(&line, &size, status) > 0) {
		const char *last = strrchr(line, '\t');

		if (last && strncmp(line, "Uid:", 4) == 0) {
			owner->uid = (uid_t)strtoul(last, NULL, 10);
			has_uid = true;
		} else if (last && (strncmp(line, "Tgid:", 5) == 0 || strncmp(line, "NStgid:", 7) == 0)) {
			owner->pid = strtol(last, NULL, 10);
		}
	}
	free(line);
	fclose(status);
	return has_uid;
}

static bool owner_read_start(int process, struct owner *owner)
{
	struct proc_stat stat;
	struct timespec uptime;

	if (!proc_stat_read(openat(process, "stat", O_RDONLY | O_CLOEXEC), &stat))
		return false;
	clock_gettime(CLOCK_BOOTTIME, &uptime);
	owner->started = time(NULL) - uptime.tv_sec + (time_t)stat.start_ticks / sysconf(_SC_CLK_TCK);
	return true;
}

/* Anyone can create this name in /tmp as a link to a secret file, so symbolic and hard links are refused. */
static int open_jit_file(int process, long pid, struct stat *file)
{
	char path[NAME_BYTES];
	int fd;

	snprintf(path, sizeof(path), "/tmp/perf-%ld.map", pid);
	fd = open_in_root(process, path, O_NOFOLLOW);
	return fd < 0 ? fd : keep_if(fstat(fd, file) == 0 && file->st_nlink == 1, fd);
}

static int open_jit(int process)
{
	struct owner owner = { 0 };
	struct stat file = { 0 };
	int fd;

	if (!owner_read_status(process, &owner) || !owner_read_start(process, &owner))
		return -ESRCH;
	fd = open_jit_file(process, owner.pid, &file);
	if (fd < 0)
		return fd;
	return keep_if(file.st_uid == owner.uid && file.st_mtime + START_SLACK_SECONDS >= owner.started, fd);
}

static int open_for(int process, const struct mapped_request *request, int given_fd)
{
	switch (request->kind) {
	case MAPPED_MEMORY:
		return process < 0 ? -EINVAL : open_memory(process, request);
	case MAPPED_PATH:
		return keep_program(open_in_root(process, request->path, 0), &request->identity);
	case MAPPED_DEBUG:
		return open_debug(process, request->path, given_fd);
	case MAPPED_SHARED_DEBUG:
		return open_shared_debug(process, request);
	case MAPPED_PROGRAM:
		return open_program(process, request->path);
	case MAPPED_JIT:
		return process < 0 ? -EINVAL : open_jit(process);
	default:
		return -EINVAL;
	}
}

int mapped_open(const struct mapped_request *request, int given_fd)
{
	char name[NAME_BYTES];
	int process, fd;

	if (request->pid < 0 || request->identity.build_id.size > BUILD_ID_MAX ||
	    !memchr(request->path, '\0', sizeof(request->path)))
		return -EINVAL;
	if (!request->pid)
		return open_for(-1, request, given_fd);
	/* One descriptor of /proc/PID serves all reads. It never refers to a later process with that pid. */
	snprintf(name, sizeof(name), "/proc/%d", request->pid);
	process = open(name, O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (process < 0)
		return -ESRCH;
	fd = open_for(process, request, given_fd);
	close(process);
	return fd;
}

int mapped_open_unverified(const char *path)
{
	return open_program(-1, path);
}

int mapped_open_unverified_jit(int32_t pid)
{
	struct stat file = { 0 };
	int fd = open_jit_file(-1, pid, &file);

	return fd < 0 ? fd : keep_if(file.st_uid == geteuid() || file.st_uid == 0, fd);
}
