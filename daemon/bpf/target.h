/* Which tasks a session traces. A command, process or thread target marks its tasks in their task storage,
 * which follows a task through any exec and goes with it. Cgroups are tested at each call. */
#pragma once

#include "bpf/state.h"

#define CGROUP_STEPS 16
#define CGROUP_DEPTH_MAX 2048 /* no path has more names */
#define ANCESTORS_MAX 1024
#define PID_SEARCH_STEPS 13 /* enough to halve SYSCALL_PIDS down to nothing */

/* To the verifier a cast leaves a pointer a pointer, which a GLOBAL function does not take. */
INLINE __u64 task_address(struct task_struct *task)
{
	__u64 address;

	bpf_probe_read_kernel(&address, sizeof(address), &task);
	return address;
}

INLINE __u64 pid_at_level(__u64 pid, __u64 level)
{
	return pid + KERNEL_OFFSET(pid, numbers) + level * bpf_core_type_size(struct upid);
}

/* A task's id in the daemon's pid namespace, or 0 if it has none there. */
GLOBAL __u64 task_tid(__u64 task)
{
	__u64 level = session.namespace_level, pid, upid;

	if (level == 0)
		return KERNEL_READ(task_struct, task, pid);
	pid = KERNEL_POINTER(task_struct, task, thread_pid);
	if (KERNEL_READ(pid, pid, level) < level)
		return 0;
	upid = pid_at_level(pid, level);
	if (KERNEL_READ(pid_namespace, KERNEL_POINTER(upid, upid, ns), ns.inum) != session.namespace_inode)
		return 0;
	return KERNEL_READ(upid, upid, nr);
}

INLINE __u64 task_pid(__u64 task)
{
	return task_tid(KERNEL_POINTER(task_struct, task, group_leader));
}

/* The reader of an iterator is in the daemon's namespace. */
INLINE void namespace_learn(void)
{
	__u64 pid = KERNEL_POINTER(task_struct, bpf_get_current_task(), thread_pid);
	__u32 level = KERNEL_READ(pid, pid, level);

	session.namespace_inode =
		KERNEL_READ(pid_namespace, KERNEL_POINTER(upid, pid_at_level(pid, level), ns), ns.inum);
	session.namespace_level = level;
}

INLINE bool target_marks_tasks(void)
{
	return session.target.kind - SYSCALL_TARGET_COMMAND <= SYSCALL_TARGET_THREAD - SYSCALL_TARGET_COMMAND;
}

/* The kind may change between searches, so that one session has both processes and threads. */
INLINE enum role target_role(void)
{
	if (session.target.kind == SYSCALL_TARGET_THREAD)
		return ROLE_ALONE;
	return session.target.kind == SYSCALL_TARGET_COMMAND ? ROLE_WAITING : ROLE_TRACED;
}

/* The place of a task's cgroup in its `struct css_set`. perf goes by the same controller, on cgroup v1 or v2.
 */
INLINE __u64 controller_offset(void)
{
	return sizeof(void *) * bpf_core_enum_value(enum cgroup_subsys_id, perf_event_cgrp_id);
}

INLINE struct cgroup_subsys_state *task_cgroup(struct task_struct *task)
{
	return *(struct cgroup_subsys_state **)((void *)task->cgroups->subsys + controller_offset());
}

/* Moves `level` up towards the root, and to 0 beyond it. Returns whether it has met the target. */
GLOBAL int cgroup_climb(__u64 *level)
{
	NO_UNROLL
	for (int i = 0; level && *level && i < CGROUP_STEPS; i++) {
		__u64 node = KERNEL_POINTER(cgroup, KERNEL_POINTER(cgroup_subsys_state, *level, cgroup), kn);

		if (KERNEL_READ(kernfs_node, node, id) == session.target.cgroup)
			return true;
		*level = KERNEL_POINTER(cgroup_subsys_state, *level, parent);
	}
	return false;
}

GLOBAL int task_is_deep_in_cgroup(__u64 task)
{
	__u64 level = KERNEL_LOAD(__u64, KERNEL_POINTER(task_struct, task, cgroups) +
						 KERNEL_OFFSET(css_set, subsys) + controller_offset());

	NO_UNROLL
	for (int i = 0; level && i < CGROUP_DEPTH_MAX / CGROUP_STEPS; i++)
		if (cgroup_climb(&level))
			return true;
	return false;
}

INLINE bool task_is_in_cgroup(struct task_struct *task)
{
	struct cgroup_subsys_state *level = task_cgroup(task);
	__u64 wanted = session.target.cgroup;

	NO_UNROLL
	for (int i = 0; i < CGROUP_STEPS; i++) {
		if (level->cgroup->kn->id == wanted)
			return true;
		level = level->parent;
		if (!level)
			return false;
	}
	return task_is_deep_in_cgroup(task_address(task));
}

