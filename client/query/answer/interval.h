/* The groups of one interval of --every, or of the whole window without it.
 *
 * It keeps as many keys as its limits allow, in the order in which the stream brought them, and gathers the
 * later ones. A group only ever grows, so which keys are kept does not depend on where blocks end. */
#pragma once

#include "client/query/answer/group.h"

#define INTERVAL_KEYS_MAX 50000
#define INTERVAL_BYTES_MAX (16U << 20)

struct interval {
	struct key_head head; /* its `start` and `no_clock` */
	struct table groups, gathered;
	uint32_t kept; /* the groups after these have been gathered */
	bool full;
	size_t bytes; /* of the groups that are kept */
	struct table losses;
};

struct interval *interval_new(struct key_head head);
void interval_free(struct interval *interval);

/* Where a group of a tally was added to. It is valid until `interval_trim`. */
struct placement {
	struct interval *interval;
	struct group *group;
	bool kept;
};

/* Adds a group, and takes its names. */
struct placement interval_add(struct interval *interval, struct text key, struct group *from);

static inline void placement_grow(const struct placement *placement, size_t bytes)
{
	placement->interval->bytes += placement->kept ? bytes : 0;
}

/* Gathers the latest keys until the rest are within the limits. */
void interval_trim(struct interval *interval);

struct sorted_group {
	struct text key;
	const struct group *group;
};

/* The groups that hold anything: by kind and metric, within those the largest first, and the gathered one
 * last. The caller frees the array. */
struct sorted_group *interval_sort(const struct interval *interval, bool by_sum, size_t *count);
/* Whether two groups are of one kind and metric. */
bool groups_are_alike(const struct sorted_group *a, const struct sorted_group *b);
