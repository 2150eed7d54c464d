/* Takes a session's lines from its backlog into the files of a history.
 *
 * The files alone say how far it has got, so a new worker goes on exactly where the last one's whole frames
 * end. Lines wait in the backlog until they are written. Those that it drops first become a `lost` line.
 *
 * Calls block, one thread at a time makes them, and they return 0 or a negative errno. */
#pragma once

#include "history/files.h"

struct backlog;
struct traced_event;

/* The most that a writer takes: a frame as text and compressed, and the compressor. */
#define HISTORY_WRITER_BYTES (UINT64_C(6) << 20)
/* The open file and its folder, and the same again for a sync. */
#define HISTORY_DESCRIPTORS 4

/* What a writer needs of a session. None of it changes, and any thread may read it. */
struct history_source {
	const struct spec *spec;
	uint64_t id;
	int64_t started; /* on the wall clock */
	bool restarted;	 /* its own first line tells of the gap before it */
	char *header;	 /* its `session` line */
	struct backlog *backlog;
	struct traced_event *const *events;
	size_t event_count;
	const gid_t *readers;
	size_t reader_count;
};

struct history_writer;

/* Returns NULL for lack of memory. It borrows both. */
struct history_writer *history_writer_new(struct history_files *files, const struct history_source *source);
void history_writer_free(struct history_writer *writer);

/* How many bytes of lines are worth a frame. It does not block. */
uint64_t history_frame_size(const struct history_source *source);

/* Writes the full frames that are published, and with `all` the lines after them too. */
int history_writer_run(struct history_writer *writer, bool all);

/* For a session that has ended: writes all, and closes the file. After a failure the rest is lost, and
 * `history_files_abandon` marks it. */
int history_writer_finish(struct history_writer *writer);

/* The `seq` of the next line to write. */
uint64_t history_writer_position(const struct history_writer *writer);

/* The samples that it has had to leave out since the last call. */
uint64_t history_writer_take_lost(struct history_writer *writer);
