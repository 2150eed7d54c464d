#include "client/query/answer/histogram.h"

#include "client/lib/containers.h"

#include <stdlib.h>
#include <sys/param.h>

#define STEPS (1 << HISTOGRAM_STEP_BITS)
#define GROWTH 8 /* buckets at a time */

wide_int histogram_middle(int bucket)
{
	int index = abs(bucket), shift = MAX(index / STEPS - 1, 0);
	wide_int middle = ((wide_int)(index - shift * STEPS) << shift) + ((wide_int)1 << shift) / 2;

	return bucket < 0 ? -middle : middle;
}

size_t histogram_widen(struct histogram *histogram, int bucket)
{
	struct histogram old = *histogram;
	int first = bucket & -GROWTH, end = first + GROWTH;

	if (old.size) {
		first = MIN(first, old.first);
		end = MAX(end, old.first + (int)old.size);
	}
	*histogram = (struct histogram){ memory_zeroed((size_t)(end - first) * sizeof(*old.counts)), first,
					 (uint32_t)(end - first) };
	if (old.size)
		memcpy(histogram->counts + (old.first - first), old.counts, old.size * sizeof(*old.counts));
	free(old.counts);
	return (histogram->size - old.size) * sizeof(*old.counts);
}

int histogram_percentile(const struct histogram *histogram, uint64_t total, unsigned percent)
{
	uint64_t rank = (uint64_t)(((wide_int)total * percent + 99) / 100), below = 0;
	uint32_t i = 0;

	while (i + 1 < histogram->size && (below += histogram->counts[i]) < rank)
		i++;
	return histogram->first + (int)i;
}
