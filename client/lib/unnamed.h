/* Notices when many stacks lack the names of their functions, and says why and what gives them names.
 *
 * Nearly every stack has a nameless frame or two in a stripped libc, and is still useful. So one counts as
 * lacking only if its innermost frame in the program has no name, or a third of them have none. */
#pragma once

#include "client/lib/containers.h"

#define UNNAMED_PLACES 16
#define UNNAMED_DSO_BYTES 256

/* A zeroed one is ready, and there is nothing to free. */
struct unnamed {
	uint64_t stacks, lacking;
	/* Where lacking stacks had their innermost nameless frame. A new place takes over the rarest one and
	 * its count, so a frequent place is never lost. */
	struct {
		char dso[UNNAMED_DSO_BYTES];
		uint64_t count;
	} places[UNNAMED_PLACES];
	uint64_t bytes_seen, bytes_read;

	/* Of the stack that is being read. */
	size_t frames, nameless;
	bool leaf_nameless;
	char dso[UNNAMED_DSO_BYTES];
};

/* Takes a stack's frames, leaf first, and then its end. */
void unnamed_add_frame(struct unnamed *unnamed, bool has_symbol, struct text dso);
void unnamed_end_stack(struct unnamed *unnamed);

/* Does both for whole lines as the daemon writes them. Of a long stream it reads only a small share. */
void unnamed_add_lines(struct unnamed *unnamed, const char *lines, size_t size);

/* Writes one message to standard error, if a fifth of the stacks lack names. */
void unnamed_report(const struct unnamed *unnamed);
