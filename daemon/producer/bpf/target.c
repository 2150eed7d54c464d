#include "producer/bpf/syscalls_internal.h"

#include "base/clock.h"
#include "base/fd.h"
#include "host/threads.h"
#include "proto/spec.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* A marked task's children are marked as they are born, so each search can miss only those of tasks that
 * the same search marked. A few are enough for any but an endless chain of short-lived tasks. */
#define SEARCHES_MAX 1000
#define TIDS_BYTES_MAX (sizeof(uint32_t) << 22) /* the kernel has at most 2^22 tasks */

_Static_assert(SPEC_TASKS_MAX <= SYSCALL_PIDS, "the map needs room for all ids of a spec");

/* Has the programs look through the running tasks until they find no new one. */
static int tasks_search(const struct syscalls *self)
{
	for (int search = 0; search < SEARCHES_MAX; search++) {
		char *tids;
		size_t size;
		int result = fd_read_all(keeper_open_part(self->plan->session, KEEPER_PART_FIND),
					 TIDS_BYTES_MAX, &tids, &size);

		if (result < 0)
			return result;
		free(tids);
		if (!size)
			return 0;
	}
	pipeline_lost_target(
		self->plan->pipeline, clock_now(), 0,
		"the target starts tasks faster than they can be found, so one may be missing; trace its cgroup");
	return 0;
}

static int kind_set(const struct syscalls *self, enum syscall_target_kind kind)
{
	__atomic_store_n(&self->shared->target.kind, kind, __ATOMIC_RELEASE);
	return tasks_search(self);
}

static int tasks_mark(const struct syscalls *self, enum syscall_target_kind kind, const pid_t *ids,
		      size_t count)
{
	struct syscall_target *target = &self->shared->target;
	struct threads sorted = { 0 };
	int result = 0;

	for (size_t i = 0; i < count && result == 0; i++) {
		/* Any of a process's threads may name it. */
		int32_t id = kind == SYSCALL_TARGET_THREAD ? ids[i] : thread_process(ids[i]);

		if (id)
			result = threads_add(&sorted, 0, id);
	}
	threads_sort(&sorted);
	target->pid_count = (uint32_t)sorted.count;
	for (size_t i = 0; i < sorted.count; i++)
		target->pids[i] = (uint32_t)sorted.items[i].tid;
	threads_release(&sorted);
	return result < 0 || !count ? result : kind_set(self, kind);
}

static int cgroup_set(const struct syscalls *self, int cgroup_fd)
{
	struct stat status;

	if (fstat(cgroup_fd, &status) < 0)
		return -errno;
	if (self->shared->target.cgroup == status.st_ino)
		return 0;
	__atomic_store_n(&self->shared->target.cgroup, status.st_ino, __ATOMIC_RELEASE);
	return kind_set(self, SYSCALL_TARGET_CGROUP);
}

static int target_set(const struct syscalls *self)
{
	const struct spec *spec = self->plan->spec;
	struct syscall_target *target = &self->shared->target;
	int result;

	target->keeper_pid = (uint32_t)getppid();
	target->client_pid = (uint32_t)self->plan->client_pid;
	target->has_cpus = spec->has_cpus;
	for (int cpu = -1; (cpu = cpu_set_next(&spec->cpus, cpu)) >= 0 && cpu < SYSCALL_CPUS;)
		target->cpus[cpu / 8] |= 1U << cpu % 8;
	if (spec->cgroup || spec->unit)
		return 0;
	if (!spec->pid_count && !spec->tid_count)
		return kind_set(self, SYSCALL_TARGET_SYSTEM);
	result = tasks_mark(self, spec->on_exec ? SYSCALL_TARGET_COMMAND : SYSCALL_TARGET_PROCESS, spec->pids,
			    spec->pid_count);
	return result < 0 ? result : tasks_mark(self, SYSCALL_TARGET_THREAD, spec->tids, spec->tid_count);
}

int syscalls_aim(struct syscalls *self, const struct producer_target *target, struct error *error)
{
	const struct producer_plan *plan = self->plan;
	const char *name = plan->defs[self->first].name;
	int result = 0;

	/* The session would trace the whole system and drop what is not the cgroup's. Here that means reading
	 * the memory of every task. */
	if ((plan->spec->cgroup || plan->spec->unit) && target->tid == -1 && target->cgroup_fd < 0) {
		if (kernel_tables(plan->pipeline->analysis))
			error_set(plan->kernel_refusal, ERROR_UNSUPPORTED,
				  "the perf_event controller is on cgroup v1");
		return error_set(
			error, ERROR_UNSUPPORTED,
			"cannot trace \"%s\" in this cgroup: the perf_event controller is on cgroup v1, where the "
			"cgroup does not exist; name its pids, or boot with systemd.unified_cgroup_hierarchy=1",
			name);
	}
	if (plan->rehearsal)
		return 0;
	if (!self->shared->target.keeper_pid)
		result = target_set(self);
	if (result == 0 && target->cgroup_fd >= 0)
		result = cgroup_set(self, target->cgroup_fd);
	if (result < 0)
		return error_set(error, ERROR_SYSTEM,
				 "cannot trace \"%s\": cannot find the target's tasks: %s", name,
				 strerror(-result));
	return 0;
}
