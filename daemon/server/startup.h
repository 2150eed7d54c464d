/* The sessions that start without a client: those of the session files, and those that were saved. */
#pragma once

#include "server/registry.h"

struct startup;

/* `config_dir` may be NULL. Returns NULL for lack of memory. */
struct startup *startup_new(struct registry *registry, const char *config_dir);
void startup_free(struct startup *startup);

/* Makes the running sessions match the files: what is unchanged or broken runs on as it is. With `restore`,
 * for the first worker of a daemon, the saved sessions come back first; otherwise only those that were
 * refused. Reading blocks; the sessions start as jobs. */
void startup_apply(struct startup *startup, bool restore);

/* For a worker that follows a crash: changes nothing, and only finds out again which files are not in effect.
 */
void startup_review(struct startup *startup);

/* Whether any session that it began is still starting. */
bool startup_is_pending(const struct startup *startup);

/* An array of what went wrong, as text, for the caller to own. */
struct json_object *startup_errors(const struct startup *startup);
size_t startup_error_count(const struct startup *startup);
