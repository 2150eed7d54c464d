/* A traced process's file: its build id, symbols and call frame information, and a JIT's map in its place. */
#include "elf/functions.h"
#include "elf/image.h"
#include "proto/util/array.h"
#include "elf/unwind.h"
#include "privsep/build_id.h"
#include "stacks/jit_map.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static int open_debug(void *context)
{
	(void)context;
	return -ENOENT;
}

static int reserve(void *context, uint64_t bytes)
{
	(void)context;
	return bytes > 64U << 20 ? -EFBIG : 0;
}

static void check_name(const struct symbol *symbol)
{
	if (strlen(symbol->name) != symbol->name_size)
		abort();
}

/* The file's own bytes stand in for the stack. */
static void unwind_once(const struct unwind_rule *rule, enum unwind_machine machine, struct bytes stack)
{
	static const uint64_t registers[UNWIND_REGISTERS];
	struct traced_event event = { .attr.sample_regs_user = (1ULL << UNWIND_REGISTERS) - 1 };
	struct sample sample = { .event = &event,
				 .regs_user_abi = PERF_SAMPLE_REGS_ABI_64,
				 .regs_user = { (const void *)registers, sizeof(registers) },
				 .stack_user = stack };
	struct unwind unwind;

	if (!unwind_begin(&unwind, machine, &sample))
		abort();
	unwind_step(&unwind, rule);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const char *const names[] = { "main", "a::b", "a::b(int)", "puts@plt", "f@V1" };
	int fd = memfd_create("input", MFD_CLOEXEC);
	struct jit_map map = { 0 };
	struct symbol symbol;
	struct build_id id;
	struct image *image;

	if (write(fd, data, size) != (ssize_t)size ||
	    image_load(&(struct image_source){ fd, true, open_debug, reserve }, &image) < 0)
		abort();
	build_id_from_file(fd, &id);
	functions_search(&(struct program_file){ fd },
			 &(struct function_search){ .name.typed = names[size % ARRAY_LENGTH(names)] });
	jit_map_update(&map, fd);
	close(fd);
	for (uint64_t offset = 0; offset < size; offset += 1 + size / 256) {
		struct unwind_rule *rule = image_find_rule(image, offset);

		if (image_find_symbol(image, offset, &symbol) || jit_map_find(&map, offset, &symbol))
			check_name(&symbol);
		unwind_once(rule, offset % 2 ? UNWIND_X86 : UNWIND_ARM64, (struct bytes){ data, size });
		free(rule);
	}
	jit_map_clear(&map);
	image_free(image);
	return 0;
}
