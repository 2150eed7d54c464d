/* What a daemon has on record of one session, up to the moment of asking: the files of its history, and then
 * the lines that no file holds yet. Read in that order they are one stream, with no repeat or hole.
 *
 * The files come as descriptors, so the caller must be on the daemon's host. Without a history there are no
 * files, and the lines are the backlog's, or a snapshot of the session's recorder. */
#pragma once

#include "client/lib/connection.h"

#include <stdint.h>

struct past;

struct past_file {
	int fd;	       /* read-only, and whole even if the daemon prunes the file; use pread or mmap */
	uint64_t size; /* read no further: the newest file grows, and `past_read` gives what follows */
	const char *name;
};

/* Everything it points to outlives the past. */
struct past_options {
	const char *socket; /* as in `struct endpoint` */
	const char *name;
};

/* Fails with ERROR_NO_SESSION if the caller may read neither a session nor a history of that name. */
int past_open(const struct past_options *options, struct past **past, struct error *error);
void past_close(struct past *past);

/* The history's files, oldest first. They belong to the past. */
size_t past_files(const struct past *past, const struct past_file **files);

/* The wall clock at which the record ends, in nanoseconds since 1970, if the session is still running: it
 * was watching until then, even if its last line is older. Otherwise 0. */
int64_t past_watched_until(const struct past *past);

/* Lends the next whole lines that follow the files, until the next call. If there are any, they begin with a
 * `session` line, which repeats that of the last file if the session is the same. Lines that are no longer
 * held are a `lost` line. Call it at any time: what leaves the backlog meanwhile comes from the history.
 * Returns 1 with lines, 0 at the end, and -1 if the rest cannot be read. */
int past_read(struct past *past, const char **lines, size_t *size, struct error *error);
