#include "history/writer.h"

#include "base/clock.h"
#include "decode/event.h"
#include "history/line_times.h"
#include "stream/backlog.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>

#define FRAME_BYTES (UINT64_C(1) << 20)
#define FRAME_LINES_MAX 16384U
#define FIRST_FRAMES_ROOM 4096U

struct history_writer {
	struct history_files *files;
	const struct history_source *source;
	bool has_settings;
	int failure; /* the latest since a frame was written, or 0 */
	uint64_t lost;

	struct backlog_line lines[FRAME_LINES_MAX];
	char events[HISTORY_EVENTS_MAX];
	char text[HISTORY_TEXT_MAX];
	bool named[]; /* by event: it is in `events` */
};

struct history_writer *history_writer_new(struct history_files *files, const struct history_source *source)
{
	struct history_writer *writer = calloc(1, sizeof(*writer) + source->event_count * sizeof(bool));

	if (writer) {
		writer->files = files;
		writer->source = source;
	}
	return writer;
}

void history_writer_free(struct history_writer *writer)
{
	free(writer);
}

uint64_t history_frame_size(const struct history_source *source)
{
	return MIN(MIN(source->spec->history_bytes / 8, backlog_size(source->backlog) / 4), FRAME_BYTES);
}

static bool has_written(const struct history_writer *writer)
{
	return writer->files->summary.end_seq && writer->files->summary.id == writer->source->id;
}

uint64_t history_writer_position(const struct history_writer *writer)
{
	return has_written(writer) ? writer->files->summary.end_seq : 1;
}

uint64_t history_writer_take_lost(struct history_writer *writer)
{
	uint64_t lost = writer->lost;

	writer->lost = 0;
	return lost;
}

/* A frame without lines, at the place and the time where the files end. */
static struct history_frame frame_next(const struct history_writer *writer)
{
	const struct history_files *files = writer->files;
	struct history_frame frame = { .id = writer->source->id,
				       .wall_offset = clock_offset(CLOCK_REALTIME) };

	frame.first_seq = frame.end_seq = history_writer_position(writer);
	frame.accounted_before = frame.accounted_after =
		has_written(writer) ? files->summary.accounted_after : 0;
	frame.earliest =
		has_written(writer) ? MAX(files->summary.latest, files->alive) : writer->source->started;
	/* After the clock was set back, each file would hand a time in the future on to the next. */
	frame.earliest = frame.latest = MIN(frame.earliest, (int64_t)clock_read(CLOCK_REALTIME));
	return frame;
}

static struct backlog_cursor cursor_at(const struct history_frame *frame)
{
	return (struct backlog_cursor){ frame->first_seq, frame->accounted_before };
}

/* The settings reach the disk before any line of the session does, or the earlier readers could read that. */
static int settings_adopt(struct history_writer *writer)
{
	const struct history_source *source = writer->source;
	struct history_files *files = writer->files;
	struct history_settings settings = { source->spec->history_bytes, source->spec->history_age_ns,
					     source->reader_count };
	uint64_t first = files->fd >= 0 ? files->list[files->count - 1].name.number : files->next_number;
	int result;

	for (size_t i = 0; i < source->reader_count; i++)
		settings.readers[i] = (struct history_reader){
			source->readers[i],
			history_settings_first_file(&files->settings, source->readers[i]) ?: first
		};
	settings.unrecorded_count = files->settings.unrecorded_count;
	memcpy(settings.unrecorded, files->settings.unrecorded, sizeof(settings.unrecorded));
	result = history_settings_write(files->folder_fd, &settings);
	if (result == 0)
		files->settings = settings;
	writer->has_settings = result == 0;
	return result;
}

static int file_begin(struct history_writer *writer)
{
	struct history_frame frame = frame_next(writer);
	size_t size = strlen(writer->source->header);

	if (size > HISTORY_TEXT_MAX)
		return -EMSGSIZE;
	frame.flags = HISTORY_HAS_SESSION;
	frame.text_size = (uint32_t)size;
	return history_files_begin(writer->files, &frame, writer->source->header);
}

