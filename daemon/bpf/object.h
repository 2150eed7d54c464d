/* The compiled BPF programs, which the keeper carries within itself. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* An ELF file for bpf_object__open_mem that suits the running kernel, or NULL in a build without BPF. */
const void *syscall_object(size_t *size);

/* Whether the program with this name is to be loaded on the running kernel. The other two are as in
 * `struct keeper_programs`. */
bool syscall_program_suits(const char *name, unsigned int sources, bool off_cpu_has_stack);
