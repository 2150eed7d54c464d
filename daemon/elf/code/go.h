/* What probes need to know about code that Go compiled. */
#pragma once

#include "elf/code/code.h"

/* Whether the file has Go's runtime. It may have C functions too. */
bool go_file_is(const struct elf_code *code);
/* `name` is that of the function at `address`, or "". */
bool go_function_is(const struct elf_code *code, uint64_t address, const char *name);

/* 19 for Go 1.19, or 0 where the file does not say, as before 1.13. */
unsigned int go_minor_version(const struct elf_code *code);

/* A function first checks that its stack has room, and that it is not asked to yield. If that fails it calls
 * the runtime, and then starts over. This is the first instruction behind the check, which runs once for each
 * call. The stack pointer and the arguments are still unchanged there. */
uint64_t go_after_stack_check(struct elf_code *code, uint64_t entry);

/* Where the runtime's record of a goroutine holds its id, or 0 for a version that is not known. */
unsigned int go_id_offset(unsigned int minor_version);
