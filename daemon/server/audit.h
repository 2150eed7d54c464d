/* The log's record of who did what to which session. */
#pragma once

#include "server/registry.h"

/* For a session that has started: says what it traces, and on which target. `source` is a file's path or the
 * like. With no client to hear them, the session's warnings are logged too. */
void audit_start_by(const struct registry_entry *entry, const struct peer *peer);
void audit_start_from(const struct registry_entry *entry, const char *source);

/* `change` is "stopped", "paused", "resumed" or "forgotten". */
void audit_change(const char *session, const char *change, const struct peer *peer);
