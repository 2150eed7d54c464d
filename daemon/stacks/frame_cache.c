#include "stacks/frame_cache.h"

#include "base/hash.h"
#include "stacks/image_cache.h"
#include "stacks/jit_cache.h"
#include "stacks/kernel_frames.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define SLOTS 8192U
#define LIVE_IMAGE_BYTES (128U << 20)
#define REPLAY_IMAGE_BYTES (1U << 30)
/* For the slots and their rules, the paths of objects, and the kernel's symbols. */
#define OTHER_BYTES (32U << 20)
#define KERNEL_VERSION UINT64_MAX
#define JIT_DSO "[jit]"
#define MEMFD_PREFIX "/memfd:"

struct slot {
	uint64_t version, address, generation; /* version 0 matches nothing */
	struct object *object;
	struct unwind_rule *rule;
	bool has_rule;
	struct place place;
	struct frame_memo memo;
};

struct frame_cache {
	struct image_cache *objects;
	struct jit_cache *jits;
	struct kernel_frames *kernel;
	struct image_cache_clock clock;
	uint64_t serial;
	const struct jit_map *jit_map; /* of this stack's process, once it was needed */
	struct slot slots[SLOTS];
};

size_t frame_cache_durable_size(void)
{
	return kernel_frames_durable_size();
}

size_t frame_cache_memory_size(void)
{
	return (size_t)LIVE_IMAGE_BYTES + JIT_CACHE_BYTES_MAX + OTHER_BYTES;
}

int frame_cache_new(struct durable *durable, struct file_search *finder, bool live,
		    struct frame_cache **places)
{
	struct frame_cache *self = calloc(1, sizeof(*self));

	if (!self ||
	    image_cache_new(finder, &self->clock, live, live ? LIVE_IMAGE_BYTES : REPLAY_IMAGE_BYTES,
			    &self->objects) < 0 ||
	    jit_cache_new(finder, live, &self->jits) < 0 ||
	    kernel_frames_new(durable, finder, live, &self->kernel) < 0) {
		frame_cache_free(self);
		return -ENOMEM;
	}
	self->clock.call = 1;
	*places = self;
	return 0;
}

void frame_cache_free(struct frame_cache *places)
{
	if (!places)
		return;
	for (size_t i = 0; i < SLOTS; i++)
		free(places->slots[i].rule);
	image_cache_free(places->objects);
	jit_cache_free(places->jits);
	kernel_frames_free(places->kernel);
	free(places);
}

void frame_cache_record(struct frame_cache *places, const struct record *record)
{
	kernel_frames_record(places->kernel, record);
}

void frame_cache_begin(struct frame_cache *places, bool unwind)
{
	if (unwind)
		image_cache_want_unwinding(places->objects);
	places->clock.call++;
	places->jit_map = NULL;
	kernel_frames_begin(places->kernel);
}

void frame_cache_hold(struct frame_cache *places, const struct process *process,
		      const struct mapping *mapping)
{
	frame_cache_begin(places, false);
	image_cache_hold(places->objects, process, mapping);
}

void frame_cache_tick(struct frame_cache *places)
{
	image_cache_tick(places->objects);
	jit_cache_tick(places->jits);
}

static struct slot *slot_for(struct frame_cache *places, uint64_t version, uint64_t address)
{
	return &places->slots[hash_word(version << 44, address) % SLOTS];
}

/* The memo stays, because an earlier frame of this stack may still point to it. */
static void slot_reset(struct slot *slot, uint64_t address)
{
	free(slot->rule);
	memset(slot, 0, offsetof(struct slot, memo));
	slot->address = slot->place.frame.ip = address;
}

static void slot_keep(struct frame_cache *places, struct slot *slot, uint64_t version)
{
	slot->version = version;
	slot->place.frame.serial = ++places->serial;
	slot->place.frame.memo = &slot->memo;
}

const struct place *frame_cache_find_kernel(struct frame_cache *places, uint64_t time, uint64_t address)
{
	struct slot *slot = slot_for(places, KERNEL_VERSION, address);

	if (slot->version == KERNEL_VERSION && slot->address == address &&
	    slot->generation == kernel_frames_generation(places->kernel))
		return &slot->place;
	slot_reset(slot, address);
	if (kernel_frames_find(places->kernel, time, &slot->place.frame))
		slot_keep(places, slot, KERNEL_VERSION);
	slot->generation = kernel_frames_generation(places->kernel);
	return &slot->place;
}

