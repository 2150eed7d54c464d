/* Which source lines the code of one file came from, and which functions were inlined there.
 *
 * A table is one block of bytes, written once and then searched in place. Its parts refer to each other by
 * their offsets, and 0 stands for none. It passes only between two processes of the same program, so it has
 * no version. */
#pragma once

#include "elf/source/place.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct source_table;

/* Maps a file that a writer has finished and will not touch again. NULL for any other file. */
struct source_table *source_table_open(int fd);
/* These accept NULL. */
void source_table_free(struct source_table *table);
size_t source_table_memory(const struct source_table *table);
/* Returns how many places there are, innermost first. The last is in the function that holds the code. Their
 * strings last as long as the table. */
size_t source_table_find(const struct source_table *table, uint64_t address,
			 struct source_place places[SOURCE_PLACES_MAX]);

/* A position in the source, as it is stored. */
struct source_position {
	uint32_t file, line;
	uint32_t call; /* the innermost inlined call around it */
};

struct source_writer;

/* Writes to `fd`, which stays the caller's, and fails beyond `limit` bytes. NULL for lack of memory. */
struct source_writer *source_writer_new(int fd, uint32_t limit);
/* Frees the writer. Returns 0, -EFBIG, -ENOMEM, -EIO, or -ENOENT if it has no code. */
int source_writer_finish(struct source_writer *writer);
/* Makes it fail with -ENOMEM, because a part of the file could not be read for that reason. */
void source_writer_give_up(struct source_writer *writer);
/* Whether it has failed, so that further calls are in vain. */
bool source_writer_failed(const struct source_writer *writer);

/* A relative `path` counts from `folder`. Both may be NULL. */
uint32_t source_writer_file(struct source_writer *writer, const char *folder, const char *path);
/* A call at `site` that was replaced by the function `name`, which may be mangled or NULL. */
uint32_t source_writer_call(struct source_writer *writer, const char *name, struct source_position site);

/* A run of code is written as its rows by rising address, and then its end. A row lasts up to the next. Where
 * runs begin at the same address, the first counts. */
void source_writer_row(struct source_writer *writer, uint64_t address, struct source_position position);
void source_writer_end(struct source_writer *writer, uint64_t address);
