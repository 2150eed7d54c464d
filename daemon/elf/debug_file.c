#include "elf/debug_file.h"

#include "base/fd.h"
#include "elf/elf_open.h"
#include "host/keeper_client.h"
#include "privsep/process_files.h"
#include "proto/array.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#define DEBUG_ROOT "/usr/lib/debug"

void debug_file_id_name(struct bytes id, char name[NAME_MAX])
{
	name[0] = '\0';
	for (size_t i = 0; i < id.size && i < NAME_MAX / 2 - 1; i++)
		name += sprintf(name, i ? "%02x" : "%02x/", id.data[i]);
}

bool debug_file_path(char text[PATH_MAX], size_t attempt, struct bytes id, const char *path, const char *link)
{
	static const char *const around[][2] = { { "", "" }, { "", "/.debug" }, { DEBUG_ROOT, "" } };
	const char *slash = strrchr(path, '/');
	char name[NAME_MAX];

	if (attempt == 0) {
		debug_file_id_name(id, name);
		return snprintf(text, PATH_MAX, DEBUG_ROOT "/.build-id/%s.debug", name) > 0;
	}
	return link && slash && attempt <= ARRAY_LENGTH(around) &&
	       snprintf(text, PATH_MAX, "%s%.*s%s/%s", around[attempt - 1][0], (int)(slash - path), path,
			around[attempt - 1][1], link) < PATH_MAX;
}

const char *debug_file_link(Elf *elf, int fd, char link[NAME_MAX + 1])
{
	Elf_Scn *section = NULL;
	GElf_Shdr header;
	const char *name;

	memset(link, 0, NAME_MAX + 1);
	while ((name = sections_next(elf, &section, &header)) && strcmp(name, ".gnu_debuglink") != 0)
		;
	if (!name || pread(fd, link, MIN(header.sh_size, NAME_MAX), (off_t)header.sh_offset) <= 0)
		return NULL;
	return link[0] && !strchr(link, '/') ? link : NULL;
}

int debug_file_search(int fd, const char *path, const char *link, const int32_t *pids, size_t count)
{
	struct mapped_request request = { MAPPED_DEBUG };
	struct build_id id;

	if (!build_id_from_file(fd, &id))
		return -ENOENT;
	for (size_t root = 0; root < count; root++) {
		request.pid = pids[root];
		for (size_t attempt = 0;
		     debug_file_path(request.path, attempt, (struct bytes){ id.bytes, id.size }, path, link);
		     attempt++) {
			int debug =
				strcmp(request.path, path) == 0 ? -ENOENT : keeper_open_mapped(&request, fd);

			if (debug >= 0)
				return debug;
			if (debug == -ESRCH)
				break;
		}
	}
	return -ENOENT;
}

int debug_file_open(const struct program_file *file)
{
	const int32_t pids[] = { file->pid, 0 };
	char link[NAME_MAX + 1], path[PATH_MAX];
	Elf *elf = elf_open(file->fd);
	int debug;

	fd_path(file->fd, path);
	debug = debug_file_search(file->fd, path, debug_file_link(elf, file->fd, link), pids,
				  file->pid ? 2 : 1);
	elf_end(elf);
	return debug;
}
