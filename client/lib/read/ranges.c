#include "client/lib/read/ranges.h"

#include "client/lib/containers.h"

#include <search.h>
#include <stdlib.h>
#include <sys/param.h>

/* A range is kept short, so that its span of time is narrow enough to tell streams apart. It costs under 100
 * bytes. */
#define RANGE_LINES_MAX 1024

static int range_compare(const void *left, const void *right)
{
	const struct range *a = left, *b = right;

	return a->last < b->first ? -1 : a->first > b->last;
}

/* Any one range that overlaps these numbers. */
static struct range *ranges_overlap(const struct ranges *ranges, uint64_t first, uint64_t last)
{
	struct range **found;

	if (!ranges->highest || first > ranges->highest->last)
		return NULL;
	if (last >= ranges->highest->first && first == last)
		return ranges->highest;
	found = tfind(&(struct range){ first, last }, &ranges->tree, range_compare);
	return found ? *found : NULL;
}

static void ranges_insert(struct ranges *ranges, struct range range)
{
	struct range *copy = memory_zeroed(sizeof(*copy));

	*copy = range;
	memory_check(tsearch(copy, &ranges->tree, range_compare));
	ranges->lowest = ranges->highest ? MIN(ranges->lowest, range.first) : range.first;
	if (!ranges->highest || range.first > ranges->highest->last)
		ranges->highest = copy;
}

const struct range *ranges_find(const struct ranges *ranges, uint64_t number)
{
	return ranges_overlap(ranges, number, number);
}

void ranges_add(struct ranges *ranges, uint64_t number, uint64_t ts)
{
	struct range *before = ranges_overlap(ranges, number - 1, number - 1);

	if (!before || number - before->first >= RANGE_LINES_MAX) {
		ranges_insert(ranges, (struct range){ number, number, ts, ts, ts });
		return;
	}
	before->last = number;
	if (ts && (!before->min_ts || ts < before->min_ts))
		before->min_ts = ts;
	before->max_ts = MAX(before->max_ts, ts);
}

bool ranges_add_whole(struct ranges *ranges, struct range range)
{
	if (ranges_overlap(ranges, range.first, range.last))
		return false;
	ranges_insert(ranges, range);
	return true;
}

/* NOLINTNEXTLINE(misc-no-recursion): each call halves the ranges, as the search finds the tree's topmost */
uint64_t ranges_fill(struct ranges *ranges, uint64_t first, uint64_t last)
{
	const struct range *found = ranges_overlap(ranges, first, last);

	if (!found) {
		ranges_insert(ranges, (struct range){ first, last });
		return last - first + 1;
	}
	return (first < found->first ? ranges_fill(ranges, first, found->first - 1) : 0) +
	       (last > found->last ? ranges_fill(ranges, found->last + 1, last) : 0);
}

uint64_t ranges_next_hole(const struct ranges *ranges, uint64_t number)
{
	for (const struct range *range; (range = ranges_find(ranges, number));)
		number = range->last + 1;
	return number;
}

void ranges_release(struct ranges *ranges)
{
	tdestroy(ranges->tree, free);
	*ranges = (struct ranges){ 0 };
}
