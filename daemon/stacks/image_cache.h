/* A bounded cache of the files behind mappings.
 *
 * A file is opened as soon as it is mapped, because its process may be gone by the time of its first sample,
 * but it is read only once a sample needs it. It stays open for a few seconds at most, so that a profiler
 * that is left on keeps no file system busy. */
#pragma once

#include "elf/image.h"
#include "stacks/file_search.h"
#include "stacks/source_loader.h"

struct image_cache;

struct cached_file {
	uint64_t serial; /* the same number means the same content */
	uint64_t used;	 /* the clock's `call` when it was last needed */
	const char *path;
	uint32_t path_size;
};

/* Shared with the frame cache, which keeps pointers to files and into their images. */
struct image_cache_clock {
	uint64_t call;	     /* counts stacks; a file that the current one has used is not evicted */
	uint64_t generation; /* changes when an image is evicted or gains lines, which voids all answers */
};

/* Borrows `search` and `clock`. `budget` is in bytes. When it is used up, a `live` cache leaves a new file
 * unread instead of evicting one that is in use. */
int image_cache_new(struct file_search *search, struct image_cache_clock *clock, bool live, size_t budget,
		    struct image_cache **cache);
void image_cache_free(struct image_cache *cache);

/* From now on images have their call frame information. Those that were read without it go away. */
void image_cache_want_unwinding(struct image_cache *cache);

/* Opens the file unless that is done already. */
void image_cache_hold(struct image_cache *cache, const struct process *process,
		      const struct mapping *mapping);

/* NULL only for lack of memory. `*image` is NULL where the right file cannot be had now. */
struct cached_file *image_cache_load(struct image_cache *cache, const struct process *process,
				     const struct mapping *mapping, struct image **image);

/* Sees to it that the image of a file that was just loaded gets its source table, now or later. */
void image_cache_load_source(struct image_cache *cache, const struct process *process,
			     const struct mapping *mapping, struct cached_file *file);
struct source_loader *image_cache_source_loader(struct image_cache *cache);

/* Returns a descriptor that is borrowed until the next call, or -1. */
int image_cache_open(struct image_cache *cache, const struct process *process, const struct mapping *mapping,
		     uint64_t *serial);

/* Closes the files that have been held for long enough, and takes a source table that is ready. */
void image_cache_tick(struct image_cache *cache);
