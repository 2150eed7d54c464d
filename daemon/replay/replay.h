/* Turns a perf.data recording into a stream, through the pipeline that live sessions use. It blocks. */
#pragma once

#include "proto/error.h"

#include <stddef.h>
#include <stdint.h>

struct replay_options {
	const char *name;   /* for the `session` line */
	uint64_t records;   /* the record types that become lines, as bits */
	char *const *globs; /* with any, only the samples of matching events do */
	size_t glob_count;

	/* Each may be NULL. `total` is 0 for a pipe. */
	void (*progress)(void *context, uint64_t bytes, uint64_t total, uint64_t samples);
	void (*notice)(void *context, const char *message);
	void *context;
};

/* Where the recording is damaged, the stream holds what came before that, and then this fails. */
int replay_run(int input_fd, int output_fd, const struct replay_options *options, struct error *error);
