#include "stacks/stacks.h"

#include "elf/unwind.h"
#include "host/btf.h"
#include "host/keeper_client.h"
#include "privsep/build_id.h"
#include "stacks/copy_walk.h"
#include "stacks/frame_cache.h"
#include "stacks/kernel_frames.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* The alignment between this stage's two parts of durable memory. */
#define PARTS_SLACK 128U
/* PERF_CONTEXT_USER_DEFERRED, which older headers lack. A cookie follows it, and the user part of the
 * chain comes in a record of its own. */
#define CONTEXT_USER_DEFERRED ((uint64_t)-640)
/* A word of a bare stack is a frame's `ip`. The kernel's have the top bit. The bit below it, which no address
 * of a program has, marks one that is named by the byte before it. */
#define WORD_KERNEL (1ULL << 63)
#define WORD_BEHIND_CALL (1ULL << 62)

struct stacks {
	struct durable *own_durable; /* of a replay */
	struct maps_update *maps;
	struct file_search *search;
	struct frame_cache *cache;
	struct copy_walk *copy_walk;
	bool live;
	enum unwind_machine machine;
	size_t kernel_depth; /* at which the kernel stops following a chain, unless the event chose another */

	struct stack stack;
	size_t text_size, source_size;
	bool ended; /* it takes no more frames */
	struct frame frames[STACK_FRAMES_MAX];
	uint64_t words[STACK_FRAMES_MAX];
	uint64_t space_time; /* differs from the sample's for a stack from just before an exec */
};

/* The user part of one stack. */
struct walk {
	const struct sample *sample;
	struct process process;
	bool began;
	/* These are of a chain of frame pointers. */
	bool at_start;	 /* it has reached the start of the thread */
	bool has_hole;	 /* it has skipped a function on its way there */
	bool after_main; /* its last frame so far is `main` */
	bool frameless;	 /* that frame has no frame pointer */
	/* For a precise event, the leaf is the sample's `ip`, and it replaces the stack's own first entry;
	 * see `walk_skips`. This is the leaf's PERF_CONTEXT_* until that entry has been skipped, and
	 * otherwise 0. */
	uint64_t replaced;
};

size_t stacks_durable_size(void)
{
	return maps_durable_size() + kernel_frames_durable_size() + PARTS_SLACK;
}

size_t stacks_shrinking_size(void)
{
	return maps_shrinking_size();
}

