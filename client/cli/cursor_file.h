/* Remembers how far a follower has written, so that its next run leaves neither a gap nor a repeat.
 *
 * No order of two writes survives a kill between them. So the file holds a cursor together with the size that
 * the output had then, and a later run reads whatever the output holds beyond that size. */
#pragma once

#include "client/cli/output.h"
#include "proto/cursor.h"

struct cursor_file {
	const char *path;
	int fd;
	struct cursor cursor; /* its id is 0 before the first line */
};

/* Locks the file, finds the cursor, and removes a line that a kill cut short from the end of the output.
 * Close it in every case. */
int cursor_file_open(struct cursor_file *file, const char *path, const struct sink *sink,
		     struct error *error);
void cursor_file_close(struct cursor_file *file);

/* Stores `file->cursor`: after each write to the sink, and after reopening it. */
int cursor_file_save(const struct cursor_file *file, const struct sink *sink, struct error *error);
