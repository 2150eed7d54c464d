#include "elf/code/flow.h"

#include "proto/util/array.h"

/* Arm promises progress only where an exclusive load and its store are at most this far apart. */
#define ATOMIC_BYTES_MAX 128U

enum {
	MARK_START = 1,	  /* an instruction begins here */
	MARK_INSIDE = 2,  /* a later byte of one */
	MARK_GUESSED = 4, /* with either: no direct jump leads there from the entry */
	MARK_TARGET = 8,
	MARK_DATA = 16, /* an instruction names this address */
	MARK_SEEN = MARK_START | MARK_INSIDE,
};

struct scan {
	struct elf_code *code;
	struct flow *flow;
	bool is_go;
	bool nested;	     /* it only serves to judge the target of another scan's jump */
	bool hidden_entries; /* a table of jumps or an exception may lead anywhere in the function */
	bool guessing, failed;
	struct addresses pending;
	uint64_t bytes; /* of all parts, and of what nested scans have read */
};

static void scan_run(struct scan *scan, const struct code_range *function, uint64_t entry);

static void add(struct scan *scan, struct addresses *list, uint64_t address)
{
	if (ARRAY_RESERVE(list->items, list->capacity, list->count + 1) < 0)
		scan->failed = true;
	else
		list->items[list->count++] = address;
}

static void obstruct(struct scan *scan, enum flow_obstacle obstacle, uint64_t address)
{
	if (scan->flow->obstacle)
		return;
	scan->flow->obstacle = obstacle;
	scan->flow->obstacle_address = address;
}

static const struct flow_part *part_at(const struct flow *flow, uint64_t address)
{
	for (const struct flow_part *part = flow->parts; part < flow->parts + flow->part_count; part++)
		if (address - part->range.address < part->range.size)
			return part;
	return NULL;
}

/* NULL outside of the function. */
static unsigned char *mark_at(const struct flow *flow, uint64_t address)
{
	const struct flow_part *part = part_at(flow, address);

	return part ? &part->marks[address - part->range.address] : NULL;
}

static bool part_add(struct scan *scan, const struct code_range *range)
{
	struct flow *flow = scan->flow;
	unsigned char *marks;

	if (flow->part_count == FLOW_PARTS_MAX || range->size > FLOW_BYTES_MAX ||
	    scan->bytes + range->size > FLOW_BYTES_MAX) {
		obstruct(scan, FLOW_TOO_LARGE, range->address);
		return false;
	}
	marks = calloc(range->size + 1, 1);
	scan->failed |= !marks;
	if (!marks)
		return false;
	scan->bytes += range->size;
	scan->hidden_entries |= code_has_landing_pads(scan->code, range->address);
	flow->parts[flow->part_count++] = (struct flow_part){ *range, marks };
	return true;
}

/* Whether the code at `target` can only end the program, throw or jump back into the function. */
static bool never_returns(struct scan *scan, const struct code_range *range, uint64_t target)
{
	struct flow other = { 0 };
	struct scan nested = { scan->code, &other, scan->is_go, .nested = true, .bytes = scan->bytes };
	bool never;

	scan_run(&nested, range, target);
	scan->bytes = nested.bytes;
	never = !nested.failed && !other.obstacle && !other.returns.count;
	for (size_t i = 0; never && i < other.tail_calls.count; i++)
		never = part_at(scan->flow, other.tail_calls.items[i]) &&
			other.tail_calls.items[i] != scan->flow->parts[0].range.address;
	flow_clear(&other);
	return never;
}

/* Whether a jump out of the known parts goes to another part, as opposed to another function. */
static bool is_part(struct scan *scan, uint64_t from, uint64_t target, const struct code_range *range)
{
	if (range->is_stub || scan->nested)
		return false;
	if (range->name[0] ? strstr(range->name, ".cold") != NULL : code_has_frame(scan->code, from))
		return true;
	return never_returns(scan, range, target);
}

static void follow_jump(struct scan *scan, uint64_t from, uint64_t target)
{
	struct code_range range;

	if (!part_at(scan->flow, target) && code_range_at(scan->code, target, &range) &&
	    is_part(scan, from, target, &range))
		part_add(scan, &range);
	if (part_at(scan->flow, target)) {
		*mark_at(scan->flow, target) |= MARK_TARGET;
		add(scan, &scan->pending, target);
	} else {
		add(scan, &scan->flow->tail_calls, target);
	}
}

/* Whether an indirect jump stays in the function, as that of a switch statement does. `computed` is the
 * register that holds an address which was worked out from a table. */
