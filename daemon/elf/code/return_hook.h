/* Whether the kernel's own return probe would be harmless to a function. It replaces the return address on
 * the stack while the function runs. That breaks whatever reads or moves the stack meanwhile: an exception,
 * a thread's cancellation, a switch between coroutines, and Go's runtime. */
#pragma once

#include "elf/code/code.h"

/* Returns 1 if the code shows that none of those can happen, 0 if it does not, or -ENOMEM. */
int return_hook_is_harmless(struct elf_code *code, const struct code_range *function);
