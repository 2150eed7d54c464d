#include "decode/record.h"

#include "decode/abi.h"
#include "decode/tracepoint/field.h"

#include <errno.h>

#define BUILD_ID_BYTES 20
#define MD5_BYTES 16
#define BPF_TAG_BYTES 8

static const char *const type_names[ABI_RECORD_TYPES] = {
	[PERF_RECORD_MMAP] = "mmap",
	[PERF_RECORD_LOST] = "lost",
	[PERF_RECORD_COMM] = "comm",
	[PERF_RECORD_EXIT] = "exit",
	[PERF_RECORD_THROTTLE] = "throttle",
	[PERF_RECORD_UNTHROTTLE] = "unthrottle",
	[PERF_RECORD_FORK] = "fork",
	[PERF_RECORD_READ] = "read",
	[PERF_RECORD_MMAP2] = "mmap",
	[PERF_RECORD_AUX] = "aux",
	[PERF_RECORD_ITRACE_START] = "itrace_start",
	[PERF_RECORD_LOST_SAMPLES] = "lost",
	[PERF_RECORD_SWITCH] = "switch",
	[PERF_RECORD_SWITCH_CPU_WIDE] = "switch",
	[PERF_RECORD_NAMESPACES] = "namespaces",
	[PERF_RECORD_KSYMBOL] = "ksymbol",
	[PERF_RECORD_BPF_EVENT] = "bpf_event",
	[PERF_RECORD_CGROUP] = "cgroup",
	[PERF_RECORD_TEXT_POKE] = "text_poke",
	[ABI_RECORD_AUX_OUTPUT_HW_ID] = "aux_output_hw_id",
	[ABI_RECORD_CALLCHAIN_DEFERRED] = "callchain_deferred",
};

const char *record_type_name(uint32_t type)
{
	return type < ABI_RECORD_TYPES ? type_names[type] : NULL;
}

uint64_t record_types_named(const char *name)
{
	uint64_t types = 0;

	for (uint32_t type = 0; type < ABI_RECORD_TYPES; type++)
		if (type_names[type] && (!strcmp(name, "all") || !strcmp(name, type_names[type])))
			types |= 1ULL << type;
	return types;
}

/* Takes the sample_id off the end of `body`. */
static void take_sample_id(struct reader *body, uint64_t type, struct record *record)
{
	const uint64_t fields = PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID |
				PERF_SAMPLE_CPU | PERF_SAMPLE_IDENTIFIER;
	size_t size = sizeof(uint64_t) * (size_t)__builtin_popcountll(type & fields);
	struct reader reader;

	if (size > reader_left(body)) {
		body->overrun = true;
		return;
	}
	body->end -= size;
	reader = reader_of((struct bytes){ body->end, size });
	if (type & PERF_SAMPLE_TID) {
		record->pid = reader_s32(&reader);
		record->tid = reader_s32(&reader);
	}
	if (type & PERF_SAMPLE_TIME)
		record->time = reader_u64(&reader);
	if (type & PERF_SAMPLE_ID)
		record->id = reader_u64(&reader);
	if (type & PERF_SAMPLE_STREAM_ID)
		record->stream_id = reader_u64(&reader);
	if (type & PERF_SAMPLE_CPU)
		record->cpu = (int32_t)reader_u64(&reader);
	if (type & PERF_SAMPLE_IDENTIFIER)
		record->id = reader_u64(&reader);
}

/* Whether an MMAP2 record holds a build id instead of a device and an inode. Its flag cannot be trusted:
 * once one event has asked for build ids, many kernels since 5.12 leave the flag set in the copies for
 * other events. Nor can the attr, because perf makes up records with real build ids for any event. So
 * where the event did not ask, the bytes decide: a build id's size lies where the major number would, and
 * its first bytes where the minor would. No file system is on the majors 16 to 20. */
static bool has_build_id(struct reader ahead, const struct record *record)
{
	uint32_t size, first;

	if (!(record->misc & ABI_MISC_MMAP_BUILD_ID))
		return false;
	if (record->event && record->event->attr.build_id)
		return true;
	size = reader_u32(&ahead);
	first = reader_u32(&ahead);
	return size && size <= BUILD_ID_BYTES && (size >= MD5_BYTES || first >> DEVICE_MINOR_BITS);
}

static void take_file_identity(struct reader *reader, struct record *record)
{
	if (has_build_id(*reader, record)) {
		size_t size = reader_u32(reader) & 0xff;

		record->mmap.build_id = reader_bytes(reader, BUILD_ID_BYTES);
		if (size > record->mmap.build_id.size)
			reader->overrun = true;
		else
			record->mmap.build_id.size = size;
	} else {
		record->misc &= ~ABI_MISC_MMAP_BUILD_ID;
		record->mmap.major = reader_u32(reader);
		record->mmap.minor = reader_u32(reader);
		record->mmap.inode = reader_u64(reader);
		record->mmap.generation = reader_u64(reader);
	}
}

static void take_mmap(struct reader *reader, struct record *record)
{
	record->mmap.pid = reader_s32(reader);
	record->mmap.tid = reader_s32(reader);
	record->mmap.address = reader_u64(reader);
	record->mmap.length = reader_u64(reader);
	record->mmap.offset = reader_u64(reader);
	if (record->type == PERF_RECORD_MMAP2) {
		take_file_identity(reader, record);
		record->mmap.prot = reader_u32(reader);
		record->mmap.flags = reader_u32(reader);
	}
	record->mmap.path = reader_string(reader);
}

