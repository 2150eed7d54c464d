#include "stacks/file_search.h"

#include "elf/debug_file.h"
#include "base/clock.h"
#include "host/keeper_client.h"
#include "privsep/build_id.h"
#include "proto/util/hash.h"
#include "host/kallsyms.h"

#include <elf.h>
#include <errno.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#define KERNEL_PATH "[kernel.kallsyms]"
#define VDSO_PATH "[vdso]"
#define ROOTS_MAX (PROCESS_ANCESTORS_MAX + 3)

struct recorded {
	const char *path;
	struct build_id id;
	struct file_identity last; /* the inode that was mapped from this path last, if any is known */
	char text[];
};

struct file_search {
	struct maps_update *update;
	bool live, noted;
	struct stacks_replay replay;
	void *recorded; /* a tsearch tree */
};

int file_search_new(struct maps_update *update, const struct stacks_replay *replay,
		    struct file_search **search)
{
	struct file_search *self = calloc(1, sizeof(*self));

	if (!self)
		return -ENOMEM;
	self->update = update;
	self->live = !replay;
	if (replay)
		self->replay = *replay;
	*search = self;
	return 0;
}

void file_search_free(struct file_search *search)
{
	if (!search)
		return;
	tdestroy(search->recorded, free);
	free(search);
}

static int recorded_compare(const void *a, const void *b)
{
	return strcmp(((const struct recorded *)a)->path, ((const struct recorded *)b)->path);
}

int file_search_add_build_id(struct file_search *search, const char *path, const struct build_id *id)
{
	size_t size = strlen(path) + 1;
	struct recorded *entry = malloc(sizeof(*entry) + size), **found;

	if (!entry)
		return -ENOMEM;
	entry->path = memcpy(entry->text, path, size);
	entry->id = *id;
	entry->last = (struct file_identity){ 0 };
	found = tsearch(entry, &search->recorded, recorded_compare);
	if (found && *found == entry)
		return 0;
	free(entry);
	if (found && !build_id_equal(&(*found)->id, id))
		(*found)->id = (struct build_id){ 0 };
	return found ? 0 : -ENOMEM;
}

static struct recorded *recorded_find(const struct file_search *search, const char *path)
{
	struct recorded **found =
		tfind(&(struct recorded){ .path = path }, &search->recorded, recorded_compare);

	return found ? *found : NULL;
}

static struct build_id recorded_id(const struct file_search *search, const char *path)
{
	const struct recorded *recorded = recorded_find(search, path);

	return recorded ? recorded->id : (struct build_id){ 0 };
}

void file_search_note_mapped(struct file_search *search, const struct map_file *file)
{
	struct recorded *recorded = recorded_find(search, file->path);

	if (recorded && file->identity.inode)
		recorded->last = file->identity;
}

/* Whether the recording maps another file from the same path later. perf reads build ids when it ends, so
 * its table then describes that later file. */
static bool was_replaced_later(const struct file_search *search, const struct map_file *file)
{
	const struct recorded *recorded = recorded_find(search, file->path);
	const struct file_identity *own = &file->identity, *last = recorded ? &recorded->last : own;

	return own->inode && last->inode && own->major == last->major && own->minor == last->minor &&
	       (own->inode != last->inode ||
		(own->generation && last->generation && own->generation != last->generation));
}

static void note_unverified(struct file_search *search, const char *path)
{
	if (!search->noted && search->replay.unverified)
		search->replay.unverified(search->replay.context, path);
	search->noted = true;
}

bool file_search_is_this_kernel(struct file_search *search, const struct build_id *recorded)
{
	struct build_id wanted = recorded && recorded->size ? *recorded : recorded_id(search, KERNEL_PATH);

	if (search->live)
		return true;
	if (!wanted.size) {
		if (search->replay.same_release)
			note_unverified(search, KERNEL_PATH);
		return search->replay.same_release;
	}
	return kernel_has_build_id(wanted);
}

/* The pids in whose root directories to look: the process, then its ancestors, which likely share its root
 * and may outlive it. 0 stands for our own root. */
static size_t roots_of(struct file_search *search, const struct process *process, int32_t roots[ROOTS_MAX])
{
	size_t count = 0;

	if (search->live) {
		roots[count++] = process->tid;
		count += maps_update_ancestors(search->update, process->pid, roots + count);
	}
	roots[count++] = 0;
	/* systemd hides folders such as /home and /tmp from the service, but not from pid 1. */
	if (search->live)
		roots[count++] = 1;
	return count;
}

uint64_t file_search_roots_hash(struct file_search *search, const struct process *process)
{
	int32_t roots[ROOTS_MAX];
	uint64_t hash = 0;

	for (size_t i = roots_of(search, process, roots); i; i--)
		hash = hash_word(hash, (uint32_t)roots[i - 1]);
	return hash;
}

static int open_requested(const struct file_search *search, const struct mapped_request *request,
			  int given_fd)
{
	return search->live ? keeper_open_mapped(request, given_fd) : mapped_open(request, given_fd);
}

/* Closes `fd` if the file was overwritten after `since`, which keeps its inode. The change time shows
 * that, but also moves when the file is only linked or unlinked. So with `more_evidence` that it is the
 * right file, it is rejected only if its modification time has moved too. */
static int keep_if_unchanged(int fd, int64_t since, bool more_evidence)
{
	struct stat file;

	if (fd < 0 || (fstat(fd, &file) == 0 && (timespec_ns(file.st_ctim) <= since ||
						 (more_evidence && timespec_ns(file.st_mtim) <= since))))
		return fd;
	close(fd);
	return -ESTALE;
}

