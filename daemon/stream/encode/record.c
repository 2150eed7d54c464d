/* The lines of records that are not samples. */
#include "stream/encode/encode_internal.h"

#include "decode/abi.h"

#include <sys/mman.h>

/* The one string of a record that may not be UTF-8. */
struct record_string {
	const char *key, *text;
};

static void write_device(struct json *json, uint64_t major, uint64_t minor)
{
	json_literal(json, "\"");
	json_bare(json, major);
	json_literal(json, ":");
	json_bare(json, minor);
	json_literal(json, "\"");
}

static void write_mmap(const struct encoder *encoder, struct json *json, const struct record *record)
{
	const uint32_t prot = record->mmap.prot;
	const char modes[] = { prot & PROT_READ ? 'r' : '-', prot & PROT_WRITE ? 'w' : '-',
			       prot & PROT_EXEC ? 'x' : '-', record->mmap.flags & MAP_SHARED ? 's' : 'p' };

	json_member(json, "address", json_address, address_shown(encoder, record->mmap.address));
	json_member(json, "length", json_unsigned, record->mmap.length);
	json_member(json, "offset", json_unsigned, record->mmap.offset);
	json_member(json, "executable", json_bool, !(record->misc & PERF_RECORD_MISC_MMAP_DATA));
	if (record->type != PERF_RECORD_MMAP2)
		return;
	json_member(json, "prot", json_string, modes, sizeof(modes));
	json_member(json, "flags", json_unsigned, record->mmap.flags);
	if (record->misc & ABI_MISC_MMAP_BUILD_ID) {
		json_member(json, "build_id", json_hex, record->mmap.build_id.data,
			    record->mmap.build_id.size);
	} else {
		json_member(json, "device", write_device, record->mmap.major, record->mmap.minor);
		json_member(json, "inode", json_unsigned, record->mmap.inode);
		json_member(json, "generation", json_unsigned, record->mmap.generation);
	}
}

static void write_switch(struct json *json, const struct record *record)
{
	json_member(json, "out", json_bool, record->context_switch.out);
	if (record->context_switch.preempted)
		json_member(json, "preempt", json_bool, true);
	if (record->context_switch.other_tid < 0)
		return;
	if (record->context_switch.out) {
		json_member(json, "next_pid", json_signed, record->context_switch.other_pid);
		json_member(json, "next_tid", json_signed, record->context_switch.other_tid);
	} else {
		json_member(json, "prev_pid", json_signed, record->context_switch.other_pid);
		json_member(json, "prev_tid", json_signed, record->context_switch.other_tid);
	}
}

static void write_namespaces(struct json *json, struct bytes links)
{
	static const char *const kinds[] = { "net", "uts", "ipc", "pid", "user", "mnt", "cgroup" };
	struct reader reader = reader_of(links);
	char *first = json->at;

	for (uint64_t kind = 0; reader_left(&reader); kind++) {
		json_literal(json, ",{\"kind\":");
		json_enum_name(json, kind, NAMES(kinds));
		json_member(json, "device", json_unsigned, reader_u64(&reader));
		json_member(json, "inode", json_unsigned, reader_u64(&reader));
		json_literal(json, "}");
	}
	json_enclose(json, first, "[]");
}

static void write_aux(struct json *json, const struct record *record)
{
	static const char *const flags[] = { "truncated", "overwrite", "partial", "collision" };

	json_member(json, "offset", json_unsigned, record->aux.offset);
	json_member(json, "size", json_unsigned, record->aux.size);
	json_member(json, "flags", json_bit_names, record->aux.flags, NAMES(flags));
	if (record->aux.flags >> 8 & 0xff)
		json_member(json, "format", json_unsigned, record->aux.flags >> 8 & 0xff);
}

static void write_kernel_change(const struct encoder *encoder, struct json *json, const struct record *record)
{
	static const char *const symbol_kinds[] = { "unknown", "bpf", "out_of_line" };
	static const char *const bpf_kinds[] = { "unknown", "load", "unload" };

	if (record->type == PERF_RECORD_KSYMBOL) {
		json_member(json, "address", json_address, address_shown(encoder, record->ksymbol.address));
		json_member(json, "length", json_unsigned, record->ksymbol.length);
		json_member(json, "kind", json_enum_name, record->ksymbol.type, NAMES(symbol_kinds));
		json_member(json, "unregister", json_bool,
			    record->ksymbol.flags & PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER);
	} else if (record->type == PERF_RECORD_BPF_EVENT) {
		json_member(json, "kind", json_enum_name, record->bpf.type, NAMES(bpf_kinds));
		json_member(json, "flags", json_unsigned, record->bpf.flags);
		json_member(json, "id", json_unsigned, record->bpf.id);
		json_member(json, "tag", json_hex, record->bpf.tag.data, record->bpf.tag.size);
	} else {
		/* An instruction may hold an address. */
		bool shown = !encoder->hides_kernel;

		json_member(json, "address", json_address, address_shown(encoder, record->text_poke.address));
		json_member(json, "old", json_hex, record->text_poke.before.data,
			    shown ? record->text_poke.before.size : 0);
		json_member(json, "new", json_hex, record->text_poke.after.data,
			    shown ? record->text_poke.after.size : 0);
	}
}

