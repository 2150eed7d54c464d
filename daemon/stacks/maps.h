/* The executable mappings of processes over time, in durable memory.
 *
 * A space is the address space of one process between two execs. Its mappings form a list, newest first.
 * The kernel reports no munmap, so a newer mapping simply hides what it overlaps. A child shares its
 * parent's list. Spaces that ended are kept, for samples that are resolved late, until their room is
 * needed. */
#pragma once

#include "stacks/map_files.h"

#define MAPS_PER_SPACE 4096U

struct maps;
struct space;

struct mapping {
	uint64_t start, end, offset;
	uint64_t time; /* when the file was seen to be mapped */
	struct map_file file;
};

/* What a space was at one time. */
struct space_state {
	uint64_t serial;  /* of the space */
	uint64_t version; /* of its mappings at that time, or 0 if it had none */
	uint64_t known;	  /* when it was last known to be complete, or 0 */
	uint64_t began;
	uint64_t ended; /* or 0 */
	int32_t pid, parent;
	bool stale; /* changes to it may have been missed, so its mappings must not be used */
};

size_t maps_durable_size(void);
/* The part of that which keeps within `durable_allowance`. */
size_t maps_shrinking_size(void);
/* The caller frees the result. */
int maps_new(struct durable *durable, struct maps **maps);

/* A pointer to a space is valid until another space is begun or added to, since that may evict it. */
struct space *maps_find_space(struct maps *maps, int32_t pid, uint64_t time);
struct space_state maps_state(const struct maps *maps, const struct space *space, uint64_t time);

/* Each of these ends the space that `pid` had and begins a new one. `known` is as in `struct space_state`. */
struct space *maps_begin(struct maps *maps, int32_t pid, uint64_t time, uint64_t known);
void maps_fork(struct maps *maps, int32_t pid, int32_t parent, uint64_t time);

void maps_end(struct maps *maps, int32_t pid, uint64_t time);

/* In a space that is half full, an anonymous mapping also covers the addresses around it that hold no file,
 * so that a JIT's thousands of them take little room. Where there is no room, a mapping is left out. The
 * space becomes stale if that mapping hid another, or if room is lacking elsewhere than in this space. */
void maps_add(struct maps *maps, struct space *space, const struct mapping *mapping);

/* Fills a space right after `maps_begin`. Returns false once there is no room, here or in the undo log. */
bool maps_add_more(struct maps *maps, struct space *space, const struct mapping *mapping);

/* Makes every space stale from `time` on. */
void maps_mark_stale(struct maps *maps, uint64_t time);

/* Gives the part of the mapping around `address` that nothing hid at `time`. */
bool maps_find(const struct maps *maps, const struct space *space, uint64_t time, uint64_t address,
	       struct mapping *mapping);
