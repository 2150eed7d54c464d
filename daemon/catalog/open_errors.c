/* The kernel answers a bad event with a bare errno. These work out the likely cause. */
#include "base/fd.h"
#include "catalog/catalog_internal.h"
#include "host/keeper_client.h"
#include "proto/util/suggest.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/hw_breakpoint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct nearest {
	struct suggestion whole;
	const char *event;	    /* what was typed after the system */
	char moved[EVENT_NAME_MAX]; /* that event in another system */
	bool is_system;
};

static void nearest_take(void *context, const char *name, enum event_kind kind)
{
	struct nearest *nearest = context;
	const char *colon = strchr(name, ':');
	size_t size = strlen(nearest->whole.typed);

	(void)kind;
	suggestion_offer(&nearest->whole, name);
	if (colon && !nearest->moved[0] && !strcmp(colon + 1, nearest->event))
		snprintf(nearest->moved, sizeof(nearest->moved), "%s", name);
	if (colon && (size_t)(colon - name) == size && !strncmp(name, nearest->whole.typed, size))
		nearest->is_system = true;
}

int catalog_explain_unknown(const char *name, bool has_terms, struct error *error)
{
	const char *colon = strchr(name, ':');
	struct nearest nearest = { .whole.typed = name, .event = colon ? colon + 1 : name };
	struct name_sink sink = { nearest_take, &nearest };
	int code;

	/* First, so that "openat" leads to the call and not to a tracepoint of that name. */
	syscall_list(&sink);
	code = tracepoint_list("*", &sink);
	if (code < 0 && colon)
		return tracepoint_explain_tracefs(name, code, error);
	builtin_list(&sink);
	pmu_list(&sink);
	if (!strcmp(name, "intel_pt") && !has_terms && pmu_exists(name))
		return error_set(error, ERROR_NO_EVENT,
				 "no event \"intel_pt\"; did you mean \"intel_pt//u\"?");
	if (!strcmp(name, "intel_pt"))
		return error_set(
			error, ERROR_UNSUPPORTED,
			"this machine has no Intel PT (no PMU \"intel_pt\"): it takes an Intel processor from "
			"Broadwell on, and most virtual machines hide it");
	if (has_terms && !colon && !nearest.whole.best[0])
		return error_set(
			error, ERROR_UNSUPPORTED,
			"this machine has no PMU \"%s\"; \"perfstream events\" lists the events that it has",
			name);
	if (nearest.is_system)
		return error_set(error, ERROR_NO_EVENT, "no event \"%s\"; did you mean \"%s:*\"?", name,
				 name);
	if (nearest.moved[0] || nearest.whole.best[0])
		return error_set(error, ERROR_NO_EVENT, "no event \"%s\"; did you mean \"%s\"?", name,
				 nearest.moved[0] ? nearest.moved : nearest.whole.best);
	return error_set(error, ERROR_NO_EVENT, "no event %s\"%s\"; \"perfstream events\" lists them",
			 strpbrk(name, "*?[") ? "matches " : "", name);
}

int catalog_explain_long(const char *name, struct error *error)
{
	return error_set(error, ERROR_PARAMS, "the event name \"%.40s...\" is longer than %zu bytes", name,
			 EVENT_NAME_MAX - 1);
}

static long setting_read(const char *name)
{
	char path[128], text[32];

	snprintf(path, sizeof(path), "/proc/sys/kernel/perf_event_%s", name);
	fd_read_short(open(path, O_RDONLY | O_CLOEXEC), text, sizeof(text));
	return strtol(text, NULL, 10);
}

static const char *breakpoint_fault(const struct perf_event_attr *attr, int code)
{
	if (code == -ENOSPC)
		return "the processor's few debug registers are all in use; watch fewer addresses";
	if (code != -EINVAL && code != -EOPNOTSUPP)
		return NULL;
	if (attr->bp_type == HW_BREAKPOINT_R)
		return "this processor cannot watch reads alone; use :rw";
	return "the length must be 1, 2, 4 or 8, and the address a multiple of it";
}

