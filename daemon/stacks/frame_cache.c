#include "stacks/frame_cache.h"

#include "durable/durable.h"
#include "elf/unwind.h"
#include "proto/util/array.h"
#include "proto/util/hash.h"
#include "stacks/image_cache.h"
#include "stacks/jit_cache.h"
#include "stacks/kernel_frames.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define SLOTS 8192U
#define MEMO_BYTES (7 * FRAME_MEMO_BLOCK)
/* A frame with lines needs a larger memo. Beyond this sum, further ones are encoded each time. */
#define SOURCE_MEMO_BYTES (8U << 20)
#define LIVE_IMAGE_BYTES (128U << 20)
#define JIT_BYTES (32U << 20)
#define REPLAY_IMAGE_BYTES (1U << 30)
/* For the slots with their rules, the paths of files, and the kernel's symbols. */
#define OTHER_BYTES (16U << 20)
#define KERNEL_VERSION UINT64_MAX
#define JIT_DSO "[jit]"
#define MEMFD_PREFIX "/memfd:"

struct slot {
	uint64_t version, address, generation; /* version 0 matches nothing */
	struct cached_file *file;
	struct unwind_rule *rule;
	struct frame_source *source;
	bool has_rule, has_name;
	struct cached_frame cached;
	struct frame_memo memo;
	char memo_text[MEMO_BYTES];
};

struct frame_cache {
	struct image_cache *images;
	struct jit_cache *jits;
	struct kernel_frames *kernel;
	struct image_cache_clock clock;
	uint64_t serial;
	bool nameless, wants_source;
	size_t source_memo_bytes, source_memo_budget;
	struct frame_source *retired;  /* they left their slots, and the current stack may point to them */
	const struct jit_map *jit_map; /* of this stack's process, once it was needed */
	struct slot slots[SLOTS];
};

size_t frame_cache_memory_size(double share)
{
	return (size_t)(share * (LIVE_IMAGE_BYTES + JIT_BYTES + SOURCE_MEMO_BYTES)) + OTHER_BYTES;
}

int frame_cache_new(struct durable *durable, struct file_search *search, bool live,
		    struct frame_cache **cache)
{
	struct frame_cache *self = calloc(1, sizeof(*self));

	if (!self ||
	    image_cache_new(search, &self->clock, live,
			    live ? durable_allowance(durable, LIVE_IMAGE_BYTES) : REPLAY_IMAGE_BYTES,
			    &self->images) < 0 ||
	    jit_cache_new(search, live, durable_allowance(durable, JIT_BYTES), &self->jits) < 0 ||
	    kernel_frames_new(durable, search, live, &self->kernel) < 0) {
		frame_cache_free(self);
		return -ENOMEM;
	}
	self->clock.call = 1;
	self->source_memo_budget = durable_allowance(durable, SOURCE_MEMO_BYTES);
	*cache = self;
	return 0;
}

static void retired_free(struct frame_cache *cache)
{
	for (struct frame_source *source; (source = cache->retired); free(source))
		cache->retired = source->next;
}

void frame_cache_free(struct frame_cache *cache)
{
	if (!cache)
		return;
	for (size_t i = 0; i < SLOTS; i++) {
		free(cache->slots[i].rule);
		free(cache->slots[i].source);
	}
	retired_free(cache);
	image_cache_free(cache->images);
	jit_cache_free(cache->jits);
	kernel_frames_free(cache->kernel);
	free(cache);
}

void frame_cache_record(struct frame_cache *cache, const struct record *record)
{
	kernel_frames_record(cache->kernel, record);
}

void frame_cache_want_source(struct frame_cache *cache)
{
	cache->clock.generation += !cache->wants_source;
	cache->wants_source = true;
}

void frame_cache_set_hurry(struct frame_cache *cache, bool (*must_hurry)(const void *), const void *context)
{
	struct source_loader *loader = image_cache_source_loader(cache->images);

	loader->must_hurry = must_hurry;
	loader->context = context;
}

void frame_cache_skip_names(struct frame_cache *cache, bool skip)
{
	cache->nameless = skip;
}

void frame_cache_begin(struct frame_cache *cache, bool unwind)
{
	if (unwind)
		image_cache_want_unwinding(cache->images);
	retired_free(cache);
	cache->clock.call++;
	cache->jit_map = NULL;
	kernel_frames_begin(cache->kernel);
}

void frame_cache_hold(struct frame_cache *cache, const struct process *process, const struct mapping *mapping)
{
	frame_cache_begin(cache, false);
	image_cache_hold(cache->images, process, mapping);
}

void frame_cache_tick(struct frame_cache *cache)
{
	image_cache_tick(cache->images);
	jit_cache_tick(cache->jits);
}

