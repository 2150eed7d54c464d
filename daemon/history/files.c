#include "history/files.h"

#include "base/clock.h"
#include "base/fd.h"
#include "proto/util/array.h"
#include "proto/util/quantity.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/statvfs.h>
#include <unistd.h>
#include <zstd.h>

/* Files go whole, so each has a small share of the limits. Readers hold a descriptor for each, so a large
 * history has larger files rather than more. */
#define SHARES 16
#define SHARES_MAX 128
#define FILE_BYTES_USUAL (UINT64_C(64) << 20)
#define CLOCK_SLACK (60 * NS_PER_SECOND)
#define RESERVE_SHARE 20
#define RESERVE_MAX (UINT64_C(1) << 30)

void history_files_rest(struct history_files *files)
{
	ZSTD_freeCCtx(files->zstd);
	free(files->packed);
	files->zstd = NULL;
	files->packed = NULL;
}

static void file_close(struct history_files *files)
{
	if (files->fd >= 0)
		close(files->fd);
	files->fd = -1;
	files->missing_reason = NULL;
}

void history_files_release(struct history_files *files)
{
	history_files_rest(files);
	file_close(files);
	free(files->list);
	files->list = NULL;
	files->count = files->capacity = files->bytes = 0;
	files->summary = (struct history_frame){ 0 };
}

struct history_extent history_files_extent(const struct history_files *files)
{
	struct history_extent extent = { files->bytes, files->count };

	for (size_t i = 0; i < files->count; i++) {
		extent.earliest = i ? MIN(extent.earliest, files->list[i].earliest) : files->list[i].earliest;
		extent.latest = MAX(extent.latest, files->list[i].latest);
	}
	return extent;
}

int history_files_add(struct history_files *files, const struct history_file *file)
{
	if (ARRAY_RESERVE(files->list, files->capacity, files->count + 1) < 0)
		return -ENOMEM;
	files->list[files->count++] = *file;
	files->bytes += file->bytes;
	files->next_number = MAX(files->next_number, file->name.number + 1);
	return 0;
}

static struct history_file *newest(const struct history_files *files)
{
	return &files->list[files->count - 1];
}

static size_t closed_count(const struct history_files *files)
{
	return files->count - (files->fd >= 0);
}

static int oldest_remove(struct history_files *files)
{
	if (unlinkat(files->folder_fd, files->list[0].name.text, 0) < 0 && errno != ENOENT)
		return -errno;
	files->bytes -= files->list[0].bytes;
	memmove(files->list, files->list + 1, --files->count * sizeof(*files->list));
	return 0;
}

static bool is_older_than(int64_t wall, uint64_t age_ns)
{
	return age_ns && wall < (int64_t)(clock_read(CLOCK_REALTIME) - age_ns);
}

static bool is_in_future(int64_t wall)
{
	return wall > (int64_t)(clock_read(CLOCK_REALTIME) + CLOCK_SLACK);
}

/* A file from a clock that was ahead is at least as old as the next one that is not. */
static bool oldest_has_expired(const struct history_files *files)
{
	size_t dated = 0;

	while (dated + 1 < files->count && is_in_future(files->list[dated].latest))
		dated++;
	return is_older_than(files->list[dated].latest, files->settings.age_ns);
}

int history_files_prune(struct history_files *files, uint64_t size)
{
	const struct history_settings *settings = &files->settings;
	int result = 0;

	while (result == 0 && closed_count(files) &&
	       ((settings->limit && files->bytes + size > settings->limit) || oldest_has_expired(files))) {
		files->short_of_room = false;
		result = oldest_remove(files);
	}
	return result;
}

int history_files_make_room(struct history_files *files, uint64_t size)
{
	int result = history_files_prune(files, size);
	uint64_t available, reserve, removable;
	struct statvfs disk;

	if (result < 0 || fstatvfs(files->folder_fd, &disk) < 0)
		return result ?: -errno;
	/* A file system without a size, such as ramfs, reports no blocks at all. */
	if (!disk.f_blocks)
		return 0;
	available = (uint64_t)disk.f_bavail * disk.f_frsize;
	reserve = MIN((uint64_t)disk.f_blocks * disk.f_frsize / RESERVE_SHARE, RESERVE_MAX);
	removable = files->bytes - (files->fd >= 0 ? newest(files)->bytes : 0);
	if (available + removable < reserve + size)
		return -ENOSPC;
	if (available >= 2 * reserve + files->bytes / SHARES + size)
		files->short_of_room = false;
	while (result == 0 && available < reserve + size) {
		available += files->list[0].bytes;
		files->short_of_room = true;
		result = oldest_remove(files);
	}
	return result;
}

