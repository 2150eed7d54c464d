/* Stands in for the keeper, and serves a made-up /sys, /proc and tracefs from a temporary folder: a hybrid
 * processor with Intel PT and uncore PMUs.
 *
 * It defines the keeper's calls, so a program includes it once, and it cannot be part of the library. */
#pragma once

#include "host/keeper_client.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define HOST_PMUS "sys/bus/event_source/devices/"
#define HOST_PROGRAM "/bin/a,b:c" /* the running program itself */

static struct {
	char root[64];
	int tracefs_error, probe_error;
	uint64_t probe_offset;
	bool probe_on_return, keeper_is_root;
} host;

static inline const char *host_path(const char *name)
{
	static char path[2 * PATH_MAX];

	snprintf(path, sizeof(path), "%s/%s", host.root, name);
	return path;
}

/* Makes the folders on the way. A name that ends in a slash is a folder itself. */
static inline void host_put(const char *name, const char *text)
{
	char *path = (char *)host_path(name);
	FILE *file;

	for (char *slash = path + strlen(host.root); (slash = strchr(slash + 1, '/')); *slash = '/') {
		*slash = '\0';
		mkdir(path, 0755);
	}
	file = text ? fopen(path, "we") : NULL;
	if (text && (!file || fprintf(file, "%s\n", text) < 0 || fclose(file)))
		abort();
}

static inline int host_remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
	(void)status, (void)kind, (void)place;
	return remove(path);
}

