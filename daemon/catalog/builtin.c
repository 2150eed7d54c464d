/* The events whose numbers are part of the kernel's ABI, under the names that perf gave them. */
#include "catalog/catalog_internal.h"
#include "proto/util/array.h"

#include <linux/hw_breakpoint.h>
#include <stdio.h>
#include <string.h>

#define SPELLINGS 4

/* Indexed by the kernel's number. The first spelling is the one that is listed. */
typedef const char *const spellings[SPELLINGS];

static spellings software[] = {
	{ "cpu-clock" },
	{ "task-clock" },
	{ "page-faults", "faults" },
	{ "context-switches", "cs" },
	{ "cpu-migrations", "migrations" },
	{ "minor-faults" },
	{ "major-faults" },
	{ "alignment-faults" },
	{ "emulation-faults" },
	{ "dummy" },
	{ "bpf-output" },
	{ "cgroup-switches" },
};

static spellings hardware[] = {
	{ "cycles", "cpu-cycles" },
	{ "instructions" },
	{ "cache-references" },
	{ "cache-misses" },
	{ "branches", "branch-instructions" },
	{ "branch-misses" },
	{ "bus-cycles" },
	{ "stalled-cycles-frontend", "idle-cycles-frontend" },
	{ "stalled-cycles-backend", "idle-cycles-backend" },
	{ "ref-cycles" },
};

static spellings caches[] = {
	{ "L1-dcache", "l1-d", "l1d", "L1-data" },
	{ "L1-icache", "l1-i", "l1i", "L1-instruction" },
	{ "LLC", "L2" },
	{ "dTLB", "d-tlb", "Data-TLB" },
	{ "iTLB", "i-tlb", "Instruction-TLB" },
	{ "branch", "bpu", "btb", "bpc" },
	{ "node" },
};

static spellings operations[] = {
	{ "loads", "load", "read" },
	{ "stores", "store", "write" },
	{ "prefetches", "prefetch", "speculative-read", "speculative-load" },
};

static spellings results[] = {
	{ "refs", "Reference", "ops", "access" },
	{ "misses", "miss" },
};

/* Takes a word of the table off the front of `*text`, with the dash after it. -1 where none is there. */
static int word_take(const char **text, spellings *table, size_t count)
{
	for (size_t number = 0; number < count; number++) {
		for (size_t i = 0; i < SPELLINGS && table[number][i]; i++) {
			size_t size = strlen(table[number][i]);
			const char *end;

			if (strncasecmp(*text, table[number][i], size) != 0)
				continue;
			end = *text + size;
			if (*end && (*end != '-' || !end[1]))
				continue;
			*text = end + (*end == '-');
			return (int)number;
		}
	}
	return -1;
}

static bool word_find(const char *name, spellings *table, size_t count, uint64_t *config)
{
	int number = word_take(&name, table, count);

	*config = (uint64_t)number;
	return number >= 0 && !*name;
}

/* Nothing stores to a cache of instructions, and only L1 prefetches them. */
static bool cache_has_operation(int cache, int operation)
{
	if (cache == PERF_COUNT_HW_CACHE_L1I)
		return operation != PERF_COUNT_HW_CACHE_OP_WRITE;
	if (cache == PERF_COUNT_HW_CACHE_ITLB || cache == PERF_COUNT_HW_CACHE_BPU)
		return operation == PERF_COUNT_HW_CACHE_OP_READ;
	return true;
}

static bool cache_find(const char *name, uint64_t *config)
{
	int cache = word_take(&name, caches, ARRAY_LENGTH(caches));
	int operation = word_take(&name, operations, ARRAY_LENGTH(operations));
	int result = word_take(&name, results, ARRAY_LENGTH(results));

	if (operation < 0)
		operation = PERF_COUNT_HW_CACHE_OP_READ;
	if (result < 0)
		result = PERF_COUNT_HW_CACHE_RESULT_ACCESS;
	if (cache < 0 || *name || !cache_has_operation(cache, operation))
		return false;
	*config = (uint64_t)(cache | operation << 8 | result << 16);
	return true;
}

static bool raw_find(const char *name, uint64_t *config)
{
	char number[32];

	return name[0] == 'r' &&
	       snprintf(number, sizeof(number), "0x%s", name + (strncmp(name, "r0x", 3) ? 1 : 3)) <
		       (int)sizeof(number) &&
	       syntax_number(number, config);
}

bool builtin_find(const char *name, uint32_t *type, uint64_t *config)
{
	if (word_find(name, software, ARRAY_LENGTH(software), config))
		*type = PERF_TYPE_SOFTWARE;
	else if (word_find(name, hardware, ARRAY_LENGTH(hardware), config))
		*type = PERF_TYPE_HARDWARE;
	else if (cache_find(name, config))
		*type = PERF_TYPE_HW_CACHE;
	else if (raw_find(name, config))
		*type = PERF_TYPE_RAW;
	else
		return false;
	return true;
}

