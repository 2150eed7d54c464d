/* What a reader learns from stream lines without parsing each of them. */
#pragma once

#include "proto/stream/loss_kind.h"
#include "proto/util/json_parse.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* Every line begins with its type. `type` is a string literal. */
#define stream_line_is(line, size, type)                                                                     \
	((size) > sizeof("{\"type\":\"" type) &&                                                             \
	 !memcmp(line, "{\"type\":\"" type "\"", sizeof("{\"type\":\"" type)))

/* The size, with its newline, of the first of some whole lines. */
static inline size_t stream_line_size(const char *lines, size_t size)
{
	const char *newline = memchr(lines, '\n', size);

	return newline ? (size_t)(newline + 1 - lines) : size;
}

struct stream_loss {
	uint64_t count;
	uint64_t gaps; /* `lost` lines whose count is unknown, or only a part */
	bool seen;
};

/* What a stream has carried so far. */
struct stream_totals {
	uint64_t samples, lost, gaps; /* a branch is a sample, as in the `end` line */
	struct stream_loss losses[LOSS_KINDS];
	uint64_t loss_count; /* of `lost` lines */
	uint64_t sessions;   /* `session` lines */
	char end_reason[16];
	bool ended; /* by an `end` line that no other session follows */
	bool ring_was_full;
	bool has_metrics;
	bool has_results; /* `span` or `snapshot` lines */
};

/* False where it carries metrics, spans or snapshots in place of samples. */
static inline bool stream_totals_count_samples(const struct stream_totals *totals)
{
	return totals->samples || !(totals->has_metrics || totals->has_results);
}

void stream_totals_add(struct stream_totals *totals, const char *lines, size_t size);