bool history_files_want_new(const struct history_files *files)
{
	uint64_t limit = files->settings.limit;
	uint64_t share = MAX(MIN(limit / SHARES, FILE_BYTES_USUAL), limit / SHARES_MAX);
	struct statvfs disk;

	if (!files->has_lines)
		return false;
	/* On a disk that is smaller than the limit, one file must not take all of it. */
	if (fstatvfs(files->folder_fd, &disk) == 0 && disk.f_blocks)
		share = MIN(share,
			    MAX(((uint64_t)disk.f_bavail * disk.f_frsize + files->bytes) / SHARES, 4096));
	return newest(files)->bytes >= share || (files->settings.age_ns && is_in_future(files->first_line)) ||
	       is_older_than(files->first_line, files->settings.age_ns / SHARES);
}

static void summary_add_event(struct history_files *files, const char *name)
{
	struct history_frame *summary = &files->summary;
	size_t size = strlen(name) + 1;

	for (const char *at = files->events, *end = at + summary->events_size;
	     (at = memmem(at, (size_t)(end - at), name, size)); at += size)
		if (at == files->events || !at[-1])
			return;
	if (summary->events_size + size > sizeof(files->events)) {
		summary->flags |= HISTORY_ANY_EVENT;
		return;
	}
	memcpy(files->events + summary->events_size, name, size);
	summary->events_size += (uint32_t)size;
}

void history_files_note(struct history_files *files, const struct history_frame *frame)
{
	struct history_frame *summary = &files->summary;

	if (!summary->end_seq) {
		*summary = *frame;
		summary->events = files->events;
		summary->events_size = summary->text_size = 0;
		files->has_lines = false;
		files->alive = 0;
	}
	if (!files->has_lines && !(frame->flags & HISTORY_HAS_SESSION)) {
		files->has_lines = true;
		files->first_line = frame->latest;
	}
	summary->flags |= frame->flags | HISTORY_SUMMARY;
	summary->end_seq = frame->end_seq;
	summary->accounted_after = frame->accounted_after;
	summary->wall_offset = frame->wall_offset;
	newest(files)->earliest = summary->earliest = MIN(summary->earliest, frame->earliest);
	newest(files)->latest = summary->latest = MAX(summary->latest, frame->latest);
	for (const char *name = NULL; (name = history_frame_next_event(frame, name));)
		summary_add_event(files, name);
}

static int bytes_append(struct history_files *files, const unsigned char *bytes, size_t size)
{
	struct history_file *file = newest(files);
	int result = fd_write_at(files->fd, file->bytes, bytes, size);

	if (result < 0) {
		/* The fault may be this file's alone, so the next attempt gets a new one. */
		if (ftruncate(files->fd, (off_t)file->bytes) < 0 || (result != -ENOSPC && result != -EDQUOT))
			file_close(files);
		return result;
	}
	file->bytes += size;
	files->bytes += size;
	files->unsynced = files->unsynced ?: file->name.number;
	return 0;
}

static int compressor_make(struct history_files *files)
{
	files->zstd = ZSTD_createCCtx();
	files->packed = malloc(HISTORY_INDEX_MAX + ZSTD_COMPRESSBOUND(HISTORY_TEXT_MAX));
	if (!files->zstd || !files->packed) {
		history_files_rest(files);
		return -ENOMEM;
	}
	ZSTD_CCtx_setParameter(files->zstd, ZSTD_c_compressionLevel, 1);
	/* A small table forgets old lines, and the latest ones match best. It is faster too. */
	ZSTD_CCtx_setParameter(files->zstd, ZSTD_c_hashLog, 12);
	ZSTD_CCtx_setParameter(files->zstd, ZSTD_c_checksumFlag, 1);
	return 0;
}

/* With `closing`, the frame may take from the reserve: it is small, and the file would be incomplete without.
 */
