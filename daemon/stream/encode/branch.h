/* The members of a `branch` line. */
#pragma once

#include "decode/branch.h"
#include "stacks/frame.h"
#include "stream/encode/encode.h"

/* The file and offset of an address. They key the cache of encoded frames; 0 for `file` bypasses it. */
struct branch_place {
	uint64_t file, offset;
};

struct branch_line {
	const struct traced_event *event;
	uint64_t ts; /* or 0 */
	int32_t cpu, pid, tid;
	struct sample_context context;
	struct branch branch;
	struct branch_place from, to;
	/* Is called only if that cache has no entry. The frame need last only until the next call. */
	const struct frame *(*locate)(void *locator, uint64_t address);
	void *locator;
};

void encode_branch(struct encoder *encoder, struct json *json, const struct branch_line *line);
