#include "stacks/jit_cache.h"

#include "base/clock.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#define JITS_MAX 256U
#define HELD_MAX 16U
#define HOLD_NS (2 * NS_PER_SECOND)
#define RETRY_NS (100 * NS_PER_MS)
/* A file that costs much to follow is looked at that much less often. */
#define REST_FACTOR 20U

struct jit {
	uint64_t space; /* its serial, or 0 for a free slot */
	uint64_t used, fresh_until, held_until;
	int fd;
	struct jit_map map;
};

struct jit_cache {
	struct file_search *finder;
	bool live;
	size_t held, count;
	uint64_t calls;
	struct jit all[JITS_MAX];
};

int jit_cache_new(struct file_search *finder, bool live, struct jit_cache **jits)
{
	struct jit_cache *self = calloc(1, sizeof(*self));

	if (!self)
		return -ENOMEM;
	self->finder = finder;
	self->live = live;
	*jits = self;
	return 0;
}

static void jit_close(struct jit_cache *jits, struct jit *jit)
{
	if (jit->fd < 0)
		return;
	close(jit->fd);
	jit->fd = -1;
	jits->held--;
}

void jit_cache_free(struct jit_cache *jits)
{
	for (size_t i = 0; jits && i < jits->count; i++) {
		jit_close(jits, &jits->all[i]);
		jit_map_clear(&jits->all[i].map);
	}
	free(jits);
}

static struct jit *jit_get(struct jit_cache *jits, uint64_t space)
{
	struct jit *jit = &jits->all[0];

	for (size_t i = 0; i < jits->count; i++) {
		if (jits->all[i].space == space)
			return &jits->all[i];
		if (jits->all[i].used < jit->used)
			jit = &jits->all[i];
	}
	if (jits->count < JITS_MAX) {
		jit = &jits->all[jits->count++];
	} else {
		jit_close(jits, jit);
		jit_map_clear(&jit->map);
	}
	*jit = (struct jit){ .space = space, .fd = -1 };
	return jit;
}

/* An emptied map keeps its `fresh_until`, so that those which do not fit together cannot take turns quickly.
 */
static void jits_trim(struct jit_cache *jits)
{
	for (;;) {
		struct jit *oldest = NULL;
		size_t bytes = 0;

		for (size_t i = 0; i < jits->count; i++) {
			size_t own = jit_map_memory(&jits->all[i].map);

			bytes += own;
			if (own && (!oldest || jits->all[i].used < oldest->used))
				oldest = &jits->all[i];
		}
		if (!oldest || bytes <= JIT_CACHE_BYTES_MAX)
			return;
		jit_map_clear(&oldest->map);
		oldest->fresh_until = jits->live ? clock_now() + HOLD_NS : 0;
	}
}

static void jit_update(struct jit_cache *jits, struct jit *jit, const struct process *process)
{
	uint64_t now = clock_now(), began = clock_read(CLOCK_THREAD_CPUTIME_ID);

	if (jit->fd < 0) {
		jit->fd = file_search_open_jit(jits->finder, process);
		jits->held += jit->fd >= 0;
		jit->held_until = now + HOLD_NS;
	}
	jit->fresh_until = jits->live ? now + RETRY_NS : UINT64_MAX;
	if (jit->fd < 0)
		return;
	jit_map_update(&jit->map, jit->fd);
	if (jits->live)
		jit->fresh_until = now + REST_FACTOR * (clock_read(CLOCK_THREAD_CPUTIME_ID) - began);
	if (!jits->live || jits->held > HELD_MAX)
		jit_close(jits, jit);
	jits_trim(jits);
}

const struct jit_map *jit_cache_find(struct jit_cache *jits, const struct process *process)
{
	struct jit *jit = jit_get(jits, process->state.serial);

	jit->used = ++jits->calls;
	if (!jit->fresh_until || process->time > jit->fresh_until)
		jit_update(jits, jit, process);
	return &jit->map;
}

void jit_cache_tick(struct jit_cache *jits)
{
	for (size_t i = 0; jits->held && i < jits->count; i++)
		if (jits->all[i].fd >= 0 && clock_now() >= jits->all[i].held_until)
			jit_close(jits, &jits->all[i]);
}
