#include "client/lib/read/files.h"

#include "client/lib/read/input.h"
#include "client/lib/read/json_scan.h"
#include "client/lib/read/times.h"
#include "proto/util/text.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define PEEK_LINES_MAX 64
#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

static void file_add(struct files *files, char *path, const struct stat *status)
{
	memory_reserve(files->items, files->capacity, files->count + 1);
	files->items[files->count] = (struct listed_file){ .path = path,
							   .size = (uint64_t)status->st_size,
							   .is_pipe = !S_ISREG(status->st_mode),
							   .next_seq = UINT64_MAX,
							   .time = INT64_MAX,
							   .place = files->count };
	files->has_pipes |= files->items[files->count++].is_pipe;
}

static int entry_is_history(const struct dirent *entry)
{
	return text_ends_with(entry->d_name, HISTORY_SUFFIX);
}

static int folder_add(struct files *files, const char *folder, struct error *error)
{
	struct dirent **entries;
	int count = scandir(folder, &entries, entry_is_history, alphasort);

	if (count < 0)
		return error_set(error, ERROR_SYSTEM, "cannot read %s: %s", folder, strerror(errno));
	for (int i = 0; i < count; i++) {
		char *path = memory_format("%s%s%s", folder, text_ends_with(folder, "/") ? "" : "/",
					   entries[i]->d_name);
		struct stat status = { .st_mode = S_IFREG };

		stat(path, &status); /* opening it tells what is wrong */
		file_add(files, path, &status);
		free(entries[i]);
	}
	free(entries);
	if (!count)
		return error_set(error, ERROR_SYSTEM,
				 "%s is a folder without a history: it has no file *" HISTORY_SUFFIX, folder);
	return 0;
}

static void history_peek(struct listed_file *file, struct input *input)
{
	struct history_frame frame;
	struct error error;

	if (input_next_frame(input, &frame, &error) <= 0 || !frame.id)
		return;
	file->stream = frame.id;
	file->first_seq = frame.first_seq;
	file->time = frame.earliest;
}

/* Snapshots and replays each number their lines from 1, so each is a stream of its own. */
static uint64_t stream_of_session(const struct token *root, size_t place)
{
	struct text id = token_string(token_member(root, "id"));
	char digits[17] = "";

	if (!id.size || text_is(token_string(token_member(root, "source")), "snapshot"))
		return place + 1;
	memcpy(digits, id.at, id.size < sizeof(digits) ? id.size : 0);
	return strtoull(digits, NULL, 16) ?: text_hash(id);
}

/* What is wrong with the file is told when it is read. */
static void lines_peek(struct listed_file *file, struct input *input)
{
	struct scanner scanner = { 0 };
	struct error error;
	struct text line;

	while (input->number < PEEK_LINES_MAX && file->time == INT64_MAX &&
	       input_next(input, &line, &error) > 0) {
		const struct token *root = scanner_run(&scanner, line);

		if (!file->stream && !file->first_seq &&
		    text_is(token_string(token_member(root, "type")), "session"))
			file->stream = stream_of_session(root, file->place);
		if (!file->first_seq)
			token_integer(token_member(root, "seq") ?: token_member(root, "from_seq"),
				      &file->first_seq);
		if (file->first_seq)
			time_parse(token_string(token_member(root, "time")), &file->time);
	}
	scanner_release(&scanner);
}

static int file_peek(struct listed_file *file, bool in_order, struct error *error)
{
	struct input input = { .signal_fd = -1 };
	int result = file->is_pipe ? 0 : input_open(&input, file->path, error);

	file->is_history = input.is_history;
	if (file->is_history)
		history_peek(file, &input);
	else if (result == 0 && in_order)
		lines_peek(file, &input);
	input_release(&input);
	return result;
}

/* A history's names are in order even where the clock was set back. */
static int by_name(const void *left, const void *right)
{
	const struct listed_file *a = left, *b = right;

	return strcmp(basename(a->path), basename(b->path)) ?: COMPARE(a->place, b->place);
}

static int by_time(const void *left, const void *right)
{
	const struct listed_file *a = left, *b = right;

	return COMPARE(a->time, b->time) ?: COMPARE(a->place, b->place);
}

static int by_stream(const void *left, const void *right)
{
	const struct listed_file *a = left, *b = right;

	return COMPARE(a->stream, b->stream) ?: COMPARE(a->first_seq, b->first_seq) ?: COMPARE(a->place, b->place);
}

/* As in pieces.h, a file without a `session` line goes on from the one before it. */
static void streams_inherit(struct files *files)
{
	const struct listed_file *last = NULL;

	for (size_t i = 0; i < files->count && !last; i++)
		last = files->items[i].stream ? &files->items[i] : NULL;
	for (struct listed_file *file = files->items; last && file < files->items + files->count;
	     last = file++) {
		if (!file->stream && file->is_history)
			file->first_seq = last->first_seq;
		file->stream = file->stream ?: last->stream;
	}
}

static void files_sort(struct files *files)
{
	struct table streams = { 0 };

	if (files->only_history)
		qsort(files->items, files->count, sizeof(*files->items), by_name);
	streams_inherit(files);
	if (!files->only_history)
		qsort(files->items, files->count, sizeof(*files->items), by_time);
	for (size_t i = 0; i < files->count; i++) {
		files->items[i].stream = table_add(&streams, &files->items[i].stream, sizeof(uint64_t), NULL);
		files->items[i].place = i;
	}
	table_release(&streams);
	qsort(files->items, files->count, sizeof(*files->items), by_stream);
	for (size_t i = 1; i < files->count; i++)
		if (files->items[i].stream == files->items[i - 1].stream)
			files->items[i - 1].next_seq = files->items[i].first_seq;
}

/* Copies of a history's file begin alike. One may have been taken while the file still grew. */
static void copies_drop(struct files *files)
{
	size_t kept = 1;

	for (size_t i = 1; i < files->count; i++) {
		struct listed_file *file = &files->items[i], *last = &files->items[kept - 1];

		if (file->stream != last->stream || file->first_seq != last->first_seq ||
		    file->time != last->time) {
			files->items[kept++] = *file;
		} else if (file->size > last->size) {
			free(last->path);
			*last = *file;
		} else {
			free(file->path);
		}
	}
	files->count = kept;
}

int files_list(struct files *files, const char *const *paths, size_t count, bool in_order,
	       struct error *error)
{
	*files = (struct files){ .only_history = true };
	for (size_t i = 0; i < count; i++) {
		bool standard = strcmp(paths[i], "-") == 0;
		struct stat status;

		if ((standard ? fstat(STDIN_FILENO, &status) : stat(paths[i], &status)) < 0)
			return error_set(error, ERROR_SYSTEM, "cannot read %s: %s", paths[i],
					 strerror(errno));
		in_order &= !standard;
		if (standard || !S_ISDIR(status.st_mode))
			file_add(files, memory_format("%s", paths[i]), &status);
		else if (folder_add(files, paths[i], error) < 0)
			return -1;
	}
	in_order &= files->count > 1 && !files->has_pipes;
	for (size_t i = 0; i < files->count; i++) {
		if (file_peek(&files->items[i], in_order, error) < 0)
			return -1;
		files->only_history &= files->items[i].is_history;
	}
	if (files->count > 1 && (in_order || files->only_history))
		files_sort(files);
	if (files->count > 1 && files->only_history)
		copies_drop(files);
	return 0;
}

void files_release(struct files *files)
{
	for (size_t i = 0; i < files->count; i++)
		free(files->items[i].path);
	free(files->items);
	*files = (struct files){ 0 };
}
