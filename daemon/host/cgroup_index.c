#include "host/cgroup_index.h"

#include "proto/util/array.h"
#include "base/clock.h"
#include "host/cgroup_tree.h"
#include "base/address_search.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define LISTING_BYTES_MAX (4U << 20)
/* Listing may take one part in TIME_SHARE of the time. A share that was not used is saved, up to a limit. */
#define TIME_SHARE 20
#define TIME_SAVED_MAX ((int64_t)NS_PER_SECOND / 20)

struct entry {
	uint64_t id; /* first, for `address_search` */
	char *path;
};

struct listing {
	struct entry *entries;
	size_t count, capacity, bytes;
};

struct cgroup_index {
	const char *mount;
	struct listing listings[2]; /* the latest first */
	uint64_t asked;
	int64_t time_saved;
};

static void listing_clear(struct listing *listing)
{
	for (size_t i = 0; i < listing->count; i++)
		free(listing->entries[i].path);
	free(listing->entries);
	*listing = (struct listing){ 0 };
}

static bool listing_add(void *context, const char *path, uint64_t id)
{
	struct listing *listing = context;
	char *copy;

	listing->bytes += sizeof(struct entry) + strlen(path);
	if (listing->bytes > LISTING_BYTES_MAX ||
	    ARRAY_RESERVE(listing->entries, listing->capacity, listing->count + 1) < 0)
		return false;
	copy = strdup(path);
	if (copy)
		listing->entries[listing->count++] = (struct entry){ id, copy };
	return copy;
}

static int entry_compare(const void *a, const void *b)
{
	uint64_t first = ((const struct entry *)a)->id, second = ((const struct entry *)b)->id;

	return (first > second) - (first < second);
}

bool cgroup_index_refresh(struct cgroup_index *index)
{
	struct listing *listing = &index->listings[0];
	uint64_t start = clock_now();

	index->time_saved =
		MIN(index->time_saved + (int64_t)(start - index->asked) / TIME_SHARE, TIME_SAVED_MAX);
	index->asked = start;
	if (index->time_saved < 0)
		return false;
	listing_clear(&index->listings[1]);
	index->listings[1] = *listing;
	*listing = (struct listing){ 0 };
	cgroup_tree_walk(index->mount, listing_add, listing);
	if (listing->count)
		qsort(listing->entries, listing->count, sizeof(struct entry), entry_compare);
	index->time_saved -= (int64_t)(clock_now() - start);
	return true;
}

struct cgroup_index *cgroup_index_new(const char *mount)
{
	struct cgroup_index *index = calloc(1, sizeof(*index));

	if (!index)
		return NULL;
	index->mount = mount;
	cgroup_index_refresh(index);
	index->time_saved = TIME_SAVED_MAX;
	return index;
}

void cgroup_index_free(struct cgroup_index *index)
{
	if (!index)
		return;
	listing_clear(&index->listings[0]);
	listing_clear(&index->listings[1]);
	free(index);
}

const char *cgroup_index_find(const struct cgroup_index *index, uint64_t id)
{
	for (const struct listing *listing = index->listings; listing < index->listings + 2; listing++) {
		size_t end = address_search(listing->entries, listing->count, sizeof(struct entry), id);

		if (end && listing->entries[end - 1].id == id)
			return listing->entries[end - 1].path;
	}
	return NULL;
}
