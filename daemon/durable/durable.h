/* Memory that outlives the worker, changed in transactions.
 *
 * Call `durable_touch` before changing bytes of it. `durable_commit` makes all changes since the last commit
 * final with a single store; a worker that attaches after a crash rolls the others back. So the ring tails,
 * the backlog's head, the task names and the metrics always describe the same moment. A pointer stored in
 * it means nothing to the next worker, which maps it elsewhere. */
#pragma once

#include "durable/layout.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The undo log's size, and how much of it is still free when `durable_is_full` turns true. */
#define DURABLE_LOG_BYTES (4U << 20)
#define DURABLE_LOG_SLACK (3U << 20)

struct durable;

/* The size of a file that can give out `bytes` in at most 32 parts. */
size_t durable_file_size(size_t bytes);

/* Maps `fd`, which is all zero or was left by another worker, and rolls back what that one did not commit.
 * With -1 for `fd` the memory is private and nothing is logged. Pages cost nothing until they are used.
 * Fails with -EPROTO, and changes nothing, if the file was written under other versions of layout.h, and
 * with -EBADMSG if it is damaged. */
int durable_attach(int fd, size_t file_size, struct durable **durable);
void durable_free(struct durable *durable);

/* The part with this id. It is made, all zero, when it is first asked for. Returns NULL if it does not fit,
 * or was made with another size. */
void *durable_part(struct durable *durable, enum durable_id id, size_t size);

/* A large table is laid out at its full size, but on a small host it fills only a share of that, and the
 * rest costs no memory. `durable_allowance` is how much of `full` it may use. The share is 1 until it is set.
 */
void durable_set_share(struct durable *durable, double share);
size_t durable_allowance(const struct durable *durable, size_t full);

void durable_touch(struct durable *durable, const void *at, size_t size);
void durable_commit(struct durable *durable);

/* Differs from one transaction to the next, also across workers, and is never zero. Keep it beside data
 * that changes often, and call `durable_touch` for that data only when the number has changed. */
uint64_t durable_transaction(const struct durable *durable);

/* Whether it is time to commit. */
bool durable_is_full(const struct durable *durable);
