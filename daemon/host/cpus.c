#include "host/cpus.h"

#include "base/clock.h"
#include "base/fd.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>

/* The kernel gives the first pid namespace this fixed inode number. */
#define FIRST_PID_NAMESPACE 0xEFFFFFFCU

static int line_read(const char *path, char *text, size_t size)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC);

	return (int)fd_read_short(fd < 0 ? -errno : fd, text, size) ?: -EIO;
}

static int cpus_read(const char *path, struct cpu_set *cpus)
{
	char text[CPU_SET_MAX * 3];
	int result = line_read(path, text, sizeof(text));

	return result < 0 ? result : cpu_set_parse(text, cpus);
}

int host_cpus_online(struct cpu_set *cpus)
{
	return cpus_read("/sys/devices/system/cpu/online", cpus);
}

int host_cpus_present(struct cpu_set *cpus)
{
	return cpus_read("/sys/devices/system/cpu/present", cpus);
}

void host_boot_id(char id[HOST_BOOT_ID_BYTES])
{
	line_read("/proc/sys/kernel/random/boot_id", id, HOST_BOOT_ID_BYTES);
}

bool host_has_global_tids(void)
{
	struct stat status;

	return stat("/proc/self/ns/pid", &status) == 0 && status.st_ino == FIRST_PID_NAMESPACE;
}

uint64_t host_change_count(void)
{
	uint64_t suspended =
		(uint64_t)(clock_offset(CLOCK_BOOTTIME) + (int64_t)(50 * NS_PER_MS)) / (100 * NS_PER_MS);
	char text[32];

	/* Where the count is hidden, something may have changed every second. */
	if (line_read("/sys/kernel/uevent_seqnum", text, sizeof(text)) < 0)
		return clock_now() / NS_PER_SECOND;
	return strtoull(text, NULL, 10) + suspended;
}
