/* Prints what the instruction scan finds in each function of a file, for comparison with a disassembler.
 *
 *   returns FILE < ADDRESSES
 *
 * Each address, in hex, gives one line of JSON. */
#include "elf/code/flow.h"
#include "elf/code/go.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static void list_print(const char *name, const struct addresses *list)
{
	printf(",\"%s\":[", name);
	for (size_t i = 0; i < list->count; i++)
		printf("%s%" PRIu64, i ? "," : "", list->items[i]);
	printf("]");
}

int main(int argc, char **argv)
{
	int fd = argc == 2 ? open(argv[1], O_RDONLY | O_CLOEXEC) : -1;
	struct code_range range;
	struct elf_code *code;
	struct flow flow;
	char line[64];

	if (fd < 0 || code_open(fd, -1, &code) < 0)
		return 1;
	while (fgets(line, sizeof(line), stdin) && code_range_at(code, strtoull(line, NULL, 16), &range)) {
		bool is_go = go_function_is(code, range.address, range.name);

		if (flow_scan(code, &range, is_go, &flow) < 0)
			return 1;
		printf("{\"entry\":%" PRIu64 ",\"obstacle\":%d,\"obstacle_address\":%" PRIu64,
		       is_go ? go_after_stack_check(code, range.address) : range.address, flow.obstacle,
		       flow.obstacle_address);
		list_print("returns", &flow.returns);
		list_print("tail_calls", &flow.tail_calls);
		puts("}");
		flow_clear(&flow);
	}
	code_close(code);
	return !feof(stdin);
}
