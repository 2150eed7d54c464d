/* The export's file. It is written under another name, and takes its own only when it is whole and on disk.
 * What cannot be replaced that way, such as a pipe or /dev/stdout, is written directly. */
#pragma once

#include "proto/error.h"

#include <stdio.h>

struct outfile {
	const char *name; /* for messages */
	FILE *file;
	char *path, *temporary; /* NULL where the output is written directly */
};

/* NULL and "-" mean standard output. */
int outfile_open(struct outfile *output, const char *path, struct error *error);
int outfile_commit(struct outfile *output, struct error *error);
/* Removes what was not committed. It may be called twice, and on a zeroed output. */
void outfile_release(struct outfile *output);
