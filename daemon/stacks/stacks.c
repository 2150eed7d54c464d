#include "stacks/stacks.h"

#include "elf/unwind.h"
#include "host/keeper_client.h"
#include "privsep/build_id.h"
#include "stacks/frame_cache.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>

/* The alignment between this stage's two parts of durable memory. */
#define PARTS_SLACK 128U
/* Newer than the headers: the user part comes in a record of its own, and a cookie follows instead. */
#define CONTEXT_USER_DEFERRED ((uint64_t)-640)
/* A program's code lies above the first page. Without asking for more, it gets addresses of 48 bits. */
#define USER_CODE_MIN 4096U
#define USER_CODE_MAX ((1ULL << 48) - 1)

struct stacks {
	struct durable *own_durable; /* of a replay */
	struct processes *processes;
	struct file_search *finder;
	struct frame_cache *places;
	bool live;
	enum unwind_machine machine;
	size_t kernel_depth; /* at which the kernel stops following a chain, unless the event chose another */

	struct stack stack;
	size_t text_size;
	bool ended; /* it takes no more frames */
	struct frame frames[STACK_FRAMES_MAX];
};

/* The user part of one stack. */
struct walk {
	const struct sample *sample;
	struct process process;
	bool began;
	/* The context of a leaf that was taken from the sample's `ip`, until the entry that it replaces has
	 * been passed. Otherwise 0. */
	uint64_t replaced;
};

size_t stacks_durable_size(void)
{
	return maps_durable_size() + frame_cache_durable_size() + PARTS_SLACK;
}

size_t stacks_memory_size(void)
{
	return stacks_durable_size() + frame_cache_memory_size();
}

static enum unwind_machine own_machine(void)
{
	struct utsname system;

	return unwind_machine_named(uname(&system) == 0 ? system.machine : NULL);
}

static size_t own_kernel_depth(void)
{
	size_t depth = PERF_MAX_STACK_DEPTH;
	char *text;

	if (keeper_read(KEEPER_ROOT_PROC, "sys/kernel/perf_event_max_stack", 32, &text, NULL) == 0) {
		depth = strtoul(text, NULL, 10);
		free(text);
	}
	return depth;
}

static int stacks_new(struct durable *durable, const struct stacks_replay *replay, struct stacks **stacks)
{
	struct stacks *self = calloc(1, sizeof(*self));

	if (self && replay &&
	    durable_attach(-1, durable_file_size(stacks_durable_size()), &self->own_durable) == 0)
		durable = self->own_durable;
	if (!self || !durable || processes_new(durable, !replay, &self->processes) < 0 ||
	    file_search_new(self->processes, replay, &self->finder) < 0 ||
	    frame_cache_new(durable, self->finder, !replay, &self->places) < 0) {
		stacks_free(self);
		return -ENOMEM;
	}
	self->live = !replay;
	self->machine = replay ? unwind_machine_named(replay->arch) : own_machine();
	self->kernel_depth = replay ? PERF_MAX_STACK_DEPTH : own_kernel_depth();
	*stacks = self;
	return 0;
}

int stacks_new_live(struct durable *durable, struct stacks **stacks)
{
	return stacks_new(durable, NULL, stacks);
}

int stacks_new_replay(const struct stacks_replay *replay, struct stacks **stacks)
{
	return stacks_new(NULL, replay, stacks);
}

void stacks_free(struct stacks *stacks)
{
	if (!stacks)
		return;
	frame_cache_free(stacks->places);
	file_search_free(stacks->finder);
	processes_free(stacks->processes);
	durable_free(stacks->own_durable);
	free(stacks);
}

int stacks_add_build_id(struct stacks *stacks, const char *path, struct bytes build_id)
{
	struct build_id id = build_id_from_bytes(build_id.data, build_id.size);

	return id.size ? file_search_add_build_id(stacks->finder, path, &id) : 0;
}

void stacks_foresee(struct stacks *stacks, const struct record *record)
{
	struct mapping mapping;

	if (mapping_from_record(record, &mapping))
		file_search_foresee(stacks->finder, &mapping.file);
}

void stacks_add_process(struct stacks *stacks, int32_t pid, int32_t tid, uint64_t now)
{
	processes_add(stacks->processes, pid, tid, now);
}

void stacks_peek(struct stacks *stacks, const struct record *record)
{
	struct mapping mapping;

	if (stacks->live && mapping_from_record(record, &mapping))
		frame_cache_hold(stacks->places,
				 &(struct process){ .pid = record->mmap.pid, .tid = record->mmap.tid },
				 &mapping);
}

void stacks_record(struct stacks *stacks, const struct record *record)
{
	processes_record(stacks->processes, record);
	frame_cache_record(stacks->places, record);
	stacks_peek(stacks, record);
}

