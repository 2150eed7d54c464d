/* Every kernel record that is not a sample, taken apart. Strings and bytes point into the record. */
#pragma once

#include "decode/event.h"

#include <stdbool.h>

struct record {
	const struct event *event;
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
	};
};

/* Returns 0, -EBADMSG for a malformed record, or -EOPNOTSUPP for a type that this program does not know. */
int record_decode(const struct event *event, const struct perf_event_header *header, struct record *record);

/* The record types, as bits (1 << type), whose lines have the type `name`: "mmap" covers MMAP and MMAP2, and
 * "all" every one. Zero for an unknown name. */
uint64_t record_types_named(const char *name);

/* The `type` of the line for a record type, or NULL. */
const char *record_type_name(uint32_t type);
