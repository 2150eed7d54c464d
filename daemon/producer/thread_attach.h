/* Puts a session's events on every thread of its processes exactly once, while they go on starting more.
 *
 * /proc is scanned for threads until no new one turns up. A thread gets events of its own unless it has
 * inherited them, which the FORK records tell; see producer/forks.h.
 *
 * The hard case is a thread that was born while its parent's events were being opened: it may have inherited
 * any part of them. Closing the parent's events removes those copies too, so the parent's events are closed
 * and opened again until no such thread is running. If the parent forks too often for that, such threads get
 * events of their own as well, and the drain drops the repeated samples. All of this blocks. */
#pragma once

#include "host/threads.h"
#include "producer/producers.h"

struct thread_attachment {
	const struct producers *producers;
	const struct cpu_set *cpus;
	const int32_t *spared; /* see `threads_of_spec` */
	bool first;	       /* the session is starting */
	/* Is called before events are opened on `count` more threads. */
	int (*prepare)(void *context, size_t count, struct error *error);
	void *context;
};

/* Opens the events disabled. If it cannot make sure of every thread, it says so in a `lost` line. */
int thread_attach_all(const struct thread_attachment *attachment, struct error *error);

/* Notes the name and the mappings of a thread that ran before the session did. */
void thread_attach_learn(const struct producers *producers, const struct thread *thread);