static void take_switch(struct reader *reader, struct record *record)
{
	bool wide = record->type == PERF_RECORD_SWITCH_CPU_WIDE;

	record->context_switch.out = record->misc & PERF_RECORD_MISC_SWITCH_OUT;
	record->context_switch.preempted = record->misc & PERF_RECORD_MISC_SWITCH_OUT_PREEMPT;
	record->context_switch.other_pid = wide ? reader_s32(reader) : -1;
	record->context_switch.other_tid = wide ? reader_s32(reader) : -1;
}

static void take_text_poke(struct reader *reader, struct record *record)
{
	uint16_t before, after;

	record->text_poke.address = reader_u64(reader);
	before = reader_u16(reader);
	after = reader_u16(reader);
	record->text_poke.before = reader_bytes(reader, before);
	record->text_poke.after = reader_bytes(reader, after);
}

static void take_body(struct reader *reader, struct record *record)
{
	switch (record->type) {
	case PERF_RECORD_MMAP:
	case PERF_RECORD_MMAP2:
		take_mmap(reader, record);
		break;
	case PERF_RECORD_LOST:
		record->lost.id = reader_u64(reader);
		record->lost.count = reader_u64(reader);
		break;
	case PERF_RECORD_LOST_SAMPLES:
		record->lost.id = record->id;
		record->lost.count = reader_u64(reader);
		break;
	case PERF_RECORD_COMM:
		record->comm.pid = reader_s32(reader);
		record->comm.tid = reader_s32(reader);
		record->comm.name = reader_string(reader);
		record->comm.exec = record->misc & PERF_RECORD_MISC_COMM_EXEC;
		break;
	case PERF_RECORD_FORK:
	case PERF_RECORD_EXIT:
		record->task.pid = reader_s32(reader);
		record->task.ppid = reader_s32(reader);
		record->task.tid = reader_s32(reader);
		record->task.ptid = reader_s32(reader);
		record->task.time = reader_u64(reader);
		break;
	case PERF_RECORD_THROTTLE:
	case PERF_RECORD_UNTHROTTLE:
		record->throttle.time = reader_u64(reader);
		record->throttle.id = reader_u64(reader);
		record->throttle.stream_id = reader_u64(reader);
		break;
	case PERF_RECORD_READ:
		record->read.pid = reader_s32(reader);
		record->read.tid = reader_s32(reader);
		read_values_take(reader, record->event ? record->event->attr.read_format : 0,
				 &record->read.values);
		/* Without the attr, the values cannot be told from the times and ids. */
		reader->overrun |= !record->event;
		break;
	case PERF_RECORD_AUX:
		record->aux.offset = reader_u64(reader);
		record->aux.size = reader_u64(reader);
		record->aux.flags = reader_u64(reader);
		break;
	case PERF_RECORD_ITRACE_START:
		record->itrace_start.pid = reader_s32(reader);
		record->itrace_start.tid = reader_s32(reader);
		break;
	case PERF_RECORD_SWITCH:
	case PERF_RECORD_SWITCH_CPU_WIDE:
		take_switch(reader, record);
		break;
	case PERF_RECORD_NAMESPACES:
		record->namespaces.pid = reader_s32(reader);
		record->namespaces.tid = reader_s32(reader);
		record->namespaces.links = reader_array(reader, reader_u64(reader), 2 * sizeof(uint64_t));
		break;
	case PERF_RECORD_KSYMBOL:
		record->ksymbol.address = reader_u64(reader);
		record->ksymbol.length = reader_u32(reader);
		record->ksymbol.type = reader_u16(reader);
		record->ksymbol.flags = reader_u16(reader);
		record->ksymbol.name = reader_string(reader);
		break;
	case PERF_RECORD_BPF_EVENT:
		record->bpf.type = reader_u16(reader);
		record->bpf.flags = reader_u16(reader);
		record->bpf.id = reader_u32(reader);
		record->bpf.tag = reader_bytes(reader, BPF_TAG_BYTES);
		break;
	case PERF_RECORD_CGROUP:
		record->cgroup.id = reader_u64(reader);
		record->cgroup.path = reader_string(reader);
		break;
	case PERF_RECORD_TEXT_POKE:
		take_text_poke(reader, record);
		break;
	case ABI_RECORD_AUX_OUTPUT_HW_ID:
		record->hw_id = reader_u64(reader);
		break;
	case ABI_RECORD_CALLCHAIN_DEFERRED:
		record->deferred.cookie = reader_u64(reader);
		record->deferred.callchain = reader_array(reader, reader_u64(reader), sizeof(uint64_t));
		break;
	default:
		break;
	}
}

int record_decode(const struct traced_event *event, const struct perf_event_header *header,
		  struct record *record)
{
	struct reader reader = reader_of((struct bytes){ (const unsigned char *)header, header->size });

	if (!record_type_name(header->type))
		return -EOPNOTSUPP;
	memset(record, 0, sizeof(*record));
	record->event = event;
	record->type = header->type;
	record->misc = header->misc;
	record->pid = record->tid = record->cpu = -1;
	reader_bytes(&reader, sizeof(*header));
	if (event && event->attr.sample_id_all)
		take_sample_id(&reader, event->attr.sample_type, record);
	take_body(&reader, record);
	return reader.overrun ? -EBADMSG : 0;
}
