/* An image is what stacks need of one ELF file, copied into memory: its layout, symbols and call frame
 * information. elf/functions.h goes the other way, from a name to code, for probes. */
#pragma once

#include "elf/source/table.h"
#include "elf/symbols.h"

#include <limits.h>

struct image;
struct unwind_rule;

struct image_source {
	int fd;
	bool unwind; /* read the call frame information too */
	/* Opens the separate debug file, or fails. */
	int (*open_debug)(void *context);
	/* Asks whether the image may grow to `bytes` in all. Returns 0, -EFBIG if it never may, or -EAGAIN
	 * if it may later. */
	int (*reserve)(void *context, uint64_t bytes);
	void *context;
};

/* The descriptor stays the caller's. A corrupt file gives an image that lacks what could not be read; the
 * only failures are -ENOMEM and -EAGAIN. */
int image_load(const struct image_source *source, struct image **image);
void image_free(struct image *image);
size_t image_memory(const struct image *image);

/* The source table takes long to make, so it is added later, or NULL where that failed. The image takes it
 * over. An image wants none where neither its file nor its debug file has lines. */
bool image_wants_source(const struct image *image);
void image_set_source(struct image *image, struct source_table *table);

/* These take an offset into the file, and so does `symbol->address`. */
bool image_find_symbol(struct image *image, uint64_t offset, struct symbol *symbol);
size_t image_find_source(const struct image *image, uint64_t offset,
			 struct source_place places[SOURCE_PLACES_MAX]);
/* The caller frees the rule, which is good as long as the image. NULL where there is none. */
struct unwind_rule *image_find_rule(struct image *image, uint64_t offset);
/* Whether the offset is in the first few instructions of the file's entry point, which has no caller. */
bool image_is_entry(const struct image *image, uint64_t offset);
