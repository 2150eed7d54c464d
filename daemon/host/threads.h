/* Lists of running threads, from /proc. Every call may block. */
#pragma once

#include "proto/error.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct spec;

struct thread {
	int32_t pid, tid;
	bool alone; /* it was named as a tid, so the tasks that it starts are not traced */
};

/* A zeroed one is empty. The lists that come back are sorted by tid and have no repeats. */
struct threads {
	struct thread *items;
	size_t count, capacity;
};

void threads_release(struct threads *threads);
bool threads_have(const struct threads *threads, int32_t tid);

/* Appends one. Call `threads_sort` after the last. Returns 0 or -ENOMEM, as the other calls that add do. */
int threads_add(struct threads *threads, int32_t pid, int32_t tid);
void threads_sort(struct threads *threads);

int threads_join(struct threads *threads, const struct threads *more);

/* With those of the cgroups below it. -1 stands for the whole host. */
int threads_of_cgroup(int cgroup_fd, struct threads *threads);

/* The processes that `threads_of_spec` has seen: the targets with their descendants, and all others. A later
 * call reads /proc only for new processes. Zeroed at first.
 */
struct thread_family {
	struct threads members, others;
};

void thread_family_release(struct thread_family *family);

/* The spec's tids, and every thread of its pids and of their descendants. The processes in `spared`, which
 * ends in 0, count only where they are named. A target that is gone adds nothing. */
int threads_of_spec(const struct spec *spec, const int32_t *spared, struct thread_family *family,
		    struct threads *threads);

/* Fails where the spec names tasks, and the client is in another pid namespace. `asker` is the client's pid,
 * -1 for a client in an outer namespace, or 0 where no client asked. */
int threads_check_namespace(const struct spec *spec, int32_t asker, struct error *error);

/* Fails unless each pid and tid of the spec is running. */
int threads_check_spec(const struct spec *spec, struct error *error);

/* The id of its process, or 0 where the thread is gone. */
int32_t thread_process(int32_t tid);

/* Whether it exists and has not begun to exit. */
bool thread_is_running(int32_t tid);

enum thread_activity {
	THREAD_NOT_FORKING, /* it is gone, or waits outside every call that starts a task */
	THREAD_ON_CPU,	    /* or waits for one. /proc does not say what it does there */
	THREAD_BLOCKED,	    /* possibly in a call that starts a task */
};

enum thread_activity thread_activity(int32_t tid);

/* The size of its process's page tables, or 0. */
uint64_t thread_page_table_bytes(int32_t tid);

/* When a task started, in ticks since boot. With its id, that tells it from every other of this boot. */
bool thread_start_time(int32_t tid, uint64_t *ticks);
