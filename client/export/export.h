/* One export: the lines of an input, fed to a format.
 *
 * To add a format:
 * 1. Define a `struct format` in a new file of formats/ (folded.c is the smallest), and list the file in
 *    client/local.am.
 * 2. Declare it below. In main.c, add it to `formats`, to `usage` and to the messages of `choose_format`.
 *    Give it a suffix in client/lib/export_names.h.
 * 3. Add it to client/cli/perfstream.bash, the help in client/cli/commands/export.c, docs/export.md,
 *    the man page and the README. */
#pragma once

#include "client/export/outfile.h"
#include "client/export/profile.h"
#include "client/lib/read/files.h"
#include "client/lib/read/globs.h"
#include "client/lib/read/input.h"
#include "client/lib/read/line.h"
#include "client/lib/unnamed.h"

struct export
{
	const struct format *format;
	char *const *paths; /* of the inputs */
	size_t path_count;
	struct input input;
	struct outfile output;
	const char *title;	/* or NULL */
	const char *base;	/* the path of a stream to compare with, or NULL */
	struct profile profile; /* for the formats that are profiles */
	struct globs globs;

	/* Set while it runs. */
	struct files files; /* what `paths` stand for; `input` has one of their names */
	uint64_t used;	    /* the lines that the format used */
	uint64_t repeats;   /* the lines that came again, and were left out */
	char *loss;	    /* a sentence on what the input lacks, or NULL; set before `finish` */
	struct unnamed unnamed;
};

struct format {
	const char *name;
	const char *takes;   /* the lines it uses, for messages; NULL for a profile */
	bool is_profile;     /* it adds up stacks, as `profile` says */
	bool compares;	     /* it takes a base */
	bool shows_thinning; /* in a way of its own, so `loss` need not tell of it */
	bool binary;
	bool database; /* needs a regular file, and is dropped if reading an input file is interrupted */
	/* Returns the state that the others take. */
	void *(*open)(struct export *export);
	/* Takes one line. Returns 1 if the format used it, 0 if it ignored it, and -1 on an error. */
	int (*add)(void *state, const struct line *line, struct error *error);
	int (*finish)(void *state, struct error *error);
	void (*free)(void *state);
};

extern const struct format format_html, format_folded, format_svg, format_pprof, format_chrome, format_sqlite;

/* Reads the input and writes the output, which the caller then commits. */
int export_run(struct export *export, struct error *error);
/* Also removes an output that was not committed. */
void export_release(struct export *export);
