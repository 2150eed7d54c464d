#include "elf/arguments/usdt_notes.h"

#include "decode/reader.h"
#include "elf/elf_open.h"
#include "proto/util/array.h"

#include <sys/param.h>
#include <unistd.h>

#define OWNER "stapsdt"
#define NOTE_TYPE 3
/* A name must not hold what separates events or makes a glob. */
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.$"

struct file {
	int fd;
	GElf_Half machine;
	size_t address_size;
	struct segments segments;
	GElf_Shdr notes, base, semaphores; /* zero where there is no such section */
};

static void read_layout(struct file *file, Elf *elf)
{
	Elf_Scn *section = NULL;
	GElf_Shdr header;
	const char *name;

	segments_read(elf, &file->segments);
	while ((name = sections_next(elf, &section, &header))) {
		if (!strcmp(name, ".note.stapsdt") && header.sh_type == SHT_NOTE)
			file->notes = header;
		else if (!strcmp(name, ".stapsdt.base"))
			file->base = header;
		else if (!strcmp(name, ".probes"))
			file->semaphores = header;
	}
}

/* A breakpoint anywhere else could land inside an instruction, and corrupt the program. */
static bool is_no_op(const struct file *file, uint64_t offset)
{
	unsigned char code[5] = { 0 };

	if (pread(file->fd, code, sizeof(code), (off_t)offset) < 1)
		return false;
	if (file->machine == EM_AARCH64)
		return offset % 4 == 0 && !memcmp(code, "\x1f\x20\x03\xd5", 4);
	return code[0] == 0x90 || !memcmp(code, "\x0f\x1f\x44\x00\x00", 5);
}

/* The kernel adds 1 to these two bytes of the running program, so they must be nothing else's. */
static const char *semaphore_place(const struct file *file, uint64_t address, struct usdt_site *site)
{
	const GElf_Phdr *segment = segments_find(&file->segments, address, PF_W);
	uint64_t page = (uint64_t)getpagesize();

	if (!segment || address % 2 ||
	    (file->semaphores.sh_size && address - file->semaphores.sh_addr >= file->semaphores.sh_size))
		return "its semaphore is not among the file's semaphores";
	site->semaphore = segment_offset(segment, address);
	for (const GElf_Phdr *other = file->segments.items; other < segment; other++)
		if ((other->p_flags & PF_W) && other->p_filesz &&
		    other->p_offset / page <= site->semaphore / page &&
		    (other->p_offset + other->p_filesz - 1) / page >= site->semaphore / page)
			site->semaphore_mapped_twice = true;
	return NULL;
}

/* prelink moves a file's sections and leaves its notes alone. So each note also says where the section
 * .stapsdt.base was when it was written. */
static const char *site_place(const struct file *file, uint64_t base, uint64_t semaphore,
			      struct usdt_site *site)
{
	uint64_t moved = file->base.sh_addr && base ? file->base.sh_addr - base : 0;
	const GElf_Phdr *segment;

	site->address += moved;
	segment = segments_find(&file->segments, site->address, PF_X);
	if (!segment)
		return "its address is not in the file's code";
	site->offset = segment_offset(segment, site->address);
	if (!is_no_op(file, site->offset))
		return "the instruction at its address is not the no-op of a probe";
	return semaphore ? semaphore_place(file, semaphore + moved, site) : NULL;
}

static bool is_name(const char *text)
{
	return text[0] && !text[strspn(text, NAME_CHARACTERS)];
}

/* `reader` is at the note's description, and moves to the end of its strings. */
static int note_read(const struct file *file, const Elf32_Nhdr *header, struct reader *reader,
		     struct usdt_notes *notes)
{
	const unsigned char *start = reader->at;
	struct usdt_site site = { .address = reader_integer(reader, file->address_size) };
	uint64_t base = reader_integer(reader, file->address_size);
	uint64_t semaphore = reader_integer(reader, file->address_size);
	size_t size;

