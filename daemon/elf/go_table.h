/* The table of functions that Go's runtime prints its own stack traces from, "pclntab". Stripping leaves it
 * in the program. It is read for Go 1.18 and later; Go's runtime/symtab.go describes the layout. */
#pragma once

#include "decode/bytes.h"

#include <gelf.h>
#include <stdbool.h>

struct go_table {
	Elf *elf;
	int fd;
	uint64_t address, text; /* of the table, and of the first instruction that Go compiled */
	uint32_t count;		/* of functions */
	uint32_t pointer_size, instruction_unit;
	bool has_start_lines; /* from Go 1.20 on, which makes two records differ */
	struct bytes names, unit_files, files, values, functions;
	uint64_t function_data; /* the address that the lists of inlined calls count from, or 0 */
};

struct go_function {
	uint64_t address, size;
	const char *name;
	bool is_assembly, is_wrapper;
	bool has_argument_map;
	uint32_t unit; /* for `go_table_file` */
	/* For `go_values_begin`: the number of the file, the line, and the number of the inlined call. */
	uint32_t files, lines, calls;
	uint32_t stack_sizes; /* likewise: how far the stack pointer is below its value at the entry */
	uint64_t call_list;   /* for `go_table_call` */
};

/* The memory that `go_table_open` takes at most, or 0 where this is no Go program. */
uint64_t go_table_cost(Elf *elf);
/* The table lasts as long as `elf` and `fd`, and needs no closing. */
bool go_table_open(Elf *elf, int fd, struct go_table *table);
/* Functions are numbered by address. False for a damaged one. */
bool go_table_function(const struct go_table *table, uint32_t index, struct go_function *function);
/* The stack's size at an address, as `stack_sizes` has it. False outside Go's code. */
bool go_table_frame_size(const struct go_table *table, uint64_t address, uint32_t *bytes);
/* NULL where there is none. */
const char *go_table_file(const struct go_table *table, const struct go_function *function, int32_t number);

/* Sets `function_data`, which takes a search of the program's data. */
void go_table_find_calls(struct go_table *table);
/* Returns the name of an inlined function, or NULL. `*site` is an address that has the file and the line of
 * its call, and the number of the inlined call around that. */
const char *go_table_call(const struct go_table *table, const struct go_function *function, int32_t number,
			  uint64_t *site);

/* Something that changes along a function's code. It has `value` up to the address `end`. */
struct go_values {
	struct bytes rest;
	uint64_t end;
	uint32_t unit;
	int32_t value;
	bool began;
};

struct go_values go_values_begin(const struct go_table *table, const struct go_function *function,
				 uint32_t which);
/* Steps forward to `address`. Behind the last value, `value` is -1 and `end` is UINT64_MAX. */
void go_values_seek(struct go_values *values, uint64_t address);
