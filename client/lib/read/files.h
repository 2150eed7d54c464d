/* The files that a command line names, in the order in which to read them. */
#pragma once

#include "client/lib/containers.h"
#include "proto/error.h"

struct listed_file {
	char *path; /* "-" for standard input */
	uint64_t size;
	bool is_pipe; /* or anything else that can be read only once */
	bool is_history;
	/* The first `seq` of the next file, if that is known to be of the same stream; else UINT64_MAX. */
	uint64_t next_seq;

	/* For sorting. */
	uint64_t stream, first_seq;
	int64_t time;
	size_t place;
};

struct files {
	struct listed_file *items;
	size_t count, capacity;
	bool has_pipes, only_history;
};

/* A folder stands for the files of the history in it. Those of a history are put in order, and one that is
 * named twice is listed once. If `in_order`, so are other files, by their first lines: stream by stream, the
 * oldest first. Call `files_release` also after a failure. */
int files_list(struct files *files, const char *const *paths, size_t count, bool in_order,
	       struct error *error);
void files_release(struct files *files);
