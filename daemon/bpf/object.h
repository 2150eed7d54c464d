/* The compiled BPF programs, which the keeper carries within itself. */
#pragma once

#include <stddef.h>

/* An ELF file for bpf_object__open_mem that suits the running kernel, or NULL in a build without BPF. */
const void *syscall_object(size_t *size);

/* Of the two programs that list unfinished calls, the one that is not for the running kernel. */
const char *syscall_object_unused_program(void);
