#include "decode/sample.h"

#include "decode/abi.h"

#include <errno.h>

#define SAMPLE_COMMON_FIELDS                                                                                 \
	(PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ADDR |   \
	 PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU | PERF_SAMPLE_PERIOD | PERF_SAMPLE_READ |  \
	 PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_RAW | PERF_SAMPLE_REGS_USER | PERF_SAMPLE_CGROUP)

static inline struct bytes take_registers(struct reader *reader, uint64_t mask, uint64_t *abi)
{
	/* A mask of 1 is common, and popcount is a function call where the compiler may not use the
	 * instruction. */
	uint64_t count = mask == 1 ? 1 : (uint64_t)__builtin_popcountll(mask);

	*abi = reader_u64(reader);
	return reader_array(reader, *abi ? count : 0, sizeof(uint64_t));
}

/* An empty stack is its size alone, without the count of valid bytes. */
static struct bytes take_stack(struct reader *reader)
{
	struct bytes stack = reader_bytes(reader, reader_u64(reader));
	uint64_t valid = stack.size ? reader_u64(reader) : 0;

	if (valid > stack.size)
		reader->overrun = true;
	else
		stack.size = valid;
	return stack;
}

static void take_branches(struct reader *reader, uint64_t options, struct sample *sample)
{
	uint64_t count = reader_u64(reader);

	sample->branch_hw_index = options & PERF_SAMPLE_BRANCH_HW_INDEX ? reader_u64(reader) : UINT64_MAX;
	sample->branches = reader_array(reader, count, sizeof(struct perf_branch_entry));
	if (options & ABI_BRANCH_COUNTERS)
		sample->branch_counters = reader_array(reader, count, sizeof(uint64_t));
}

/* Everything behind the raw data. Returns how many bytes are left over, or -1. */
static ptrdiff_t take_rest(struct reader reader, uint64_t branch_options, struct sample *sample)
{
	const struct perf_event_attr *attr = &sample->event->attr;
	const uint64_t type = attr->sample_type;

	if (type & PERF_SAMPLE_BRANCH_STACK)
		take_branches(&reader, branch_options, sample);
	if (type & PERF_SAMPLE_REGS_USER)
		sample->regs_user = take_registers(&reader, attr->sample_regs_user, &sample->regs_user_abi);
	if (type & PERF_SAMPLE_STACK_USER)
		sample->stack_user = take_stack(&reader);
	if (type & (PERF_SAMPLE_WEIGHT | ABI_SAMPLE_WEIGHT_STRUCT))
		sample->weight = reader_u64(&reader);
	if (type & PERF_SAMPLE_DATA_SRC)
		sample->data_src = reader_u64(&reader);
	if (type & PERF_SAMPLE_TRANSACTION)
		sample->transaction = reader_u64(&reader);
	if (type & PERF_SAMPLE_REGS_INTR)
		sample->regs_intr = take_registers(&reader, attr->sample_regs_intr, &sample->regs_intr_abi);
	if (type & PERF_SAMPLE_PHYS_ADDR)
		sample->phys_addr = reader_u64(&reader);
	if (type & PERF_SAMPLE_CGROUP)
		sample->cgroup = reader_u64(&reader);
	if (type & ABI_SAMPLE_DATA_PAGE_SIZE)
		sample->data_page_size = reader_u64(&reader);
	if (type & ABI_SAMPLE_CODE_PAGE_SIZE)
		sample->code_page_size = reader_u64(&reader);
	/* The kernel writes this last, although the comment in its header lists it before the page sizes. */
	if (type & PERF_SAMPLE_AUX)
		sample->aux = reader_bytes(&reader, reader_u64(&reader));
	return reader.overrun ? -1 : (ptrdiff_t)reader_left(&reader);
}

/* Where the PMU gave no branch stack at all, the kernel writes a count of zero and leaves out the hardware
 * index that the attr promises. Only the record's size tells that from an empty stack with an index. */