static inline void host_remove(const char *name)
{
	nftw(host_path(name), host_remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

static inline void host_make(void)
{
	memset(&host, 0, sizeof(host));
	snprintf(host.root, sizeof(host.root), "/tmp/perfstream-host-XXXXXX");
	if (!mkdtemp(host.root))
		abort();
}

static inline void host_add_events(void)
{
	static const char *const files[][2] = {
		{ "tracing/events/enable", "0" },
		{ "tracing/events/ftrace/function/id", "1" },
		{ "tracing/events/perfstream_9/p0/id", "900" },
		{ "tracing/events/sched/enable", "0" },
		{ "tracing/events/sched/sched_wakeup/id", "302" },
		{ "tracing/events/sched/sched_switch/id", "301" },
		{ "tracing/events/sched/sched_switch/format",
		  "name: sched_switch\nID: 301\nformat:\n"
		  "\tfield:int common_pid;\toffset:4;\tsize:4;\tsigned:1;\n\n"
		  "\tfield:char prev_comm[16];\toffset:8;\tsize:16;\tsigned:0;\n"
		  "\tfield:pid_t prev_pid;\toffset:24;\tsize:4;\tsigned:1;\n\nprint fmt: \"\"" },
		{ "tracing/events/syscalls/sys_enter_read/id", "600" },
		{ HOST_PMUS "cpu_core/type", "4" },
		{ HOST_PMUS "cpu_core/cpus", "0-3" },
		{ HOST_PMUS "cpu_core/caps/max_precise", "3" },
		{ HOST_PMUS "cpu_core/format/event", "config:0-7,32-35" },
		{ HOST_PMUS "cpu_core/format/umask", "config:8-15" },
		{ HOST_PMUS "cpu_core/format/edge", "config:18" },
		{ HOST_PMUS "cpu_core/format/ldlat", "config1:0-15" },
		{ HOST_PMUS "cpu_core/format/future", "config9:0-3" },
		{ HOST_PMUS "cpu_core/events/mem-loads", "event=0xcd,umask=0x1,ldlat=3" },
		{ HOST_PMUS "cpu_core/events/per-core", "event=0x11,umask=?" },
		{ HOST_PMUS "cpu_atom/type", "10" },
		{ HOST_PMUS "cpu_atom/cpus", "4-7" },
		{ HOST_PMUS "power/type", "21" },
		{ HOST_PMUS "power/cpumask", "0" },
		{ HOST_PMUS "power/format/event", "config:0-7" },
		{ HOST_PMUS "power/events/energy-pkg", "event=0x02" },
		{ HOST_PMUS "power/events/energy-pkg.scale", "2.3283064365386962890625e-10" },
		{ HOST_PMUS "power/events/energy-pkg.unit", "Joules" },
		{ HOST_PMUS "uncore_imc_0/type", "30" },
		{ HOST_PMUS "uncore_imc_1/type", "31" },
		{ HOST_PMUS "uncore_imc_free_running/type", "32" },
		{ HOST_PMUS "intel_pt/type", "8" },
		{ HOST_PMUS "intel_pt/format/pt", "config:0" },
		{ HOST_PMUS "intel_pt/format/cyc", "config:1" },
		{ HOST_PMUS "intel_pt/format/mtc", "config:9" },
		{ HOST_PMUS "intel_pt/format/tsc", "config:10" },
		{ HOST_PMUS "intel_pt/format/branch", "config:13" },
		{ HOST_PMUS "intel_pt/format/mtc_period", "config:14-17" },
		{ HOST_PMUS "intel_pt/format/psb_period", "config:24-27" },
		{ HOST_PMUS "intel_pt/caps/mtc", "1" },
		{ HOST_PMUS "intel_pt/caps/mtc_periods", "249" },
		{ HOST_PMUS "intel_pt/caps/psb_cyc", "1" },
		{ HOST_PMUS "intel_pt/caps/psb_periods", "3f" },
	};

	for (size_t i = 0; i < sizeof(files) / sizeof(files[0]); i++)
		host_put(files[i][0], files[i][1]);
}

int keeper_open(enum keeper_root root, const char *path)
{
	char name[PATH_MAX + 16];
	int fd;

	if (root == KEEPER_ROOT_TRACEFS && host.tracefs_error)
		return host.tracefs_error;
	snprintf(name, sizeof(name), "%s/%s",
		 root == KEEPER_ROOT_TRACEFS ? "tracing"
		 : root == KEEPER_ROOT_PROC  ? "proc"
					     : "sys",
		 path);
	fd = open(host_path(name), O_RDONLY | O_CLOEXEC);
	return fd < 0 ? -errno : fd;
}

int keeper_read(enum keeper_root root, const char *path, size_t limit, char **text, size_t *size)
{
	int fd = keeper_open(root, path);
	char bytes[4096];
	ssize_t got;

	if (fd < 0)
		return fd;
	got = read(fd, bytes, limit < sizeof(bytes) ? limit : sizeof(bytes));
	close(fd);
	if (got < 0)
		return -EISDIR;
	*text = strndup(bytes, (size_t)got);
	if (size)
		*size = (size_t)got;
	return 0;
}

bool keeper_is_root(void)
{
	return host.keeper_is_root;
}

int keeper_open_public(const char *proc_path)
{
	(void)proc_path;
	return -ENOENT;
}

int keeper_open_elf(const char *path)
{
	return strcmp(path, HOST_PROGRAM) ? -ENOENT : open("/proc/self/exe", O_RDONLY | O_CLOEXEC);
}

int keeper_open_mapped(const struct mapped_request *mapped, int given_fd)
{
	(void)mapped, (void)given_fd;
	return -ENOENT;
}

int keeper_add_probe(uint32_t session, int file_fd, const struct fetch_site *site, char tracepoint[192])
{
	(void)session;
	host.probe_offset = site->offset;
	host.probe_on_return = site->hooks_return;
	snprintf(tracepoint, 192, "perfstream_9/p0");
	return file_fd < 0 ? -EOPNOTSUPP : host.probe_error;
}

int keeper_open_event(const struct keeper_event *event, struct keeper_item *item, enum keeper_step *step)
{
	*step = KEEPER_STEP_OPEN;
	if (event->attr.namespaces)
		return -EACCES;
	*item = (struct keeper_item){ event->session, 1, open("/dev/null", O_RDONLY | O_CLOEXEC) };
	return 0;
}

int keeper_release(uint32_t session, uint32_t handle)
{
	(void)session, (void)handle;
	return 0;
}
