#include "server/past/survey.h"

#include "proto/history/unpack.h"
#include "proto/history/walk.h"
#include "proto/util/json_parse.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

int reach_list(const struct history_reach *reach, struct history_file_name **names, size_t *count)
{
	int fd = reach->first ? history_folder_open(reach->state_fd, reach->name, false) : -ENOENT;
	int result = fd < 0 ? fd : history_folder_list(fd, reach->first, names, count);

	if (result >= 0)
		return fd;
	if (fd >= 0)
		close(fd);
	*names = NULL;
	*count = 0;
	return result;
}

int file_open(int folder_fd, const struct history_file_name *name, uint64_t *size)
{
	int fd = openat(folder_fd, name->text, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
	struct stat status;

	if (fd < 0)
		return -errno;
	if (fstat(fd, &status) < 0 || !S_ISREG(status.st_mode)) {
		close(fd);
		return -ENOENT;
	}
	*size = (uint64_t)status.st_size;
	return fd;
}

static void survey_add(struct file_survey *survey, const struct history_frame *frame)
{
	survey->id = frame->id;
	survey->end_seq = frame->end_seq;
	survey->latest = MAX(survey->latest, frame->latest);
	survey->ended |= (frame->flags & HISTORY_HAS_END) != 0;
}

int file_survey(int fd, uint64_t size, struct file_survey *survey)
{
	struct history_walk *walk = history_walk_new();
	struct history_frame frame;

	if (!walk)
		return -ENOMEM;
	*survey = (struct file_survey){ .number = survey->number, .latest = INT64_MIN };
	history_walk_enter(walk, fd, size);
	if (history_walk_summary(walk, &frame)) {
		survey_add(survey, &frame);
		survey->size = size;
		history_walk_skip(walk);
	}
	while (history_walk_next(walk, &frame) > 0)
		if (!(frame.flags & HISTORY_DAMAGED)) {
			survey_add(survey, &frame);
			survey->size = frame.offset + frame.packed_size;
		}
	history_walk_free(walk);
	return 0;
}

int file_header(int fd, uint64_t size, struct json_object **header)
{
	struct history_unpacker *unpacker = history_unpacker_new();
	struct history_walk *walk = history_walk_new();
	int result = walk && unpacker ? 0 : -ENOMEM;
	struct history_frame frame;
	struct history_text text;

	*header = NULL;
	if (result == 0)
		history_walk_enter(walk, fd, size);
	while (result == 0 && !*header && history_walk_next(walk, &frame) > 0)
		if (frame.flags & HISTORY_HAS_SESSION &&
		    (result = history_unpack(unpacker, fd, &frame, &text)) == 0)
			*header = json_parse_trusted(text.lines, text.size);
	history_walk_free(walk);
	history_unpacker_free(unpacker);
	return result;
}
