/* The files of one history: it appends frames to the newest, and removes the oldest.
 *
 * Calls block, one thread at a time makes them, and they return 0 or a negative errno. A call that fails
 * leaves no part of a frame behind, and may be repeated. Nothing here waits for the disk; see `unsynced`. */
#pragma once

#include "history/folder.h"
#include "history/settings.h"
#include "proto/history/index.h"

struct history_extent {
	uint64_t bytes, files;
	int64_t earliest, latest; /* on the wall clock; 0 without files */
};

struct history_files {
	struct history_settings settings;
	int folder_fd; /* the caller opens and closes it */
	struct history_file {
		struct history_file_name name;
		uint64_t bytes;
		int64_t earliest, latest;
	} * list; /* oldest first */
	size_t count, capacity;
	uint64_t bytes, next_number;
	uint64_t unsynced;  /* the first file that was written since the caller cleared this, or 0 */
	bool short_of_room; /* the last file that was removed went to keep the reserve */

	/* The newest file. Its summary says where its session's next frame begins, also once it is closed. */
	int fd; /* -1 unless it is open: it has no summary yet */
	struct history_frame summary;
	char events[HISTORY_EVENTS_MAX];
	bool has_lines;	    /* other than its `session` line */
	int64_t first_line; /* their time */
	int64_t alive;	    /* the time up to which nothing is missing at its end, if later than its lines */
	/* Lines that should follow, but are known to be lost, if `missing_reason` is set. */
	struct history_frame missing;
	const char *missing_reason;

	struct ZSTD_CCtx_s *zstd;
	unsigned char *packed;
};

#define HISTORY_FILES_EMPTY ((struct history_files){ .folder_fd = -1, .fd = -1, .next_number = 1 })

/* Leaves it empty, but for its settings and `folder_fd`. The files stay as they are. */
void history_files_release(struct history_files *files);

/* Frees the compressor, which is made again when it is needed. */
void history_files_rest(struct history_files *files);

struct history_extent history_files_extent(const struct history_files *files);

/* Removes the files that are past the age, and those that keep `size` more bytes from fitting the limit. */
int history_files_prune(struct history_files *files, uint64_t size);

/* The same, and it also leaves the file system its reserve. Gives -ENOSPC, and removes no file for that,
 * where removing all would not do. */
int history_files_make_room(struct history_files *files, uint64_t size);

/* Whether the open file has its share of the size or of the age. */
bool history_files_want_new(const struct history_files *files);

/* Opens a new file, which begins with this `session` line. None may be open. */
int history_files_begin(struct history_files *files, const struct history_frame *frame, const char *line);

/* Appends `frame->text_size` bytes of lines to the open file. After a failure other than a full disk, that
 * file is no longer open. */
int history_files_append(struct history_files *files, const struct history_frame *frame, const char *lines);

/* Appends the `lost` line that stands for the lines of `gap`, whose `end_seq` may be HISTORY_UNKNOWN. */
int history_files_mark(struct history_files *files, const struct history_frame *gap, const char *reason);

/* Closes the open file with its summary. */
int history_files_seal(struct history_files *files);

/* The same for a file that its session left unfinished. It first marks what is missing. */
int history_files_abandon(struct history_files *files);

/* For history/repair.c: lists an existing file as the newest, and adds a frame of it to the summary. */
int history_files_add(struct history_files *files, const struct history_file *file);
void history_files_note(struct history_files *files, const struct history_frame *frame);