static bool is_switch(struct scan *scan, uint64_t address, const struct instruction *jump,
		      unsigned int computed)
{
	uint64_t first;

	if (scan->flow->parts[0].range.is_stub)
		return false;
	if (code_has_frame(scan->code, address) || (computed && jump->through == computed))
		return true;
	if (!jump->indexes)
		return false;
	return scan->is_go || (jump->data && code_read_pointer(scan->code, jump->data, &first) &&
			       part_at(scan->flow, first) && first != scan->flow->parts[0].range.address);
}

static void note_call(struct scan *scan, uint64_t address, const struct instruction *call)
{
	const struct flow_part *part = part_at(scan->flow, call->target);

	/* After a panic, Go resumes a function at instructions that nothing jumps to. */
	scan->hidden_entries |= scan->is_go;
	if (call->indirect || !part || call->target == part->range.address)
		add(scan, &scan->flow->calls, call->target);
	else if (call->target != address + call->size) /* which is how 32-bit code learns its own address */
		obstruct(scan, FLOW_INNER_CALL, address);
}

/* Returns whether the next instruction may run after this one. */
static bool note(struct scan *scan, uint64_t address, const struct instruction *instruction,
		 unsigned int computed)
{
	struct flow *flow = scan->flow;

	if (instruction->data)
		add(scan, &flow->data, instruction->data);
	if (instruction->data && part_at(flow, instruction->data))
		*mark_at(flow, instruction->data) |= MARK_DATA;
	switch (instruction->kind) {
	case INSTRUCTION_RETURN:
		add(scan, &flow->returns, address);
		if (!instruction->probeable)
			obstruct(scan, FLOW_UNPROBEABLE, address);
		return false;
	case INSTRUCTION_JUMP:
		if (!instruction->indirect)
			follow_jump(scan, address, instruction->target);
		else if (is_switch(scan, address, instruction, computed))
			scan->hidden_entries = true;
		else
			add(scan, &flow->tail_calls, 0);
		return false;
	case INSTRUCTION_BRANCH:
		follow_jump(scan, address, instruction->target);
		return true;
	case INSTRUCTION_CALL:
		note_call(scan, address, instruction);
		return true;
	default:
		flow->calls_kernel |= instruction->kind == INSTRUCTION_SYSTEM_CALL;
		flow->switches_stack |= instruction->kind == INSTRUCTION_STACK_SWITCH;
		return instruction->kind != INSTRUCTION_TRAP;
	}
}

static bool claim_bytes(struct scan *scan, unsigned char *marks, unsigned int size)
{
	for (unsigned int i = 0; i < size; i++)
		if (marks[i] & MARK_SEEN)
			return false;
	for (unsigned int i = 0; i < size; i++)
		marks[i] |= (i ? MARK_INSIDE : MARK_START) | (scan->guessing ? MARK_GUESSED : 0);
	return true;
}

/* glibc jumps over the lock prefix of an instruction while a process has only one thread. */
static bool is_behind_lock_prefix(struct scan *scan, uint64_t address)
{
	const unsigned char *mark = mark_at(scan->flow, address - 1);
	unsigned char byte;

	return mark && *mark & MARK_START && code_read(scan->code, address - 1, &byte, 1) && byte == 0xf0;
}

/* Reads instructions until one does not lead to the next, or the next was read before. */
static void walk(struct scan *scan, uint64_t address)
{
	const struct flow_part *part = part_at(scan->flow, address);
	uint64_t end = part->range.address + part->range.size;
	bool runs_on = !scan->guessing; /* it is not padding, nor behind a call that may never return */
	unsigned int computed = 0;
	struct instruction instruction;

	for (; address != end; address += instruction.size) {
		unsigned char *marks = &part->marks[address - part->range.address];

		if (*marks & MARK_START || (*marks & MARK_DATA && !runs_on) ||
		    (*marks & MARK_INSIDE && is_behind_lock_prefix(scan, address)))
			return;
		if (!code_decode(scan->code, address, &instruction) || instruction.size > end - address)
			return obstruct(scan, FLOW_UNKNOWN_INSTRUCTION, address);
		if (!claim_bytes(scan, marks, instruction.size))
			return obstruct(scan, FLOW_OVERLAP, address);
		if (!note(scan, address, &instruction, computed))
			return;
		if (instruction.adds || (scan->is_go && instruction.indexes))
			computed = instruction.written;
		else if (instruction.written == computed || instruction.kind == INSTRUCTION_CALL)
			computed = 0;
		if (instruction.kind != INSTRUCTION_NOP)
			runs_on = instruction.kind != INSTRUCTION_CALL &&
				  instruction.kind != INSTRUCTION_SYSTEM_CALL;
	}
	/* Assembly code may run on into the next function. */
	if (runs_on && !code_has_frame(scan->code, end - 1))
		add(scan, &scan->flow->tail_calls, end);
}

