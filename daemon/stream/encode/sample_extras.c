/* The sample fields that only some events carry. Bit layouts are those of <linux/perf_event.h>. */
#include "stream/encode/encode_internal.h"

#include "decode/abi.h"

#include <fnmatch.h>
#include <sys/param.h>

#define REGISTERS_MAX 64

static uint64_t bits(uint64_t value, unsigned int first, unsigned int count)
{
	return value >> first & ((1ULL << count) - 1);
}

void json_bit_names(struct json *json, uint64_t value, const char *const *names, size_t count)
{
	char *first = json->at;

	for (size_t bit = 0; bit < count; bit++) {
		if (value >> bit & 1 && names[bit]) {
			json_literal(json, ",");
			json_text(json, names[bit]);
		}
	}
	json_enclose(json, first, "[]");
}

void json_enum_name(struct json *json, uint64_t value, const char *const *names, size_t count)
{
	if (value < count && names[value])
		json_text(json, names[value]);
	else
		json_unsigned(json, value);
}

void encoder_set_arch(struct encoder *encoder, const char *arch)
{
	static const char *const x86[REGISTERS_MAX] = {
		"ax", "bx", "cx", "dx", "si", "di", "bp",  "sp",  "ip",	 "flags", "cs",	 "ss",
		"ds", "es", "fs", "gs", "r8", "r9", "r10", "r11", "r12", "r13",	  "r14", "r15",
	};
	static const char *const arm64[REGISTERS_MAX] = {
		"x0",  "x1",  "x2",  "x3",  "x4",  "x5",  "x6",	 "x7",	"x8",  "x9",	    "x10", "x11",
		"x12", "x13", "x14", "x15", "x16", "x17", "x18", "x19", "x20", "x21",	    "x22", "x23",
		"x24", "x25", "x26", "x27", "x28", "x29", "lr",	 "sp",	"pc",  [46] = "vg",
	};
	static const char *const arm[REGISTERS_MAX] = {
		"r0", "r1", "r2",  "r3", "r4", "r5", "r6", "r7",
		"r8", "r9", "r10", "fp", "ip", "sp", "lr", "pc",
	};

	encoder->register_names = NULL;
	if (!arch)
		return;
	if (!fnmatch("@(x86*|i?86)", arch, FNM_EXTMATCH))
		encoder->register_names = x86;
	else if (!fnmatch("@(aarch64|arm64)", arch, FNM_EXTMATCH))
		encoder->register_names = arm64;
	else if (!fnmatch("arm*", arch, 0))
		encoder->register_names = arm;
}

static void write_registers(struct json *json, const char *const *names, uint64_t abi, uint64_t mask,
			    struct bytes values)
{
	struct reader reader = reader_of(values);

	json_literal(json, "{\"abi\":");
	json_unsigned(json, abi == PERF_SAMPLE_REGS_ABI_32 ? 32 : 64);
	for (; mask; mask &= mask - 1) {
		unsigned int bit = (unsigned int)__builtin_ctzll(mask);

		json_literal(json, ",");
		if (names && names[bit]) {
			json_text(json, names[bit]);
		} else {
			json_literal(json, "\"reg");
			json_bare(json, bit);
			json_literal(json, "\"");
		}
		json_literal(json, ":");
		json_address(json, reader_u64(&reader));
	}
	json_literal(json, "}");
}

void encode_read_values(struct json *json, const struct read_values *values)
{
	char *object = json->at, *array;

	if (values->format & PERF_FORMAT_TOTAL_TIME_ENABLED)
		json_member(json, "enabled", json_unsigned, values->enabled);
	if (values->format & PERF_FORMAT_TOTAL_TIME_RUNNING)
		json_member(json, "running", json_unsigned, values->running);
	json_literal(json, ",\"values\":");
	array = json->at;
	for (size_t i = 0; i < values->count; i++) {
		struct read_value value = read_values_at(values, i);

		json_literal(json, ",{\"value\":");
		json_unsigned(json, value.value);
		if (values->format & PERF_FORMAT_ID)
			json_member(json, "id", json_unsigned, value.id);
		if (values->format & ABI_FORMAT_LOST)
			json_member(json, "lost", json_unsigned, value.lost);
		json_literal(json, "}");
	}
	json_enclose(json, array, "[]");
	json_enclose(json, object, "{}");
}

void encode_callchain(struct json *json, const struct encoder *encoder, struct bytes callchain)
{
	char *first = json->at;

	for (struct reader reader = reader_of(callchain); reader_left(&reader);) {
		uint64_t address = reader_u64(&reader);

		if (address < (uint64_t)PERF_CONTEXT_MAX) {
			json_literal(json, ",");
			json_address(json, address_shown(encoder, address));
		}
	}
	json_enclose(json, first, "[]");
}