	site.provider = reader_string(reader);
	site.name = reader_string(reader);
	site.operands = reader_string(reader);
	size = (size_t)(reader->at - start);
	if (!is_name(site.provider) || !is_name(site.name)) {
		notes->nameless++;
		return 0;
	}
	/* The linker dropped the site's function as unused, and kept its note. */
	if (!site.address)
		return 0;
	if (reader->overrun || header->n_namesz != sizeof(OWNER) || header->n_type != NOTE_TYPE ||
	    roundup((uint64_t)header->n_descsz, 4) != roundup(size, 4))
		site.damage = "its size or type is wrong";
	else
		site.damage = site_place(file, base, semaphore, &site);
	if (ARRAY_RESERVE(notes->sites, notes->capacity, notes->count + 1) < 0)
		return -ENOMEM;
	notes->sites[notes->count++] = site;
	return 0;
}

/* Notes are found by their owner's name and not by the size of the one before, so that one wrong size does
 * not hide all that follow. */
static int notes_scan(const struct file *file, struct usdt_notes *notes)
{
	const unsigned char *bytes = (const unsigned char *)notes->bytes;
	size_t size = file->notes.sh_size;

	for (size_t at = sizeof(Elf32_Nhdr); at + sizeof(OWNER) <= size; at += 4) {
		struct reader reader = { bytes + at + sizeof(OWNER), bytes + size, false };
		Elf32_Nhdr header;

		if (memcmp(bytes + at, OWNER, sizeof(OWNER)) != 0)
			continue;
		memcpy(&header, bytes + at - sizeof(header), sizeof(header));
		if (note_read(file, &header, &reader, notes) < 0)
			return -ENOMEM;
		/* A provider may be called "stapsdt" too. */
		if (header.n_descsz == (size_t)(reader.at - bytes) - at - sizeof(OWNER))
			at += header.n_descsz & ~3U;
	}
	return 0;
}

int usdt_probe_compare(const struct usdt_site *a, const struct usdt_site *b)
{
	return strcmp(a->provider, b->provider) ?: strcmp(a->name, b->name);
}

static int site_compare(const void *left, const void *right)
{
	const struct usdt_site *a = left, *b = right;

	return usdt_probe_compare(a, b) ?: (a->address > b->address) - (a->address < b->address);
}

/* A linker that folds identical functions leaves several notes for one site, which must fire once. */
static void sites_sort(struct usdt_notes *notes)
{
	size_t kept = 1;

	if (!notes->count)
		return;
	qsort(notes->sites, notes->count, sizeof(*notes->sites), site_compare);
	for (size_t i = 1; i < notes->count; i++)
		if (notes->sites[i].damage || site_compare(&notes->sites[kept - 1], &notes->sites[i]))
			notes->sites[kept++] = notes->sites[i];
	notes->count = kept;
}

int usdt_notes_read(int fd, struct usdt_notes *notes)
{
	struct file file = { .fd = fd };
	Elf *elf = elf_open(fd);
	GElf_Ehdr header;
	int result;

	*notes = (struct usdt_notes){ 0 };
	if (!gelf_getehdr(elf, &header)) {
		elf_end(elf);
		return -ENOEXEC;
	}
	notes->machine = file.machine = header.e_machine;
	notes->fixed_addresses = header.e_type == ET_EXEC;
	file.address_size = header.e_ident[EI_CLASS] == ELFCLASS64 ? 8 : 4;
	read_layout(&file, elf);
	elf_end(elf);
	if (file.machine != EM_X86_64 && file.machine != EM_386 && file.machine != EM_AARCH64)
		return -EOPNOTSUPP;
	if (file.notes.sh_size > USDT_NOTES_BYTES_MAX)
		return -EFBIG;
	notes->bytes = malloc(file.notes.sh_size + 1);
	if (!notes->bytes)
		return -ENOMEM;
	if (pread(fd, notes->bytes, file.notes.sh_size, (off_t)file.notes.sh_offset) !=
	    (ssize_t)file.notes.sh_size)
		return -EIO;
	result = notes_scan(&file, notes);
	sites_sort(notes);
	return result;
}

void usdt_notes_free(struct usdt_notes *notes)
{
	free(notes->sites);
	free(notes->bytes);
	*notes = (struct usdt_notes){ 0 };
}

size_t usdt_notes_probe_size(const struct usdt_notes *notes, size_t first)
{
	size_t end = first + 1;

	while (end < notes->count && !usdt_probe_compare(&notes->sites[first], &notes->sites[end]))
		end++;
	return end - first;
}