static void frame_name(struct frame *frame, const struct symbol *symbol, uint64_t at)
{
	frame->symbol = symbol->name;
	frame->symbol_size = symbol->name_size;
	frame->symbol_offset = at - symbol->address;
}

static void find_compiled_code(struct frame_cache *places, const struct process *process, struct frame *frame)
{
	struct symbol symbol;

	if (!places->jit_map)
		places->jit_map = jit_cache_find(places->jits, process);
	if (!jit_map_find(places->jit_map, frame->ip, &symbol))
		return;
	frame_name(frame, &symbol, frame->ip);
	frame->dso = JIT_DSO;
	frame->dso_size = strlen(JIT_DSO);
	frame->has_offset = false;
}

/* Returns whether the answer lasts: a file that is missing now may turn up, and a JIT reuses its memory. */
static bool slot_fill(struct frame_cache *places, struct slot *slot, const struct process *process,
		      const struct mapping *mapping, bool unwind)
{
	struct frame *frame = &slot->place.frame;
	struct symbol symbol;
	struct image *image;

	if (strcmp(mapping->file.path, MAP_FILE_ANONYMOUS) == 0) {
		frame->dso = MAP_FILE_ANONYMOUS;
		frame->dso_size = strlen(MAP_FILE_ANONYMOUS);
		find_compiled_code(places, process, frame);
		return false;
	}
	slot->object = image_cache_load(places->objects, process, mapping, &image);
	if (!slot->object)
		return false;
	frame->dso = slot->object->path;
	frame->dso_size = slot->object->path_size;
	frame->offset = frame->ip - mapping->start + mapping->offset;
	frame->has_offset = true;
	if (!image) {
		/* Some runtimes map one piece of memory twice, to write it here and run it there. */
		if (strncmp(mapping->file.path, MEMFD_PREFIX, strlen(MEMFD_PREFIX)) == 0)
			find_compiled_code(places, process, frame);
		return false;
	}
	if (image_find_symbol(image, frame->offset, &symbol))
		frame_name(frame, &symbol, frame->offset);
	slot->place.entry = image_is_entry(image, frame->offset);
	slot->place.rule = slot->rule = unwind ? image_find_rule(image, frame->offset) : NULL;
	slot->has_rule = unwind;
	return true;
}

/* Out of line, so that a hit does not pay for the room that a mapping takes on the stack. */
__attribute__((noinline)) static const struct place *slot_renew(struct frame_cache *places, struct slot *slot,
								const struct process *process,
								uint64_t address, bool unwind)
{
	struct mapping mapping;

	slot_reset(slot, address);
	slot->place.mapped =
		process->space && maps_find(process->maps, process->space, process->time, address, &mapping);
	if (slot->place.mapped && slot_fill(places, slot, process, &mapping, unwind))
		slot_keep(places, slot, process->state.version);
	slot->generation = places->clock.generation;
	return &slot->place;
}

const struct place *frame_cache_find_user(struct frame_cache *places, const struct process *process,
					  uint64_t address, bool unwind)
{
	uint64_t version = process->space ? process->state.version : 0;
	struct slot *slot = slot_for(places, version, address);

	if (!version || slot->version != version || slot->address != address ||
	    slot->generation != places->clock.generation || (unwind && !slot->has_rule))
		return slot_renew(places, slot, process, address, unwind);
	slot->object->used = places->clock.call;
	return &slot->place;
}

bool frame_cache_find_code(struct frame_cache *places, const struct process *process, uint64_t address,
			   struct code *code)
{
	struct mapping mapping;
	uint64_t serial;
	int fd;

	if (!process->space || !maps_find(process->maps, process->space, process->time, address, &mapping))
		return false;
	fd = image_cache_open(places->objects, process, &mapping, &serial);
	if (fd >= 0)
		*code = (struct code){ mapping.start, mapping.end, mapping.offset, serial, fd };
	return fd >= 0;
}
