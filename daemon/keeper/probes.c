#include "keeper/probes.h"

#include "base/fd.h"
#include "privsep/file_policy.h"
#include "privsep/tracefs.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#define GROUP_PREFIX "perfstream_"
#define PROBE_FORMAT GROUP_PREFIX "%" PRIx64 "/p%" PRIu32
#define SYMBOL_MAX 512
#define SYMBOL_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.:+"
#define LIST_BYTES_MAX (16U << 20)

#if defined(__x86_64__)
#define ARGUMENTS "arg0=%di:s64 arg1=%si:s64 arg2=%dx:s64 arg3=%cx:s64 arg4=%r8:s64 arg5=%r9:s64"
#elif defined(__aarch64__)
#define ARGUMENTS "arg0=%x0:s64 arg1=%x1:s64 arg2=%x2:s64 arg3=%x3:s64 arg4=%x4:s64 arg5=%x5:s64"
#else
#define ARGUMENTS ""
#endif

static uint64_t own_group;
static uint32_t last_number;

/* Never with O_TRUNC, which would remove every probe on the host. */
static int list_open(bool in_kernel, int flags)
{
	int root = tracefs_root(), fd;

	if (root < 0)
		return root;
	fd = openat(root, in_kernel ? "kprobe_events" : "uprobe_events", flags | O_CLOEXEC);
	if (fd < 0)
		return errno == ENOENT ? -EOPNOTSUPP : -errno;
	return fd;
}

__attribute__((format(printf, 2, 3))) static int list_command(bool in_kernel, const char *format, ...)
{
	int fd = list_open(in_kernel, O_WRONLY | O_APPEND), length, result;
	char command[SYMBOL_MAX + 256];
	va_list arguments;

	if (fd < 0)
		return fd;
	va_start(arguments, format);
	length = vsnprintf(command, sizeof(command), format, arguments);
	va_end(arguments);
	result = write(fd, command, (size_t)length) < 0 ? -errno : 0;
	close(fd);
	return result;
}

static int remove_from_group(uint64_t group, struct tracefs_probe probe)
{
	return list_command(probe.in_kernel, "-:" PROBE_FORMAT "\n", group, probe.number);
}

static bool group_is_claimed(uint64_t group)
{
	struct flock claim = { .l_type = F_WRLCK, .l_start = (off_t)group, .l_len = 1 };

	return fcntl(tracefs_root(), F_OFD_GETLK, &claim) < 0 || claim.l_type != F_UNLCK;
}

/* Lines look like "p:GROUP/NAME ..." or "r16:GROUP/NAME ...". */
static void remove_stale(bool in_kernel)
{
	char *list = NULL, *rest, *line;

	fd_read_all(list_open(in_kernel, O_RDONLY), LIST_BYTES_MAX, &list, NULL);
	for (rest = list; (line = strsep(&rest, "\n"));) {
		char *at = strchrnul(line, ':');
		uint64_t group;

		if (strncmp(at, ":" GROUP_PREFIX, strlen(":" GROUP_PREFIX)) != 0)
			continue;
		group = strtoull(at + strlen(":" GROUP_PREFIX), &at, 16);
		if (strncmp(at, "/p", 2) == 0 && !group_is_claimed(group))
			remove_from_group(group,
					  (struct tracefs_probe){ strtoul(at + 2, NULL, 10), in_kernel });
	}
	free(list);
}

void probes_init(void)
{
	struct flock claim = { .l_type = F_RDLCK, .l_len = 1 };

	if (tracefs_root() < 0)
		return;
	remove_stale(false);
	remove_stale(true);

	if (getrandom(&own_group, sizeof(own_group), GRND_INSECURE) < 0)
		own_group = (uint64_t)getpid();
	own_group &= (UINT64_C(1) << 48) - 1;
	claim.l_start = (off_t)own_group;
	fcntl(tracefs_root(), F_OFD_SETLK, &claim);
}

/* The symbol becomes a word of a command, and must not be a bare address either. */
static bool symbol_is_valid(const char *symbol)
{
	size_t length = strspn(symbol, SYMBOL_CHARACTERS);

	return !symbol[length] && length < SYMBOL_MAX && (isalpha((unsigned char)*symbol) || *symbol == '_');
}

int probe_add(int file_fd, uint64_t offset, const char *symbol, bool on_return, struct tracefs_probe *probe,
	      char tracepoint[WIRE_TRACEPOINT_MAX])
{
	struct tracefs_probe added = { .number = last_number % UINT32_MAX + 1, .in_kernel = file_fd < 0 };
	char file[32], place[SYMBOL_MAX];
	int result;

	if (added.in_kernel) {
		if (!symbol_is_valid(symbol))
			return -EINVAL;
		snprintf(place, sizeof(place), "%s", symbol);
	} else {
		/* Named by its descriptor, the file cannot be swapped, and its path needs no quoting. */
		snprintf(file, sizeof(file), "/proc/self/fd/%d", file_fd);
		result = file_policy_open_elf(file);
		if (result < 0)
			return result;
		close(result);
		snprintf(place, sizeof(place), "%s:0x%" PRIx64, file, offset);
	}

	result = list_command(added.in_kernel, "%c:" PROBE_FORMAT " %s %s\n", on_return ? 'r' : 'p',
			      own_group, added.number, place, on_return ? "ret=$retval:s64" : ARGUMENTS);
	if (result < 0)
		return result;
	snprintf(tracepoint, WIRE_TRACEPOINT_MAX, PROBE_FORMAT, own_group, added.number);
	last_number = added.number;
	*probe = added;
	return 0;
}

int probe_remove(struct tracefs_probe probe)
{
	return remove_from_group(own_group, probe);
}
