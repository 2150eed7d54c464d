/* Finds the file that a probe's path means. */
#include "catalog/probe/probe_internal.h"
#include "elf/debug_file.h"
#include "host/keeper_client.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static uint64_t inode_of(int fd)
{
	struct stat status;

	return fd >= 0 && fstat(fd, &status) == 0 ? status.st_ino : 0;
}

int probe_file_open(const struct probe_request *request, struct probe_file *file, struct error *error)
{
	int fd = keeper_open_elf(request->path);

	if (fd < 0)
		return error_set(error, ERROR_NO_EVENT, "cannot probe %s: %s", request->path,
				 fd == -ENOEXEC || fd == -EINVAL ? "it is no ELF program or library"
								 : strerror(-fd));
	file->fd = fd;
	file->pid = 0;
	file->inode = inode_of(fd);
	snprintf(file->path, sizeof(file->path), "%s", request->path);
	return 0;
}

int probe_file_open_debug(const struct probe_file *file)
{
	return debug_file_open(&(struct program_file){ file->fd, file->pid });
}

bool catalog_probe_is_outdated(const struct event_def *def)
{
	struct probe_request request;
	struct probe_file file;
	struct error error;

	if (!def->probed_inode || probe_request_parse(def->name, &request, &error) < 0 ||
	    probe_file_open(&request, &file, &error) < 0)
		return false;
	close(file.fd);
	return file.inode && file.inode != def->probed_inode;
}
