/* A session that lasts as long as this client, and the subscription to it: what `trace`, `stat` and `top`
 * run.
 *
 * A flight recorder without triggers streams nothing. For one of those, the caller reads its snapshot
 * instead, which is taken when the session ends or is stopped. */
#pragma once

#include "client/cli/spec_draft.h"
#include "client/lib/subscription.h"

struct ephemeral;

/* Uses a private daemon if no service runs and no socket was named. Returns an exit status, after a message
 * unless it is 0. */
int ephemeral_start(struct spec_draft *draft, int wake_fd, struct ephemeral **session);
void ephemeral_close(struct ephemeral *session);

/* The daemon's last warning about the session as it started, or "". All of them went to standard error. */
const char *ephemeral_warning(const struct ephemeral *session);

/* As `subscription_read` and `subscription_totals`. */
int ephemeral_read(struct ephemeral *session, int timeout_ms, struct stream_chunk *chunk,
		   struct error *error);
const struct stream_totals *ephemeral_totals(const struct ephemeral *session);

/* Asks the daemon, in the background, to drain the session and end its stream. A second call is harmless. */
int ephemeral_stop(struct ephemeral *session, struct error *error);

/* Once the stream has ended: whether the session was stopped while tasks of its target still ran. It is only
 * for a session on processes. */
bool ephemeral_target_remains(struct ephemeral *session);
