/* How often each size of a number occurred. Each power of two is cut into 32 buckets, so the middle of a
 * bucket is within 1.6% of all that it holds, and numbers below 64 are exact. Negative numbers have the
 * mirrored buckets, with negative indexes. */
#pragma once

#include "client/lib/containers.h"

#define HISTOGRAM_STEP_BITS 5

/* A zeroed histogram is empty. Its size depends only on the lowest and the highest bucket in use. */
struct histogram {
	uint64_t *counts; /* of the buckets from `first` on */
	int32_t first;
	uint32_t size;
};

static inline int histogram_bucket(wide_int value)
{
	uint64_t size = (uint64_t)(value < 0 ? -value : value);
	int shift = 63 - __builtin_clzll(size | 1 << HISTOGRAM_STEP_BITS) - HISTOGRAM_STEP_BITS;
	int bucket = (shift << HISTOGRAM_STEP_BITS) + (int)(size >> shift);

	return value < 0 ? -bucket : bucket;
}

wide_int histogram_middle(int bucket);

/* Makes room for a bucket, and returns the bytes that this took. */
size_t histogram_widen(struct histogram *histogram, int bucket);

/* Returns the bytes by which it grew. */
static inline size_t histogram_add(struct histogram *histogram, int bucket, uint64_t count)
{
	size_t grown = (uint32_t)(bucket - histogram->first) < histogram->size
			       ? 0
			       : histogram_widen(histogram, bucket);

	histogram->counts[bucket - histogram->first] += count;
	return grown;
}

/* The bucket of the smallest number that `percent` of all `total` do not exceed. `total` is not 0. */
int histogram_percentile(const struct histogram *histogram, uint64_t total, unsigned percent);
