/* The calls that were blocked when a session ended. The list is made once, in durable memory, so the stream
 * and every later snapshot of a recorder show the same calls, whichever worker writes them. */
#pragma once

#include "pipeline/producer.h"

struct syscall_session;
struct unfinished;

size_t unfinished_durable_size(void);

/* Takes one part of the durable memory, or returns NULL. There is nothing to free. */
struct unfinished *unfinished_attach(struct durable *durable);

/* Has the programs list the calls, unless that is done. It blocks, and may run beside a pass. */
void unfinished_make(struct unfinished *list, const struct producer_plan *plan,
		     struct syscall_session *shared, bool with_stacks);

/* Gives a sample the registers and stack of a `struct syscall_stack`. `event` is a copy of its event, which
 * is changed to suit. */
void unfinished_add_stack(struct sample *sample, struct traced_event *event, struct bytes stack);

/* Feeds the next few of the drained events' calls to the session's pipeline. Returns whether more are left.
 */
bool unfinished_write(struct unfinished *list, const struct producer_plan *plan);

/* As `snapshot` in `struct producer_ops`. It is empty unless the session ended between the two times. */
struct producer_snapshot *unfinished_snapshot(const struct unfinished *list, uint64_t from, uint64_t until);
