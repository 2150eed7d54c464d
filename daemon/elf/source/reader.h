/* Makes the source table of an untrusted file in a process of its own.
 *
 * libdw cannot be interrupted, and takes as much memory as a file asks for. In another process the kernel
 * enforces limits on both, a crash costs only this table, and all of libdw's memory is returned at the end.
 * That process runs the caller's own program, with the caller's rights, and ends when the caller does. */
#pragma once

#include "elf/source/table.h"

#include <gelf.h>

#define SOURCE_READER_SECONDS 60

/* Call it first in `main`. In a process that was started as a reader, it does not return. A program that does
 * not call it cannot start readers. */
void source_reader_main(int argc, char **argv);

/* Whether the file has DWARF or Go's table, and this program can read them. `elf` reads `fd`, or is NULL. */
bool source_reader_accepts(Elf *elf, int fd);

/* `shared_fd` is the file that dwz moved a part of the DWARF to, or -1. Both stay the caller's. */
struct source_files {
	int fd, shared_fd;
};

/* In bytes, for the process and its table together. */
struct source_memory {
	uint64_t least; /* it cannot succeed with less */
	uint64_t ample;
};

struct source_memory source_reader_memory(struct source_files files);

struct source_reader;

/* A quarter of `memory` is for the table. Returns 0 or a negative errno. */
int source_reader_start(struct source_files files, uint64_t memory, struct source_reader **reader);
/* Waits at most that long, and returns whether it has ended. */
bool source_reader_wait(struct source_reader *reader, int milliseconds);
/* Ends the process if it still runs, and frees the reader. Returns the table, or NULL. Then `*problem`
 * completes "its debug information ...", or is NULL if that only describes no code. */
struct source_table *source_reader_finish(struct source_reader *reader, const char **problem);
