/* What a line tells people: the command that it ran, how it failed, and which file or peer it was about. */
#pragma once

#include "client/export/formats/html/words.h"
#include "client/lib/read/line.h"

/* What the name of a sample's event says about its fields. */
enum event_role {
	ROLE_NONE,
	ROLE_EXEC,
	ROLE_EXIT,
	ROLE_SOCKET_OPTION,
	ROLE_OOM_KILL,
};

enum event_role event_role_of(struct text event);

/* Whether a program started. The command line has quotes where a shell would need them. */
bool fact_command(const struct line *line, enum event_role role, struct phrase *command);

/* Whether the sample is a failure, with its cause, such as "ENOENT" or "killed by SIGSEGV", and the task that
 * had it.
 */
bool fact_failure(const struct line *line, enum event_role role, struct phrase *cause, struct text *comm);

/* A call's path, address or descriptor, or a span's labels. It may be empty. */
void fact_object(const struct line *line, struct phrase *object);

/* Most programs try dozens of missing locale files as they start. Those of one folder become one object, so
 * that they do not bury the failures that matter. */
void fact_gather_locales(struct text cause, struct phrase *object);

/* What a call returned, or "unfinished". It may be absent. */
struct text fact_result(const struct line *line);
