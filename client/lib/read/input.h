/* Reads the lines of a file or pipe, until its end or an interrupt. */
#pragma once

#include "client/lib/containers.h"
#include "proto/error.h"

#define INPUT_LINE_MAX (4U << 20)

/* Set `signal_fd`, zero the rest, and call input_open. */
struct input {
	const char *name;
	int fd;
	int signal_fd;	   /* a signalfd of the interrupts, or -1 */
	uint64_t number;   /* of the last line */
	bool unterminated; /* no newline followed it */
	bool interrupted;  /* reading stopped before the end */
	bool ended;
	uint64_t deadline;
	char *buffer;
	size_t capacity, start, searched, size;
};

/* Turns to a file, or to standard input for "-". The path outlives the input. */
int input_open(struct input *input, const char *path, struct error *error);

/* Returns 1 with a line that is not blank, 0 at the end, or -1. A NUL follows the line.
 *
 * Ctrl-C reaches a whole pipeline, and the program that writes to it then has its last lines to deliver. So
 * a pipe is read for a moment longer, until it closes or a second interrupt comes. */
int input_next(struct input *input, struct text *line, struct error *error);
bool input_is_file(const struct input *input);
void input_release(struct input *input);
