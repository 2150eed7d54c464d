#include "decode/read_values.h"

#include "decode/abi.h"

#define FORMAT_TIMES (PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING)

/* A group has its times once, in front. A lone counter has them between its value and its id. */
static size_t entry_size(uint64_t format)
{
	uint64_t words = PERF_FORMAT_ID | ABI_FORMAT_LOST | (format & PERF_FORMAT_GROUP ? 0 : FORMAT_TIMES);

	return sizeof(uint64_t) * (1 + (size_t)__builtin_popcountll(format & words));
}

static void take_times(struct reader *reader, struct read_values *values)
{
	if (values->format & PERF_FORMAT_TOTAL_TIME_ENABLED)
		values->enabled = reader_u64(reader);
	if (values->format & PERF_FORMAT_TOTAL_TIME_RUNNING)
		values->running = reader_u64(reader);
}

void read_values_take(struct reader *reader, uint64_t format, struct read_values *values)
{
	*values = (struct read_values){ .format = format, .count = 1 };
	if (format & PERF_FORMAT_GROUP) {
		values->count = reader_u64(reader);
		take_times(reader, values);
	} else {
		struct reader ahead = *reader;

		reader_u64(&ahead);
		take_times(&ahead, values);
	}
	values->entries = reader_array(reader, values->count, entry_size(format));
	if (reader->overrun)
		values->count = 0;
}

struct read_value read_values_at(const struct read_values *values, size_t index)
{
	struct reader reader = reader_of(values->entries);
	struct read_value value = { 0 };

	reader_array(&reader, index, entry_size(values->format));
	value.value = reader_u64(&reader);
	if (!(values->format & PERF_FORMAT_GROUP))
		reader_array(&reader, (uint64_t)__builtin_popcountll(values->format & FORMAT_TIMES), 8);
	if (values->format & PERF_FORMAT_ID)
		value.id = reader_u64(&reader);
	if (values->format & ABI_FORMAT_LOST)
		value.lost = reader_u64(&reader);
	return value;
}
