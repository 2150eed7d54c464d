#include "privsep/tracefs.h"

#include "proto/util/quantity.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <linux/mount.h>
#include <poll.h>
#include <pthread.h>
#include <sys/file.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

/* Longer than the slow close that the first open of a burst may have to wait for. */
#define BURST_GAP_MS 250

static pthread_once_t root_once = PTHREAD_ONCE_INIT;
static int root;

static int open_directory(int parent, const char *path)
{
	int fd = openat(parent, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	return fd < 0 ? -errno : fd;
}

static int open_mounted(bool *writable)
{
	int fd = open_directory(AT_FDCWD, "/sys/kernel/tracing");
	struct statfs status;

	if (fd < 0)
		return fd;
	if (fstatfs(fd, &status) < 0 || status.f_type != TRACEFS_MAGIC) {
		close(fd);
		return -ENOENT;
	}
	*writable = !(status.f_flags & ST_RDONLY);
	return fd;
}

static int open_detached(void)
{
	int context = (int)syscall(SYS_fsopen, "tracefs", FSOPEN_CLOEXEC), mount = -1, fd;

	if (context < 0)
		return -errno;
	if (syscall(SYS_fsconfig, context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) == 0)
		mount = (int)syscall(SYS_fsmount, context, FSMOUNT_CLOEXEC,
				     MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV | MOUNT_ATTR_NOEXEC);
	fd = mount < 0 ? -errno : open_directory(mount, ".");
	if (mount >= 0)
		close(mount);
	close(context);
	return fd;
}

/* A read-only mount, as containers have, serves for everything but probes, so it is the last choice. */
static void root_find(void)
{
	bool writable = false;
	int mounted = open_mounted(&writable);

	root = writable ? mounted : open_detached();
	if (root < 0 && mounted != -ENOENT)
		root = mounted;
	if (mounted >= 0 && mounted != root)
		close(mounted);
}

int tracefs_root(void)
{
	pthread_once(&root_once, root_find);
	return root;
}

void tracefs_burst_begin(struct tracefs_burst *burst)
{
	burst->ends_ms = monotonic_ms() + BURST_GAP_MS;
	if (burst->active || tracefs_root() < 0)
		return;
	/* A flock belongs to an open file, so each burst needs its own. */
	burst->fd = open_directory(root, ".");
	if (burst->fd < 0)
		return;
	burst->active = flock(burst->fd, LOCK_SH | LOCK_NB) == 0;
	if (!burst->active)
		close(burst->fd);
}

void tracefs_burst_linger(struct tracefs_burst *burst, int fd)
{
	struct pollfd input = { .fd = fd, .events = POLLIN };
	uint64_t now = monotonic_ms();

	if (burst->active && (now >= burst->ends_ms || poll(&input, 1, (int)(burst->ends_ms - now)) == 0))
		tracefs_burst_end(burst);
}

void tracefs_burst_end(struct tracefs_burst *burst)
{
	if (burst->active)
		close(burst->fd);
	burst->active = false;
}

bool tracefs_has_openers(void)
{
	if (tracefs_root() < 0)
		return false;
	if (flock(root, LOCK_EX | LOCK_NB) < 0)
		return errno == EWOULDBLOCK;
	flock(root, LOCK_UN);
	return false;
}
