#include "elf/debug_info.h"

#include "elf/debug_file.h"
#include "elf/elf_open.h"
#include "host/keeper_client.h"

#include <elfutils/libdwelf.h>
#include <endian.h>
#include <errno.h>
#include <pthread.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

/* libdw reads all of a file's debug sections into memory. */
#define DEBUG_BYTES_MAX (UINT64_C(512) << 20)

struct debug_info {
	Elf *elf;
	Dwarf *dwarf;
};

/* What a section takes in memory, packed and unpacked. */
static uint64_t section_bytes(int fd, Elf_Scn *section, const GElf_Shdr *header, const char *name)
{
	uint64_t unpacked = 0;
	GElf_Chdr packed;

	if (header->sh_size > DEBUG_BYTES_MAX)
		return DEBUG_BYTES_MAX + 1;
	if (header->sh_flags & SHF_COMPRESSED)
		unpacked = gelf_getchdr(section, &packed) ? packed.ch_size : 0;
	/* The older form begins with "ZLIB" and the size. With both forms at once, the size cannot be seen.
	 */
	if (strstr(name, "zdebug"))
		unpacked = !unpacked && pread(fd, &unpacked, 8, (off_t)(header->sh_offset + 4)) == 8
				   ? be64toh(unpacked)
				   : DEBUG_BYTES_MAX;
	return header->sh_size + MIN(unpacked, DEBUG_BYTES_MAX);
}

/* `*bytes` adds up the memory of all files. */
static int debug_info_open(int fd, struct debug_info *info, uint64_t *bytes)
{
	Elf_Scn *section = NULL;
	bool present = false;
	GElf_Shdr header;
	const char *name;

	info->elf = elf_open(fd);
	while (*bytes <= DEBUG_BYTES_MAX && (name = sections_next(info->elf, &section, &header))) {
		if (header.sh_type == SHT_NOBITS || (!strstr(name, "debug") && !strstr(name, "gdb_index")))
			continue;
		present |= strstr(name, "debug_info") || strstr(name, "debug_str");
		*bytes += section_bytes(fd, section, &header, name);
	}
	if (*bytes > DEBUG_BYTES_MAX)
		return -EFBIG;
	if (!present)
		return -ENOENT;
	info->dwarf = dwarf_begin_elf(info->elf, DWARF_C_READ, NULL);
	return info->dwarf ? 0 : -EBADMSG;
}

static void debug_info_close(struct debug_info *info)
{
	dwarf_end(info->dwarf);
	elf_end(info->elf);
}

/* dwz moves what several files have in common to one more file. Left to itself, libdw would open whatever
 * path the untrusted file names, even a pipe. */
static int shared_info_open(Dwarf *dwarf, struct debug_info *shared, uint64_t *bytes)
{
	const void *id, *found_id;
	const char *path;
	char by_id[PATH_MAX];
	ssize_t size = dwelf_dwarf_gnu_debugaltlink(dwarf, &path, &id);
	int fd = -ENOENT, result;

	if (size <= 0)
		return size ? -EBADMSG : 0;
	if (path[0] == '/')
		fd = keeper_open_elf(path);
	if (fd < 0 && debug_file_path(by_id, 0, (struct bytes){ id, (size_t)size }, "", NULL))
		fd = keeper_open_elf(by_id);
	if (fd < 0)
		return -ENOENT;
	result = debug_info_open(fd, shared, bytes);
	if (!result && (dwelf_elf_gnu_build_id(shared->elf, &found_id) != size ||
			memcmp(id, found_id, (size_t)size) != 0 ||
			dwelf_dwarf_gnu_debugaltlink(shared->dwarf, &path, &id) != 0))
		result = -ENOENT;
	if (!result)
		dwarf_setalt(dwarf, shared->dwarf);
	elf_cntl(shared->elf, ELF_C_FDDONE);
	close(fd);
	return result;
}

int debug_info_read(int fd, int (*reader)(Dwarf *dwarf, void *context), void *context)
{
	/* One file at a time, so that the limit on memory holds for all sessions together. */
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	struct debug_info own = { 0 }, shared = { 0 };
	uint64_t bytes = 0;
	int result;

	pthread_mutex_lock(&lock);
	result = debug_info_open(fd, &own, &bytes);
	if (!result)
		result = shared_info_open(own.dwarf, &shared, &bytes);
	if (!result)
		result = reader(own.dwarf, context);
	debug_info_close(&own);
	debug_info_close(&shared);
	pthread_mutex_unlock(&lock);
	return result;
}
