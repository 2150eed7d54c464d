/* Puts a session's events on every thread of its processes exactly once, while they go on starting more.
 *
 * A thread gets events of its own unless it has inherited them, which the FORK records tell; see
 * producer/perf/forks.h. One that was born while its parent's events were being opened may have inherited any
 * part of them. Closing the parent's events takes those copies away too, so they are opened again until no
 * such thread is left. If the parent forks too often for that, such threads get events of their own after
 * all, and the drain drops the repeated samples. It blocks. */
#pragma once

#include "host/threads.h"
#include "session/engine.h"

struct thread_attachment {
	struct engine *engine;
	const struct cpu_set *cpus;
	const int32_t *spared; /* see `threads_of_spec` */
	bool first;	       /* the session is starting */
	/* Is called before events are opened on `count` more threads. */
	int (*prepare)(void *context, size_t count, struct error *error);
	void *context;
};

/* Opens the events disabled. If it cannot make sure of every thread, it says so in a `lost` line. */
int attach_threads(const struct thread_attachment *attachment, struct error *error);

/* Notes the name and the mappings of a thread that ran before the session did. */
void attach_learn_thread(struct engine *engine, const struct thread *thread);