int builtin_resolve(struct resolver *resolver, const char *name)
{
	struct event_def *def;
	uint64_t config;
	uint32_t type;

	if (!builtin_find(name, &type, &config))
		return NOT_FOUND;
	if (type != PERF_TYPE_SOFTWARE)
		return pmu_resolve_generic(resolver, name, type, config);
	def = resolver_add(resolver, EVENT_SOFTWARE, name);
	if (!def)
		return -1;
	def->attr.type = type;
	def->attr.config = config;
	if (config == PERF_COUNT_SW_CPU_CLOCK || config == PERF_COUNT_SW_TASK_CLOCK)
		snprintf(def->unit, sizeof(def->unit), "ns");
	return 0;
}

bool catalog_name_builtin(uint32_t type, uint64_t config, char *name, size_t size)
{
	/* A hybrid processor's PMU is in the upper half. */
	uint32_t number = (uint32_t)config, cache = number & 0xff, operation = number >> 8 & 0xff;
	uint32_t missed = number >> 16;

	if (type == PERF_TYPE_SOFTWARE && config < ARRAY_LENGTH(software))
		snprintf(name, size, "%s", software[config][0]);
	else if (type == PERF_TYPE_HARDWARE && number < ARRAY_LENGTH(hardware))
		snprintf(name, size, "%s", hardware[number][0]);
	else if (type == PERF_TYPE_HW_CACHE && cache < ARRAY_LENGTH(caches) &&
		 operation < ARRAY_LENGTH(operations) && missed < ARRAY_LENGTH(results))
		snprintf(name, size, "%s-%s%s", caches[cache][0], operations[operation][missed],
			 missed ? "-misses" : "");
	else if (type == PERF_TYPE_RAW)
		snprintf(name, size, "r%llx", (unsigned long long)config);
	else
		return false;
	return true;
}

void builtin_list(const struct name_sink *sink)
{
	char name[64];

	for (size_t i = 0; i < ARRAY_LENGTH(software); i++)
		sink->take(sink->context, software[i][0], EVENT_SOFTWARE);
	for (size_t i = 0; i < ARRAY_LENGTH(hardware); i++)
		sink->take(sink->context, hardware[i][0], EVENT_HARDWARE);
	for (int cache = 0; cache < (int)ARRAY_LENGTH(caches); cache++) {
		for (int i = 0; i < (int)ARRAY_LENGTH(operations) * 2; i++) {
			uint64_t config = (uint64_t)(cache | i / 2 << 8 | i % 2 << 16);

			if (cache_has_operation(cache, i / 2) &&
			    catalog_name_builtin(PERF_TYPE_HW_CACHE, config, name, sizeof(name)))
				sink->take(sink->context, name, EVENT_HARDWARE);
		}
	}
}

/* mem:ADDR[/LENGTH][:ACCESS][:MODIFIERS] */
int breakpoint_resolve(struct resolver *resolver, const char *text)
{
	char copy[EVENT_NAME_MAX], *rest = copy, *length_text, *address_text;
	uint32_t access = HW_BREAKPOINT_EMPTY;
	uint64_t address, length = 0;
	struct event_def *def;

	snprintf(copy, sizeof(copy), "%s", text + strlen("mem:"));
	length_text = strsep(&rest, ":");
	address_text = strsep(&length_text, "/");
	if (!catalog_parse_address(address_text, &address) ||
	    (length_text && !syntax_number(length_text, &length)))
		return error_set(
			resolver->error, ERROR_PARAMS,
			"\"%s\" is no breakpoint; write mem:ADDR[/LENGTH][:ACCESS], as in mem:0x601040/8:w",
			text);
	if (rest && *rest && strspn(rest, "rwx") == strcspn(rest, ":"))
		for (const char *letter = strsep(&rest, ":"); *letter; letter++)
			access |= *letter == 'r'   ? HW_BREAKPOINT_R
				  : *letter == 'w' ? HW_BREAKPOINT_W
						   : HW_BREAKPOINT_X;
	if (!access)
		access = HW_BREAKPOINT_RW;
	if ((access & HW_BREAKPOINT_X) && access != HW_BREAKPOINT_X)
		return error_set(resolver->error, ERROR_PARAMS,
				 "\"%s\" mixes x with r or w; a breakpoint watches either code or data",
				 text);
	def = resolver_add(resolver, EVENT_BREAKPOINT, text);
	if (!def)
		return -1;
	def->attr.type = PERF_TYPE_BREAKPOINT;
	def->attr.bp_type = access;
	def->attr.bp_addr = address;
	/* Data is watched in aligned pieces, so by default take the widest that fits, up to an int. */
	if (!length_text && access != HW_BREAKPOINT_X)
		length = 1U << __builtin_ctzll(address | HW_BREAKPOINT_LEN_4);
	else if (!length_text)
#ifdef __aarch64__
		length = HW_BREAKPOINT_LEN_4;
#else
		length = sizeof(long);
#endif
	def->attr.bp_len = length;
	return syntax_apply_modifiers(def, rest ? rest : "", resolver->error);
}