static struct slot *slot_for(struct frame_cache *cache, uint64_t version, uint64_t address)
{
	return &cache->slots[hash_word(version << 44, address) % SLOTS];
}

/* The memo stays, because an earlier frame of this stack may still point to it. */
static void slot_reset(struct frame_cache *cache, struct slot *slot, uint64_t address)
{
	if (slot->source) {
		slot->source->next = cache->retired;
		cache->retired = slot->source;
		cache->source_memo_bytes -= slot->source->memo.capacity;
	}
	free(slot->rule);
	memset(slot, 0, offsetof(struct slot, memo));
	slot->address = slot->cached.frame.ip = address;
}

static void slot_keep(struct frame_cache *cache, struct slot *slot, uint64_t version)
{
	slot->version = version;
	slot->cached.frame.serial = ++cache->serial;
	slot->memo.text = slot->memo_text;
	slot->memo.capacity = MEMO_BYTES;
	slot->cached.frame.memo =
		slot->source && slot->source->memo.capacity ? &slot->source->memo : &slot->memo;
}

const struct cached_frame *frame_cache_find_kernel(struct frame_cache *cache, uint64_t time, uint64_t address)
{
	struct slot *slot = slot_for(cache, KERNEL_VERSION, address);

	if (slot->version == KERNEL_VERSION && slot->address == address &&
	    slot->generation == kernel_frames_generation(cache->kernel))
		return &slot->cached;
	slot_reset(cache, slot, address);
	if (kernel_frames_find(cache->kernel, time, &slot->cached.frame))
		slot_keep(cache, slot, KERNEL_VERSION);
	slot->generation = kernel_frames_generation(cache->kernel);
	return &slot->cached;
}

static void frame_name(struct frame *frame, const struct symbol *symbol, uint64_t at)
{
	frame->symbol = symbol->name;
	frame->symbol_size = symbol->name_size;
	frame->symbol_offset = at - symbol->address;
}

/* With its key. A byte that is escaped takes up to six, and a text that is not UTF-8 is repeated in hex. */
static size_t json_size_of(const char *text)
{
	size_t size = 0, unusual = 0;

	for (; text && text[size]; size++)
		unusual += text[size] < ' ' || text[size] > '~' || text[size] == '"' || text[size] == '\\';
	return 24 + size + (unusual ? 32 + 2 * size + 5 * unusual : 0);
}

static struct frame_source *frame_source_new(struct frame_cache *cache, const struct image *image,
					     const struct frame *frame)
{
	struct source_place places[SOURCE_PLACES_MAX];
	size_t count = image_find_source(image, frame->offset, places), json_size = 0, memo_size;
	struct frame_source *source;

	if (!count)
		return NULL;
	for (size_t i = 0; i < count; i++)
		json_size += json_size_of(places[i].symbol) + json_size_of(places[i].file);
	memo_size =
		roundup(json_size + frame->symbol_size + frame->dso_size + MEMO_BYTES / 2, FRAME_MEMO_BLOCK);
	if (cache->source_memo_bytes + memo_size > cache->source_memo_budget)
		memo_size = 0;
	source = malloc(sizeof(*source) + count * sizeof(*places) + memo_size);
	if (!source)
		return NULL;
	*source = (struct frame_source){
		.json_size = (uint32_t)json_size,
		.inlined_count = (uint32_t)count - 1,
		.memo = { .capacity = (uint32_t)memo_size, .text = (char *)(source->places + count) },
	};
	memcpy(source->places, places, count * sizeof(*places));
	cache->source_memo_bytes += memo_size;
	return source;
}

static void find_compiled_code(struct frame_cache *cache, const struct process *process, struct frame *frame,
			       bool unwind)
{
	struct symbol symbol;

	/* Generated code has no rules, and only its name can tell how to unwind it. */
	if (cache->nameless && !unwind)
		return;
	if (!cache->jit_map)
		cache->jit_map = jit_cache_find(cache->jits, process);
	if (!jit_map_find(cache->jit_map, frame->ip, &symbol))
		return;
	frame_name(frame, &symbol, frame->ip);
	frame_set_dso(frame, JIT_DSO);
	frame->has_offset = false;
}

static enum frame_start frame_start_of(struct image *image, uint64_t offset, const struct unwind_rule *rule)
{
	static const struct {
		const char *name;
		enum frame_start start;
	} known[] = {
		{ "main", FRAME_IS_MAIN },
		{ "__libc_start_call_main", FRAME_STARTS_CHAIN },
		{ "__libc_start_main", FRAME_STARTS_CHAIN },
		{ "start_thread", FRAME_STARTS_CHAIN },
		/* A goroutine, a thread of Go's runtime, and the scheduler, which gets an empty stack. */
		{ "runtime.goexit", FRAME_STARTS_THREAD },
		{ "runtime.mstart", FRAME_STARTS_THREAD },
		{ "runtime.rt0_go", FRAME_STARTS_THREAD },
		{ "runtime.mcall", FRAME_STARTS_THREAD },
	};
	struct symbol symbol;

