/* The parts of the perf ABI that are newer than the oldest <linux/perf_event.h> this builds with. They are
 * enumerators there, which the preprocessor cannot test for, so they have names of their own here. */
#pragma once

#define ABI_SAMPLE_DATA_PAGE_SIZE (1ULL << 22)
#define ABI_SAMPLE_CODE_PAGE_SIZE (1ULL << 23)
#define ABI_SAMPLE_WEIGHT_STRUCT (1ULL << 24)

#define ABI_BRANCH_PRIV_SAVE (1ULL << 18)
#define ABI_BRANCH_COUNTERS (1ULL << 19)

#define ABI_FORMAT_LOST (1ULL << 4)

#define ABI_RECORD_AUX_OUTPUT_HW_ID 21
#define ABI_RECORD_CALLCHAIN_DEFERRED 22
#define ABI_RECORD_TYPES 23

#define ABI_MISC_MMAP_BUILD_ID (1U << 14)
