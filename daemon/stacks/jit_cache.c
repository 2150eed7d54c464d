#include "stacks/jit_cache.h"

#include "base/clock.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#define JITS_MAX 256U
#define HELD_MAX 16U
#define HOLD_NS (2 * NS_PER_SECOND)
#define RETRY_NS (100 * NS_PER_MS)
/* After reading a map file, wait this many times the CPU time that it took, which bounds the cost to 5% of
 * a core. */
#define REST_FACTOR 20U

struct jit {
	uint64_t space; /* its serial, or 0 for a free slot */
	uint64_t used, fresh_until, held_until;
	int fd;
	struct jit_map map;
};

struct jit_cache {
	struct file_search *search;
	bool live;
	size_t budget, held, count;
	uint64_t calls;
	struct jit all[JITS_MAX];
};

int jit_cache_new(struct file_search *search, bool live, size_t budget, struct jit_cache **cache)
{
	struct jit_cache *self = calloc(1, sizeof(*self));

	if (!self)
		return -ENOMEM;
	self->search = search;
	self->live = live;
	self->budget = budget;
	*cache = self;
	return 0;
}

static void jit_close(struct jit_cache *cache, struct jit *jit)
{
	if (jit->fd < 0)
		return;
	close(jit->fd);
	jit->fd = -1;
	cache->held--;
}

void jit_cache_free(struct jit_cache *cache)
{
	for (size_t i = 0; cache && i < cache->count; i++) {
		jit_close(cache, &cache->all[i]);
		jit_map_clear(&cache->all[i].map);
	}
	free(cache);
}

static struct jit *jit_get(struct jit_cache *cache, uint64_t space)
{
	struct jit *jit = &cache->all[0];

	for (size_t i = 0; i < cache->count; i++) {
		if (cache->all[i].space == space)
			return &cache->all[i];
		if (cache->all[i].used < jit->used)
			jit = &cache->all[i];
	}
	if (cache->count < JITS_MAX) {
		jit = &cache->all[cache->count++];
	} else {
		jit_close(cache, jit);
		jit_map_clear(&jit->map);
	}
	*jit = (struct jit){ .space = space, .fd = -1 };
	return jit;
}

/* Empties the least recently used maps until the rest fit. An emptied map is not read again at once, or
 * maps that do not fit together would evict each other at every sample. */
static void cache_trim(struct jit_cache *cache)
{
	for (;;) {
		struct jit *oldest = NULL;
		size_t bytes = 0;

		for (size_t i = 0; i < cache->count; i++) {
			size_t own = jit_map_memory(&cache->all[i].map);

			bytes += own;
			if (own && (!oldest || cache->all[i].used < oldest->used))
				oldest = &cache->all[i];
		}
		if (!oldest || bytes <= cache->budget)
			return;
		jit_map_clear(&oldest->map);
		oldest->fresh_until = cache->live ? clock_now() + HOLD_NS : 0;
	}
}

static void jit_update(struct jit_cache *cache, struct jit *jit, const struct process *process)
{
	uint64_t now = clock_now(), began = clock_read(CLOCK_THREAD_CPUTIME_ID);

	if (jit->fd < 0) {
		jit->fd = file_search_open_jit(cache->search, process);
		cache->held += jit->fd >= 0;
		jit->held_until = now + HOLD_NS;
	}
	jit->fresh_until = cache->live ? now + RETRY_NS : UINT64_MAX;
	if (jit->fd < 0)
		return;
	jit_map_update(&jit->map, jit->fd);
	if (cache->live)
		jit->fresh_until = now + REST_FACTOR * (clock_read(CLOCK_THREAD_CPUTIME_ID) - began);
	if (!cache->live || cache->held > HELD_MAX)
		jit_close(cache, jit);
	cache_trim(cache);
}

const struct jit_map *jit_cache_find(struct jit_cache *cache, const struct process *process)
{
	struct jit *jit = jit_get(cache, process->state.serial);

	jit->used = ++cache->calls;
	if (!jit->fresh_until || process->time > jit->fresh_until)
		jit_update(cache, jit, process);
	return &jit->map;
}

void jit_cache_tick(struct jit_cache *cache)
{
	for (size_t i = 0; cache->held && i < cache->count; i++)
		if (cache->all[i].fd >= 0 && clock_now() >= cache->all[i].held_until)
			jit_close(cache, &cache->all[i]);
}
