/* The query's standard output, and the line on standard error that shows its progress. The two may share a
 * terminal, so each write takes that line away first. It is for one thread at a time. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

enum progress {
	PROGRESS_NEVER,
	PROGRESS_IDLE, /* while nothing is being written */
	PROGRESS_ALWAYS,
};

/* Set `progress`, zero the rest, and call `screen_open`. */
struct screen {
	enum progress progress;
	FILE *out;
	bool is_shown;
	uint64_t due_ms;
};

void screen_open(struct screen *screen);
void screen_close(struct screen *screen);

/* Ends the program quietly if the output's reader has gone, as a write does too. */
void screen_advance(struct screen *screen, unsigned percent);
void screen_clear(struct screen *screen);
