/* A history's limits, its readers, and the sessions that it left out. They lie in a file in its folder, since
 * they outlast its sessions. */
#pragma once

#include "proto/spec.h"

#define HISTORY_SETTINGS_FILE "history.json"
#define HISTORY_UNRECORDED_MAX 64

struct history_settings {
	uint64_t limit, age_ns; /* 0 for none */
	size_t reader_count;
	/* A group may not read what was recorded before it became a reader. That may have been another
	 * target, and a session without readers shows kernel addresses. */
	struct history_reader {
		uint64_t gid, first_file;
	} readers[SPEC_WORDS_MAX];
	/* Sessions of the name that ran with the history switched off, oldest first. A follower whose cursor
	 * is in one of them is past the files before `next_file`. If there were too many, the first has the
	 * id 0 and stands for all earlier ones too. */
	size_t unrecorded_count;
	struct history_unrecorded {
		uint64_t id, next_file;
	} unrecorded[HISTORY_UNRECORDED_MAX];
};

/* A file that is missing, damaged or of another version gives no limits and no readers. It blocks. */
void history_settings_read(int folder_fd, struct history_settings *settings);

/* Writes the file unless it says the same already. It blocks, and returns 0 or a negative errno. */
int history_settings_write(int folder_fd, const struct history_settings *settings);

/* The number of the first file that the group may read, or 0 for none. */
uint64_t history_settings_first_file(const struct history_settings *settings, gid_t group);

/* A session that is listed already keeps its place. */
void history_settings_add_unrecorded(struct history_settings *settings, uint64_t id, uint64_t next_file);

/* The `next_file` of the entry with this id, or 0. */
uint64_t history_settings_file_after(const struct history_settings *settings, uint64_t id);
