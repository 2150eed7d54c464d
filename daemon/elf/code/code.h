/* The machine code of an ELF file: its instructions, and where its functions begin and end. Addresses are
 * those that nm shows. */
#pragma once

#include "elf/code/instruction.h"

#include <gelf.h>

struct elf_code;

/* A function, or a part that the compiler moved out of one. */
struct code_range {
	uint64_t address, size;
	const char *name; /* as the symbol table has it, or "". It lasts as long as the code. */
	bool is_stub;	  /* of the PLT: it jumps to the function `name`, which may be in another file */
};

/* The descriptors stay the caller's, and must stay open. `debug_fd` may be negative. Fails with -ENOEXEC,
 * -ENOMEM, -ELIBACC without Capstone, or -EOPNOTSUPP for another machine than x86 and arm64. */
int code_open(int fd, int debug_fd, struct elf_code **code);
void code_close(struct elf_code *code);

Elf *code_elf(const struct elf_code *code);
enum instruction_set code_instruction_set(const struct elf_code *code);

/* These fail outside of what the file loads. */
bool code_offset(const struct elf_code *code, uint64_t address, uint64_t *offset);
bool code_read(const struct elf_code *code, uint64_t address, void *bytes, size_t size);
bool code_read_pointer(const struct elf_code *code, uint64_t address, uint64_t *pointer);
bool code_decode(struct elf_code *code, uint64_t address, struct instruction *instruction);

/* What holds `address`, by the symbols or else by the call frame information. */
bool code_range_at(const struct elf_code *code, uint64_t address, struct code_range *range);
/* The part with the unlikely paths of `function`, which nm shows as NAME.cold. */
bool code_cold_part(struct elf_code *code, const struct code_range *function, struct code_range *part);
/* Whether the name of any symbol, defined or imported, begins with `prefix`. */
bool code_mentions(const struct elf_code *code, const char *prefix);

/* What .eh_frame says about an address. */
bool code_is_described(const struct elf_code *code, uint64_t address);
/* The stack has grown since the function's entry, so a jump from here is no tail call. */
bool code_has_frame(struct elf_code *code, uint64_t address);
/* Its function has handlers or clean-ups, which only an exception reaches. */
bool code_has_landing_pads(const struct elf_code *code, uint64_t address);
