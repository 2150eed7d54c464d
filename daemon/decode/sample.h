/* PERF_RECORD_SAMPLE, taken apart. Nothing is copied: every `struct bytes` points into the record. */
#pragma once

#include "decode/event.h"
#include "decode/read_values.h"

#include <stdbool.h>

/* A member has a meaning only where the event's sample_type holds its bit. The exceptions are pid, tid and
 * cpu, which are -1 without it, time, which is 0, and the `struct bytes`, which are empty. */
struct sample {
	const struct traced_event *event;
	uint16_t misc;
	int32_t pid, tid, cpu;
	uint64_t time, ip, addr, id, stream_id, period, cgroup;
	struct bytes raw;
	struct bytes callchain; /* u64 entries, context markers included */
	uint64_t regs_user_abi;
	struct bytes regs_user;	      /* one u64 per bit of attr.sample_regs_user */
	struct bytes stack_user;      /* the valid part alone */
	struct bytes branches;	      /* struct perf_branch_entry, the newest first */
	struct bytes branch_counters; /* one u64 per branch */
	struct bytes regs_intr, aux;
	uint64_t branch_hw_index; /* UINT64_MAX where the hardware gave none */
	uint64_t regs_intr_abi, weight, data_src, transaction, phys_addr, data_page_size, code_page_size;
	struct read_values read;
};

/* Whether the task is known to run a 32-bit program. Only its registers tell. */
static inline bool sample_is_narrow(const struct sample *sample)
{
	return sample->regs_user.size && sample->regs_user_abi == PERF_SAMPLE_REGS_ABI_32;
}

/* `record` holds header.size bytes. Returns 0, or -EBADMSG where the fields do not fit into them. */
int sample_decode(const struct traced_event *event, const struct perf_event_header *record,
		  struct sample *sample);
