/* Reads the lines of a file or pipe, until its end or an interrupt. They may be plain, in zstd or gzip, or a
 * file of a history, whose damaged frames come as `lost` lines. */
#pragma once

#include "client/lib/containers.h"
#include "proto/error.h"
#include "proto/history/index.h"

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
	bool is_history;
	uint64_t position; /* in the file as it is stored */
	uint64_t deadline;
	char *buffer;
	size_t capacity, start, searched, size;

	bool sniffed; /* it is known whether the file is compressed */
	struct decompressor *decompressor;
	char *packed_buffer;
	struct text packed;
	struct history_walk *walk; /* goes on from file to file, to find what is missing between them */
	struct history_unpacker *unpacker;
};

/* Blocks the interrupts and sets `signal_fd`, so that they end the reading and cannot cut the output short.
 */
int input_catch_signals(struct input *input, struct error *error);

/* Turns to a file, or to standard input for "-". The path outlives the input. */
int input_open(struct input *input, const char *path, struct error *error);
/* Turns to the first `size` bytes of a history's file. It takes over the descriptor. */
void input_adopt_history(struct input *input, const char *name, int fd, uint64_t size);

/* Returns 1 with a line that is not blank, 0 at the end, or -1. A NUL follows the line.
 *
 * Ctrl-C reaches a whole pipeline, and the program that writes to it then has its last lines to deliver. So
 * a pipe is read for a moment longer, until it closes or a second interrupt comes. */
int input_next(struct input *input, struct text *line, struct error *error);
/* Like `input_next`, but it lends many lines, blank ones too, and does not count them. Each ends in a
 * newline. An `unterminated` one is given one, and comes alone. */
int input_next_lines(struct input *input, struct text *lines, struct error *error);
/* For a caller that unpacks a history's frames itself. It returns as `input_next` does. */
int input_next_frame(struct input *input, struct history_frame *frame, struct error *error);
bool input_is_file(const struct input *input);
void input_release(struct input *input);
