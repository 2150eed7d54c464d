#include "elf/debug_file.h"

#include "base/fd.h"
#include "elf/elf_open.h"
#include "elf/embedded_symbols.h"
#include "host/keeper_client.h"
#include "privsep/process_files.h"
#include "proto/util/array.h"

#include <errno.h>
#include <lzma.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#define DEBUG_ROOT "/usr/lib/debug"
/* A checksum takes reading the whole file, at about 1 GB a second. */
#define SUMMED_BYTES_MAX (256 << 20)

/* A section that names another file: a path, and then what identifies that file. */
struct link {
	char path[PATH_MAX + BUILD_ID_MAX + 1];
	struct bytes rest;
};

void debug_file_id_name(struct bytes id, char name[NAME_MAX])
{
	name[0] = '\0';
	for (size_t i = 0; i < id.size && i < NAME_MAX / 2 - 1; i++)
		name += sprintf(name, i ? "%02x" : "%02x/", id.data[i]);
}

/* Writes the path for each `attempt` from 0, and returns false after the last. `link` may be NULL. */
static bool debug_file_path(char text[PATH_MAX], size_t attempt, struct bytes id, const char *path,
			    const char *link)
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

static bool link_read(int fd, const char *section, struct link *link)
{
	Elf *elf = elf_open(fd);
	GElf_Shdr header;
	ssize_t size = -1;
	size_t length;

	if (sections_named(elf, section, &header) && header.sh_type != SHT_NOBITS)
		size = pread(fd, link->path, MIN(header.sh_size, sizeof(link->path) - 1),
			     (off_t)header.sh_offset);
	elf_end(elf);
	link->path[MAX(size, 0)] = '\0';
	length = MIN(strlen(link->path) + 1, (size_t)MAX(size, 0));
	link->rest =
		(struct bytes){ (const unsigned char *)link->path + length, (size_t)MAX(size, 0) - length };
	return size >= 0;
}

/* Closes `fd` unless it has the CRC-32 that ends `link`. */
static int keep_if_summed(int fd, const struct link *link)
{
	uint32_t sum = 0, wanted;
	uint8_t chunk[16384];
	struct stat file;
	ssize_t size;

	if (fd < 0)
		return fd;
	memcpy(&wanted, link->rest.data + link->rest.size - sizeof(wanted), sizeof(wanted));
	if (fstat(fd, &file) == 0 && file.st_size <= SUMMED_BYTES_MAX) {
		for (off_t at = 0; at < file.st_size && (size = pread(fd, chunk, sizeof(chunk), at)) > 0;
		     at += size)
			sum = lzma_crc32(chunk, (size_t)size, sum);
		if (sum == wanted)
			return fd;
	}
	close(fd);
	return -ESTALE;
}

int debug_file_search(int fd, const char *path, const int32_t *pids, size_t count)
{
	struct build_id id = { 0 };
	struct mapped_request request = { build_id_from_file(fd, &id) ? MAPPED_DEBUG : MAPPED_PROGRAM };
	struct link link;
	bool linked = link_read(fd, ".gnu_debuglink", &link) && link.path[0] && !strchr(link.path, '/') &&
		      link.rest.size >= sizeof(uint32_t);

	for (size_t root = 0; root < count; root++) {
		request.pid = pids[root];
		for (size_t attempt = !id.size;
		     debug_file_path(request.path, attempt, (struct bytes){ id.bytes, id.size }, path,
				     linked ? link.path : NULL);
		     attempt++) {
			int debug = -ENOENT;

			if (strcmp(request.path, path) != 0)
				debug = id.size ? keeper_open_mapped(&request, fd)
						: keep_if_summed(keeper_open_mapped(&request, -1), &link);
			if (debug >= 0)
				return debug;
			if (debug == -ESRCH)
				break;
		}
	}
	return -ENOENT;
}

int debug_file_search_shared(int fd, const int32_t *pids, size_t count)
{
	struct mapped_request request = { MAPPED_SHARED_DEBUG };
	char folder[PATH_MAX] = "", *slash;
	struct link link;
	int shared = -ENOENT;

	if (!link_read(fd, ".gnu_debugaltlink", &link))
		return -ENODATA;
	request.identity.build_id = build_id_from_bytes(link.rest.data, link.rest.size);
	/* A relative path counts from where the file is, and not from a symbolic link to it. */
	if (link.path[0] != '/')
		fd_path(fd, folder);
	if ((slash = strrchr(folder, '/')))
		slash[1] = '\0';
	for (size_t root = 0; root < count && shared < 0; root++) {
		request.pid = pids[root];
		if (snprintf(request.path, sizeof(request.path), "%s%s", folder, link.path) < PATH_MAX)
			shared = keeper_open_mapped(&request, -1);
		if (shared < 0 && debug_file_path(request.path, 0, link.rest, "", NULL))
			shared = keeper_open_mapped(&request, -1);
	}
	return shared < 0 ? -ENOENT : shared;
}

int debug_file_open(const struct program_file *file)
{
	const int32_t pids[] = { file->pid, 0 };
	char path[PATH_MAX];
	Elf *elf;
	int debug;

	fd_path(file->fd, path);
	debug = debug_file_search(file->fd, path, pids, file->pid ? 2 : 1);
	if (debug >= 0)
		return debug;
	elf = elf_open(file->fd);
	debug = embedded_symbols_open(elf, file->fd);
	elf_end(elf);
	return debug;
}
