/* Cuts files, or what a daemon has on record, into blocks of whole lines. It is for one thread at a time. */
#pragma once

#include "client/query/past.h"
#include "client/lib/read/files.h"
#include "client/lib/read/input.h"
#include "client/query/query.h"

/* Zero it once, and use it for one block after the other. */
struct block {
	struct text lines; /* absent until `block_unpack` */
	const char *name;  /* of its file */
	bool begins_file;
	bool unterminated; /* it is a file's last line, which had no newline */
	uint64_t next_seq; /* as in `struct listed_file` */
	unsigned percent;  /* of the input that precedes it */

	bool is_frame;
	struct history_frame frame;
	struct period passed; /* of the frames that were left out just before it */

	int fd;
	struct history_unpacker *unpacker;
	char *buffer;
	size_t capacity;
};

/* Set the first members, and zero the rest. */
struct source {
	const struct files *files; /* one of these two */
	struct past *past;
	/* Whether a frame, or the file that a summary stands for, is worth reading. */
	bool (*wants)(void *context, const struct history_frame *frame);
	void *context;
	bool only_frames;
	struct input input; /* set its `signal_fd` */

	size_t file_index;
	bool is_open, begins_file;
	uint64_t session, bytes_before, bytes_total;
	int64_t latest;	      /* of the session's last frame */
	int64_t sealed_at;    /* up to when the open file's summary says that it lacks nothing, or 0 */
	struct period passed; /* at the end, of the frames left out after the last block */
	bool passed_any;
};

/* Whether it reads saved streams. Unlike a history, those may overlap, and their lines must be checked. */
static inline bool source_has_pieces(const struct source *source)
{
	return source->files && !source->files->only_history;
}

void source_start(struct source *source);
/* Returns 1, 0 at the end, or -1. */
int source_next(struct source *source, struct block *block, struct error *error);
void source_release(struct source *source);

/* The costly part of getting a block, which needs no lock. */
void block_unpack(struct block *block);
void block_release(struct block *block);
