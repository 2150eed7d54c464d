#include "elf/plt.h"

#include "base/address_search.h"
#include "elf/elf_open.h"

#include <stdlib.h>
#include <string.h>

#define STUBS_MAX 65536U
/* Of code and relocations together. A large program's .rela.dyn exceeds it and is skipped, which loses the
 * names of only a few stubs. */
#define READ_BYTES_MAX (4U << 20)

struct found {
	struct plt_stub *stubs; /* `symbol` is 0 until a relocation gives it */
	struct slot {
		uint64_t address; /* first, for `address_compare` */
		size_t stub;
	} * slots;
	size_t count, unread;
};

static void found_add(struct found *found, uint64_t address, uint32_t size, uint64_t slot)
{
	if (found->count == STUBS_MAX)
		return;
	found->stubs[found->count] = (struct plt_stub){ address, size, 0 };
	found->slots[found->count] = (struct slot){ slot, found->count };
	found->count++;
}

/* [endbr64] [bnd] jmp *slot(%rip) */
static void scan_x86_64(struct found *found, const GElf_Shdr *header, const Elf_Data *code)
{
	uint32_t size = header->sh_entsize == 8 ? 8 : 16;

	for (size_t start = 0; start + size <= code->d_size; start += size) {
		const unsigned char *stub = (const unsigned char *)code->d_buf + start;
		size_t at = size == 16 && memcmp(stub, "\xf3\x0f\x1e\xfa", 4) == 0 ? 4 : 0;
		uint64_t address = header->sh_addr + start;
		int32_t distance;

		at += stub[at] == 0xf2;
		if (stub[at] != 0xff || stub[at + 1] != 0x25)
			continue;
		memcpy(&distance, stub + at + 2, sizeof(distance));
		found_add(found, address, size, address + at + 6 + (uint64_t)distance);
	}
}

/* adrp x16, slot; ldr x17, [x16, slot]; add x16, x16, slot; br x17 */
static void scan_arm64(struct found *found, const GElf_Shdr *header, const Elf_Data *code)
{
	uint32_t words[2];

	for (size_t at = 0; at + sizeof(words) <= code->d_size; at += sizeof(words[0])) {
		uint64_t address = header->sh_addr + at, pages;

		memcpy(words, (const char *)code->d_buf + at, sizeof(words));
		if ((words[0] & 0x9f00001f) != 0x90000010 || (words[1] & 0xffc003ff) != 0xf9400211)
			continue;
		pages = (words[0] >> 5 & 0x7ffff) << 2 | (words[0] >> 29 & 3);
		pages = (pages ^ 0x100000) - 0x100000;
		found_add(found, address, 16,
			  (address & ~0xfffULL) + (pages << 12) + (words[1] >> 10 & 0xfff) * 8);
	}
}

static Elf_Data *section_read(struct found *found, Elf_Scn *section, const GElf_Shdr *header)
{
	Elf_Data *data = header->sh_size <= found->unread ? elf_getdata(section, NULL) : NULL;

	if (!data || !data->d_buf)
		return NULL;
	found->unread -= header->sh_size;
	return data;
}

static void name_stubs(struct found *found, Elf *elf, const char *relocations)
{
	Elf_Scn *section = NULL;
	GElf_Shdr header;
	const char *name;

	while ((name = sections_next(elf, &section, &header))) {
		Elf_Data *data =
			strcmp(name, relocations) == 0 ? section_read(found, section, &header) : NULL;
		GElf_Rela relocation;

		for (int i = 0; data && gelf_getrela(data, i, &relocation); i++) {
			struct slot key = { relocation.r_offset };
			const struct slot *slot =
				bsearch(&key, found->slots, found->count, sizeof(key), address_compare);

			if (slot)
				found->stubs[slot->stub].symbol = (uint32_t)GELF_R_SYM(relocation.r_info);
		}
	}
}

struct plt_stub *plt_read(Elf *elf, size_t *count)
{
	struct found found = { malloc(STUBS_MAX * sizeof(struct plt_stub)),
			       malloc(STUBS_MAX * sizeof(struct slot)), 0, READ_BYTES_MAX };
	Elf_Scn *section = NULL;
	GElf_Shdr header;
	const char *name;
	GElf_Ehdr file;

	if (found.stubs && found.slots && gelf_getehdr(elf, &file)) {
		while ((name = sections_next(elf, &section, &header))) {
			Elf_Data *code =
				strncmp(name, ".plt", 4) == 0 ? section_read(&found, section, &header) : NULL;

			if (code && file.e_machine == EM_X86_64)
				scan_x86_64(&found, &header, code);
			else if (code && file.e_machine == EM_AARCH64)
				scan_arm64(&found, &header, code);
		}
		qsort(found.slots, found.count, sizeof(struct slot), address_compare);
		name_stubs(&found, elf, ".rela.plt");
		name_stubs(&found, elf, ".rela.dyn");
	}
	free(found.slots);
	*count = found.count;
	return found.stubs;
}
