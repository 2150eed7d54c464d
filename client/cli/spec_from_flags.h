/* The spec that a command line describes: the file of --spec with the session options laid over it. */
#pragma once

#include "client/cli/options.h"

struct draft {
	const struct options *options;
	struct json_object *json;
	char *file_text;
	size_t file_size;
};

/* Both return an exit status, after a message unless it is 0. Between them, a command adds keys of its own.
 * Clear the draft in every case. */
int draft_read(struct draft *draft, const struct options *options);
int draft_check(const struct draft *draft);
void draft_clear(struct draft *draft);

/* The daemon has another working directory and PATH, so the files of the probes in `text` are found here. */
struct json_object *draft_event_names(const char *text, bool remote);

bool draft_has_events(const struct draft *draft);
/* Whether it says what to trace, if only by -a. */
bool draft_has_target(const struct draft *draft);

/* Reports a fault of the spec in terms of the option or the line that caused it. Returns the exit status. */
int draft_fail(const struct draft *draft, struct error *error);
