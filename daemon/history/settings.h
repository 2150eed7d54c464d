/* A history's limits and readers. They lie in a file in its folder, since they outlast its sessions. */
#pragma once

#include "proto/spec.h"

#define HISTORY_SETTINGS_FILE "history.json"

struct history_settings {
	uint64_t limit, age_ns; /* 0 for none */
	size_t reader_count;
	/* A group may not read what was recorded before it became a reader. That may have been another
	 * target, and a session without readers shows kernel addresses. */
	struct history_reader {
		uint64_t gid, first_file;
	} readers[SPEC_WORDS_MAX];
};

/* A file that is missing, damaged or of another version gives no limits and no readers. It blocks. */
void history_settings_read(int folder_fd, struct history_settings *settings);

/* Writes the file unless it says the same already. It blocks, and returns 0 or a negative errno. */
int history_settings_write(int folder_fd, const struct history_settings *settings);

/* The number of the first file that the group may read, or 0 for none. */
uint64_t history_settings_first_file(const struct history_settings *settings, gid_t group);