/* Marks the time between an earlier session of this name and this one. */
static int interval_mark(struct history_writer *writer)
{
	struct history_files *files = writer->files;
	struct history_frame gap = frame_next(writer);

	if (files->has_lines || gap.first_seq > 1 || files->count < 2 || writer->source->restarted)
		return 0;
	gap.earliest = files->list[files->count - 2].latest;
	gap.accounted_after = HISTORY_UNKNOWN;
	if (gap.earliest >= gap.latest)
		return 0;
	return history_files_mark(files, &gap, "no session of this name was writing a history");
}

/* Sees to it that a file of this session is open, and is not full. */
static int file_prepare(struct history_writer *writer)
{
	struct history_files *files = writer->files;
	bool closes = files->fd >= 0 && (!has_written(writer) || history_files_want_new(files));
	int result = 0;

	/* A file is closed only if there is room for the next, so that a gap can always be marked. */
	if (closes || files->fd < 0)
		result = history_files_make_room(files, FIRST_FRAMES_ROOM);
	if (closes && !has_written(writer))
		result = history_files_abandon(files);
	else if (closes && result == 0)
		result = history_files_seal(files);
	/* What a dead worker had half written is still in the backlog. */
	if (has_written(writer))
		files->missing_reason = NULL;
	if (result == 0 && (!writer->has_settings || files->fd < 0))
		result = settings_adopt(writer);
	if (result == 0 && files->fd < 0)
		result = file_begin(writer);
	return result == 0 ? interval_mark(writer) : result;
}

static void event_name(struct history_writer *writer, struct history_frame *frame, uint16_t tag)
{
	const char *name = writer->source->events[tag]->name;
	size_t size = strlen(name) + 1;

	writer->named[tag] = true;
	if (frame->events_size + size > sizeof(writer->events)) {
		frame->flags |= HISTORY_ANY_EVENT;
		return;
	}
	memcpy(writer->events + frame->events_size, name, size);
	frame->events_size += (uint32_t)size;
}

static bool is_of_type(const char *line, const char *type)
{
	return !strncmp(line + strlen("{\"type\":\""), type, strlen(type));
}

static uint32_t flags_of(const char *line, size_t size)
{
	static const char unknown[] = "\"count\":null";

	if (is_of_type(line, "end\""))
		return HISTORY_HAS_END;
	if (!is_of_type(line, "lost\""))
		return HISTORY_HAS_OTHER;
	return HISTORY_HAS_LOST |
	       (memmem(line, size, unknown, sizeof(unknown) - 1) ? HISTORY_HAS_UNCOUNTED : 0);
}

/* Fills in what the index says of the lines that were copied. */
static void frame_describe(struct history_writer *writer, struct history_frame *frame, size_t count)
{
	struct line_times times = { .wall_offset = frame->wall_offset };
	const char *line = writer->text;

	memset(writer->named, 0, writer->source->event_count * sizeof(bool));
	frame->events = writer->events;
	for (size_t i = 0; i < count; line += writer->lines[i++].size) {
		struct backlog_line about = writer->lines[i];
		uint32_t flags = about.tag < writer->source->event_count ? 0 : flags_of(line, about.size);

		if (!flags && !writer->named[about.tag])
			event_name(writer, frame, about.tag);
		if (flags & HISTORY_HAS_LOST)
			line_times_add_gap(&times, line, about.size);
		else if (flags & HISTORY_HAS_END)
			line_times_add_now(&times);
		else
			line_times_add(&times, line, about.size);
		frame->flags |= flags;
	}
	frame->text_size = (uint32_t)(line - writer->text);
	line_times_range(&times, &frame->earliest, &frame->latest);
}

/* Makes `gap` stand for the lines of `miss`, and last until `until`. */
static void gap_describe(struct history_frame *gap, const struct backlog_miss *miss, int64_t until)
{
	gap->end_seq = miss->to_seq + 1;
	gap->accounted_after = gap->accounted_before + miss->count;
	gap->flags = miss->hid_unknown ? HISTORY_HAS_UNCOUNTED : 0;
	gap->earliest = MIN(gap->earliest, until);
	gap->latest = MAX(gap->latest, until);
}

static const char *gap_reason(const struct history_writer *writer)
{
	if (writer->failure == -ENOSPC || writer->failure == -EDQUOT)
		return "the disk was full";
	return writer->failure ? "the disk failed" : "the lines came faster than they could be written";
}

