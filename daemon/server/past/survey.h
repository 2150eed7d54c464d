/* Looks through a history's files to find where a reader begins and ends. Calls block, and any thread may
 * make them. */
#pragma once

#include "history/folder.h"
#include "proto/spec.h"
#include "proto/stream/cursor.h"

struct history_unpacker;
struct json_object;

/* The part of one history that a client may read. */
struct history_reach {
	int state_fd;
	char name[SPEC_NAME_MAX + 1];
	uint64_t first; /* the number of its first file, or 0 for none */
};

/* One file, as its indexes describe it. */
struct file_survey {
	uint64_t number;
	uint64_t id; /* 0 if it has no frame */
	/* Of its whole frames. */
	uint64_t end_seq, size;
	int64_t latest;
	bool ended;
};

/* Lists the files from `reach->first` on, and returns the folder's descriptor or a negative errno. The caller
 * frees `*names`. */
int reach_list(const struct history_reach *reach, struct history_file_name **names, size_t *count);

/* Both return 0 or -ENOMEM. The caller owns `*header`, the file's `session` line, which is NULL if the file
 * has no frame. */
int file_survey(int fd, uint64_t size, struct file_survey *survey);
int file_header(int fd, uint64_t size, struct json_object **header);

/* Opens a listed file for reading. Returns a descriptor or a negative errno, which is -ENOENT if it was
 * pruned. */
int file_open(int folder_fd, const struct history_file_name *name, uint64_t *size);
