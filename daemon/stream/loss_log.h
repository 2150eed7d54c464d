/* The latest losses of a flight recorder, in durable memory. The session's stream reports each as it
 * happens, and a snapshot repeats it from here. */
#pragma once

#include "stream/loss.h"

#include <stddef.h>

#define LOSS_LOG_MAX 1024U

struct durable;
struct loss_log;

size_t loss_log_size(void);

/* Keeps the loss if a snapshot lacks something because of it. `log` is a part of `durable`. */
void loss_log_add(struct loss_log *log, struct durable *durable, const struct loss *loss);

/* A copy that no later loss changes, for the caller to free. NULL for lack of memory. */
struct loss_log *loss_log_copy(const struct loss_log *log);

/* The end of the last gap that was dropped from the log to make room, or 0. */
uint64_t loss_log_forgotten(const struct loss_log *log);

/* Losses are numbered from 0, oldest first. The `reason` of one points into the log. */
size_t loss_log_count(const struct loss_log *log);
struct loss loss_log_at(const struct loss_log *log, size_t index);