static const char *pmu_fault(const struct event_def *def, int code)
{
	const struct perf_event_attr *attr = &def->attr;

	if (def->kind == EVENT_HARDWARE && !pmu_has_core())
		return "this machine has no hardware counters, like many virtual ones; cpu-clock works everywhere";
	if (code == -ENOENT || code == -ENODEV || code == -ENXIO)
		return "this machine does not have that event; \"perfstream events\" lists what it has";
	if (code == -EBUSY)
		return "another program has exclusive use of its PMU";
	if (code != -EINVAL && code != -EOPNOTSUPP)
		return NULL;
	if (attr->precise_ip && (def->chose_mode || def->chose_guest || attr->exclude_idle) &&
	    pmu_exists("ibs_op"))
		return "AMD processors sample precisely in all modes or in none; leave out p, or the other modifiers";
	if (attr->precise_ip)
		return "this machine cannot sample it that precisely; use fewer p modifiers";
	if (attr->sample_type & PERF_SAMPLE_BRANCH_STACK)
		return "this machine cannot record branch stacks with it";
	if (def->leader >= 0)
		return "it does not fit into its group; a group takes events of one PMU, and no more than that has "
		       "counters";
	if (def->kind == EVENT_PMU && attr->sample_period)
		return "its PMU refuses these terms or modifiers, or can only count; try \"perfstream stat\"";
	if (def->cpu_wide)
		return "its PMU counts for whole CPUs and takes no modifiers; name no process as the target";
	return "this machine does not support it, or not with these terms and modifiers";
}

int catalog_explain_open(const struct event_def *def, int code, struct error *error)
{
	const struct perf_event_attr *attr = &def->attr;
	const char *fault;

	/* Taking a sample queues an irq_work, so sampling this tracepoint would never end. */
	if (code == -EPERM && !strcmp(def->tracepoint, "irq_vectors/irq_work_exit") && attr->sample_period)
		return error_set(
			error, ERROR_UNSUPPORTED,
			"cannot open \"%s\": the kernel lets nobody sample it; count it with \"perfstream stat\"",
			def->name);
	if ((code == -EACCES || code == -EPERM) && keeper_is_root())
		return error_set(
			error, ERROR_DENIED,
			"not allowed to open \"%s\" on this target, although the daemon is root; look for kernel "
			"lockdown or a security module, and in a container grant CAP_SYS_ADMIN and allow perf_event_open",
			def->name);
	if (code == -EACCES || code == -EPERM) {
		long paranoid = setting_read("paranoid");
		bool user_mode_helps = paranoid == 2 && !def->tracepoint[0] && def->kind != EVENT_SYSCALL &&
				       !attr->exclude_kernel;

		return error_set(
			error, ERROR_DENIED,
			"not allowed to open \"%s\" on this target (kernel.perf_event_paranoid is %ld); %srun this "
			"as root, or start the perfstream service and join the group perfstream",
			def->name, paranoid,
			user_mode_helps ? "add :u to the event to see your own program's user code, " : "");
	}
	if (code == -EMFILE || code == -ENFILE)
		return error_set(
			error, ERROR_LIMIT,
			"cannot open \"%s\": out of file descriptors, of which each event takes one per CPU and "
			"thread; name fewer, or raise the limit (ulimit -n, LimitNOFILE)",
			def->name);
	if (code == -ESRCH)
		return error_set(error, ERROR_NO_TARGET, "cannot open \"%s\": the target has exited",
				 def->name);
	if (code == -EINVAL && attr->freq && attr->sample_freq > (uint64_t)setting_read("max_sample_rate"))
		return error_set(
			error, ERROR_LIMIT,
			"cannot sample \"%s\" at %llu Hz: kernel.perf_event_max_sample_rate is %ld; pass a "
			"smaller -F",
			def->name, (unsigned long long)attr->sample_freq, setting_read("max_sample_rate"));
	if (code == -EOVERFLOW)
		return error_set(
			error, ERROR_LIMIT,
			"cannot open \"%s\": kernel.perf_event_max_stack is %ld; ask for fewer frames",
			def->name, setting_read("max_stack"));
	if (code == -ENOSYS)
		fault = "this kernel or sandbox has no perf_event_open";
	else if (code == -EINVAL && (attr->sample_type & PERF_SAMPLE_READ) && def->leader < 0)
		fault = "before Linux 6.12, samples cannot carry counter values while they follow a process; trace "
			"CPUs or a cgroup";
	else if (def->kind == EVENT_BREAKPOINT)
		fault = breakpoint_fault(attr, code);
	else
		fault = pmu_fault(def, code);
	return error_set(error, fault ? ERROR_UNSUPPORTED : ERROR_SYSTEM, "cannot open \"%s\": %s", def->name,
			 fault ? fault : strerror(-code));
}