INLINE bool task_is_spared(struct task_struct *task)
{
	__u32 pid = task->tgid, parent = task->real_parent->tgid;
	__u32 grandparent = task->real_parent->real_parent->tgid, keeper = session.target.keeper_pid;

	if (session.namespace_level) {
		pid = task_pid((__u64)task);
		parent = task_pid((__u64)task->real_parent);
		grandparent = task_pid((__u64)task->real_parent->real_parent);
	}
	return pid && (pid == keeper || pid == session.target.client_pid ||
		       (keeper && (parent == keeper || grandparent == keeper)));
}

/* For a cgroup or system target. */
INLINE bool task_is_covered(struct task_struct *task)
{
	if (session.target.kind == SYSCALL_TARGET_CGROUP ? !task_is_in_cgroup(task)
							 : session.target.kind != SYSCALL_TARGET_SYSTEM)
		return false;
	return !task_is_spared(task);
}

INLINE struct task_state *state_find(struct task_struct *task)
{
	return task->bpf_storage ? bpf_task_storage_get(&task_states, task, NULL, 0) : NULL;
}

/* Creating fails if another CPU does it at the same time, and then the second attempt finds it. */
INLINE struct task_state *state_create(struct task_struct *task)
{
	struct task_state *state =
		bpf_task_storage_get(&task_states, task, NULL, BPF_LOCAL_STORAGE_GET_F_CREATE);

	return state ?: bpf_task_storage_get(&task_states, task, NULL, BPF_LOCAL_STORAGE_GET_F_CREATE);
}

/* The first thing that every program does. `state` is left NULL by the targets that need none for this. */
INLINE bool task_is_target(struct task_struct *task, struct task_state **state)
{
	*state = NULL;
	if (!target_marks_tasks())
		return task_is_covered(task);
	*state = state_find(task);
	return *state && (*state)->role != ROLE_NONE;
}

INLINE struct task_state *task_mark(struct task_struct *task, __u8 role)
{
	struct task_state *state = state_create(task);

	if (!state) {
		__sync_fetch_and_add(&session.counters.unmarked, 1);
	} else if (state->role == ROLE_NONE) {
		state->role = role;
		state->is_counted = true;
		__sync_fetch_and_add(&session.live_tasks, 1);
	}
	return state;
}

INLINE void task_uncount(struct task_state *state)
{
	if (state->is_counted) {
		state->is_counted = false;
		__sync_fetch_and_add(&session.live_tasks, -1);
	}
}

struct pid_search {
	__u64 pid, low, high;
};

GLOBAL int pid_search_step(struct pid_search *search)
{
	__u64 middle;

	if (!search || search->low >= search->high)
		return 0;
	middle = (search->low + search->high) / 2;
	if (session.target.pids[bounded(middle, SYSCALL_PIDS - 1)] < search->pid)
		search->low = middle + 1;
	else
		search->high = middle;
	return 0;
}

GLOBAL int pid_is_listed(__u64 pid)
{
	struct pid_search search = { pid, 0, session.target.pid_count };

	NO_UNROLL
	for (int i = 0; i < PID_SEARCH_STEPS; i++)
		pid_search_step(&search);
	return search.low < session.target.pid_count &&
	       session.target.pids[bounded(search.low, SYSCALL_PIDS - 1)] == pid;
}

enum descent {
	DESCENT_OPEN,
	DESCENT_TARGET,
	DESCENT_OTHER
};

GLOBAL int descent_step(__u64 *task)
{
	__u64 pid;

	if (!task)
		return DESCENT_OTHER;
	pid = task_pid(*task);
	if (pid && pid_is_listed(pid))
		return DESCENT_TARGET;
	if (!pid || pid == session.target.keeper_pid || pid == session.target.client_pid)
		return DESCENT_OTHER;
	*task = KERNEL_POINTER(task_struct, *task, real_parent);
	return DESCENT_OPEN;
}

GLOBAL int descent_steps(__u64 *task)
{
	int descent = DESCENT_OPEN;

	NO_UNROLL
	for (int i = 0; i < 32 && descent == DESCENT_OPEN; i++)
		descent = descent_step(task);
	return descent;
}

/* Whether a task that exists as the session starts is to be marked. */
GLOBAL int task_is_named(__u64 task)
{
	int descent = DESCENT_OPEN;

	if (session.target.kind == SYSCALL_TARGET_THREAD)
		return pid_is_listed(task_tid(task));
	NO_UNROLL
	for (int i = 0; i < ANCESTORS_MAX / 32 && descent == DESCENT_OPEN; i++)
		descent = descent_steps(&task);
	return descent == DESCENT_TARGET;
}

INLINE __u32 task_cpu(struct task_struct *task)
{
	if (bpf_core_field_exists(task->thread_info.cpu))
		return KERNEL_READ(task_struct, task, thread_info.cpu);
	return KERNEL_READ(task_struct, task, cpu);
}

INLINE bool cpu_is_target(__u32 cpu)
{
	return !session.target.has_cpus ||
	       session.target.cpus[bounded(cpu / 8, SYSCALL_CPUS / 8 - 1)] & BIT(cpu % 8);
}
