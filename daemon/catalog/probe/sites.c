/* Which instructions get a probe, so that it fires once for each call or return and the program runs as it
 * would without. */
#include "catalog/probe/probe_internal.h"
#include "elf/code/flow.h"
#include "elf/code/go.h"
#include "elf/code/return_hook.h"
#include "elf/demangle.h"
#include "proto/util/array.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

/* DWARF's numbers for r14 and x28, in which Go keeps the address of the goroutine's record. */
#define GOROUTINE_X86_64 14
#define GOROUTINE_ARM64 28

struct placing {
	const struct probe_request *request;
	struct probe_sites *sites;
	struct error *error;
	struct elf_code *code;
	struct code_range range; /* of the function; its size is 0 where the file does not say */
	bool is_go;
	struct flow flow;
};

#define REFUSE(placing, code, format, ...)                                                                   \
	error_set((placing)->error, code, "cannot create \"%s\": " format, (placing)->request->text,         \
		  ##__VA_ARGS__)

struct probe_site *probe_sites_add(struct probe_sites *sites, uint64_t address, uint64_t offset,
				   struct error *error)
{
	if (sites->count == PROBE_SITES_MAX) {
		error_set(error, ERROR_LIMIT, "a probe may lie at no more than %d places in its file",
			  PROBE_SITES_MAX);
		return NULL;
	}
	if (ARRAY_RESERVE(sites->sites, sites->capacity, sites->count + 1) < 0) {
		error_no_memory(error);
		return NULL;
	}
	sites->sites[sites->count] = (struct probe_site){ .address = address, .offset = offset };
	return &sites->sites[sites->count++];
}

static int site_add(struct placing *placing, uint64_t address)
{
	uint64_t offset;

	if (!code_offset(placing->code, address, &offset))
		return REFUSE(placing, ERROR_PARAMS, "%#" PRIx64 " is not in the file's code", address);
	return probe_sites_add(placing->sites, address, offset, placing->error) ? 0 : -1;
}

static enum probe_language language_of(const struct placing *placing)
{
	enum instruction_set set = code_instruction_set(placing->code);
	const char *name = placing->range.name;

	if (!placing->is_go)
		return !fnmatch("@(_R[A-Z]*|_ZN*17h????????????????E?(.*))", name, FNM_EXTMATCH)
			       ? LANGUAGE_RUST
			       : LANGUAGE_C;
	if (set == INSTRUCTIONS_X86_32 || !fnmatch("*.abi0", name, 0) ||
	    go_minor_version(placing->code) < (set == INSTRUCTIONS_ARM64 ? 18 : 17))
		return LANGUAGE_GO_STACK;
	return LANGUAGE_GO;
}

/* Where its id cannot be found, the record's address tells goroutines apart just as well. */
static struct fetch goroutine_fetch(const struct elf_code *code)
{
	int32_t id_offset = (int32_t)go_id_offset(go_minor_version(code));
	int number = code_instruction_set(code) == INSTRUCTIONS_ARM64 ? GOROUTINE_ARM64 : GOROUTINE_X86_64;

	return (struct fetch){
		.name = "goroutine",
		.source = { .base = FETCH_REGISTER,
			    .number = number,
			    .loads = id_offset != 0,
			    .offsets = { id_offset } },
		.type = FETCH_U64,
	};
}

/* The kernel would accept such a probe, and then never arm it or run the instruction wrongly. */
static int refuse_instruction(struct placing *placing, uint64_t address,
			      const struct instruction *instruction)
{
	return REFUSE(placing, ERROR_UNSUPPORTED,
		      "the kernel cannot safely probe the kind of instruction at %#" PRIx64
		      "; the next one is at %#" PRIx64,
		      address, address + instruction->size);
}

static int place_inside(struct placing *placing, uint64_t address)
{
	struct instruction instruction;
	uint64_t start;

	switch (flow_place_of(placing->code, &placing->flow, address, &start)) {
	case FLOW_IN_INSTRUCTION:
		return REFUSE(placing, ERROR_PARAMS,
			      "that address is inside the instruction at %#" PRIx64
			      ", which a probe would corrupt; give the address of an instruction",
			      start);
	case FLOW_IN_DATA:
		return REFUSE(
			placing, ERROR_PARAMS,
			"that address holds data, which a probe would corrupt; give the address of an instruction");
	case FLOW_IN_ATOMIC:
		return REFUSE(
			placing, ERROR_UNSUPPORTED,
			"that address is inside an atomic operation, which would never succeed under a probe; "
			"give one before or behind it");
	case FLOW_AT_INSTRUCTION:
		break;
	}
	if (code_decode(placing->code, address, &instruction) && !instruction.probeable)
		return refuse_instruction(placing, address, &instruction);
	return site_add(placing, address);
}

/* A later instruction stands in for one that cannot be probed, if it runs as often and sees the same
 * registers. */
static int entry_find(struct placing *placing, uint64_t *entry)
{
	uint64_t first = placing->sites->function.address;
	struct instruction instruction;

	*entry = placing->is_go ? go_after_stack_check(placing->code, first) : first;
	for (; code_decode(placing->code, *entry, &instruction) && !instruction.probeable;
	     *entry += instruction.size)
		if (!instruction.keeps_registers || instruction.kind > INSTRUCTION_NOP ||
		    *entry + instruction.size - first >= placing->range.size ||
		    flow_jumps_to(&placing->flow, *entry + instruction.size))
			return refuse_instruction(placing, *entry, &instruction);
	return 0;
}

static int refuse_tail_call(struct placing *placing)
{
	const struct addresses *targets = &placing->flow.tail_calls;
	char name[SYMBOL_NAME_MAX] = "a function through a pointer";
	struct code_range range;

	if (targets->items[0] && code_range_at(placing->code, targets->items[0], &range) && range.name[0])
		demangle(range.name, name);
	else if (targets->items[0])
		snprintf(name, sizeof(name), "%#" PRIx64, targets->items[0]);
	return REFUSE(
		placing, ERROR_UNSUPPORTED,
		"the function can end in a jump to %.512s (a tail call), so its own return instructions would "
		"miss returns, and replacing its return address could break %s; probe the return of that "
		"function or of a caller%s",
		name, placing->is_go ? "Go's runtime" : "an exception, a cancellation or a coroutine",
		placing->is_go ? "" : ", or build with -fno-optimize-sibling-calls");
}

static int refuse_obstacle(struct placing *placing)
{
	static const char *const reasons[] = {
		[FLOW_UNKNOWN_INSTRUCTION] = "an instruction that is not known",
		[FLOW_OVERLAP] = "a jump into the middle of an instruction",
		[FLOW_DATA] = "data that cannot be told from its instructions",
		[FLOW_INNER_CALL] = "a call into its own code",
		[FLOW_UNPROBEABLE] = "a return instruction that the kernel cannot probe",
		[FLOW_TOO_LARGE] = "more code than is searched for returns",
	};

	return REFUSE(placing, ERROR_UNSUPPORTED,
		      "the function has %s, at %#" PRIx64
		      ", and replacing its return address could break the "
		      "program; probe the return of a caller",
		      reasons[placing->flow.obstacle], placing->flow.obstacle_address);
}

static int place_hook(struct placing *placing)
{
	uint64_t entry;

	placing->sites->position = POSITION_RETURN_HOOK;
	return entry_find(placing, &entry) ?: site_add(placing, entry);
}

static int place_returns(struct placing *placing)
{
	const struct flow *flow = &placing->flow;
	uint64_t entry;
	int result = 0;

	if (flow->obstacle || flow->tail_calls.count) {
		result = return_hook_is_harmless(placing->code, &placing->range);
		if (result < 0)
			return error_no_memory(placing->error);
		return result		? place_hook(placing)
		       : flow->obstacle ? refuse_obstacle(placing)
					: refuse_tail_call(placing);
	}
	if (!flow->returns.count)
		return REFUSE(placing, ERROR_PARAMS,
			      "the function never returns; probe its entry, with uprobe:");
	/* Of two probes on one instruction, either may fire first. A function that does nothing but return is
	 * safe to hook in any language, and then its entry always comes first. */
	if (entry_find(placing, &entry) == 0 && entry == flow->returns.items[0])
		return place_hook(placing);
	placing->sites->position = POSITION_RETURN;
	for (size_t i = 0; !result && i < flow->returns.count; i++)
		result = site_add(placing, flow->returns.items[i]);
	return result;
}

static int place(struct placing *placing)
{
	struct probe_sites *sites = placing->sites;
	uint64_t address = sites->function.address, entry;
	struct code_range *range = &placing->range;
	bool inside;

	if (!code_range_at(placing->code, address, range) ||
	    (range->address != address && sites->function.size))
		*range = (struct code_range){ address, sites->function.size, sites->function.symbol };
	inside = range->address != address || !fnmatch("*.cold", range->name, 0) ||
		 (!range->is_stub && code_has_frame(placing->code, address));
	placing->is_go = go_function_is(placing->code, address, range->name);
	sites->language = language_of(placing);
	if (sites->language == LANGUAGE_GO)
		sites->extra = goroutine_fetch(placing->code);
	if (flow_scan(placing->code, range, placing->is_go, &placing->flow) < 0)
		return error_no_memory(placing->error);

	if (placing->request->on_return && inside)
		return REFUSE(placing, ERROR_PARAMS,
			      "a return probe needs the start of a function, and that is the middle of one");
	if (placing->request->on_return && !range->size)
		return REFUSE(
			placing, ERROR_UNSUPPORTED,
			"the file does not say that a function begins there, so its returns cannot be found; "
			"install its debug file, or use one that is not stripped");
	if (placing->request->on_return)
		return place_returns(placing);
	sites->position = inside ? POSITION_INSIDE : POSITION_ENTRY;
	if (inside || (!range->size && !placing->is_go))
		return place_inside(placing, address);
	if (entry_find(placing, &entry) < 0)
		return -1;
	/* Other compilers also turn a function's calls of itself into such a jump, and those should fire. */
	if (placing->is_go && sites->function.size && flow_jumps_to(&placing->flow, entry))
		return REFUSE(
			placing, ERROR_UNSUPPORTED,
			"the function begins with a loop, so the probe would fire for each round and not once for "
			"each call; probe a caller, or the address %#" PRIx64 " to see the rounds",
			entry);
	return site_add(placing, entry);
}

int probe_sites_find(const struct probe_request *request, const struct probe_file *file,
		     struct probe_sites *sites, struct error *error)
{
	struct placing placing = { request, sites, error };
	int debug_fd = probe_file_open_debug(file), result = code_open(file->fd, debug_fd, &placing.code);

	if (result == -EOPNOTSUPP)
		result = REFUSE(&placing, ERROR_UNSUPPORTED, "%s is for another kind of processor",
				file->path);
	else if (result == -ELIBACC)
		result = REFUSE(&placing, ERROR_SYSTEM,
				"cannot load libcapstone to read the code of %s; install that library",
				file->path);
	else if (result < 0)
		result = REFUSE(&placing, ERROR_SYSTEM, "cannot read %s: %s", file->path, strerror(-result));
	else
		result = place(&placing);
	flow_clear(&placing.flow);
	code_close(placing.code);
	if (debug_fd >= 0)
		close(debug_fd);
	return result;
}