void stacks_gap(struct stacks *stacks)
{
	processes_gap(stacks->processes);
}

void stacks_tick(struct stacks *stacks)
{
	frame_cache_tick(stacks->places);
}

/* `frame` may describe the byte before `ip`. */
static inline void stack_push(struct stacks *stacks, const struct frame *frame, uint64_t ip)
{
	struct frame *top = stacks->frames + stacks->stack.count;

	stacks->text_size += frame->symbol_size + frame->dso_size;
	if (stacks->stack.count == STACK_FRAMES_MAX || stacks->text_size > STACK_TEXT_MAX) {
		stacks->ended = stacks->stack.truncated = true;
		return;
	}
	*top = *frame;
	top->offset = frame->offset + (ip - frame->ip);
	top->symbol_offset = frame->symbol_offset + (ip - frame->ip);
	top->ip = ip;
	stacks->stack.count++;
}

static const struct place *walk_begin(struct stacks *stacks, struct walk *walk, uint64_t ip, bool unwind)
{
	const struct sample *sample = walk->sample;
	const struct place *place;

	walk->began = true;
	walk->process = processes_find(stacks->processes, sample->pid, sample->tid, sample->time);
	place = frame_cache_find_user(stacks->places, &walk->process, ip, unwind);
	if (!place->mapped &&
	    (processes_read_again(stacks->processes, &walk->process) ||
	     (stacks->stack.count && processes_step_back(stacks->processes, &walk->process))))
		place = frame_cache_find_user(stacks->places, &walk->process, ip, unwind);
	return place;
}

/* A call may be a function's last instruction, so a return address is looked up by the byte before it. */
static inline const struct place *walk_find(struct stacks *stacks, struct walk *walk, uint64_t ip, bool exact,
					    bool unwind)
{
	if (!walk->began)
		return walk_begin(stacks, walk, ip, unwind);
	return frame_cache_find_user(stacks->places, &walk->process, ip - !exact, unwind);
}

static bool could_be_code(uint64_t ip)
{
	return ip >= USER_CODE_MIN && ip <= USER_CODE_MAX;
}

/* Code without frame pointers leads the kernel to words that are no return addresses, but the program's data.
 * Returns NULL for those. */
static __attribute__((noinline)) const struct place *
walk_find_unmapped(struct stacks *stacks, struct walk *walk, const struct place *place, uint64_t ip)
{
	if (!could_be_code(ip))
		return NULL;
	if (processes_search(stacks->processes, &walk->process))
		place = walk_find(stacks, walk, ip, false, false);
	return place->mapped || !processes_know_all_code(stacks->processes, &walk->process) ? place : NULL;
}

static inline void stack_add_user(struct stacks *stacks, struct walk *walk, uint64_t ip)
{
	bool leaf = !walk->began;
	const struct place *place = walk_find(stacks, walk, ip, leaf, false);

	if (!place->mapped && !leaf)
		place = walk_find_unmapped(stacks, walk, place, ip);
	/* The kernel's own threads in a process, such as io_uring's, have an `ip` of 0 in user space. */
	else if (!place->mapped && stacks->stack.count && !could_be_code(ip))
		place = NULL;
	if (place)
		stack_push(stacks, &place->frame, ip);
	else
		stacks->ended = stacks->stack.truncated = true;
}

static inline void stack_add_address(struct stacks *stacks, struct walk *walk, uint64_t context, uint64_t ip)
{
	if (context == PERF_CONTEXT_KERNEL)
		stack_push(stacks, &frame_cache_find_kernel(stacks->places, walk->sample->time, ip)->frame,
			   ip);
	else if (context == PERF_CONTEXT_USER)
		stack_add_user(stacks, walk, ip);
	else
		stack_push(stacks, &(struct frame){ .ip = ip }, ip);
}

static uint64_t sample_context(const struct sample *sample)
{
	switch (sample->misc & PERF_RECORD_MISC_CPUMODE_MASK) {
	case PERF_RECORD_MISC_KERNEL:
		return PERF_CONTEXT_KERNEL;
	case PERF_RECORD_MISC_USER:
		return PERF_CONTEXT_USER;
	default:
		return PERF_CONTEXT_GUEST;
	}
}

/* The hardware notes a precise event's `ip` at once, but the stack is taken when the interrupt arrives, some
 * instructions later. The task may even have entered the kernel by then. Returns whether an entry is that
 * later place, or a kernel frame above it. */
static bool walk_skips(struct walk *walk, uint64_t context)
{
	uint64_t replaced = walk->replaced;

	if (replaced == PERF_CONTEXT_USER && context != replaced)
		return true;
	walk->replaced = 0;
	return context == replaced;
}

