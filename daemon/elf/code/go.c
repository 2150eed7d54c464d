#include "elf/code/go.h"

#include "elf/elf_open.h"

#include <stdlib.h>
#include <string.h>

#define BUILD_INFO_MAGIC "\xff Go buildinf:"
#define CHECK_INSTRUCTIONS_MAX 12
/* It saves and restores each argument's register. */
#define RESTART_INSTRUCTIONS_MAX 128

bool go_file_is(const struct elf_code *code)
{
	GElf_Shdr header;

	return sections_named(code_elf(code), ".go.buildinfo", &header) ||
	       sections_named(code_elf(code), ".gopclntab", &header) ||
	       sections_named(code_elf(code), ".note.go.buildid", &header);
}

/* Go writes no .eh_frame, and its names begin with a package and a dot. */
bool go_function_is(const struct elf_code *code, uint64_t address, const char *name)
{
	return !code_is_described(code, address) && (!name[0] || strchr(name, '.')) && go_file_is(code);
}

/* The layout is that of Go's package debug/buildinfo. */
unsigned int go_minor_version(const struct elf_code *code)
{
	char text[32] = "", *version;
	unsigned char start[16];
	GElf_Shdr header;
	uint64_t address;

	if (!sections_named(code_elf(code), ".go.buildinfo", &header) ||
	    !code_read(code, header.sh_addr, start, sizeof(start)) ||
	    memcmp(start, BUILD_INFO_MAGIC, strlen(BUILD_INFO_MAGIC)) != 0)
		return 0;
	/* Since 1.18 the text follows the header and its length. Before, the header points to a Go string. */
	address = header.sh_addr + 33;
	if (!(start[15] & 2) && (!code_read_pointer(code, header.sh_addr + 16, &address) ||
				 !code_read_pointer(code, address, &address)))
		return 0;
	if (!code_read(code, address, text, sizeof(text) - 1) || !(version = strstr(text, "go1.")))
		return 0;
	return (unsigned int)strtoul(version + strlen("go1."), NULL, 10);
}

/* Whether the code at `address` makes one call, and then jumps to `entry`. */
static bool restarts(struct elf_code *code, uint64_t address, uint64_t entry)
{
	struct instruction instruction;
	unsigned int calls = 0;

	for (int i = 0; i < RESTART_INSTRUCTIONS_MAX && code_decode(code, address, &instruction); i++) {
		if (instruction.kind == INSTRUCTION_CALL)
			calls++;
		else if (instruction.kind != INSTRUCTION_PLAIN && instruction.kind != INSTRUCTION_NOP)
			return instruction.kind == INSTRUCTION_JUMP && instruction.target == entry &&
			       calls == 1;
		address += instruction.size;
	}
	return false;
}

/* A very large frame has two branches, since the first guards against a wrap-around. */
uint64_t go_after_stack_check(struct elf_code *code, uint64_t entry)
{
	uint64_t address = entry, after = entry;
	struct instruction instruction;

	for (int i = 0; i < CHECK_INSTRUCTIONS_MAX && code_decode(code, address, &instruction); i++) {
		address += instruction.size;
		if (instruction.kind == INSTRUCTION_BRANCH && restarts(code, instruction.target, entry))
			after = address;
		else if (instruction.kind != INSTRUCTION_PLAIN && instruction.kind != INSTRUCTION_NOP)
			break;
	}
	return after;
}

/* Of `goid` in `type g`, in runtime/runtime2.go, with 64 bits. 1.23 put a word before it, and 1.25 took one
 * away. */
unsigned int go_id_offset(unsigned int minor_version)
{
	if (minor_version < 17 || minor_version > 26)
		return 0;
	return minor_version == 23 || minor_version == 24 ? 160 : 152;
}
