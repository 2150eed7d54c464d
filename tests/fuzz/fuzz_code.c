/* The code of a probed file: the scan for a function's returns, Go's prologue and the search for inlined
 * copies. */
#include "elf/code/flow.h"
#include "elf/code/go.h"
#include "elf/code/inlined.h"
#include "elf/code/return_hook.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define FUNCTIONS_MAX 32

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Whatever gets a probe must be a whole return instruction, and get only one. */
static void check_returns(struct elf_code *code, const struct flow *flow)
{
	for (size_t i = 0; !flow->obstacle && i < flow->returns.count; i++) {
		uint64_t address = flow->returns.items[i], start;
		struct instruction instruction;

		if (!code_decode(code, address, &instruction) || instruction.kind != INSTRUCTION_RETURN ||
		    flow_place_of(code, flow, address, &start) == FLOW_IN_INSTRUCTION)
			abort();
		for (size_t earlier = 0; earlier < i; earlier++)
			if (flow->returns.items[earlier] == address)
				abort();
	}
}

static void scan(struct elf_code *code, const struct code_range *function, bool is_go)
{
	struct flow flow;

	if (flow_scan(code, function, is_go, &flow) < 0)
		abort();
	check_returns(code, &flow);
	flow_place_of(code, &flow, function->address + function->size / 2, &(uint64_t){ 0 });
	flow_clear(&flow);
	go_after_stack_check(code, function->address);
	return_hook_is_harmless(code, function);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	int fd = memfd_create("input", MFD_CLOEXEC), scanned = 0;
	struct code_range function;
	struct elf_code *code;

	if (write(fd, data, size) != (ssize_t)size)
		abort();
	if (code_open(fd, -1, &code) == 0) {
		struct inlined_copies copies = { 0 };

		go_minor_version(code);
		inlined_find(fd, "shop::twice", 0, &copies);
		/* The seeds are loaded at 0, so their addresses are offsets. */
		for (uint64_t address = 0; address < size && scanned < FUNCTIONS_MAX; address++)
			if (code_range_at(code, address, &function) && function.address == address) {
				scan(code, &function, size % 2);
				inlined_find(fd, NULL, address, &copies);
				scanned++;
			}
		code_close(code);
	}
	close(fd);
	return 0;
}