/* Returns whether the chain has a part in user space. */
static bool stack_add_chain(struct stacks *stacks, struct walk *walk)
{
	const struct sample *sample = walk->sample;
	size_t depth = sample->event->attr.sample_max_stack ? sample->event->attr.sample_max_stack
							    : stacks->kernel_depth;
	uint64_t context = sample_context(sample), entry;
	size_t count = 0;

	for (size_t at = 0; at + sizeof(entry) <= sample->callchain.size && !stacks->ended;
	     at += sizeof(entry)) {
		memcpy(&entry, sample->callchain.data + at, sizeof(entry));
		if (entry < PERF_CONTEXT_MAX) {
			count++;
			if (!walk->replaced || !walk_skips(walk, context))
				stack_add_address(stacks, walk, context, entry);
		} else if (entry == CONTEXT_USER_DEFERRED) {
			stacks->stack.truncated = true;
			break;
		} else {
			context = entry;
		}
	}
	if (depth && count == depth)
		stacks->stack.truncated = true;
	return walk->began && !walk->replaced;
}

static void stack_add_unwound(struct stacks *stacks, struct walk *walk)
{
	enum unwind_step step = UNWIND_CALLER;
	struct unwind unwind;

	if (!unwind_begin(&unwind, stacks->machine, walk->sample))
		step = UNWIND_STUCK;
	for (bool leaf = true; step == UNWIND_CALLER && !stacks->ended; leaf = false) {
		const struct place *place = walk_find(stacks, walk, unwind.ip, unwind.exact, true);
		uint64_t ip = unwind.ip;

		if (!place->mapped && !leaf && could_be_code(ip) &&
		    processes_search(stacks->processes, &walk->process))
			place = walk_find(stacks, walk, ip, unwind.exact, true);
		if (!place->mapped && (!leaf || !could_be_code(ip))) {
			step = UNWIND_STUCK;
			break;
		}
		/* The dynamic linker's entry point has no rule to say that it is the outermost frame. */
		step = place->entry && !place->rule ? UNWIND_OUTERMOST : unwind_step(&unwind, place->rule);
		/* A signal handler returns to the start of a function, and not to behind a call. */
		if (unwind_rule_is_signal(place->rule))
			place = walk_find(stacks, walk, ip, true, true);
		if (!walk->replaced || !walk_skips(walk, PERF_CONTEXT_USER))
			stack_push(stacks, &place->frame, ip);
	}
	if (step == UNWIND_STUCK)
		stacks->stack.truncated = true;
}

const struct stack *stacks_resolve(struct stacks *stacks, const struct sample *sample)
{
	uint64_t fields = sample->event->attr.sample_type;
	struct walk walk = { .sample = sample };

	if (!event_has_frames(&sample->event->attr))
		return NULL;
	frame_cache_begin(stacks->places, fields & PERF_SAMPLE_STACK_USER);
	stacks->stack = (struct stack){ .frames = stacks->frames };
	stacks->text_size = 0;
	stacks->ended = false;
	if (sample->event->attr.precise_ip && (fields & PERF_SAMPLE_IP) &&
	    (sample->callchain.size || sample->stack_user.size)) {
		walk.replaced = sample_context(sample);
		stack_add_address(stacks, &walk, walk.replaced, sample->ip);
	}
	if (!stack_add_chain(stacks, &walk) && (fields & PERF_SAMPLE_STACK_USER) && sample->regs_user.size)
		stack_add_unwound(stacks, &walk);
	/* Nothing took the place of the leaf, so its callers are not known. */
	if (walk.replaced)
		stacks->stack.truncated = true;
	if (!stacks->stack.count && (fields & PERF_SAMPLE_IP)) {
		stack_add_address(stacks, &walk, sample_context(sample), sample->ip);
		stacks->stack.truncated = fields & (PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_STACK_USER);
	}
	return stacks->stack.count ? &stacks->stack : NULL;
}

const struct frame *stacks_locate(struct stacks *stacks, int32_t pid, uint64_t time, uint64_t address,
				  bool kernel)
{
	struct process process;

	frame_cache_begin(stacks->places, false);
	if (kernel)
		return &frame_cache_find_kernel(stacks->places, time, address)->frame;
	process = processes_find(stacks->processes, pid, pid, time);
	return &frame_cache_find_user(stacks->places, &process, address, false)->frame;
}

bool stacks_find_code(struct stacks *stacks, int32_t pid, uint64_t time, uint64_t address, struct code *code)
{
	struct process process = processes_find(stacks->processes, pid, pid, time);

	frame_cache_begin(stacks->places, false);
	return frame_cache_find_code(stacks->places, &process, address, code);
}
