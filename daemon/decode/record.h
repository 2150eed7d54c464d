/* Every kernel record that is not a sample, taken apart. Strings and bytes point into the record. */
#pragma once

#include "decode/event.h"
#include "decode/read_values.h"

#include <stdbool.h>

struct record {
	const struct traced_event *event;
	uint32_t type;
	uint16_t misc;
	/* From the sample_id at the record's end: -1 or 0 where the event does not ask for them. */
	int32_t pid, tid, cpu;
	uint64_t time, id, stream_id;
	union {
		struct {
			int32_t pid, tid;
			const char *name;
			bool exec;
		} comm;
		struct {
			int32_t pid, ppid, tid, ptid;
			uint64_t time;
		} task; /* FORK and EXIT */
		struct {
			int32_t pid, tid;
			uint64_t address, length, offset;
			uint32_t major, minor, prot, flags;
			uint64_t inode, generation;
			struct bytes build_id;
			const char *path;
		} mmap; /* MMAP and MMAP2 */
		struct {
			uint64_t id, count;
		} lost; /* LOST and LOST_SAMPLES */
		struct {
			uint64_t time, id, stream_id;
		} throttle; /* THROTTLE and UNTHROTTLE */
		struct {
			uint64_t id;
			const char *path;
		} cgroup;
		struct {
			uint64_t address;
			uint32_t length;
			uint16_t type, flags;
			const char *name;
		} ksymbol;
		struct {
			int32_t pid, tid;
			struct read_values values;
		} read;
		struct {
			uint64_t offset, size, flags;
		} aux;
		struct {
			int32_t pid, tid;
		} itrace_start;
		struct {
			bool out, preempted;
			/* The next task on the way out and the previous one on the way in; -1 in a SWITCH. */
			int32_t other_pid, other_tid;
		} context_switch; /* SWITCH and SWITCH_CPU_WIDE */
		struct {
			int32_t pid, tid;
			struct bytes links; /* a u64 device and a u64 inode for each kind */
		} namespaces;
		struct {
			uint16_t type, flags;
			uint32_t id;
			struct bytes tag;
		} bpf;
		struct {
			uint64_t address;
			struct bytes before, after;
		} text_poke;
		uint64_t hw_id; /* AUX_OUTPUT_HW_ID */
		struct {
			uint64_t cookie;
			struct bytes callchain;
		} deferred; /* CALLCHAIN_DEFERRED */
	};
};

/* Returns 0, -EBADMSG for a malformed record, or -EOPNOTSUPP for a type that this program does not know.
 * With NULL for `event`, no sample_id is read. */
int record_decode(const struct traced_event *event, const struct perf_event_header *header,
		  struct record *record);

/* The record types, as bits (1 << type), whose lines have the type `name`: "mmap" covers MMAP and MMAP2, and
 * "all" every one. Zero for an unknown name. */
uint64_t record_types_named(const char *name);

/* The `type` of the line for a record type, or NULL. */
const char *record_type_name(uint32_t type);
