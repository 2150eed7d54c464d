/* Finds the tasks that were born while a session's events changed.
 *
 * A new task copies its parent's events early in the fork, but appears in /proc and in a FORK record only at
 * the end. That can take any time: the process may be large, or the parent may be preempted. So if events are
 * opened or switched during a fork, the child can miss the change. After a change, `forks_settle` waits until
 * each parent has been seen outside a fork. Children born after that have the change. `forks_offspring` lists
 * those born before, which may not.
 *
 * It reads the FORK records from the side-band rings without consuming them, and may run beside a pass. */
#pragma once

#include "base/clock.h"
#include "host/threads.h"
#include "capture/capture.h"

/* How long a start or a switch keeps trying without making progress. */
#define FORKS_PATIENCE (3 * NS_PER_SECOND)

/* A time range for the forks of one thread. It holds those that end after `from` and no later than `until`.
 * It is `settled` once the thread is known to have been outside a fork at `until`. */
struct fork_span {
	int32_t tid;
	uint64_t from, until;
	bool settled;
};

struct forks;

/* Begins with the records that the drain has not handled yet, so call it while no pass runs. `make_room`,
 * which may be NULL, is called when a ring is filling up and all of it has been read. Returns NULL for lack
 * of memory. */
struct forks *forks_new(const struct capture *capture, void (*make_room)(void *context), void *context);
void forks_free(struct forks *forks);

/* Takes in the FORK records that have been written since. */
void forks_read(struct forks *forks);

/* Whether some may have been missed, because a ring or the memory was full. */
bool forks_missed(const struct forks *forks);

/* Forgets the records that were read, and that any was missed. */
void forks_forget(struct forks *forks);

/* On entry each span's `until` is when the change ended. It is moved on to a time at which the thread was
 * outside a fork, and `settled` is set. The spans are sorted by tid. It blocks, and returns false if it gave
 * up on a thread. */
bool forks_settle(struct forks *forks, struct fork_span *spans, size_t count);

/* Like `forks_settle` for one thread, but only if /proc tells at once. */
void fork_span_glance(struct fork_span *span);

/* Adds the tasks that were born within the spans, which are sorted by tid, and all their descendants. With
 * NULL for the spans it adds every task that was born. Returns 0 or -ENOMEM. */
int forks_offspring(struct forks *forks, const struct fork_span *spans, size_t count,
		    struct threads *offspring);

/* Whether a task was born within the span. */
bool forks_has_child(const struct forks *forks, const struct fork_span *span);

/* For qsort and bsearch. */
int fork_span_compare(const void *left, const void *right);