static void write_branch_flags(struct json *json, uint64_t flags, uint64_t options)
{
	static const char *const types[] = {
		NULL,	      "cond",	    "uncond",	  "ind",    "call",   "ind_call", "ret",    "syscall",
		"sysret",     "cond_call",  "cond_ret",	  "eret",   "irq",    "serror",	  "no_tx",  NULL,
		"fault_algn", "fault_data", "fault_inst", "arch_1", "arch_2", "arch_3",	  "arch_4", "arch_5",
	};
	static const char *const speculations[] = { NULL, "wrong_path", "non_speculative", "correct_path" };
	static const char *const privileges[] = { NULL, "user", "kernel", "hypervisor" };
	const uint64_t type = bits(flags, 20, 4), extended = 15;

	if (bits(flags, 0, 2))
		json_member(json, "mispredicted", json_bool, bits(flags, 0, 1));
	if (bits(flags, 2, 1))
		json_member(json, "in_tx", json_bool, true);
	if (bits(flags, 3, 1))
		json_member(json, "abort", json_bool, true);
	if (bits(flags, 4, 16))
		json_member(json, "cycles", json_unsigned, bits(flags, 4, 16));
	if (type)
		json_member(json, "kind", json_enum_name, type == extended ? 16 + bits(flags, 26, 4) : type,
			    NAMES(types));
	if (bits(flags, 24, 2))
		json_member(json, "speculation", json_enum_name, bits(flags, 24, 2), NAMES(speculations));
	if (options & ABI_BRANCH_PRIV_SAVE && bits(flags, 30, 3))
		json_member(json, "privilege", json_enum_name, bits(flags, 30, 3), NAMES(privileges));
}

static void write_branches(struct json *json, const struct encoder *encoder, const struct sample *sample)
{
	struct reader branches = reader_of(sample->branches);
	const unsigned char *counters = sample->branch_counters.data;
	char *first = json->at;

	while (reader_left(&branches)) {
		json_literal(json, ",{\"from\":");
		json_address(json, address_shown(encoder, reader_u64(&branches)));
		json_member(json, "to", json_address, address_shown(encoder, reader_u64(&branches)));
		write_branch_flags(json, reader_u64(&branches), sample->event->attr.branch_sample_type);
		if (counters) {
			uint64_t value;

			memcpy(&value, counters, sizeof(value));
			counters += sizeof(value);
			json_member(json, "counters", json_unsigned, value);
		}
		json_literal(json, "}");
	}
	json_enclose(json, first, "[]");
}

/* The lowest bit of most of its parts says that the part is not available. */
static void write_data_source(struct json *json, uint64_t source)
{
	static const char *const operations[] = { "load", "store", "prefetch", "exec" };
	static const char *const levels[] = { "hit",
					      "miss",
					      "L1",
					      "LFB",
					      "L2",
					      "L3",
					      "local_ram",
					      "remote_ram_1",
					      "remote_ram_2",
					      "remote_cache_1",
					      "remote_cache_2",
					      "io",
					      "uncached" };
	static const char *const snoops[] = { "none", "hit", "miss", "hit_modified", "forward", "peer" };
	static const char *const tlbs[] = { "hit", "miss", "L1", "L2", "walker", "fault" };
	static const char *const places[] = { NULL,	"L1",	     "L2",  "L3",	"L4",
					      "L2_MHB", "MSC",	     "L0",  "uncached", "CXL",
					      "io",	"any_cache", "LFB", "ram",	"pmem" };
	static const char *const blocks[] = { "data", "address" };
	const uint64_t snoop = bits(source, 20, 4) | bits(source, 38, 2) << 4, place = bits(source, 33, 4);

	json_literal(json, "{\"value\":");
	json_address(json, source);
	if (bits(source, 1, 4))
		json_member(json, "op", json_bit_names, bits(source, 1, 4), NAMES(operations));
	if (bits(source, 6, 13))
		json_member(json, "level", json_bit_names, bits(source, 6, 13), NAMES(levels));
	if (place && place != 15)
		json_member(json, "place", json_enum_name, place, NAMES(places));
	if (bits(source, 37, 1))
		json_member(json, "remote", json_bool, true);
	if (bits(source, 43, 3))
		json_member(json, "hops", json_unsigned, bits(source, 43, 3) - 1);
	if (snoop)
		json_member(json, "snoop", json_bit_names, snoop, NAMES(snoops));
	if (bits(source, 25, 1))
		json_member(json, "locked", json_bool, true);
	if (bits(source, 27, 6))
		json_member(json, "tlb", json_bit_names, bits(source, 27, 6), NAMES(tlbs));
	if (bits(source, 41, 2))
		json_member(json, "blocked", json_bit_names, bits(source, 41, 2), NAMES(blocks));
	if (bits(source, 46, 5))
		json_member(json, "region", json_unsigned, bits(source, 46, 5));
	json_literal(json, "}");
}

static void write_transaction(struct json *json, uint64_t transaction)
{
	static const char *const flags[] = { "elision", "transaction", "sync",		 "async",
					     "retry",	"conflict",    "capacity_write", "capacity_read" };

	json_literal(json, "{\"value\":");
	json_address(json, transaction);
	json_member(json, "flags", json_bit_names, transaction, NAMES(flags));
	json_member(json, "abort_code", json_unsigned, transaction >> 32);
	json_literal(json, "}");
}

