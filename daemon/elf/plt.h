/* The stubs of a procedure linkage table, which have no symbols of their own. Each is found by its code: it
 * jumps through a slot, and the slot's relocation names the function. */
#pragma once

#include <gelf.h>
#include <stdint.h>

struct plt_stub {
	uint64_t address;
	uint32_t size;
	uint32_t symbol; /* its place in the dynamic symbol table */
};

/* Knows x86-64 and arm64. The caller frees the result, which may be NULL. */
struct plt_stub *plt_read(Elf *elf, size_t *count);
