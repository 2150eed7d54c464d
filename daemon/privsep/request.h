/* What a worker's requests to the keeper refer to. host/keeper_client.h describes the requests. */
#pragma once

#include <stdint.h>

/* Opaque to the keeper: it tells the next worker what a descriptor was for. */
struct keeper_tag {
	uint32_t words[6];
};

/* Something the keeper holds for a session, which is any number but 0, until it is released. */
struct keeper_item {
	uint32_t session, handle;
	int fd;
	struct keeper_tag tag;
};

#define KEEPER_PID_SELF (-2) /* the keeper: an event bound to it never hangs up */

/* All of a session's perf events and BPF programs, but not its memory or probes. */
#define KEEPER_HANDLE_EVENTS UINT32_MAX

/* The step at which opening an event failed. */
enum keeper_step {
	KEEPER_STEP_OPEN,
	KEEPER_STEP_FILTER,
	KEEPER_STEP_MAP,
};

/* Why the keeper did not even try to load its BPF programs. */
enum keeper_obstacle {
	KEEPER_OBSTACLE_NONE,
	KEEPER_OBSTACLE_OPTION, /* --no-bpf */
	KEEPER_OBSTACLE_BUILD,
	KEEPER_OBSTACLE_LOCKDOWN,
	KEEPER_OBSTACLE_BTF,
};

/* Which of the BPF programs a session needs, and how large their maps are. */
struct keeper_programs {
	uint8_t counting; /* makes room for counts */
	uint8_t sources; /* a bit for each `enum tally_source_id`; TALLY_CALL stands for all `syscall:` events
			  */
	uint8_t rule_count; /* makes room for tallies */
	uint8_t off_cpu_has_stack;
	uint32_t waiting_max; /* makes room for the scheduler's open waits */
};

/* What a worker may open of its BPF programs: iterators, maps and files; see privsep/syscall_abi.h.
 */
enum keeper_part {
	KEEPER_PART_FIND,
	KEEPER_PART_UNFINISHED,
	KEEPER_PART_OPEN_SPANS,
	KEEPER_PART_COUNTS,
	KEEPER_PART_TALLIES,
	/* The fdinfo of the programs at the entry and the return of a call, and of those that count there. */
	KEEPER_PART_ENTRY_INFO,
	KEEPER_PART_RETURN_INFO,
	KEEPER_PART_SPAN_ENTRY_INFO,
	KEEPER_PART_SPAN_RETURN_INFO,
	KEEPER_PARTS,
};

/* The trees in which the keeper opens files. privsep/file_policy.c lists the paths. */
enum keeper_root {
	KEEPER_ROOT_TRACEFS, /* events/... and printk_formats */
	KEEPER_ROOT_PROC, /* "." and PID/task to list; comm, stat, status, maps, cgroup; kallsyms, modules */
	KEEPER_ROOT_SYS,  /* event sources, CPUs, BTF, kernel notes, and fs/cgroup */
	KEEPER_ROOT_CONFIG, /* sessions.d and its files */
};
