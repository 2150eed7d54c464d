/* One export: the lines of an input, fed to a format. */
#pragma once

#include "client/export/outfile.h"
#include "client/export/read/input.h"
#include "client/export/read/line.h"

struct export
{
	const struct format *format;
	char *const *paths; /* of the inputs */
	size_t path_count;
	struct input input;
	struct outfile output;
	const char *title; /* or NULL */
	bool by_period;
	const char **globs; /* the events to keep; all where there are none */
	size_t glob_count;

	/* Set while it runs. */
	uint64_t used;	  /* the lines that the format had a use for */
	uint64_t repeats; /* the lines that came again, and were left out */
	char *loss;	  /* what the input lacks, or NULL; there when the format finishes */
	bool has_stacks;
};

struct format {
	const char *name;
	const char *takes; /* what it has a use for, in the plural */
	bool wants_stacks, binary;
	bool database; /* needs a file of its own, and is not worth having for a part of an input file */
	/* Returns the state that the others take. */
	void *(*open)(struct export *export);
	/* Returns 1 where the line is one of those that it `takes`, else 0, or -1. */
	int (*add)(void *state, const struct line *line, struct error *error);
	int (*finish)(void *state, struct error *error);
	void (*free)(void *state);
};

extern const struct format format_folded, format_svg, format_pprof, format_chrome, format_sqlite;

/* Reads the input and writes the output, which the caller then commits. */
int export_run(struct export *export, struct error *error);
/* Releases the input and the output too. */
void export_release(struct export *export);
