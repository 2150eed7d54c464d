#include "tests/support/record_writer.h"

#include <stdlib.h>

#define STALE 0xa5

/* The bits are spelled out here, so that a wrong constant in the product cannot agree with itself. */
#define BIT(number) (1ULL << (number))

struct record_writer {
	unsigned char bytes[UINT16_MAX];
	size_t size;
	struct perf_event_header *finished;
};

struct record_writer *record_begin(uint32_t type, uint16_t misc)
{
	static struct record_writer writer;

	writer.size = 0;
	record_put_u32(&writer, type);
	record_put_u16(&writer, misc);
	record_put_u16(&writer, 0);
	return &writer;
}

void record_put(struct record_writer *writer, const void *bytes, size_t size)
{
	if (size > sizeof(writer->bytes) - writer->size)
		abort();
	if (bytes)
		memcpy(writer->bytes + writer->size, bytes, size);
	else
		memset(writer->bytes + writer->size, STALE, size);
	writer->size += size;
}

void record_put_u16(struct record_writer *writer, uint16_t value)
{
	record_put(writer, &value, sizeof(value));
}

void record_put_u32(struct record_writer *writer, uint32_t value)
{
	record_put(writer, &value, sizeof(value));
}

void record_put_u64(struct record_writer *writer, uint64_t value)
{
	record_put(writer, &value, sizeof(value));
}

void record_put_string(struct record_writer *writer, const char *string)
{
	record_put(writer, string, strlen(string));
	record_put(writer, &(uint64_t){ 0 }, 8 - strlen(string) % 8);
}

static void put_if(struct record_writer *writer, uint64_t wanted, uint64_t value)
{
	if (wanted)
		record_put_u64(writer, value);
}

static uint64_t pair(int32_t low, int32_t high)
{
	return (uint32_t)low | (uint64_t)(uint32_t)high << 32;
}

void record_put_sample_id(struct record_writer *writer, uint64_t sample_type, const struct sample *sample)
{
	put_if(writer, sample_type & BIT(1), pair(sample->pid, sample->tid));
	put_if(writer, sample_type & BIT(2), sample->time);
	put_if(writer, sample_type & BIT(6), sample->id);
	put_if(writer, sample_type & BIT(9), sample->stream_id);
	put_if(writer, sample_type & BIT(7), pair(sample->cpu, STALE));
	put_if(writer, sample_type & BIT(16), sample->id);
}

const struct perf_event_header *record_finish(struct record_writer *writer)
{
	free(writer->finished);
	writer->finished = malloc(writer->size);
	if (!writer->finished)
		abort();
	memcpy(writer->finished, writer->bytes, writer->size);
	writer->finished->size = (uint16_t)writer->size;
	return writer->finished;
}

static void put_read(struct record_writer *writer, uint64_t format, const struct read_values *read)
{
	const struct read_value *values = (const void *)read->entries.data;
	const bool group = format & BIT(3);

	record_put_u64(writer, group ? read->count : values[0].value);
	put_if(writer, format & BIT(0), read->enabled);
	put_if(writer, format & BIT(1), read->running);
	for (size_t i = 0; i < read->count; i++) {
		put_if(writer, group, values[i].value);
		put_if(writer, format & BIT(2), values[i].id);
		put_if(writer, format & BIT(4), values[i].lost);
	}
}

static void put_counted(struct record_writer *writer, uint64_t wanted, uint64_t count, struct bytes bytes)
{
	put_if(writer, wanted, count);
	record_put(writer, bytes.data, wanted ? bytes.size : 0);
}

static void put_branches(struct record_writer *writer, uint64_t options, const struct sample *sample)
{
	record_put_u64(writer, sample->branches.size / 24);
	/* A PMU that gave no stack at all leaves no index either. */
	put_if(writer, options & BIT(17) && sample->branch_hw_index != UINT64_MAX, sample->branch_hw_index);
	record_put(writer, sample->branches.data, sample->branches.size);
	record_put(writer, sample->branch_counters.data,
		   options & BIT(19) ? sample->branch_counters.size : 0);
}

struct record_writer *record_write_sample(const struct perf_event_attr *attr, const struct sample *sample,
					  size_t stack_slack)
{
	struct record_writer *writer = record_begin(PERF_RECORD_SAMPLE, sample->misc);
	const uint64_t type = attr->sample_type;

	put_if(writer, type & BIT(16), sample->id);
	put_if(writer, type & BIT(0), sample->ip);
	put_if(writer, type & BIT(1), pair(sample->pid, sample->tid));
	put_if(writer, type & BIT(2), sample->time);
	put_if(writer, type & BIT(3), sample->addr);
	put_if(writer, type & BIT(6), sample->id);
	put_if(writer, type & BIT(9), sample->stream_id);
	put_if(writer, type & BIT(7), pair(sample->cpu, STALE));
	put_if(writer, type & BIT(8), sample->period);
	if (type & BIT(4))
		put_read(writer, attr->read_format, &sample->read);
	put_counted(writer, type & BIT(5), sample->callchain.size / 8, sample->callchain);
	if (type & BIT(10)) {
		size_t padding = -(sample->raw.size + 4) % 8;

		record_put_u32(writer, (uint32_t)(sample->raw.size + padding));
		record_put(writer, sample->raw.data, sample->raw.size);
		record_put(writer, NULL, padding);
	}
	if (type & BIT(11))
		put_branches(writer, attr->branch_sample_type, sample);
	put_counted(writer, type & BIT(12), sample->regs_user_abi, sample->regs_user);
	put_counted(writer, type & BIT(13), sample->stack_user.size + stack_slack, sample->stack_user);
	if (type & BIT(13) && sample->stack_user.size + stack_slack) {
		record_put(writer, NULL, stack_slack);
		record_put_u64(writer, sample->stack_user.size);
	}
	put_if(writer, type & (BIT(14) | BIT(24)), sample->weight);
	put_if(writer, type & BIT(15), sample->data_src);
	put_if(writer, type & BIT(17), sample->transaction);
	put_counted(writer, type & BIT(18), sample->regs_intr_abi, sample->regs_intr);
	put_if(writer, type & BIT(19), sample->phys_addr);
	put_if(writer, type & BIT(21), sample->cgroup);
	put_if(writer, type & BIT(22), sample->data_page_size);
	put_if(writer, type & BIT(23), sample->code_page_size);
	put_counted(writer, type & BIT(20), sample->aux.size, sample->aux);
	return writer;
}
