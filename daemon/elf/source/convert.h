/* Writes a source table from what a compiler left in a file. Nothing here bounds the time and the memory that
 * an untrusted file can take, so the product calls it only through elf/source/reader.h. */
#pragma once

#include "elf/source/table.h"

#include <gelf.h>

/* The bytes of DWARF that the conversion reads, unpacked. `size` is 0 where the file has no lines. */
struct dwarf_size {
	uint64_t size;
	uint64_t packed_part; /* of `size`: what is compressed in the file, and must be held in memory */
};

struct dwarf_size source_dwarf_size(Elf *elf, int fd);

/* `shared_fd` is the file that dwz moved a part of the DWARF to, or -1. Damaged units are left out. */
void source_from_dwarf(int fd, int shared_fd, struct source_writer *writer);

void source_from_go(int fd, struct source_writer *writer);
