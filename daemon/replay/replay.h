/* Turns a perf.data recording into a stream, through the pipeline that live sessions use. It blocks. */
#pragma once

#include "proto/error.h"

#include <stddef.h>
#include <stdint.h>

struct replay_options {
	const char *name;   /* for the `session` line */
	uint64_t records;   /* bit N is set if records of type N become lines */
	char *const *globs; /* if there are any, only samples of matching events are written */
	size_t glob_count;

	/* Each may be NULL. `total` is 0 for a pipe. */
	void (*progress)(void *context, uint64_t bytes, uint64_t total, uint64_t samples);
	void (*notice)(void *context, const char *message);
	void *context;
};

/* If the recording is damaged, this writes the lines for everything before the damage, and then fails. */
int replay_run(int input_fd, int output_fd, const struct replay_options *options, struct error *error);
