/* A bounded cache of the files behind mappings.
 *
 * A file is opened as soon as it is mapped, because its process may be gone by the time of its first sample,
 * but it is read only once a sample needs it. It stays open for a few seconds at most, so that a profiler
 * that is left on keeps no file system busy. */
#pragma once

#include "elf/image.h"
#include "stacks/file_search.h"

struct image_cache;

struct object {
	uint64_t serial; /* of its content */
	uint64_t used;	 /* the last call that needed it */
	const char *path;
	uint32_t path_size;
};

/* What a cache of pointers into objects needs to know. */
struct image_cache_clock {
	uint64_t call;	     /* Count it up for each stack. What has this in `used` stays as it is. */
	uint64_t generation; /* changes when an object or an image goes away */
};

/* Borrows `finder` and `clock`. In a `live` session it rather leaves a file unread than drop one in use. */
int image_cache_new(struct file_search *finder, struct image_cache_clock *clock, bool live, size_t budget,
		    struct image_cache **objects);
void image_cache_free(struct image_cache *objects);

/* From now on images have their call frame information. Those that were read without it go away. */
void image_cache_want_unwinding(struct image_cache *objects);

/* Opens the file unless that is done already. */
void image_cache_hold(struct image_cache *objects, const struct process *process,
		      const struct mapping *mapping);

/* NULL only for lack of memory. `*image` is NULL where the right file cannot be had now. */
struct object *image_cache_load(struct image_cache *objects, const struct process *process,
				const struct mapping *mapping, struct image **image);

/* Returns a descriptor that is borrowed until the next call, or -1. */
int image_cache_open(struct image_cache *objects, const struct process *process,
		     const struct mapping *mapping, uint64_t *serial);

/* Closes the files that have been held for long enough. */
void image_cache_tick(struct image_cache *objects);
