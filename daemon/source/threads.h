/* Lists of running threads, from /proc. Every call may block. */
#pragma once

#include "proto/error.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct spec;

struct thread {
	int32_t pid, tid;
	bool alone; /* it was named by itself, and comes without what it starts */
};

/* A zeroed one is empty. The lists that come back are sorted by tid and have no repeats. */
struct threads {
	struct thread *items;
	size_t count;
};

void threads_release(struct threads *threads);
bool threads_have(const struct threads *threads, int32_t tid);

/* Adds `more`. Returns 0 or -ENOMEM, as the next three do. */
int threads_join(struct threads *threads, const struct threads *more);

int threads_of_host(struct threads *threads);
int threads_of_cgroup(int cgroup_fd, struct threads *threads);

/* The spec's tids, and every thread of its pids and of their descendants. The processes in `spared`, which
 * ends in 0, count only where they are named. A target that is gone adds nothing. */
int threads_of_spec(const struct spec *spec, const int32_t *spared, struct threads *threads);

/* Fails where the spec names tasks, and `asker` numbers them in another pid namespace: -1 is an outer one. */
int threads_check_namespace(const struct spec *spec, int32_t asker, struct error *error);

/* Fails unless each pid and tid of the spec is running. */
int threads_check_spec(const struct spec *spec, struct error *error);

/* Whether it exists and has not begun to exit. */
bool thread_is_running(int32_t tid);

/* When a task started, in ticks since boot. With its id, that tells it from every other of this boot. */
bool thread_start_time(int32_t tid, uint64_t *ticks);
