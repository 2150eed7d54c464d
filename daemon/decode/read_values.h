/* Counter values in an event's read_format: from read(), a sample's READ field or a READ record. */
#pragma once

#include "decode/reader.h"

/* What the format does not ask for is zero. */
struct read_values {
	uint64_t format;
	uint64_t enabled, running;
	uint64_t count; /* of values: one, or one for each member of a group */
	struct bytes entries;
};

struct read_value {
	uint64_t value, id, lost;
};

/* Takes the values from `reader`. Its `overrun` is set if the record ends before they do. */
void read_values_take(struct reader *reader, uint64_t format, struct read_values *values);

struct read_value read_values_at(const struct read_values *values, size_t index);