static int frame_append(struct history_files *files, struct history_frame frame, const char *lines,
			bool closing)
{
	size_t index_size = history_index_size(&frame), needed;
	int result = files->zstd ? 0 : compressor_make(files);

	if (result < 0)
		return result;
	frame.packed_size = ZSTD_compress2(files->zstd, files->packed + index_size,
					   ZSTD_COMPRESSBOUND(HISTORY_TEXT_MAX), lines, frame.text_size);
	if (ZSTD_isError(frame.packed_size))
		return -ENOMEM;
	history_index_write(&frame, files->packed);
	/* The summary must fit as well, and it may gain all of this frame's events. */
	needed = index_size + frame.packed_size + history_index_size(&files->summary) + frame.events_size;
	result = closing ? history_files_prune(files, needed) : history_files_make_room(files, needed);
	if (result == 0)
		result = bytes_append(files, files->packed, index_size + frame.packed_size);
	/* A quota does not show in the file system's free space. */
	while (result == -EDQUOT && closed_count(files) && files->fd >= 0 && oldest_remove(files) == 0) {
		files->short_of_room = true;
		result = bytes_append(files, files->packed, index_size + frame.packed_size);
	}
	if (result == 0)
		history_files_note(files, &frame);
	return result;
}

int history_files_append(struct history_files *files, const struct history_frame *frame, const char *lines)
{
	return frame_append(files, *frame, lines, false);
}

int history_files_begin(struct history_files *files, const struct history_frame *frame, const char *line)
{
	struct history_file file = { history_file_name(files->next_number, frame->earliest), 0,
				     frame->earliest, frame->latest };
	uint64_t end_seq = files->summary.end_seq;
	int result = history_files_add(files, &file);

	if (result < 0)
		return result;
	files->fd = openat(files->folder_fd, file.name.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (files->fd < 0) {
		files->count--;
		return -errno;
	}
	files->summary.end_seq = 0;
	result = frame_append(files, *frame, line, false);
	if (result < 0) {
		files->summary.end_seq = end_seq;
		files->count--;
		file_close(files);
		unlinkat(files->folder_fd, file.name.text, 0);
	}
	return result;
}

static int gap_append(struct history_files *files, struct history_frame gap, const char *reason, bool closing)
{
	char line[HISTORY_LOST_MAX];

	gap.text_size = (uint32_t)history_lost_line(&gap, reason, line);
	gap.flags = HISTORY_HAS_LOST | (gap.flags & HISTORY_HAS_UNCOUNTED);
	gap.events_size = 0;
	if (gap.end_seq == HISTORY_UNKNOWN)
		gap.end_seq = gap.first_seq;
	if (gap.accounted_after == HISTORY_UNKNOWN) {
		gap.accounted_after = gap.accounted_before;
		gap.flags |= HISTORY_HAS_UNCOUNTED;
	}
	return frame_append(files, gap, line, closing);
}

int history_files_mark(struct history_files *files, const struct history_frame *gap, const char *reason)
{
	return gap_append(files, *gap, reason, false);
}

int history_files_seal(struct history_files *files)
{
	unsigned char index[HISTORY_INDEX_MAX];
	int result;

	files->summary.packed_size = newest(files)->bytes;
	newest(files)->latest = files->summary.latest = MAX(files->summary.latest, files->alive);
	history_index_write(&files->summary, index);
	result = bytes_append(files, index, history_index_size(&files->summary));
	if (result == 0)
		file_close(files);
	return result;
}

int history_files_abandon(struct history_files *files)
{
	struct history_frame *summary = &files->summary, gap;
	int result = 0;

	if (files->missing_reason) {
		gap = files->missing;
		gap.first_seq = summary->end_seq;
		gap.accounted_before = summary->accounted_after;
		result = gap_append(files, gap, files->missing_reason, true);
		if (result < 0)
			return result;
		summary->flags |= files->missing.flags & HISTORY_HAS_END;
		files->missing_reason = NULL;
	}
	if (!(summary->flags & HISTORY_HAS_END)) {
		gap = *summary;
		gap.first_seq = summary->end_seq;
		gap.accounted_before = summary->accounted_after;
		gap.end_seq = gap.accounted_after = HISTORY_UNKNOWN;
		gap.earliest = gap.latest = MAX(summary->latest, files->alive);
		/* Nobody knows when the session ended, so the gap lasts until now. Not so in a file that is
		 * past the age limit, which that would keep from being pruned. */
		if (!is_older_than(gap.earliest, files->settings.age_ns))
			gap.latest = MAX(gap.latest, (int64_t)clock_read(CLOCK_REALTIME));
		result = gap_append(files, gap, "the session ended before its last lines were on the disk",
				    true);
		if (result < 0)
			return result;
		summary->flags |= HISTORY_HAS_END;
	}
	return history_files_seal(files);
}
