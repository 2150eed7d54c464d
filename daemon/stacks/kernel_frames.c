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

DURABLE_LAYOUT(DURABLE_KERNEL_FRAMES, struct regions);

struct kernel_frames {
	struct durable *durable;
	struct regions *regions;
	struct file_search *search;
	bool live, tried;

	struct kernel_symbols *table, *previous;
	uint64_t generation, shift; /* from a sample's addresses to the table's */
	uint64_t read_at, modules_at, pause;
	/* kallsyms has no sizes, so a BPF program that was loaded after the table was read looks like the
	 * end of its neighbour. These are the address ranges that were sampled before the table was read,
	 * and whose names in it are therefore right. */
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

int kernel_frames_new(struct durable *durable, struct file_search *search, bool live,
		      struct kernel_frames **kernel)
{
	struct regions *regions = durable_part(durable, DURABLE_KERNEL_FRAMES, sizeof(*regions));
	struct kernel_frames *self = regions ? calloc(1, sizeof(*self)) : NULL;

	if (!self)
		return -ENOMEM;
	self->durable = durable;
	self->regions = regions;
	self->search = search;
	self->live = self->tried = live;
	/* Reading kallsyms is slow. If it waited for the first sample, short-lived processes would exit
	 * meanwhile, before their files were opened. */
	if (live)
		kernel_symbols_get(&self->table);
	*kernel = self;
	return 0;
}

void kernel_frames_free(struct kernel_frames *kernel)
{
	if (!kernel)
		return;
	kernel_symbols_put(kernel->table);
	kernel_symbols_put(kernel->previous);
	free(kernel);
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

static struct region *region_add(struct kernel_frames *kernel, uint64_t address, uint64_t length,
				 uint64_t time)
{
	struct regions *regions = kernel->regions;
	struct region *region = &regions->ring[regions->added % REGIONS_MAX];

	durable_touch(kernel->durable, &regions->added, sizeof(regions->added));
	durable_touch(kernel->durable, region, sizeof(*region));
	regions->added++;
	*region = (struct region){ address, length, time, UINT64_MAX };
	return region;
}

static void record_ksymbol(struct kernel_frames *kernel, const struct record *record)
{
	struct region *region;

	if (!(record->ksymbol.flags & PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER)) {
		region = region_add(kernel, record->ksymbol.address, record->ksymbol.length, record->time);
		region->kind =
			record->ksymbol.type == PERF_RECORD_KSYMBOL_TYPE_BPF ? REGION_BPF : REGION_OTHER;
		snprintf(region->name, sizeof(region->name), "%s", record->ksymbol.name);
	} else if ((region = region_find(kernel->regions, record->ksymbol.address, record->time))) {
		durable_touch(kernel->durable, &region->unloaded, sizeof(region->unloaded));
		region->unloaded = record->time;
	}
}

/* perf describes the kernel as "[kernel.kallsyms]SYMBOL" with that symbol's address for an offset, and a
 * module by its file, or as "[NAME]". */
static void record_kernel_mapping(struct kernel_frames *kernel, const struct record *record)
{
	const char *path = record->mmap.path, *slash = strrchr(path, '/');
	const char *name = slash ? slash + 1 : path + (path[0] == '[');
	struct region *region;

	if (strncmp(path, IMAGE_PREFIX, strlen(IMAGE_PREFIX)) == 0) {
		snprintf(kernel->anchor, sizeof(kernel->anchor), "%s", path + strlen(IMAGE_PREFIX));
		kernel->anchor_address = record->mmap.offset;
		kernel->build_id =
			build_id_from_bytes(record->mmap.build_id.data, record->mmap.build_id.size);
	} else if (path[0] == '[' || strstr(name, ".ko")) {
		region = region_add(kernel, record->mmap.address, record->mmap.length, record->time);
		region->kind = REGION_MODULE;
		snprintf(region->name, sizeof(region->name), "[%.*s]", (int)strcspn(name, ".]"), name);
		for (char *dash = region->name; (dash = strchr(dash, '-'));)
			*dash = '_';
	}
}

void kernel_frames_record(struct kernel_frames *kernel, const struct record *record)
{
	if (record->type == PERF_RECORD_KSYMBOL)
		record_ksymbol(kernel, record);
	else if ((record->type == PERF_RECORD_MMAP || record->type == PERF_RECORD_MMAP2) &&
		 (record->misc & PERF_RECORD_MISC_CPUMODE_MASK) == PERF_RECORD_MISC_KERNEL)
		record_kernel_mapping(kernel, record);
}

void kernel_frames_begin(struct kernel_frames *kernel)
{
	if (kernel->previous)
		kernel_symbols_put(kernel->previous);
	kernel->previous = NULL;
	kernel->module_count = 0;
}

uint64_t kernel_frames_generation(const struct kernel_frames *kernel)
{
	return kernel->generation;
}

/* KASLR puts the same kernel at another address after each boot. One symbol's recorded address gives the
 * shift. */
static void table_load_for_replay(struct kernel_frames *kernel)
{
	uint64_t address;

	if (!kernel->anchor_address || !file_search_is_this_kernel(kernel->search, &kernel->build_id) ||
	    kernel_symbols_get(&kernel->table) < 0)
		return;
	if (kernel_symbols_address(kernel->table, kernel->anchor, &address)) {
		kernel->shift = address - kernel->anchor_address;
	} else {
		kernel_symbols_put(kernel->table);
		kernel->table = NULL;
	}
}

/* Frames of the current stack may point into the old table, so it is kept as `previous` until the stack
 * ends. That allows one replacement per stack. */
static void table_replace(struct kernel_frames *kernel, int (*get)(struct kernel_symbols **))
{
	struct kernel_symbols *table;

	if (kernel->previous || get(&table) < 0)
		return;
	if (table == kernel->table) {
		kernel_symbols_put(table);
		return;
	}
	kernel->previous = kernel->table;
	kernel->table = table;
	kernel->generation++;
}

static void table_check_modules(struct kernel_frames *kernel, uint64_t time)
{
	if (time <= kernel->modules_at + MODULES_CHECK_NS)
		return;
	kernel->modules_at = clock_now();
	table_replace(kernel, kernel_symbols_get);
}

static void table_read_again(struct kernel_frames *kernel, uint64_t time)
{
	uint64_t now = clock_now();

	if (time <= kernel->read_at || now < kernel->read_at + kernel->pause || kernel->previous)
		return;
	kernel->pause = now > kernel->read_at + 2 * REREAD_MAX_NS
				? REREAD_MIN_NS
				: MIN(2 * kernel->pause + REREAD_MIN_NS, REREAD_MAX_NS);
	kernel->read_at = now;
	table_replace(kernel, kernel_symbols_get_fresh);
}

static bool table_find(const struct kernel_frames *kernel, uint64_t address, struct kernel_symbol *symbol)
{
	return kernel->table && kernel_symbols_find(kernel->table, address + kernel->shift, symbol);
}

static bool is_bpf(const struct kernel_symbol *symbol)
{
	return symbol->module && strcmp(symbol->module, "bpf") == 0;
}

static bool program_is_proven(struct kernel_frames *kernel, const struct kernel_symbol *symbol,
			      uint64_t address, uint64_t time)
{
	struct proven *proven = &kernel->proven[symbol->address / 64 % PROVEN_MAX];

	if (proven->address == symbol->address && address - symbol->address < proven->length)
		return true;
	if (time > kernel->read_at)
		return false;
	/* Programs begin on boundaries of 64 bytes or more. */
	*proven = (struct proven){ symbol->address, roundup(address + 1, 64) - symbol->address };
	return true;
}

/* Only a session on whole CPUs gets records of BPF programs, and none gets records of modules. */
static bool find_loaded_live(struct kernel_frames *kernel, uint64_t address, uint64_t time,
			     struct kernel_symbol *symbol)
{
	bool found = table_find(kernel, address, symbol);

	if (found && is_bpf(symbol) && program_is_proven(kernel, symbol, address, time))
		return true;
	table_check_modules(kernel, time);
	if (table_find(kernel, address, symbol) && !is_bpf(symbol))
		return true;
	table_read_again(kernel, time);
	return table_find(kernel, address, symbol) &&
	       (!is_bpf(symbol) || program_is_proven(kernel, symbol, address, time));
}

static void frame_set_symbol(struct frame *frame, const char *name, uint64_t address)
{
	frame->symbol = name;
	frame->symbol_size = (uint32_t)strlen(name);
	frame->symbol_offset = frame->ip - address;
}

static const char *module_dso(struct kernel_frames *kernel, const char *module)
{
	char *text = kernel->modules[kernel->module_count++ % STACK_FRAMES_MAX];

	snprintf(text, MODULE_BYTES, "[%s]", module ? module : "kernel");
	return text;
}

static void find_loaded(struct kernel_frames *kernel, uint64_t time, struct frame *frame)
{
	const struct region *region = region_find(kernel->regions, frame->ip, time);
	struct kernel_symbol symbol;

	if (region && region->kind != REGION_MODULE) {
		frame_set_symbol(frame, region->name, region->address);
		frame_set_dso(frame, region->kind == REGION_BPF ? BPF_DSO : KERNEL_DSO);
	} else if (region) {
		frame_set_dso(frame, region->name);
		/* Modules move by other amounts than the kernel, so only those of this boot can be named. */
		if (!kernel->shift && table_find(kernel, frame->ip, &symbol) &&
		    symbol.address >= region->address &&
		    strcmp(module_dso(kernel, symbol.module), region->name) == 0)
			frame_set_symbol(frame, symbol.name, symbol.address);
	} else if (kernel->live && kernel->table && find_loaded_live(kernel, frame->ip, time, &symbol)) {
		frame_set_symbol(frame, symbol.name, symbol.address);
		frame_set_dso(frame, module_dso(kernel, symbol.module));
	}
}

bool kernel_frames_find(struct kernel_frames *kernel, uint64_t time, struct frame *frame)
{
	struct kernel_symbol symbol;

	if (!kernel->tried)
		table_load_for_replay(kernel);
	kernel->tried = true;
	frame_set_dso(frame, KERNEL_DSO);
	if (table_find(kernel, frame->ip, &symbol) && !symbol.module) {
		frame_set_symbol(frame, symbol.name, symbol.address - kernel->shift);
		return true;
	}
	find_loaded(kernel, time, frame);
	return false;
}
