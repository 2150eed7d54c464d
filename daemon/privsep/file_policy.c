#include "privsep/file_policy.h"

#include "base/fd.h"
#include "proto/util/array.h"
#include "privsep/build_id.h"
#include "privsep/process_files.h"
#include "privsep/tracefs.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <linux/openat2.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
	RULE_DEEP = 1 << 0,	  /* its wildcards also match slashes */
	RULE_FOLDER = 1 << 1,	  /* the path must be a folder */
	RULE_FIRST_WORD = 1 << 2, /* the worker gets only the file's first word */
};

#define PID "+([0-9])"
#define TASK_FILE "@(comm|stat|status|maps|cgroup)"

/* The first that matches decides. */
static const struct rule {
	const char *pattern;
	enum keeper_root root;
	unsigned int flags;
} rules[] = {
	{ "printk_formats", KEEPER_ROOT_TRACEFS, 0 },
	{ "available_events", KEEPER_ROOT_TRACEFS, 0 },
	{ "syscall_user_buf_size", KEEPER_ROOT_TRACEFS, 0 },
	{ "events/header_@(page|event)", KEEPER_ROOT_TRACEFS, 0 },
	{ "events/*/*/@(format|id)", KEEPER_ROOT_TRACEFS, 0 },
	{ "events?(/*)", KEEPER_ROOT_TRACEFS, RULE_DEEP | RULE_FOLDER },

	{ "@(.|kallsyms|modules)", KEEPER_ROOT_PROC, 0 },
	{ "sys/kernel/@(perf_event_*|kptr_restrict)", KEEPER_ROOT_PROC, 0 },
	{ PID "/task", KEEPER_ROOT_PROC, RULE_FOLDER },
	{ PID "/" TASK_FILE, KEEPER_ROOT_PROC, 0 },
	{ PID "/task/" PID "/" TASK_FILE, KEEPER_ROOT_PROC, 0 },
	{ PID "/task/" PID "/syscall", KEEPER_ROOT_PROC, RULE_FIRST_WORD },

	{ "bus/event_source/devices", KEEPER_ROOT_SYS, RULE_FOLDER },
	{ "bus/event_source/devices/*", KEEPER_ROOT_SYS, RULE_FOLDER },
	{ "bus/event_source/devices/*/*", KEEPER_ROOT_SYS, 0 },
	{ "bus/event_source/devices/*/@(events|format|caps)/*", KEEPER_ROOT_SYS, 0 },
	{ "devices/system/cpu/@(online|offline|possible|present)", KEEPER_ROOT_SYS, 0 },
	{ "kernel/@(btf|notes)", KEEPER_ROOT_SYS, 0 },
	{ "kernel/btf/*", KEEPER_ROOT_SYS, 0 },
	{ "fs/cgroup?(/*)/cgroup.@(controllers|events|procs|threads)", KEEPER_ROOT_SYS, RULE_DEEP },
	{ "fs/cgroup?(/*)", KEEPER_ROOT_SYS, RULE_DEEP | RULE_FOLDER },

	{ "sessions.d", KEEPER_ROOT_CONFIG, RULE_FOLDER },
	{ "sessions.d/*", KEEPER_ROOT_CONFIG, 0 },
};

static const char *config_dir;

void file_policy_set_config_dir(const char *path)
{
	config_dir = path;
}

static bool path_climbs(const char *path)
{
	for (const char *at = path; (at = strstr(at, "..")); at++)
		if ((at == path || at[-1] == '/') && (at[2] == '/' || at[2] == '\0'))
			return true;
	return false;
}

static const struct rule *rule_find(enum keeper_root root, const char *path)
{
	if (path_climbs(path))
		return NULL;
	for (const struct rule *rule = rules; rule < rules + ARRAY_LENGTH(rules); rule++) {
		int flags = FNM_EXTMATCH | (rule->flags & RULE_DEEP ? 0 : FNM_PATHNAME);

		if (rule->root == root && fnmatch(rule->pattern, path, flags) == 0)
			return rule;
	}
	return NULL;
}

static int open_below(int root_fd, const char *path, const struct rule *rule)
{
	int flags =
		O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK | (rule->flags & RULE_FOLDER ? O_DIRECTORY : 0);
	/* The administrator may link a session file to anywhere, such as to a recipe. */
	uint64_t resolve = RESOLVE_NO_MAGICLINKS | (rule->root == KEEPER_ROOT_CONFIG ? 0 : RESOLVE_BENEATH);
	int fd = fd_open_resolved(root_fd, path, flags, resolve);
	struct stat status;

	if (fd < 0)
		return fd;
	if (fstat(fd, &status) < 0 || !(S_ISREG(status.st_mode) || S_ISDIR(status.st_mode))) {
		close(fd);
		return -EINVAL;
	}
	return fd;
}

/* Copies the file's first word into a memfd, and closes `fd`. The kernel checks the permissions of
 * /proc/PID/syscall at each read, so the worker could not read from `fd` itself. */
static int first_word_copy(int fd)
{
	char text[32] = "";
	int copy = read(fd, text, sizeof(text) - 1) < 0 ? -1 : memfd_create("word", MFD_CLOEXEC);
	int result = copy < 0 || pwrite(copy, text, strcspn(text, " \n"), 0) < 0 ? -errno : copy;

	if (result < 0 && copy >= 0)
		close(copy);
	close(fd);
	return result;
}

int file_policy_open(enum keeper_root root, const char *path)
{
	const struct rule *rule = rule_find(root, path);
	const char *root_path = root == KEEPER_ROOT_PROC  ? "/proc"
				: root == KEEPER_ROOT_SYS ? "/sys"
							  : config_dir;
	int root_fd, fd;

	if (!rule)
		return -EPERM;
	if (root == KEEPER_ROOT_TRACEFS)
		return tracefs_root() < 0 ? tracefs_root() : open_below(tracefs_root(), path, rule);
	if (!root_path)
		return -ENOENT;

	root_fd = open(root_path, O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (root_fd < 0)
		return -errno;
	fd = open_below(root_fd, path, rule);
	close(root_fd);
	return fd >= 0 && (rule->flags & RULE_FIRST_WORD) ? first_word_copy(fd) : fd;
}

int file_policy_open_elf(const char *path)
{
	int handle = open(path, O_PATH | O_CLOEXEC);
	int fd = handle < 0 ? -errno : mapped_open_handle(handle);

	if (fd >= 0 && !mapped_is_program(fd)) {
		close(fd);
		return -ENOEXEC;
	}
	return fd == -ESTALE ? -ENOEXEC : fd;
}
