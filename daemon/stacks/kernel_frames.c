#include "stacks/kernel_frames.h"

#include "base/clock.h"
#include "host/kallsyms.h"
#include "privsep/build_id.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define KERNEL_DSO "[kernel]"
#define BPF_DSO "[bpf]"
#define IMAGE_PREFIX "[kernel.kallsyms]"
#define REGIONS_MAX 4096U
#define NAME_BYTES 128U
#define MODULE_BYTES 64U
#define PROVEN_MAX 512U
#define MODULES_CHECK_NS (100 * NS_PER_MS)
/* Reading kallsyms takes a tenth of a second, so the pause doubles while it keeps being asked for. */
#define REREAD_MIN_NS NS_PER_SECOND
#define REREAD_MAX_NS (64 * NS_PER_SECOND)

/* Code that a record announced: a BPF program or a trampoline, or a module in a recording. */
struct region {
	uint64_t address, length, loaded, unloaded;
	enum {
		REGION_BPF,
		REGION_OTHER,
		REGION_MODULE
	} kind;
	char name[NAME_BYTES];
};

struct regions {
	uint64_t added;
	struct region ring[REGIONS_MAX];
};

struct kernel_frames {
	struct durable *durable;
	struct regions *regions;
	struct file_search *finder;
	bool live, tried;

	struct kernel_symbols *table, *previous;
	uint64_t generation, shift; /* from a sample's addresses to the table's */
	uint64_t read_at, modules_at, pause;
	/* kallsyms has no sizes, so a BPF program that is loaded later looks like the end of its neighbour.
	 * These are the parts of programs that ran before a table was read, and are therefore in it. */
	struct proven {
		uint64_t address, length;
	} proven[PROVEN_MAX];

	/* From a recording: where one symbol of its kernel was. */
	char anchor[NAME_BYTES];
	uint64_t anchor_address;
	struct build_id build_id;

	size_t module_count;
	char modules[STACK_FRAMES_MAX][MODULE_BYTES];
};

size_t kernel_frames_durable_size(void)
{
	return sizeof(struct regions);
}

int kernel_frames_new(struct durable *durable, struct file_search *finder, bool live,
		      struct kernel_frames **names)
{
	struct regions *regions = durable_part(durable, sizeof(*regions));
	struct kernel_frames *self = regions ? calloc(1, sizeof(*self)) : NULL;

	if (!self)
		return -ENOMEM;
	self->durable = durable;
	self->regions = regions;
	self->finder = finder;
	self->live = self->tried = live;
	/* At the first sample, the pause would let short-lived processes get away with their files. */
	if (live)
		kernel_symbols_get(&self->table);
	*names = self;
	return 0;
}

void kernel_frames_free(struct kernel_frames *names)
{
	if (!names)
		return;
	kernel_symbols_put(names->table);
	kernel_symbols_put(names->previous);
	free(names);
}

static struct region *region_find(struct regions *regions, uint64_t address, uint64_t time)
{
	for (uint64_t back = 1; back <= MIN(regions->added, REGIONS_MAX); back++) {
		struct region *region = &regions->ring[(regions->added - back) % REGIONS_MAX];

		if (address - region->address < region->length && region->loaded <= time)
			return time <= region->unloaded ? region : NULL;
	}
	return NULL;
}

static struct region *region_add(struct kernel_frames *names, uint64_t address, uint64_t length,
				 uint64_t time)
{
	struct regions *regions = names->regions;
	struct region *region = &regions->ring[regions->added % REGIONS_MAX];

	durable_touch(names->durable, &regions->added, sizeof(regions->added));
	durable_touch(names->durable, region, sizeof(*region));
	regions->added++;
	*region = (struct region){ address, length, time, UINT64_MAX };
	return region;
}

