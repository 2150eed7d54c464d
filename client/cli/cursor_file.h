/* The file of `follow --cursor-file`. It remembers how far the output has got, so that the next run leaves
 * neither a gap nor a repeat.
 *
 * The output and this file cannot be written at once, and a kill may come between the two writes. So the file
 * holds a cursor together with the size that the output had at that cursor. The next run reads the lines that
 * the output has beyond that size, and moves the cursor past them. */
#pragma once

#include "client/cli/output.h"
#include "proto/stream/cursor.h"

struct cursor_file {
	const char *path;
	int fd;
	struct cursor cursor; /* its id is 0 before the first line */
};

/* Locks the file, finds the cursor, and removes a line that a kill cut short from the end of the output.
 * Close it in every case. */
int cursor_file_open(struct cursor_file *file, const char *path, const struct output_sink *sink,
		     struct error *error);
void cursor_file_close(struct cursor_file *file);

/* Stores `file->cursor`: after each write to the sink, and after reopening it. */
int cursor_file_save(const struct cursor_file *file, const struct output_sink *sink, struct error *error);
