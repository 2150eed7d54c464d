/* Where a command's output goes, and whether as JSON or as a table. */
#pragma once

#include "client/cli/options.h"

struct renderer;
struct stream_totals;

struct output_sink {
	const char *path; /* NULL for standard output */
	int fd;
	bool table;
	bool closed; /* the reader has gone, which is no failure; what follows is dropped */

	bool append, created, written;
	struct renderer *renderer;
};

/* An existing file keeps its content until the first write, so a command that fails to start destroys
 * nothing. Call `output_close` also after a failure. */
int output_open(struct output_sink *sink, const struct options *options, bool append, struct error *error);
/* For log rotation: appends to whatever file has the name now. */
int output_reopen(struct output_sink *sink, struct error *error);
void output_close(struct output_sink *sink);

int output_write(struct output_sink *sink, const char *text, size_t size, struct error *error);
/* Writes whole stream lines, as they are or rendered. */
int output_write_lines(struct output_sink *sink, const char *lines, size_t size, struct error *error);

/* Sums up a stream on standard error: always where something was lost, and otherwise if `wanted`. */
void output_sum_up(const struct output_sink *sink, const struct stream_totals *totals, bool wanted);