static void record_ksymbol(struct kernel_frames *names, const struct record *record)
{
	struct region *region;

	if (!(record->ksymbol.flags & PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER)) {
		region = region_add(names, record->ksymbol.address, record->ksymbol.length, record->time);
		region->kind =
			record->ksymbol.type == PERF_RECORD_KSYMBOL_TYPE_BPF ? REGION_BPF : REGION_OTHER;
		snprintf(region->name, sizeof(region->name), "%s", record->ksymbol.name);
	} else if ((region = region_find(names->regions, record->ksymbol.address, record->time))) {
		durable_touch(names->durable, &region->unloaded, sizeof(region->unloaded));
		region->unloaded = record->time;
	}
}

/* perf describes the kernel as "[kernel.kallsyms]SYMBOL" with that symbol's address for an offset, and a
 * module by its file, or as "[NAME]". */
static void record_kernel_mapping(struct kernel_frames *names, const struct record *record)
{
	const char *path = record->mmap.path, *slash = strrchr(path, '/');
	const char *name = slash ? slash + 1 : path + (path[0] == '[');
	struct region *region;

	if (strncmp(path, IMAGE_PREFIX, strlen(IMAGE_PREFIX)) == 0) {
		snprintf(names->anchor, sizeof(names->anchor), "%s", path + strlen(IMAGE_PREFIX));
		names->anchor_address = record->mmap.offset;
		names->build_id = build_id_from_bytes(record->mmap.build_id.data, record->mmap.build_id.size);
	} else if (path[0] == '[' || strstr(name, ".ko")) {
		region = region_add(names, record->mmap.address, record->mmap.length, record->time);
		region->kind = REGION_MODULE;
		snprintf(region->name, sizeof(region->name), "[%.*s]", (int)strcspn(name, ".]"), name);
		for (char *dash = region->name; (dash = strchr(dash, '-'));)
			*dash = '_';
	}
}

void kernel_frames_record(struct kernel_frames *names, const struct record *record)
{
	if (record->type == PERF_RECORD_KSYMBOL)
		record_ksymbol(names, record);
	else if ((record->type == PERF_RECORD_MMAP || record->type == PERF_RECORD_MMAP2) &&
		 (record->misc & PERF_RECORD_MISC_CPUMODE_MASK) == PERF_RECORD_MISC_KERNEL)
		record_kernel_mapping(names, record);
}

void kernel_frames_begin(struct kernel_frames *names)
{
	if (names->previous)
		kernel_symbols_put(names->previous);
	names->previous = NULL;
	names->module_count = 0;
}

uint64_t kernel_frames_generation(const struct kernel_frames *names)
{
	return names->generation;
}

/* The same kernel lies elsewhere after each boot. */
static void table_load_for_replay(struct kernel_frames *names)
{
	uint64_t address;

	if (!names->anchor_address || !file_search_is_this_kernel(names->finder, &names->build_id) ||
	    kernel_symbols_get(&names->table) < 0)
		return;
	if (kernel_symbols_address(names->table, names->anchor, &address)) {
		names->shift = address - names->anchor_address;
	} else {
		kernel_symbols_put(names->table);
		names->table = NULL;
	}
}

/* The texts of the table before it stay until the stack ends, so there is one change per stack at most. */
static void table_replace(struct kernel_frames *names, int (*get)(struct kernel_symbols **))
{
	struct kernel_symbols *table;

	if (names->previous || get(&table) < 0)
		return;
	if (table == names->table) {
		kernel_symbols_put(table);
		return;
	}
	names->previous = names->table;
	names->table = table;
	names->generation++;
}

static void table_check_modules(struct kernel_frames *names, uint64_t time)
{
	if (time <= names->modules_at + MODULES_CHECK_NS)
		return;
	names->modules_at = clock_now();
	table_replace(names, kernel_symbols_get);
}

static void table_read_again(struct kernel_frames *names, uint64_t time)
{
	uint64_t now = clock_now();

	if (time <= names->read_at || now < names->read_at + names->pause || names->previous)
		return;
	names->pause = now > names->read_at + 2 * REREAD_MAX_NS
			       ? REREAD_MIN_NS
			       : MIN(2 * names->pause + REREAD_MIN_NS, REREAD_MAX_NS);
	names->read_at = now;
	table_replace(names, kernel_symbols_get_fresh);
}