static int open_live(struct file_search *search, const struct process *process, const struct mapping *mapping)
{
	struct mapped_request request = { MAPPED_MEMORY, process->tid, mapping->start, mapping->end,
					  mapping->file.identity };
	int64_t since = (int64_t)mapping->time + clock_offset(CLOCK_REALTIME);
	int fd = keep_if_unchanged(open_requested(search, &request, -1), since, true);
	int32_t roots[ROOTS_MAX];
	size_t count;

	if (fd >= 0)
		return fd;
	count = roots_of(search, process, roots);
	request.kind = MAPPED_PATH;
	memcpy(request.path, mapping->file.path, mapping->file.path_size);
	for (size_t i = 0; fd < 0 && i < count; i++) {
		request.pid = roots[i];
		fd = keep_if_unchanged(open_requested(search, &request, -1), since, false);
	}
	return fd;
}

/* perf record keeps a copy of each file that had samples. */
static int open_from_perf_cache(const struct build_id *id, const char *name)
{
	struct mapped_request request = { MAPPED_PATH, .identity.build_id = *id };
	const char *home = getenv("HOME");
	char text[NAME_MAX];

	if (!home)
		return -ENOENT;
	debug_file_id_name((struct bytes){ id->bytes, id->size }, text);
	snprintf(request.path, sizeof(request.path), "%s/.debug/.build-id/%s/%s", home, text, name);
	return mapped_open(&request, -1);
}

/* A file that replaced the mapped one and never ran leaves no record, yet perf's table has its build id.
 * Only its inode shows that it is another file. */
static bool was_replaced_while_recording(const struct file_search *search, int fd,
					 const struct file_identity *mapped)
{
	struct stat file;

	return search->replay.same_release && mapped->inode && fstat(fd, &file) == 0 &&
	       file.st_dev == makedev(mapped->major, mapped->minor) &&
	       timespec_ns(file.st_ctim) <= search->replay.written && !mapped_has_identity(fd, mapped);
}

static int open_replay(struct file_search *search, const struct map_file *file)
{
	struct mapped_request request = { MAPPED_PATH, .identity = file->identity };
	struct build_id *id = &request.identity.build_id;
	int fd;

	memcpy(request.path, file->path, file->path_size);
	if (!id->size && !was_replaced_later(search, file))
		*id = recorded_id(search, file->path);
	if (id->size) {
		fd = mapped_open(&request, -1);
		if (fd < 0)
			return open_from_perf_cache(id, "elf");
		if (!was_replaced_while_recording(search, fd, &file->identity))
			return fd;
		close(fd);
		return -ESTALE;
	}
	if (request.identity.inode)
		return keep_if_unchanged(mapped_open(&request, -1),
					 search->replay.written ? search->replay.written : INT64_MAX, false);
	fd = recorded_find(search, file->path) ? -ESTALE : mapped_open_unverified(file->path);
	if (fd >= 0)
		note_unverified(search, file->path);
	return fd;
}

/* Copies our own vDSO into a file. Every 64-bit process on a kernel has the same vDSO. Its section headers
 * come last, which gives its size. */
static int open_own_vdso(void)
{
	const Elf64_Ehdr *vdso = (const Elf64_Ehdr *)getauxval(AT_SYSINFO_EHDR);
	size_t size;
	int fd;

	if (!vdso || vdso->e_ident[EI_CLASS] != ELFCLASS64)
		return -ENOENT;
	size = vdso->e_shoff + (size_t)vdso->e_shnum * vdso->e_shentsize;
	fd = memfd_create("vdso", MFD_CLOEXEC);
	if (fd < 0)
		return -errno;
	if (write(fd, vdso, size) == (ssize_t)size)
		return fd;
	close(fd);
	return -EIO;
}

static int open_vdso(struct file_search *search, const struct mapping *mapping)
{
	struct file_identity identity = { recorded_id(search, VDSO_PATH) };
	int fd = mapping->start > UINT32_MAX ? open_own_vdso() : -ENOENT;

	if (fd < 0 || (identity.build_id.size ? mapped_has_identity(fd, &identity)
					      : file_search_is_this_kernel(search, NULL)))
		return fd;
	close(fd);
	return identity.build_id.size ? open_from_perf_cache(&identity.build_id, "vdso") : -ESTALE;
}

int file_search_open(struct file_search *search, const struct process *process, const struct mapping *mapping)
{
	if (strcmp(mapping->file.path, VDSO_PATH) == 0)
		return open_vdso(search, mapping);
	if (mapping->file.path[0] != '/')
		return -ENOENT;
	return search->live ? open_live(search, process, mapping) : open_replay(search, &mapping->file);
}

int file_search_open_debug(struct file_search *search, const struct process *process, const char *path,
			   int fd)
{
	int32_t roots[ROOTS_MAX];
	size_t count = roots_of(search, process, roots);

	return debug_file_search(fd, path, roots, count);
}

int file_search_open_shared_debug(struct file_search *search, const struct process *process, int fd)
{
	int32_t roots[ROOTS_MAX];
	size_t count = roots_of(search, process, roots);

	return debug_file_search_shared(fd, roots, count);
}

int file_search_open_jit(struct file_search *search, const struct process *process)
{
	char path[32];
	int fd;

	if (search->live)
		return keeper_open_mapped(&(struct mapped_request){ MAPPED_JIT, process->tid }, -1);
	fd = mapped_open_unverified_jit(process->pid);
	snprintf(path, sizeof(path), "/tmp/perf-%d.map", process->pid);
	if (fd >= 0)
		note_unverified(search, path);
	return fd;
}