static int frame_write(struct history_writer *writer)
{
	struct backlog *backlog = writer->source->backlog;
	struct history_frame gap = frame_next(writer), frame = gap;
	struct backlog_cursor cursor = cursor_at(&gap);
	struct backlog_miss miss;
	size_t count;
	bool missed;
	int result = 0;

	backlog_lock(backlog);
	missed = backlog_catch_up(backlog, &cursor, &miss);
	frame.first_seq = cursor.seq;
	frame.accounted_before = cursor.accounted;
	count = backlog_copy(backlog, &cursor, history_frame_size(writer->source), writer->text,
			     writer->lines, FRAME_LINES_MAX);
	backlog_unlock(backlog);
	frame.end_seq = cursor.seq;
	frame.accounted_after = cursor.accounted;
	frame_describe(writer, &frame, count);
	if (missed) {
		gap_describe(&gap, &miss, frame.earliest);
		result = history_files_mark(writer->files, &gap, gap_reason(writer));
		writer->lost += result == 0 ? miss.count : 0;
	}
	if (result == 0 && count)
		result = history_files_append(writer->files, &frame, writer->text);
	if (result == 0)
		writer->failure = 0;
	return result;
}

static bool frame_is_due(const struct history_writer *writer, uint64_t end, bool all)
{
	uint64_t position = history_writer_position(writer);

	return position < end && (all || backlog_bytes_from(writer->source->backlog, position) >=
						 history_frame_size(writer->source));
}

int history_writer_run(struct history_writer *writer, bool all)
{
	const struct history_source *source = writer->source;
	struct history_files *files = writer->files;
	int64_t began = (int64_t)clock_read(CLOCK_REALTIME);
	uint64_t first, end;
	int result;

	backlog_range(source->backlog, &first, &end);
	do {
		result = file_prepare(writer);
		if (result == 0 && frame_is_due(writer, end, all))
			result = frame_write(writer);
	} while (result == 0 && frame_is_due(writer, end, all));
	if (result < 0)
		writer->failure = result;
	/* After a crash, the file's time says up to when a quiet session is known to have had no lines. */
	if (result == 0 && all) {
		files->alive = began - (int64_t)NS_PER_SECOND;
		futimens(files->fd, NULL);
	} else if (result < 0 && files->fd >= 0 && has_written(writer)) {
		struct timespec time = { frame_next(writer).latest / (int64_t)NS_PER_SECOND };

		futimens(files->fd, (struct timespec[]){ time, time });
	}
	return result;
}

/* Records a gap for the lines that will never be written. */
static void rest_give_up(struct history_writer *writer)
{
	struct backlog *backlog = writer->source->backlog;
	struct history_frame gap = frame_next(writer);
	struct backlog_cursor cursor = cursor_at(&gap);
	struct history_files *files = writer->files;
	struct backlog_miss miss;
	uint64_t first, end;
	bool missed;

	backlog_range(backlog, &first, &end);
	backlog_lock(backlog);
	missed = backlog_skip(backlog, &cursor, end, &miss);
	backlog_unlock(backlog);
	writer->lost += missed ? miss.count : 0;
	if (files->fd < 0 || !has_written(writer))
		return;
	if (!missed) {
		files->summary.flags |= HISTORY_HAS_END;
		return;
	}
	gap_describe(&gap, &miss, (int64_t)clock_read(CLOCK_REALTIME));
	gap.flags |= HISTORY_HAS_END;
	files->missing = gap;
	files->missing_reason = gap_reason(writer);
}

int history_writer_finish(struct history_writer *writer)
{
	int result = 0;

	/* If the file is closed and has every line, the previous worker has finished this session already. */
	if (writer->files->fd >= 0 || !has_written(writer) ||
	    backlog_bytes_from(writer->source->backlog, history_writer_position(writer)))
		result = history_writer_run(writer, true);
	if (result == 0 && writer->files->fd >= 0) {
		writer->files->alive = (int64_t)clock_read(CLOCK_REALTIME);
		result = history_files_seal(writer->files);
	}
	if (result < 0)
		rest_give_up(writer);
	return result;
}