static bool table_find(const struct kernel_frames *names, uint64_t address, struct kernel_symbol *symbol)
{
	return names->table && kernel_symbols_find(names->table, address + names->shift, symbol);
}

static bool is_bpf(const struct kernel_symbol *symbol)
{
	return symbol->module && strcmp(symbol->module, "bpf") == 0;
}

static bool program_is_proven(struct kernel_frames *names, const struct kernel_symbol *symbol,
			      uint64_t address, uint64_t time)
{
	struct proven *proven = &names->proven[symbol->address / 64 % PROVEN_MAX];

	if (proven->address == symbol->address && address - symbol->address < proven->length)
		return true;
	if (time > names->read_at)
		return false;
	/* Programs begin on boundaries of 64 bytes or more. */
	*proven = (struct proven){ symbol->address, roundup(address + 1, 64) - symbol->address };
	return true;
}

/* Only a session on whole CPUs gets records of BPF programs, and none gets records of modules. */
static bool find_loaded_live(struct kernel_frames *names, uint64_t address, uint64_t time,
			     struct kernel_symbol *symbol)
{
	bool found = table_find(names, address, symbol);

	if (found && is_bpf(symbol) && program_is_proven(names, symbol, address, time))
		return true;
	table_check_modules(names, time);
	if (table_find(names, address, symbol) && !is_bpf(symbol))
		return true;
	table_read_again(names, time);
	return table_find(names, address, symbol) &&
	       (!is_bpf(symbol) || program_is_proven(names, symbol, address, time));
}

static void frame_set_dso(struct frame *frame, const char *dso)
{
	frame->dso = dso;
	frame->dso_size = (uint32_t)strlen(dso);
}

static void frame_set_symbol(struct frame *frame, const char *name, uint64_t address)
{
	frame->symbol = name;
	frame->symbol_size = (uint32_t)strlen(name);
	frame->symbol_offset = frame->ip - address;
}

static const char *module_dso(struct kernel_frames *names, const char *module)
{
	char *text = names->modules[names->module_count++ % STACK_FRAMES_MAX];

	snprintf(text, MODULE_BYTES, "[%s]", module ? module : "kernel");
	return text;
}

static void find_loaded(struct kernel_frames *names, uint64_t time, struct frame *frame)
{
	const struct region *region = region_find(names->regions, frame->ip, time);
	struct kernel_symbol symbol;

	if (region && region->kind != REGION_MODULE) {
		frame_set_symbol(frame, region->name, region->address);
		frame_set_dso(frame, region->kind == REGION_BPF ? BPF_DSO : KERNEL_DSO);
	} else if (region) {
		frame_set_dso(frame, region->name);
		/* Modules move by other amounts than the kernel, so only those of this boot can be named. */
		if (!names->shift && table_find(names, frame->ip, &symbol) &&
		    symbol.address >= region->address &&
		    strcmp(module_dso(names, symbol.module), region->name) == 0)
			frame_set_symbol(frame, symbol.name, symbol.address);
	} else if (names->live && names->table && find_loaded_live(names, frame->ip, time, &symbol)) {
		frame_set_symbol(frame, symbol.name, symbol.address);
		frame_set_dso(frame, module_dso(names, symbol.module));
	}
}

bool kernel_frames_find(struct kernel_frames *names, uint64_t time, struct frame *frame)
{
	struct kernel_symbol symbol;

	if (!names->tried)
		table_load_for_replay(names);
	names->tried = true;
	frame_set_dso(frame, KERNEL_DSO);
	if (table_find(names, frame->ip, &symbol) && !symbol.module) {
		frame_set_symbol(frame, symbol.name, symbol.address - names->shift);
		return true;
	}
	find_loaded(names, time, frame);
	return false;
}
