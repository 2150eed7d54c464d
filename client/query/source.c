#include "client/query/source.h"

#include "proto/history/unpack.h"
#include "proto/history/walk.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

static size_t file_count(const struct source *source)
{
	const struct past_file *files;

	return source->files ? source->files->count : past_files(source->past, &files);
}

static const struct past_file *past_file(const struct source *source, size_t index)
{
	const struct past_file *files;

	past_files(source->past, &files);
	return &files[index];
}

static uint64_t file_size(const struct source *source, size_t index)
{
	return source->files ? source->files->items[index].size : past_file(source, index)->size;
}

void source_start(struct source *source)
{
	source->passed = PERIOD_EMPTY;
	for (size_t i = 0; i < file_count(source); i++)
		source->bytes_total += file_size(source, i);
}

static int descriptor_copy(int fd, struct error *error)
{
	int copy = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);

	return copy < 0 ? error_set(error, ERROR_SYSTEM, "cannot read the history: %s", strerror(errno))
			: copy;
}

static int file_open(struct source *source, struct error *error)
{
	const struct past_file *file;
	int fd;

	source->is_open = source->begins_file = true;
	if (source->files)
		return input_open(&source->input, source->files->items[source->file_index].path, error);
	file = past_file(source, source->file_index);
	fd = descriptor_copy(file->fd, error);
	if (fd < 0)
		return -1;
	input_adopt_history(&source->input, file->name, fd, file->size);
	return 0;
}

/* Among pieces every line is needed, to tell repeats and holes. */
static bool source_passes_over(struct source *source, struct history_frame *frame)
{
	bool is_wanted;

	/* A `lost` line at its start may stand for any time since the frame before. */
	if (frame->flags & HISTORY_HAS_LOST)
		frame->earliest = MIN(frame->earliest, source->latest);
	is_wanted = source_has_pieces(source) || source->wants(source->context, frame);
	if (!is_wanted || !(frame->flags & HISTORY_SUMMARY))
		source->latest = frame->latest;
	if (is_wanted)
		return false;
	if (!(frame->flags & HISTORY_DAMAGED))
		period_extend(&source->passed, (struct period){ frame->earliest, frame->latest });
	source->passed_any = true;
	return true;
}

/* Each file begins with its `session` line. The summary is consulted only after that, so that what is missing
 * before the file is found, and a new session is always read. */
static int frame_next(struct source *source, struct history_frame *frame, struct error *error)
{
	struct history_frame summary;
	int result;

	while ((result = input_next_frame(&source->input, frame, error)) > 0) {
		if (frame->flags & HISTORY_DAMAGED)
			source->sealed_at = 0;
		else if (frame->flags & HISTORY_HAS_SESSION)
			source->sealed_at =
				history_walk_summary(source->input.walk, &summary) ? summary.latest : 0;
		if (!(frame->flags & HISTORY_HAS_SESSION)) {
			if (!source_passes_over(source, frame))
				return 1;
		} else if (frame->id != source->session || source_has_pieces(source)) {
			source->session = frame->id;
			source->latest = MOMENT_MAX;
			return 1;
		} else if (history_walk_summary(source->input.walk, &summary) &&
			   source_passes_over(source, &summary)) {
			history_walk_skip(source->input.walk);
		}
	}
	/* A quiet session is on record beyond its last line. */
	if (result == 0 && source->sealed_at)
		period_extend(&source->passed, (struct period){ source->sealed_at, source->sealed_at });
	return result;
}

static void block_copy(struct block *block, struct text lines)
{
	memory_reserve(block->buffer, block->capacity, lines.size);
	block->lines = (struct text){ memcpy(block->buffer, lines.at, lines.size), lines.size };
}

static int file_next(struct source *source, struct block *block, struct error *error)
{
	struct text lines;
	int result;

	if (source->input.is_history) {
		result = frame_next(source, &block->frame, error);
		if (result <= 0)
			return result;
		/* The file may be closed before the frame is unpacked. */
		block->fd = descriptor_copy(source->input.fd, error);
		block->is_frame = block->fd >= 0;
		return block->is_frame ? 1 : -1;
	}
	result = input_next_lines(&source->input, &lines, error);
	if (result > 0)
		block_copy(block, lines);
	block->unterminated = source->input.unterminated;
	return result;
}

static int files_next(struct source *source, struct block *block, struct error *error)
{
	while (source->file_index < file_count(source) && !source->input.interrupted) {
		int result = !source->is_open && file_open(source, error) < 0
				     ? -1
				     : file_next(source, block, error);

		if (result) {
			block->name = source->input.name;
			block->begins_file = source->begins_file;
			block->next_seq = source->files ? source->files->items[source->file_index].next_seq
							: UINT64_MAX;
			source->begins_file = false;
			return result;
		}
		source->bytes_before += file_size(source, source->file_index++);
		source->input.position = 0;
		source->is_open = false;
	}
	return 0;
}

int source_next(struct source *source, struct block *block, struct error *error)
{
	struct text lines = { 0 };
	int result;

	*block = (struct block){ .name = "the session",
				 .next_seq = UINT64_MAX,
				 .unpacker = block->unpacker,
				 .buffer = block->buffer,
				 .capacity = block->capacity };
	result = files_next(source, block, error);
	while (result == 0 && source->past && !source->only_frames) {
		result = past_read(source->past, &lines.at, &lines.size, error);
		if (result <= 0)
			break;
		block_copy(block, lines);
	}
	if (result <= 0)
		return result;
	block->percent = (unsigned)MIN(99, 100 * (source->bytes_before + source->input.position) /
						   MAX(source->bytes_total, 1));
	block->passed = source->passed;
	source->passed = PERIOD_EMPTY;
	return 1;
}

void source_release(struct source *source)
{
	input_release(&source->input);
}

void block_unpack(struct block *block)
{
	struct history_text text;

	if (!block->is_frame)
		return;
	block->unpacker = block->unpacker ?: memory_check(history_unpacker_new());
	if (history_unpack(block->unpacker, block->fd, &block->frame, &text) < 0)
		memory_check(NULL);
	close(block->fd);
	block->lines = (struct text){ text.lines, text.size };
}

void block_release(struct block *block)
{
	history_unpacker_free(block->unpacker);
	free(block->buffer);
}
