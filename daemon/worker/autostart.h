/* The sessions that start without a client: those of the session files, and those that were saved. */
#pragma once

#include "server/registry.h"

struct autostart;

/* `config_dir` may be NULL. Returns NULL for lack of memory. */
struct autostart *autostart_new(struct registry *registry, const char *config_dir);
void autostart_free(struct autostart *self);

/* Makes the running sessions match the files: what is unchanged or broken runs on as it is. With `restore`,
 * for the first worker of a daemon, the saved sessions come back first; otherwise only those that were
 * refused. Reading blocks; the sessions start as jobs. */
void autostart_apply(struct autostart *self, bool restore);

/* For the worker after a crash: changes nothing, and only finds out again which files are not in effect. */
void autostart_review(struct autostart *self);

/* Whether any session that it began is still starting. */
bool autostart_is_pending(const struct autostart *self);

/* An array of what went wrong, as text, for the caller to own. */
struct json_object *autostart_errors(const struct autostart *self);
size_t autostart_error_count(const struct autostart *self);