size_t stacks_heap_size(double share)
{
	return frame_cache_memory_size(share);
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

int stacks_new(struct durable *durable, const struct stacks_replay *replay, struct stacks **stacks)
{
	struct stacks *self = calloc(1, sizeof(*self));

	if (self && replay &&
	    durable_attach(-1, durable_file_size(stacks_durable_size()), &self->own_durable) == 0)
		durable = self->own_durable;
	if (!self || !durable || maps_update_new(durable, !replay, &self->maps) < 0 ||
	    file_search_new(self->maps, replay, &self->search) < 0 ||
	    frame_cache_new(durable, self->search, !replay, &self->cache) < 0 ||
	    copy_walk_new(self->cache, self->maps, &self->copy_walk) < 0) {
		stacks_free(self);
		return -ENOMEM;
	}
	self->live = !replay;
	self->machine = unwind_machine_named(replay ? replay->arch : btf_running_kernel()->arch);
	self->kernel_depth = replay ? PERF_MAX_STACK_DEPTH : own_kernel_depth();
	*stacks = self;
	return 0;
}

void stacks_free(struct stacks *stacks)
{
	if (!stacks)
		return;
	copy_walk_free(stacks->copy_walk);
	frame_cache_free(stacks->cache);
	file_search_free(stacks->search);
	maps_update_free(stacks->maps);
	durable_free(stacks->own_durable);
	free(stacks);
}

int stacks_add_build_id(struct stacks *stacks, const char *path, struct bytes build_id)
{
	struct build_id id = build_id_from_bytes(build_id.data, build_id.size);

	return id.size ? file_search_add_build_id(stacks->search, path, &id) : 0;
}

void stacks_foresee(struct stacks *stacks, const struct record *record)
{
	struct mapping mapping;

	if (mapping_from_record(record, &mapping))
		file_search_note_mapped(stacks->search, &mapping.file);
}

void stacks_add_process(struct stacks *stacks, int32_t pid, int32_t tid, uint64_t now)
{
	maps_update_add(stacks->maps, pid, tid, now);
}

void stacks_peek(struct stacks *stacks, const struct record *record)
{
	struct mapping mapping;

	if (stacks->live && mapping_from_record(record, &mapping))
		frame_cache_hold(stacks->cache,
				 &(struct process){ .pid = record->mmap.pid, .tid = record->mmap.tid },
				 &mapping);
}

void stacks_record(struct stacks *stacks, const struct record *record)
{
	maps_update_record(stacks->maps, record);
	frame_cache_record(stacks->cache, record);
	stacks_peek(stacks, record);
}

void stacks_gap(struct stacks *stacks)
{
	maps_update_gap(stacks->maps);
}

void stacks_set_hurry(struct stacks *stacks, bool (*must_hurry)(const void *context), const void *context)
{
	frame_cache_set_hurry(stacks->cache, must_hurry, context);
}

void stacks_tick(struct stacks *stacks)
{
	frame_cache_tick(stacks->cache);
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
	if (frame->source && (stacks->source_size += frame->source->json_size) > STACK_SOURCE_MAX) {
		top->source = NULL;
		top->memo = NULL;
	}
	stacks->words[stacks->stack.count++] = ip == frame->ip ? ip : ip | WORD_BEHIND_CALL;
}

static inline bool sample_has_callers(const struct sample *sample)
{
	return sample->event->attr.sample_type & (PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_STACK_USER);
}

static const struct cached_frame *walk_begin(struct stacks *stacks, struct walk *walk, uint64_t ip,
					     bool unwind)
{
	const struct sample *sample = walk->sample;
	const struct cached_frame *cached;
	struct process before;

	walk->began = true;
	walk->process = maps_update_find(stacks->maps, sample->pid, sample->tid, sample->time);
	cached = frame_cache_find_user(stacks->cache, &walk->process, ip, unwind);
	if (!cached->mapped && maps_update_reread(stacks->maps, &walk->process))
		cached = frame_cache_find_user(stacks->cache, &walk->process, ip, unwind);
	before = walk->process;
	if (!cached->mapped && stacks->stack.count && maps_update_before_exec(stacks->maps, &before)) {
		if (frame_cache_find_user(stacks->cache, &before, ip, unwind)->mapped)
			walk->process = before;
		cached = frame_cache_find_user(stacks->cache, &walk->process, ip, unwind);
	}
	stacks->space_time = walk->process.time;
	return cached;
}

/* A call may be a function's last instruction, so a return address is looked up by the byte before it. */
static inline const struct cached_frame *walk_find(struct stacks *stacks, struct walk *walk, uint64_t ip,
						   bool exact, bool unwind)
{
	if (!walk->began)
		return walk_begin(stacks, walk, ip, unwind);
	return frame_cache_find_user(stacks->cache, &walk->process, ip - !exact, unwind);
}

/* Code without frame pointers leads the kernel to words that are no return addresses, but the program's data.
 * Returns NULL for those. */
static __attribute__((noinline)) const struct cached_frame *
walk_find_unmapped(struct stacks *stacks, struct walk *walk, const struct cached_frame *cached, uint64_t ip)
{
	if (!address_could_be_code(ip))
		return NULL;
	if (maps_update_add_missing(stacks->maps, &walk->process))
		cached = walk_find(stacks, walk, ip, false, true);
	return cached->mapped || !maps_update_knows_all_code(stacks->maps, &walk->process) ? cached : NULL;
}

static inline void walk_pass(struct walk *walk, const struct cached_frame *cached)
{
	if (walk->at_start)
		return;
	walk->has_hole |= walk->frameless;
	walk->at_start = walk->after_main || cached->start >= FRAME_STARTS_CHAIN;
	walk->after_main = cached->start == FRAME_IS_MAIN;
	walk->frameless = !unwind_rule_has_frame(cached->rule);
}

static inline void stack_add_user(struct stacks *stacks, struct walk *walk, uint64_t ip)
{
	bool leaf = !walk->began;
	const struct cached_frame *cached =
		walk_find(stacks, walk, ip, leaf, sample_has_callers(walk->sample));

	if (!cached->mapped && !leaf)
		cached = walk_find_unmapped(stacks, walk, cached, ip);
	/* The kernel's own threads in a process, such as io_uring's, have an `ip` of 0 in user space. */
	else if (!cached->mapped && stacks->stack.count && !address_could_be_code(ip))
		cached = NULL;
	if (!cached) {
		stacks->ended = true;
		stacks->stack.truncated |= !walk->at_start;
		return;
	}
	walk_pass(walk, cached);
	stack_push(stacks, &cached->frame, ip);
}

static inline void stack_add_address(struct stacks *stacks, struct walk *walk, uint64_t context, uint64_t ip)
{
	if (context == PERF_CONTEXT_KERNEL)
		stack_push(stacks, &frame_cache_find_kernel(stacks->cache, walk->sample->time, ip)->frame,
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

/* Adds the frame that a chain from a probe skips. `rest` is the chain behind the leaf. At an entry, newer
 * kernels may have added that frame themselves. */
static __attribute__((noinline)) void stack_add_caller(struct stacks *stacks, struct walk *walk, size_t rest)
{
	const struct sample *sample = walk->sample;
	uint64_t caller;

	if (!unwind_frameless_caller(stacks->machine, sample, &caller))
		return;
	walk->frameless = false;
	if (sample->event->attr.sample_stack_user == STACK_BYTES_AT_RETURN ||
	    sample->callchain.size - rest < sizeof(caller) ||
	    memcmp(sample->callchain.data + rest, &caller, sizeof(caller)) != 0)
		stack_add_user(stacks, walk, caller);
}

/* With `kernel_only` it stops at the chain's part in user space, and returns that. */
static struct bytes stack_add_chain(struct stacks *stacks, struct walk *walk, bool kernel_only)
{
	const struct sample *sample = walk->sample;
	size_t depth = sample->event->attr.sample_max_stack ? sample->event->attr.sample_max_stack
							    : stacks->kernel_depth;
	uint64_t context = sample_context(sample), entry;
	size_t count = 0;

	for (size_t at = 0; at + sizeof(entry) <= sample->callchain.size && !stacks->ended;
	     at += sizeof(entry)) {
		memcpy(&entry, sample->callchain.data + at, sizeof(entry));
		if (entry < PERF_CONTEXT_MAX && context == PERF_CONTEXT_USER && kernel_only)
			return (struct bytes){ sample->callchain.data + at, sample->callchain.size - at };
		if (entry < PERF_CONTEXT_MAX) {
			count++;
			if (!walk->replaced || !walk_skips(walk, context))
				stack_add_address(stacks, walk, context, entry);
			if (count == 1 && context == PERF_CONTEXT_USER &&
			    event_samples_caller(&sample->event->attr))
				stack_add_caller(stacks, walk, at + sizeof(entry));
		} else if (entry == CONTEXT_USER_DEFERRED) {
			stacks->stack.truncated |= !kernel_only;
			break;
		} else {
			context = entry;
		}
	}
	if (depth && count == depth && !walk->at_start)
		stacks->stack.truncated = true;
	return (struct bytes){ 0 };
}

static bool stack_ends_in(const struct stacks *stacks, const char *prefix)
{
	const char *symbol = stacks->stack.count ? stacks->frames[stacks->stack.count - 1].symbol : NULL;

	return symbol && strncmp(symbol, prefix, strlen(prefix)) == 0;
}

/* Whether the kernel's frames begin with a system call or an exception, and so not in a thread of its own. */
static bool stack_enters_kernel(const struct stacks *stacks)
{
	return stack_ends_in(stacks, "entry_SYS") || stack_ends_in(stacks, "asm_") ||
	       stack_ends_in(stacks, "el0t_");
}

static void stack_add_copied(struct stacks *stacks, struct walk *walk, struct copy_walk_input *input)
{
	const struct walked_stack *walked;

	input->trapped = stack_ends_in(stacks, "asm_exc_int3");
	if (!walk->began)
		walk_begin(stacks, walk, input->leaf.ip, true);
	walked = copy_walk_run(stacks->copy_walk, input);
	for (size_t i = 0; i < walked->count && !stacks->ended; i++) {
		const struct walked_frame *frame = &walked->frames[i];

		if (!walk->replaced || !walk_skips(walk, PERF_CONTEXT_USER))
			stack_push(stacks, &walk_find(stacks, walk, frame->ip, frame->exact, true)->frame,
				   frame->ip);
	}
	stacks->stack.truncated |= !walked->whole;
}

static void stack_add_callers(struct stacks *stacks, struct walk *walk)
{
	const struct sample *sample = walk->sample;
	const struct perf_event_attr *attr = &sample->event->attr;
	struct copy_walk_input input;

	if (attr->sample_type & PERF_SAMPLE_STACK_USER && !event_samples_caller(attr) &&
	    unwind_begin(&input.leaf, stacks->machine, sample)) {
		input.sample = sample;
		input.process = &walk->process;
		input.chain = stack_add_chain(stacks, walk, true);
		stack_add_copied(stacks, walk, &input);
		return;
	}
	stack_add_chain(stacks, walk, false);
	if (walk->began ? !walk->at_start || walk->has_hole
			: sample->regs_user.size || stack_enters_kernel(stacks))
		stacks->stack.truncated = true;
}

static void stack_begin(struct stacks *stacks)
{
	stacks->stack = (struct stack){ .frames = stacks->frames };
	stacks->text_size = stacks->source_size = 0;
	frame_cache_want_source(stacks->cache);
	stacks->ended = false;
}

const struct stack *stacks_resolve(struct stacks *stacks, const struct sample *sample)
{
	uint64_t fields = sample->event->attr.sample_type;
	struct walk walk = { .sample = sample };

	if (!event_has_frames(&sample->event->attr))
		return NULL;
	frame_cache_begin(stacks->cache, sample_has_callers(sample));
	stack_begin(stacks);
	if (sample->event->attr.precise_ip && (fields & PERF_SAMPLE_IP) &&
	    (sample->callchain.size || sample->stack_user.size)) {
		walk.replaced = sample_context(sample);
		stack_add_address(stacks, &walk, walk.replaced, sample->ip);
	}
	if (sample_has_callers(sample))
		stack_add_callers(stacks, &walk);
	/* The entry that the leaf replaces never came, so the leaf's callers are not known. */
	if (walk.replaced)
		stacks->stack.truncated = true;
	if (!stacks->stack.count && (fields & PERF_SAMPLE_IP)) {
		stack_add_address(stacks, &walk, sample_context(sample), sample->ip);
		stacks->stack.truncated = sample_has_callers(sample);
	}
	return stacks->stack.count ? &stacks->stack : NULL;
}

struct bare_stack stacks_unwind(struct stacks *stacks, const struct sample *sample)
{
	const struct stack *stack;

	stacks->space_time = sample->time;
	frame_cache_skip_names(stacks->cache, true);
	stack = stacks_resolve(stacks, sample);
	frame_cache_skip_names(stacks->cache, false);
	if (!stack)
		return (struct bare_stack){ 0 };
	return (struct bare_stack){ stacks->words, stack->count, stack->truncated,
				    sample->pid,   sample->tid,	 stacks->space_time };
}

const struct stack *stacks_name(struct stacks *stacks, const struct bare_stack *bare)
{
	struct process process = maps_update_find(stacks->maps, bare->pid, bare->tid, bare->time);

	frame_cache_begin(stacks->cache, false);
	stack_begin(stacks);
	for (size_t i = 0; i < bare->count && !stacks->ended; i++) {
		uint64_t word = bare->words[i], ip = word & WORD_KERNEL ? word : word & ~WORD_BEHIND_CALL;
		const struct cached_frame *cached =
			word & WORD_KERNEL
				? frame_cache_find_kernel(stacks->cache, bare->time, ip)
				: frame_cache_find_user(stacks->cache, &process, ip - (ip != word), false);

		stack_push(stacks, &cached->frame, ip);
	}
	stacks->stack.truncated |= bare->truncated;
	return &stacks->stack;
}

const struct frame *stacks_locate(struct stacks *stacks, int32_t pid, uint64_t time, uint64_t address,
				  bool kernel)
{
	struct process process;

	frame_cache_begin(stacks->cache, false);
	if (kernel)
		return &frame_cache_find_kernel(stacks->cache, time, address)->frame;
	process = maps_update_find(stacks->maps, pid, pid, time);
	return &frame_cache_find_user(stacks->cache, &process, address, false)->frame;
}

bool stacks_find_code(struct stacks *stacks, int32_t pid, uint64_t time, uint64_t address, struct code *code)
{
	struct process process = maps_update_find(stacks->maps, pid, pid, time);

	frame_cache_begin(stacks->cache, false);
	return frame_cache_find_code(stacks->cache, &process, address, code);
}