	/* The dynamic linker's entry point has no rule to say that it is the outermost frame. */
	if (rule ? unwind_rule_is_outermost(rule) : image_is_entry(image, offset))
		return FRAME_STARTS_THREAD;
	if (!image_find_symbol(image, offset, &symbol))
		return FRAME_HAS_CALLERS;
	for (size_t i = 0; i < ARRAY_LENGTH(known); i++) {
		size_t size = strlen(known[i].name);

		/* Go's linker adds a suffix to the names of functions in assembly. */
		if (strncmp(symbol.name, known[i].name, size) == 0 &&
		    (!symbol.name[size] || strcmp(symbol.name + size, ".abi0") == 0))
			return known[i].start;
	}
	return FRAME_HAS_CALLERS;
}

/* Returns whether the answer may be cached. It may not where a file is missing, since that may turn up, or
 * for a JIT's code, whose memory gets reused. */
static bool slot_fill(struct frame_cache *cache, struct slot *slot, const struct process *process,
		      const struct mapping *mapping, bool unwind)
{
	struct frame *frame = &slot->cached.frame;
	struct symbol symbol;
	struct image *image;

	if (strcmp(mapping->file.path, MAP_FILE_ANONYMOUS) == 0) {
		frame_set_dso(frame, MAP_FILE_ANONYMOUS);
		find_compiled_code(cache, process, frame, unwind);
		return false;
	}
	slot->file = image_cache_load(cache->images, process, mapping, &image);
	if (!slot->file)
		return false;
	frame->dso = slot->file->path;
	frame->dso_size = slot->file->path_size;
	frame->offset = frame->ip - mapping->start + mapping->offset;
	frame->has_offset = true;
	if (!image) {
		/* Some runtimes map one piece of memory twice, to write it here and run it there. */
		if (strncmp(mapping->file.path, MEMFD_PREFIX, strlen(MEMFD_PREFIX)) == 0)
			find_compiled_code(cache, process, frame, unwind);
		return false;
	}
	slot->has_name = !cache->nameless;
	if (slot->has_name && image_find_symbol(image, frame->offset, &symbol))
		frame_name(frame, &symbol, frame->offset);
	if (slot->has_name && cache->wants_source) {
		image_cache_load_source(cache->images, process, mapping, slot->file);
		frame->source = slot->source = frame_source_new(cache, image, frame);
	}
	slot->cached.rule = slot->rule = unwind ? image_find_rule(image, frame->offset) : NULL;
	if (unwind)
		slot->cached.start = frame_start_of(image, frame->offset, slot->rule);
	slot->has_rule = unwind;
	return true;
}

/* Out of line, so that a hit does not pay for the room that a mapping takes on the stack. */
__attribute__((noinline)) static const struct cached_frame *slot_renew(struct frame_cache *cache,
								       struct slot *slot,
								       const struct process *process,
								       uint64_t address, bool unwind)
{
	struct mapping mapping;

	slot_reset(cache, slot, address);
	slot->cached.mapped =
		process->space && maps_find(process->maps, process->space, process->time, address, &mapping);
	if (slot->cached.mapped && slot_fill(cache, slot, process, &mapping, unwind))
		slot_keep(cache, slot, process->state.version);
	slot->generation = cache->clock.generation;
	return &slot->cached;
}

const struct cached_frame *frame_cache_find_user(struct frame_cache *cache, const struct process *process,
						 uint64_t address, bool unwind)
{
	uint64_t version = process->space ? process->state.version : 0;
	struct slot *slot = slot_for(cache, version, address);

	if (!version || slot->version != version || slot->address != address ||
	    slot->generation != cache->clock.generation || (unwind && !slot->has_rule))
		return slot_renew(cache, slot, process, address, unwind);
	/* A slot that has an unwinding rule keeps it. Otherwise unwinding and naming would each undo what the
	 * other has cached. */
	if (!slot->has_name && !cache->nameless)
		return slot_renew(cache, slot, process, address, slot->has_rule);
	slot->file->used = cache->clock.call;
	return &slot->cached;
}

bool frame_cache_find_code(struct frame_cache *cache, const struct process *process, uint64_t address,
			   struct code *code)
{
	struct mapping mapping;
	uint64_t serial;
	int fd;

	if (!process->space || !maps_find(process->maps, process->space, process->time, address, &mapping))
		return false;
	fd = image_cache_open(cache->images, process, &mapping, &serial);
	if (fd >= 0)
		*code = (struct code){ mapping.start, mapping.end, mapping.offset, serial, fd };
	return fd >= 0;
}
