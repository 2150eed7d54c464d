/* Builds the session spec that a command line describes: the file of --spec, with the session options laid
 * over it. It is called a draft until it has been checked. */
#pragma once

#include "client/cli/options.h"

struct spec_draft {
	const struct options *options;
	struct json_object *json;
	char *file_text;
	size_t file_size;
};

/* Both return an exit status, after a message unless it is 0. Between them, a command adds keys of its own.
 * Clear the draft in every case. */
int spec_draft_read(struct spec_draft *draft, const struct options *options);
int spec_draft_check(const struct spec_draft *draft);
void spec_draft_clear(struct spec_draft *draft);
/* Reads a draft, passes it to `use` and clears it. Returns the exit status. */
int spec_draft_run(const struct options *options, int (*use)(struct spec_draft *draft));

bool spec_draft_has_events(const struct spec_draft *draft);
/* Whether it says what to trace, if only by -a. */
bool spec_draft_has_target(const struct spec_draft *draft);

/* Reports a fault of the spec in terms of the option or the line that caused it. Returns the exit status. */
int spec_draft_fail(const struct spec_draft *draft, struct error *error);