static void write_memory_access(struct json *json, const struct sample *sample, uint64_t show)
{
	if (show & (PERF_SAMPLE_WEIGHT | ABI_SAMPLE_WEIGHT_STRUCT)) {
		bool parts = sample->event->attr.sample_type & ABI_SAMPLE_WEIGHT_STRUCT;

		json_member(json, "weight", json_unsigned,
			    parts ? bits(sample->weight, 0, 32) : sample->weight);
		if (parts) {
			json_member(json, "weight2", json_unsigned, bits(sample->weight, 32, 16));
			json_member(json, "weight3", json_unsigned, bits(sample->weight, 48, 16));
		}
	}
	if (show & PERF_SAMPLE_DATA_SRC)
		json_member(json, "data_src", write_data_source, sample->data_src);
	if (show & PERF_SAMPLE_TRANSACTION)
		json_member(json, "transaction", write_transaction, sample->transaction);
	/* For these three, the kernel writes zero where it does not know. */
	if (show & PERF_SAMPLE_PHYS_ADDR && sample->phys_addr)
		json_member(json, "phys_addr", json_address, sample->phys_addr);
	if (show & ABI_SAMPLE_DATA_PAGE_SIZE && sample->data_page_size)
		json_member(json, "data_page_size", json_unsigned, sample->data_page_size);
	if (show & ABI_SAMPLE_CODE_PAGE_SIZE && sample->code_page_size)
		json_member(json, "code_page_size", json_unsigned, sample->code_page_size);
}

static void write_machine_state(const struct encoder *encoder, struct json *json, const struct sample *sample,
				uint64_t show)
{
	const struct perf_event_attr *attr = &sample->event->attr;

	if (show & PERF_SAMPLE_CALLCHAIN)
		json_member(json, "callchain", encode_callchain, encoder, sample->callchain);
	if (show & PERF_SAMPLE_BRANCH_STACK) {
		json_member(json, "branches", write_branches, encoder, sample);
		if (sample->branch_hw_index != UINT64_MAX)
			json_member(json, "branch_hw_index", json_unsigned, sample->branch_hw_index);
	}
	if (show & PERF_SAMPLE_REGS_USER && sample->regs_user.size)
		json_member(json, "regs_user", write_registers, encoder->register_names,
			    sample->regs_user_abi, attr->sample_regs_user, sample->regs_user);
	if (show & PERF_SAMPLE_REGS_INTR && sample->regs_intr.size)
		json_member(json, "regs_intr", write_registers, encoder->register_names,
			    sample->regs_intr_abi, attr->sample_regs_intr, sample->regs_intr);
	if (show & PERF_SAMPLE_STACK_USER && sample->stack_user.size)
		json_member(json, "stack_user", json_hex, sample->stack_user.data, sample->stack_user.size);
	if (show & PERF_SAMPLE_AUX && sample->aux.size)
		json_member(json, "aux", json_hex, sample->aux.data, sample->aux.size);
}

/* The fields that are left out to hide the kernel's addresses. In the kernel, a register may hold part of
 * one. */
static __attribute__((noinline)) uint64_t options_withheld(const struct sample *sample)
{
	bool in_user = (sample->misc & PERF_RECORD_MISC_CPUMODE_MASK) == PERF_RECORD_MISC_USER;
	uint64_t withheld = PERF_SAMPLE_PHYS_ADDR | PERF_SAMPLE_AUX;

	if (!in_user || words_hold_kernel_address(sample->regs_intr))
		withheld |= PERF_SAMPLE_REGS_INTR;
	/* Raw data without a plan has no known alignment. */
	for (size_t skip = 0; !sample->event->plan && skip < MIN(sample->raw.size, sizeof(uint64_t));
	     skip += 4)
		if (words_hold_kernel_address(
			    (struct bytes){ sample->raw.data + skip, sample->raw.size - skip }))
			withheld |= PERF_SAMPLE_RAW;
	return withheld;
}

void encode_options(const struct encoder *encoder, struct json *json, const struct sample *sample,
		    uint64_t show)
{
	if (encoder->hides_kernel)
		show &= ~options_withheld(sample);
	if (show & PERF_SAMPLE_PERIOD)
		json_member(json, "period", json_unsigned, sample->period);
	if (show & PERF_SAMPLE_IP)
		json_member(json, "ip", json_address, address_shown(encoder, sample->ip));
	if (show & PERF_SAMPLE_ADDR)
		json_member(json, "addr", json_address, address_shown(encoder, sample->addr));
	if (show & (PERF_SAMPLE_ID | PERF_SAMPLE_IDENTIFIER))
		json_member(json, "id", json_unsigned, sample->id);
	if (show & PERF_SAMPLE_STREAM_ID)
		json_member(json, "stream_id", json_unsigned, sample->stream_id);
	if (show & PERF_SAMPLE_CGROUP)
		json_member(json, "cgroup_id", json_unsigned, sample->cgroup);
	if (show & PERF_SAMPLE_READ)
		json_member(json, "read", encode_read_values, &sample->read);
	if (show & PERF_SAMPLE_RAW)
		json_member(json, "raw", json_hex, sample->raw.data, sample->raw.size);
	write_memory_access(json, sample, show);
	write_machine_state(encoder, json, sample, show);
}
