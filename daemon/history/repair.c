#include "history/repair.h"

#include "base/atomic_file.h"
#include "base/clock.h"
#include "proto/history/unpack.h"
#include "proto/history/walk.h"
#include "proto/util/quantity.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

/* How far a file's lines may lag behind its modification time. */
#define LAG_MAX (5 * (int64_t)NS_PER_SECOND)

/* Where the last good frame of a file ends. After a power cut a frame can have its size but not its bytes, so
 * the last ones are unpacked. `*cut` is the last frame after that with a good index, if any. */
static int good_end_find(int fd, uint64_t *end, struct history_frame *cut)
{
	struct history_unpacker *unpacker = history_unpacker_new();
	struct history_text text = { .damaged = true };
	int result = unpacker ? 0 : -ENOMEM;

	while (result == 0 && *end && text.damaged) {
		struct history_walk *walk = history_walk_new();
		struct history_frame frame, last = { 0 };

		result = walk ? 1 : -ENOMEM;
		if (walk)
			history_walk_enter(walk, fd, *end);
		while (result > 0 && (result = history_walk_next(walk, &frame)) > 0)
			if (frame.offset)
				last = frame;
		history_walk_free(walk);
		if (result == 0 && last.offset)
			result = history_unpack(unpacker, fd, &last, &text);
		if (result < 0)
			break;
		if (text.damaged && !cut->offset)
			*cut = last;
		*end = !last.offset   ? 0
		       : text.damaged ? last.offset - history_index_size(&last)
				      : last.offset + last.packed_size;
	}
	history_unpacker_free(unpacker);
	return result;
}

/* What only looks damaged because the disk fails to read it must not be cut off. */
static int tail_cut(int fd, uint64_t end, uint64_t size)
{
	char bytes[16384];

	for (uint64_t at = end; at < size; at += sizeof(bytes))
		if (pread(fd, bytes, sizeof(bytes), (off_t)at) < 0)
			return -errno;
	return end < size && ftruncate(fd, (off_t)end) < 0 ? -errno : 0;
}

/* Makes a file without a summary the open one. */
static int file_reopen(struct history_files *files, struct history_walk *walk, struct history_file *file)
{
	int fd = openat(files->folder_fd, file->name.text, O_RDWR | O_CLOEXEC);
	struct history_frame frame, cut = { 0 };
	uint64_t size = file->bytes;
	int result = fd < 0 ? -errno : good_end_find(fd, &file->bytes, &cut);

	if (result == 0)
		result = tail_cut(fd, file->bytes, size);
	if (result == 0)
		result = file->bytes					      ? history_files_add(files, file)
			 : unlinkat(files->folder_fd, file->name.text, 0) < 0 ? -errno
									      : 0;
	if (result < 0 || !file->bytes) {
		if (fd >= 0)
			close(fd);
		file->bytes = size;
		return result;
	}
	files->fd = fd;
	files->summary.end_seq = 0;
	files->unsynced = files->unsynced ?: file->name.number;
	history_walk_enter(walk, fd, file->bytes);
	while (history_walk_next(walk, &frame) > 0)
		if (frame.offset)
			history_files_note(files, &frame);
	files->alive = cut.offset ? 0 : file->latest - LAG_MAX;
	files->missing = cut;
	if (cut.end_seq > files->summary.end_seq)
		files->missing_reason = "a file of the history was cut short";
	return 0;
}

/* A file that cannot be read or mended, or is of another version, stays as it is until it is pruned. */
static int file_take(struct history_files *files, const struct history_file_name *name)
{
	int fd = openat(files->folder_fd, name->text, O_RDONLY | O_CLOEXEC), result = -ENOMEM;
	struct history_walk *walk = history_walk_new();
	struct history_file file = { *name };
	struct history_frame summary;
	struct stat status = { 0 };

	fstatat(files->folder_fd, name->text, &status, 0);
	file.bytes = (uint64_t)status.st_size;
	file.earliest = file.latest = timespec_ns((struct timespec){ status.st_mtim.tv_sec });
	if (walk)
		history_walk_enter(walk, fd, file.bytes);
	if (walk && history_walk_summary(walk, &summary)) {
		file.earliest = summary.earliest;
		file.latest = summary.latest;
		files->summary = summary;
		files->summary.events_size = 0;
		result = history_files_add(files, &file);
	} else if (walk) {
		result = file_reopen(files, walk, &file);
		if (result < 0 && result != -ENOMEM)
			result = history_files_add(files, &file);
	}
	history_walk_free(walk);
	if (fd >= 0)
		close(fd);
	return result;
}

int history_repair(struct history_files *files)
{
	struct history_file_name *names = NULL;
	size_t count = 0;
	int result = history_folder_list(files->folder_fd, 0, &names, &count);

	history_files_release(files);
	folder_sweep(files->folder_fd);
	for (size_t i = 0; i < files->settings.reader_count; i++)
		files->next_number = MAX(files->next_number, files->settings.readers[i].first_file);
	for (size_t i = 0; i < count && result == 0; i++) {
		/* Readers can do without its summary, and a full disk must not keep the later files from
		 * being pruned. */
		if (files->fd >= 0 && history_files_abandon(files) < 0 && files->fd >= 0) {
			close(files->fd);
			files->fd = -1;
			files->missing_reason = NULL;
		}
		result = file_take(files, &names[i]);
	}
	free(names);
	return result;
}
