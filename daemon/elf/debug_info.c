#include "elf/debug_info.h"

#include "elf/debug_file.h"
#include "elf/elf_open.h"

#include <dwarf.h>
#include <elfutils/libdwelf.h>
#include <errno.h>
#include <pthread.h>
#include <string.h>
#include <unistd.h>

/* libdw reads all of a file's debug sections into memory. */
#define DEBUG_BYTES_MAX (UINT64_C(512) << 20)

struct debug_info {
	Elf *elf;
	Dwarf *dwarf;
};

bool debug_strings_are_terminated(Dwarf *dwarf)
{
	Elf *elf = dwarf_getelf(dwarf);
	Elf_Scn *section = NULL;
	GElf_Shdr header;
	const char *name;

	while ((name = sections_next(elf, &section, &header))) {
		const Elf_Data *data;

		if (!strstr(name, "debug") || !strstr(name, "_str") || strstr(name, "_str_offsets"))
			continue;
		data = elf_getdata(section, NULL);
		if (data && data->d_buf && data->d_size && ((const char *)data->d_buf)[data->d_size - 1])
			return false;
	}
	return true;
}

static bool unit_holds(Dwarf_CU *unit, const char *byte)
{
	Dwarf_Die found;

	return dwarf_die_addr_die(dwarf_cu_getdwarf(unit), (void *)byte, &found) && found.cu == unit;
}

/* libdw does not tell where a unit ends, only whether it holds an address. So the steps shrink near the end.
 */
static bool ends_in_unit(Dwarf_CU *unit, const char *text)
{
	for (size_t step = 64; step;) {
		if (!unit_holds(unit, text + step - 1))
			step /= 2;
		else if (memchr(text, '\0', step))
			return true;
		else
			text += step;
	}
	return false;
}

/* For a string that is named by its index, libdw 0.188 accepts the offset just behind .debug_str. */
static bool begins_in_strings(Dwarf *dwarf, const char *text)
{
	return dwarf_getstring(dwarf, (Dwarf_Off)(text - dwarf_getstring(dwarf, 0, NULL)), NULL);
}

const char *die_text(Dwarf_Die *die, unsigned int attribute)
{
	Dwarf_Attribute found;
	const char *text = dwarf_formstring(dwarf_attr_integrate(die, attribute, &found));

	switch (text ? found.form : 0) {
	case DW_FORM_string:
		return ends_in_unit(found.cu, text) ? text : NULL;
	case DW_FORM_strx:
	case DW_FORM_strx1 ... DW_FORM_strx4:
	case DW_FORM_GNU_str_index:
		return begins_in_strings(dwarf_cu_getdwarf(found.cu), text) ? text : NULL;
	default:
		return text;
	}
}

/* `*bytes` adds up the memory of all files. */
static int debug_info_open(int fd, struct debug_info *info, uint64_t *bytes)
{
	Elf_Scn *section = NULL;
	bool present = false;
	GElf_Shdr header;
	const char *name;

	info->elf = elf_open(fd);
	*bytes += sections_debug_bytes(info->elf, fd);
	while ((name = sections_next(info->elf, &section, &header)))
		present |= header.sh_type != SHT_NOBITS &&
			   (strstr(name, "debug_info") || strstr(name, "debug_str"));
	if (*bytes > DEBUG_BYTES_MAX)
		return -EFBIG;
	if (!present)
		return -ENOENT;
	info->dwarf = dwarf_begin_elf(info->elf, DWARF_C_READ, NULL);
	return info->dwarf && debug_strings_are_terminated(info->dwarf) ? 0 : -EBADMSG;
}

static void debug_info_close(struct debug_info *info)
{
	dwarf_end(info->dwarf);
	elf_end(info->elf);
}

/* Left to itself, libdw would open whatever path the untrusted file names for dwz's file, even a pipe. */
static int shared_info_open(int own_fd, Dwarf *dwarf, struct debug_info *shared, uint64_t *bytes)
{
	const char *path;
	const void *id;
	int fd, result;

	if (dwelf_dwarf_gnu_debugaltlink(dwarf, &path, &id) == 0)
		return 0;
	fd = debug_file_search_shared(own_fd, &(int32_t){ 0 }, 1);
	if (fd < 0)
		return -ENOENT;
	result = debug_info_open(fd, shared, bytes);
	if (!result && dwelf_dwarf_gnu_debugaltlink(shared->dwarf, &path, &id) != 0)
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
		result = shared_info_open(fd, own.dwarf, &shared, &bytes);
	if (!result)
		result = reader(own.dwarf, context);
	debug_info_close(&own);
	debug_info_close(&shared);
	pthread_mutex_unlock(&lock);
	return result;
}
