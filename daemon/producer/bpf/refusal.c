#include "producer/bpf/syscalls_internal.h"

#include "base/kernel_version.h"

#include <errno.h>
#include <string.h>

/* NULL where only the errno is known. */
static const char *cause_find(int code, enum keeper_obstacle obstacle)
{
	switch (obstacle) {
	case KEEPER_OBSTACLE_OPTION:
		return "perfstreamd runs with --no-bpf";
	case KEEPER_OBSTACLE_BUILD:
		return "perfstreamd was built without BPF";
	case KEEPER_OBSTACLE_LOCKDOWN:
		return "the kernel is in lockdown (confidentiality), which forbids BPF programs to read its memory";
	case KEEPER_OBSTACLE_BTF:
		return "this kernel has no BTF (CONFIG_DEBUG_INFO_BTF), which BPF programs need";
	case KEEPER_OBSTACLE_NONE:
		break;
	}
	if (code == -ENOSYS)
		return "this kernel has no BPF (CONFIG_BPF_SYSCALL)";
	if (code == -EPERM && !keeper_is_root())
		return "loading BPF programs needs root, or the perfstream service and its group";
	if (code == -EPERM)
		return "the daemon is root but may not load BPF programs; in a container, grant CAP_SYS_ADMIN and allow the bpf call";
	if (!kernel_is_at_least("5.15"))
		return "its BPF programs need Linux 5.15 or later";
	return NULL;
}

int syscalls_explain_tallies(int code, enum keeper_obstacle obstacle, struct error *error)
{
	const char *cause = cause_find(code, obstacle);

	if (cause)
		return error_set(error, ERROR_UNSUPPORTED, "%s", cause);
	return error_set(error, ERROR_SYSTEM,
			 "the kernel refuses the BPF programs (%s), and the daemon's log says more",
			 strerror(-code));
}

int syscalls_explain_load(const struct event_def *def, int code, enum keeper_obstacle obstacle,
			  struct error *error)
{
	const char *cause = cause_find(code, obstacle);
	char nearest[sizeof(def->name)];

	if (code == -EMFILE || code == -ENFILE)
		return catalog_explain_open(def, code, error);
	catalog_nearest_tracepoint(def, nearest, sizeof(nearest));
	if (cause)
		return error_set(error, code == -EPERM ? ERROR_DENIED : ERROR_UNSUPPORTED,
				 "cannot trace \"%s\": %s; the nearest tracepoint is %s", def->name, cause,
				 nearest);
	return error_set(
		error, ERROR_SYSTEM,
		"cannot trace \"%s\": the kernel refuses the BPF programs (%s), and the daemon's log says "
		"more; the nearest tracepoint is %s",
		def->name, strerror(-code), nearest);
}