static __attribute__((noinline)) int decode_rest(struct reader reader, struct sample *sample)
{
	const struct perf_event_attr *attr = &sample->event->attr;
	const uint64_t options = attr->branch_sample_type;
	struct reader ahead = reader;

	if (attr->sample_type & PERF_SAMPLE_BRANCH_STACK && options & PERF_SAMPLE_BRANCH_HW_INDEX &&
	    reader_u64(&ahead) == 0 && take_rest(reader, options, sample) != 0 &&
	    take_rest(reader, options & ~(uint64_t)PERF_SAMPLE_BRANCH_HW_INDEX, sample) == 0)
		return 0;
	return take_rest(reader, options, sample) < 0 ? -EBADMSG : 0;
}

/* Not inlined, and given a copy of the reader, so that the caller's reader never has its address taken and
 * stays in registers. */
static __attribute__((noinline)) struct reader take_read(struct reader reader, struct sample *sample)
{
	read_values_take(&reader, sample->event->attr.read_format, &sample->read);
	return reader;
}

int sample_decode(const struct traced_event *event, const struct perf_event_header *record,
		  struct sample *sample)
{
	const uint64_t type = event->attr.sample_type;
	struct reader reader = reader_of((struct bytes){ (const unsigned char *)record, record->size });

	reader_bytes(&reader, sizeof(*record));
	sample->event = event;
	sample->misc = record->misc;
	sample->pid = sample->tid = sample->cpu = -1;
	sample->time = 0;
	/* One by one: gcc reloads each result of a chained assignment, which stalls. */
	sample->raw = (struct bytes){ 0 };
	sample->callchain = (struct bytes){ 0 };
	sample->regs_user = (struct bytes){ 0 };
	sample->stack_user = (struct bytes){ 0 };
	sample->branches = (struct bytes){ 0 };
	sample->branch_counters = (struct bytes){ 0 };
	sample->regs_intr = (struct bytes){ 0 };
	sample->aux = (struct bytes){ 0 };

	if (type & PERF_SAMPLE_IDENTIFIER)
		sample->id = reader_u64(&reader);
	if (type & PERF_SAMPLE_IP)
		sample->ip = reader_u64(&reader);
	if (type & PERF_SAMPLE_TID) {
		uint64_t both = reader_u64(&reader);

		sample->pid = (int32_t)both;
		sample->tid = (int32_t)(both >> 32);
	}
	if (type & PERF_SAMPLE_TIME)
		sample->time = reader_u64(&reader);
	if (type & PERF_SAMPLE_ADDR)
		sample->addr = reader_u64(&reader);
	if (type & PERF_SAMPLE_ID)
		sample->id = reader_u64(&reader);
	if (type & PERF_SAMPLE_STREAM_ID)
		sample->stream_id = reader_u64(&reader);
	if (type & PERF_SAMPLE_CPU)
		sample->cpu = (int32_t)reader_u64(&reader);
	if (type & PERF_SAMPLE_PERIOD)
		sample->period = reader_u64(&reader);
	if (type & PERF_SAMPLE_READ)
		reader = take_read(reader, sample);
	if (type & PERF_SAMPLE_CALLCHAIN)
		sample->callchain = reader_array(&reader, reader_u64(&reader), sizeof(uint64_t));
	/* The kernel pads inside the size, so that the u32 and the payload end on a u64 boundary together.
	 * Aligning the size itself would skip four bytes too many. */
	if (type & PERF_SAMPLE_RAW)
		sample->raw = reader_bytes(&reader, reader_u32(&reader));
	if (type & ~(uint64_t)SAMPLE_COMMON_FIELDS)
		return decode_rest(reader, sample);
	if (type & PERF_SAMPLE_REGS_USER)
		sample->regs_user =
			take_registers(&reader, event->attr.sample_regs_user, &sample->regs_user_abi);
	if (type & PERF_SAMPLE_CGROUP)
		sample->cgroup = reader_u64(&reader);
	return reader.overrun ? -EBADMSG : 0;
}
