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
#define COMMAND_MAX 4095 /* with its NUL; the kernel takes no more in a line */
#define SYMBOL_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.:+"
#define LIST_BYTES_MAX (16U << 20)

static uint64_t own_group;
static uint32_t last_number;

/* By tracepoint id, the session of each event of ours that was never opened, and otherwise 0. Only those take
 * more sites: the kernel arms an event's sites as it is first opened, and fails on one that it did not arm.
 */
static uint32_t unopened[UINT16_MAX + 1];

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
	char command[COMMAND_MAX];
	va_list arguments;

	if (fd < 0)
		return fd;
	va_start(arguments, format);
	length = vsnprintf(command, sizeof(command), format, arguments);
	va_end(arguments);
	if (length >= COMMAND_MAX)
		result = -E2BIG;
	else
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
	return memchr(symbol, '\0', PROBE_SYMBOL_MAX) && !symbol[strspn(symbol, SYMBOL_CHARACTERS)] &&
	       (isalpha((unsigned char)*symbol) || *symbol == '_');
}

static int place_write(int file_fd, const struct fetch_site *site, char place[PROBE_SYMBOL_MAX])
{
	const struct fd_link file = fd_link(file_fd);
	int checked;

	if (file_fd < 0)
		return symbol_is_valid(site->symbol) ? snprintf(place, PROBE_SYMBOL_MAX, "%s", site->symbol)
						     : -EINVAL;
	/* Named by its descriptor, the file cannot be swapped, and its path needs no quoting. */
	checked = file_policy_open_elf(file.text);
	if (checked < 0)
		return checked;
	close(checked);
	return snprintf(place, PROBE_SYMBOL_MAX, "%s:0x%" PRIx64 "(0x%" PRIx64 ")", file.text, site->offset,
			site->semaphore);
}

/* The id of our event with this number, or a negative errno. */
static int id_read(uint32_t number)
{
	char path[WIRE_TRACEPOINT_MAX], *text;
	int result;

	snprintf(path, sizeof(path), "events/" PROBE_FORMAT "/id", own_group, number);
	result = fd_read_all(file_policy_open(KEEPER_ROOT_TRACEFS, path), 32, &text, NULL);
	if (result < 0)
		return result;
	result = (uint16_t)strtoul(text, NULL, 10);
	free(text);
	return result;
}

int probe_add(uint32_t session, int file_fd, const struct wire_probe *request, struct tracefs_probe *probe,
	      char tracepoint[WIRE_TRACEPOINT_MAX])
{
	const uint32_t number = request->event ?: last_number % UINT32_MAX + 1;
	const struct fetch_site *site = &request->site;
	const bool in_kernel = file_fd < 0;
	char place[PROBE_SYMBOL_MAX], fetches[COMMAND_MAX];
	int result = place_write(file_fd, site, place), id;

	*probe = (struct tracefs_probe){ .in_kernel = in_kernel };
	if (result >= 0)
		result = fetches_write(site, in_kernel, fetches, sizeof(fetches));
	if (result < 0)
		return result;
	if (request->event && (in_kernel || (id = id_read(number)) < 0 || unopened[id] != session))
		return -EBUSY;
	result = list_command(in_kernel, "%c:" PROBE_FORMAT " %s%s\n", site->hooks_return ? 'r' : 'p',
			      own_group, number, place, fetches);
	if (result < 0)
		return result;
	snprintf(tracepoint, WIRE_TRACEPOINT_MAX, PROBE_FORMAT, own_group, number);
	if (request->event)
		return 0;
	probe->number = last_number = number;
	if ((id = id_read(number)) >= 0)
		unopened[id] = session;
	return 0;
}

void probes_note_open(uint16_t id)
{
	unopened[id] = 0;
}

int probe_remove(struct tracefs_probe probe)
{
	return remove_from_group(own_group, probe);
}