static struct record_string write_body(const struct encoder *encoder, struct json *json,
				       const struct record *record)
{
	switch (record->type) {
	case PERF_RECORD_MMAP:
	case PERF_RECORD_MMAP2:
		write_mmap(encoder, json, record);
		return (struct record_string){ "path", record->mmap.path };
	case PERF_RECORD_COMM:
		json_member(json, "exec", json_bool, record->comm.exec);
		return (struct record_string){ "comm", record->comm.name };
	case PERF_RECORD_FORK:
	case PERF_RECORD_EXIT:
		json_member(json, "ppid", json_signed, record->task.ppid);
		json_member(json, "ptid", json_signed, record->task.ptid);
		break;
	case PERF_RECORD_LOST:
	case PERF_RECORD_LOST_SAMPLES:
		json_member(json, "where", json_text, "kernel");
		json_member(json, "count", json_unsigned, record->lost.count);
		break;
	case PERF_RECORD_THROTTLE:
	case PERF_RECORD_UNTHROTTLE:
		json_member(json, "id", json_unsigned, record->throttle.id);
		json_member(json, "stream_id", json_unsigned, record->throttle.stream_id);
		break;
	case PERF_RECORD_READ:
		json_member(json, "read", encode_read_values, &record->read.values);
		break;
	case PERF_RECORD_AUX:
		write_aux(json, record);
		break;
	case PERF_RECORD_SWITCH:
	case PERF_RECORD_SWITCH_CPU_WIDE:
		write_switch(json, record);
		break;
	case PERF_RECORD_NAMESPACES:
		json_member(json, "namespaces", write_namespaces, record->namespaces.links);
		break;
	case PERF_RECORD_KSYMBOL:
		write_kernel_change(encoder, json, record);
		return (struct record_string){ "name", record->ksymbol.name };
	case PERF_RECORD_BPF_EVENT:
	case PERF_RECORD_TEXT_POKE:
		write_kernel_change(encoder, json, record);
		break;
	case PERF_RECORD_CGROUP:
		json_member(json, "id", json_unsigned, record->cgroup.id);
		return (struct record_string){ "path", record->cgroup.path };
	case ABI_RECORD_AUX_OUTPUT_HW_ID:
		json_member(json, "hw_id", json_unsigned, record->hw_id);
		break;
	case ABI_RECORD_CALLCHAIN_DEFERRED:
		json_member(json, "cookie", json_unsigned, record->deferred.cookie);
		json_member(json, "callchain", encode_callchain, encoder, record->deferred.callchain);
		break;
	default:
		break;
	}
	return (struct record_string){ 0 };
}

/* Where a record's body names a task, the line is about that one. */
static struct task subject_of(const struct record *record)
{
	switch (record->type) {
	case PERF_RECORD_MMAP:
	case PERF_RECORD_MMAP2:
		return (struct task){ .pid = record->mmap.pid, .tid = record->mmap.tid };
	case PERF_RECORD_COMM:
		return (struct task){ .pid = record->comm.pid, .tid = record->comm.tid };
	case PERF_RECORD_FORK:
	case PERF_RECORD_EXIT:
		return (struct task){ .pid = record->task.pid, .tid = record->task.tid };
	case PERF_RECORD_READ:
		return (struct task){ .pid = record->read.pid, .tid = record->read.tid };
	case PERF_RECORD_ITRACE_START:
		return (struct task){ .pid = record->itrace_start.pid, .tid = record->itrace_start.tid };
	case PERF_RECORD_NAMESPACES:
		return (struct task){ .pid = record->namespaces.pid, .tid = record->namespaces.tid };
	default:
		return (struct task){ .pid = record->pid, .tid = record->tid };
	}
}

static uint64_t time_of(const struct record *record)
{
	if (record->time)
		return record->time;
	if (record->type == PERF_RECORD_FORK || record->type == PERF_RECORD_EXIT)
		return record->task.time;
	if (record->type == PERF_RECORD_THROTTLE || record->type == PERF_RECORD_UNTHROTTLE)
		return record->throttle.time;
	return 0;
}

/* Records of other types come from whichever event asked for the side-band, so their lines name no event. */
static bool is_about_its_event(uint32_t type)
{
	return type == PERF_RECORD_THROTTLE || type == PERF_RECORD_UNTHROTTLE || type == PERF_RECORD_READ ||
	       type == PERF_RECORD_AUX || type == PERF_RECORD_ITRACE_START ||
	       type == ABI_RECORD_AUX_OUTPUT_HW_ID;
}

void encode_record(struct encoder *encoder, struct json *json, const struct record *record,
		   const struct sample_context *context)
{
	const struct task subject = subject_of(record);
	struct originals originals = { json };
	struct sample_context known = *context;
	struct record_string string;
	bool valid;

	if (record->type == PERF_RECORD_COMM || (known.task && known.task->tid != subject.tid))
		known.task = NULL;
	if (time_of(record))
		encode_time(encoder, json, time_of(record));
	if (record->event && is_about_its_event(record->type))
		json_member(json, "event", json_text, record->event->name);
	/* perf writes an empty sample_id into the records that it makes up for what was running already. */
	if (record->cpu >= 0 && (record->time || !record->event || !record->event->record_time_offset))
		json_member(json, "cpu", json_signed, record->cpu);
	valid = encode_task_members(encoder, json, subject.pid, subject.tid, &known);
	if (context->late)
		json_member(json, "late", json_bool, true);
	string = write_body(encoder, json, record);
	if (string.key) {
		json_literal(json, ",");
		json_text(json, string.key);
		json_literal(json, ":");
		if (!json_text(json, string.text))
			originals_add(
				&originals, "", string.key,
				(struct bytes){ (const unsigned char *)string.text, strlen(string.text) });
	}
	if (!valid)
		originals_add_task(&originals, &known);
	originals_close(&originals);
}
