/* Memory that outlives the worker, changed in transactions.
 *
 * Call `durable_touch` before changing bytes of it. `durable_commit` makes all changes since the last commit
 * final with a single store; a worker that attaches after a crash rolls the others back. So the ring tails,
 * the backlog's head, the task names and the metrics always describe the same moment. It holds no pointers,
 * because each worker maps it elsewhere. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The undo log's size, and what a transaction may still add once `durable_is_full` says so. */
#define DURABLE_LOG_BYTES (4U << 20)
#define DURABLE_LOG_SLACK (3U << 20)

struct durable;

/* The size of a file that can give out `bytes` in at most 32 parts. */
size_t durable_file_size(size_t bytes);

/* Maps `fd`, which is all zero or was left by another worker, and rolls back what that one did not commit.
 * With -1 for `fd` the memory is private and nothing is logged. Pages cost nothing until they are used. */
int durable_attach(int fd, size_t file_size, struct durable **durable);
void durable_free(struct durable *durable);

/* The next part, zero at first. Every worker must ask for the same sizes in the same order. NULL if none
 * fits. */
void *durable_part(struct durable *durable, size_t size);

void durable_touch(struct durable *durable, const void *at, size_t size);
void durable_commit(struct durable *durable);

/* Differs from one transaction to the next, also across workers, and is never zero. Stored beside hot data,
 * it lets that be touched once per transaction. */
uint64_t durable_transaction(const struct durable *durable);

/* Whether it is time to commit. */
bool durable_is_full(const struct durable *durable);