static void walk_from(struct scan *scan, uint64_t address)
{
	add(scan, &scan->pending, address);
	while (scan->pending.count && !scan->failed)
		walk(scan, scan->pending.items[--scan->pending.count]);
}

/* Takes all that no direct jump reaches for instructions too. Compilers put no data there, except for a pool
 * of constants at the end of a function on arm64. */
static void walk_gaps(struct scan *scan)
{
	bool pools = code_instruction_set(scan->code) == INSTRUCTIONS_ARM64;
	struct flow *flow = scan->flow;

	scan->guessing = true;
	for (const struct flow_part *part = flow->parts; part < flow->parts + flow->part_count; part++) {
		bool in_pool = false;

		for (uint64_t at = 0; at < part->range.size && !flow->obstacle && !scan->failed; at++) {
			unsigned char mark = part->marks[at];

			if (mark & MARK_SEEN ? in_pool : mark & MARK_DATA && !pools)
				obstruct(scan, FLOW_DATA, part->range.address + at);
			else if (!(mark & MARK_SEEN) && mark & MARK_DATA)
				in_pool = true;
			else if (!(mark & MARK_SEEN) && !in_pool)
				walk_from(scan, part->range.address + at);
		}
	}
	for (size_t i = 0; i < flow->data.count; i++) {
		const unsigned char *mark = mark_at(flow, flow->data.items[i]);

		if (mark && *mark & MARK_GUESSED)
			obstruct(scan, FLOW_DATA, flow->data.items[i]);
	}
}

static void scan_run(struct scan *scan, const struct code_range *function, uint64_t entry)
{
	struct code_range cold;

	if (!part_add(scan, function))
		return;
	if (!scan->nested && code_cold_part(scan->code, function, &cold))
		part_add(scan, &cold);
	if (part_at(scan->flow, entry))
		walk_from(scan, entry);
	if (scan->hidden_entries)
		walk_gaps(scan);
	free(scan->pending.items);
}

int flow_scan(struct elf_code *code, const struct code_range *function, bool is_go, struct flow *flow)
{
	struct scan scan = { code, flow, is_go };

	*flow = (struct flow){ 0 };
	scan_run(&scan, function, function->address);
	return scan.failed ? -ENOMEM : 0;
}

void flow_clear(struct flow *flow)
{
	for (size_t i = 0; i < flow->part_count; i++)
		free(flow->parts[i].marks);
	free(flow->returns.items);
	free(flow->tail_calls.items);
	free(flow->calls.items);
	free(flow->data.items);
	*flow = (struct flow){ 0 };
}

static bool is_in_atomic(struct elf_code *code, const struct flow_part *part, uint64_t address)
{
	struct instruction earlier;

	for (uint64_t back = 4; back <= ATOMIC_BYTES_MAX && back <= address - part->range.address;
	     back += 4) {
		if (!code_decode(code, address - back, &earlier) || earlier.stores_exclusive)
			return false;
		if (earlier.loads_exclusive)
			return true;
	}
	return false;
}

enum flow_place flow_place_of(struct elf_code *code, const struct flow *flow, uint64_t address,
			      uint64_t *start)
{
	const struct flow_part *part = part_at(flow, address);
	bool arm64 = code_instruction_set(code) == INSTRUCTIONS_ARM64;
	struct instruction instruction;
	uint64_t at;

	if (arm64 && address % 4) {
		*start = address - address % 4;
		return FLOW_IN_INSTRUCTION;
	}
	if (!part)
		return FLOW_AT_INSTRUCTION;
	for (at = address - part->range.address; at && !(part->marks[at] & MARK_START); at--)
		if (part->marks[at] & MARK_DATA && !(part->marks[at] & MARK_SEEN))
			return FLOW_IN_DATA;
	/* From the last instruction that is known, through whatever the scan did not reach. */
	for (at += part->range.address; at < address && code_decode(code, at, &instruction);
	     at += instruction.size)
		if (instruction.size > address - at) {
			*start = at;
			return FLOW_IN_INSTRUCTION;
		}
	return arm64 && is_in_atomic(code, part, address) ? FLOW_IN_ATOMIC : FLOW_AT_INSTRUCTION;
}

bool flow_jumps_to(const struct flow *flow, uint64_t address)
{
	const unsigned char *mark = mark_at(flow, address);

	return mark && *mark & MARK_TARGET;
}
