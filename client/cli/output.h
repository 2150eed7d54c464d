/* Where a command's output goes, and whether as JSON or as a table. */
#pragma once

#include "client/cli/options.h"

struct renderer;
struct stream_totals;

struct sink {
	const char *path; /* NULL for standard output */
	int fd;
	bool table;
	bool closed; /* the reader has gone, which is no failure; what follows is dropped */

	bool append, created, written;
	struct renderer *renderer;
};

/* An existing file keeps its content until the first write, so a command that fails to start costs nothing.
 * Close the sink in every case. */
int sink_open(struct sink *sink, const struct options *options, bool append, struct error *error);
/* For log rotation: appends to whatever file has the name now. */
int sink_reopen(struct sink *sink, struct error *error);
void sink_close(struct sink *sink);

int sink_write(struct sink *sink, const char *text, size_t size, struct error *error);
/* Writes whole stream lines, as they are or rendered. */
int sink_write_lines(struct sink *sink, const char *lines, size_t size, struct error *error);

/* Sums up a stream on standard error: always where something was lost, and otherwise if `wanted`. */
void sink_sum_up(const struct sink *sink, const struct stream_totals *totals, bool wanted);
