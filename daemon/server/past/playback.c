#include "server/past/playback.h"

#include "base/clock.h"
#include "proto/history/unpack.h"
#include "proto/history/walk.h"
#include "proto/rpc.h"
#include "proto/util/json_get.h"
#include "proto/util/moment.h"

#include <errno.h>
#include <event2/buffer.h>
#include <inttypes.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#define RUN_NS (10 * NS_PER_MS)
/* A reader that empties its socket this soon is cheaper to wait for than to decompress its frame again. */
#define SOCKET_PATIENCE_MS 2
#define END_OPENING "{\"type\":\"end\""
#define UNSELECTABLE (HISTORY_HAS_LOST | HISTORY_HAS_END | HISTORY_HAS_OTHER | HISTORY_ANY_EVENT)

struct run {
	struct playback *playback;
	struct history_unpacker *unpacker;
	int socket_fd;
	uint64_t deadline;
};

static void file_leave(struct playback *playback)
{
	if (playback->fd >= 0)
		close(playback->fd);
	playback->fd = -1;
}

void playback_rest(struct playback *playback)
{
	if (playback->fd >= 0)
		playback->reach.first = playback->number;
	file_leave(playback);
	history_walk_free(playback->walk);
	playback->walk = NULL;
	playback->has_frame = playback->files_missing = false;
}

/* Opens the oldest file that has not been read. Returns its descriptor, or -ENOENT if there is none yet. */
static int file_find(const struct playback *playback, uint64_t *number, uint64_t *size)
{
	struct history_file_name *names;
	size_t count;
	int folder_fd = reach_list(&playback->reach, &names, &count), fd = -ENOENT;

	if (folder_fd < 0)
		return folder_fd;
	/* One that cannot be read is a gap, like one that was pruned. */
	for (size_t i = 0; i < count && (fd == -ENOENT || fd == -EIO || fd == -EACCES || fd == -ELOOP); i++) {
		*number = names[i].number;
		fd = file_open(folder_fd, &names[i], size);
	}
	close(folder_fd);
	free(names);
	return fd;
}

static bool file_has_changed(struct playback *playback)
{
	struct stat status;

	if (playback->fd < 0 || fstat(playback->fd, &status) < 0 ||
	    (uint64_t)status.st_size == playback->size)
		return false;
	playback->size = (uint64_t)status.st_size;
	return true;
}

/* Returns 1 with `playback->frame`, 0 at the end of the newest file, or a negative errno. */
static int frame_next(struct playback *playback)
{
	for (;;) {
		bool found = playback->fd >= 0 && history_walk_next(playback->walk, &playback->frame) > 0;
		uint64_t number = 0, size = 0;
		bool changed;
		int fd;

		if (found && !(playback->frame.flags & HISTORY_TORN))
			return 1;
		/* In this order: a file stops growing before the next one is made. */
		fd = file_find(playback, &number, &size);
		changed = file_has_changed(playback);
		if (fd == -EMFILE || fd == -ENFILE || fd == -ENOMEM)
			return fd;
		if (fd >= 0 && (changed || found))
			close(fd);
		if (found && !changed &&
		    (fd >= 0 || (!playback->growing && playback->frame.id == playback->at.id)))
			return 1;
		if (changed || found)
			history_walk_extend(playback->walk, playback->size);
		if (changed)
			continue;
		if (fd < 0)
			return 0;
		file_leave(playback);
		playback->files_missing |= number != playback->reach.first;
		playback->fd = fd;
		playback->size = size;
		playback->number = number;
		playback->reach.first = number + 1;
		history_walk_enter(playback->walk, fd, size);
	}
}

/* Lines that are written after the subscription began all count, even if the clock is set back meanwhile. */
static int64_t since_for(const struct playback *playback)
{
	bool is_new = playback->at.id == playback->last.id && playback->at.seq >= playback->last.seq;

	return is_new ? MOMENT_MIN : playback->selection.since;
}

static void frame_pass(struct playback *playback, const struct history_frame *frame)
{
	if (frame->end_seq == HISTORY_UNKNOWN || frame->end_seq <= playback->at.seq ||
	    frame->first_seq == frame->end_seq)
		return;
	playback->at.seq = frame->end_seq - 1;
	playback->accounted = frame->accounted_after;
}

/* Whether nothing in a frame, or in the file of a summary, is for this subscriber. */
static bool frame_is_unwanted(const struct playback *playback, const struct history_frame *frame)
{
	const char *name = NULL;

	if (frame->end_seq <= playback->at.seq + (frame->first_seq != frame->end_seq))
		return true;
	if (frame->flags & HISTORY_HAS_END)
		return false;
	/* This frame only marks the time before a session began, which `playback_introduce` reports by
	 * itself. */
	if (frame->end_seq == 1 && !(frame->flags & HISTORY_DAMAGED))
		return true;
	if (frame->latest < since_for(playback))
		return true;
	if (frame->flags & UNSELECTABLE || !playback->selection.glob_count)
		return false;
	while ((name = history_frame_next_event(frame, name)))
		if (selection_takes_event(&playback->selection, name))
			return false;
	return true;
}

static bool gap_precedes(const struct playback *playback, const struct history_frame *frame)
{
	return frame->first_seq != HISTORY_UNKNOWN && frame->first_seq > playback->at.seq + 1 &&
	       (frame->flags & HISTORY_DAMAGED || frame->earliest >= since_for(playback));
}

/* Tells of the lines from the cursor up to `end`, which are not on record. */
static int gap_report(struct playback *playback, struct backlog_cursor end)
{
	char count[48] = "null";
	int result;

	if (playback->accounted <= end.accounted && end.accounted != HISTORY_UNKNOWN) {
		snprintf(count, sizeof(count), "%" PRIu64 "%s", end.accounted - playback->accounted,
			 playback->has_uncounted ? ",\"uncounted\":true" : "");
		playback->missed += end.accounted - playback->accounted;
	}
	result = evbuffer_add_printf(
		playback->pending,
		"{\"type\":\"lost\",\"where\":\"subscriber\",\"count\":%s,\"from_seq\":%" PRIu64
		",\"to_seq\":%" PRIu64 ",\"reason\":\"the history does not hold these lines\"}\n",
		count, playback->at.seq + 1, end.seq - 1);
	playback->at.seq = end.seq - 1;
	playback->accounted = end.accounted;
	return result;
}

/* The size of the lines at the front that the cursor has passed. Where it lies within the range of a `lost`
 * line, that line is left out too, and `*resume` is the line after the range. */
static size_t lines_passed(const struct playback *playback, const struct history_text *text, uint64_t *resume)
{
	struct cursor cursor = { playback->at.id, playback->frame.first_seq - 1 };
	size_t at = 0;

	while (cursor.seq < playback->at.seq && at < text->size) {
		const char *line = text->lines + at;
		size_t size = (size_t)((const char *)rawmemchr(line, '\n') + 1 - line);

		if (!cursor_advance(&cursor, line, size) && text->damaged)
			break;
		at += size;
	}
	*resume = cursor.seq + 1;
	return at;
}

static enum playback_outcome lines_send(const struct run *run, const char *lines, size_t size)
{
	struct playback *playback = run->playback;

	while (playback->sent < size) {
		ssize_t sent = send(run->socket_fd, lines + playback->sent, size - playback->sent,
				    MSG_DONTWAIT | MSG_NOSIGNAL);

		if (sent >= 0)
			playback->sent += (size_t)sent;
		else if (errno != EAGAIN && errno != ENOBUFS && errno != ENOMEM)
			return PLAYBACK_FAILED;
		else if (clock_now() > run->deadline ||
			 poll(&(struct pollfd){ run->socket_fd, POLLOUT }, 1, SOCKET_PATIENCE_MS) <= 0)
			return PLAYBACK_BLOCKED;
	}
	playback->sent = 0;
	return PLAYBACK_MORE;
}

/* An `end` line closes the stream, unless it says that another session follows. */
static enum playback_outcome end_report(struct playback *playback, const char *line, size_t size)
{
	bool is_last = playback->at.id == playback->last.id;

	if (size < 2 || evbuffer_add_printf(playback->pending, "%.*s%s}\n", (int)size - 2, line,
					    is_last ? "" : ",\"continued\":true") < 0)
		return PLAYBACK_FAILED;
	return is_last ? PLAYBACK_ENDED : PLAYBACK_MORE;
}

static enum playback_outcome frame_send(const struct run *run)
{
	struct playback *playback = run->playback;
	const struct history_frame *frame = &playback->frame;
	struct selection selection = playback->selection;
	enum playback_outcome outcome;
	struct history_text text;
	size_t start, end;
	char stand_in[96];
	uint64_t resume;

	/* A frame that could be read before, and cannot now, has left the subscriber with half a line. */
	if (history_unpack(run->unpacker, playback->fd, frame, &text) < 0 ||
	    (text.damaged && playback->sent && !playback->sent_damaged))
		return PLAYBACK_FAILED;
	playback->sent_damaged = text.damaged;
	start = lines_passed(playback, &text, &resume);
	if (start && resume > playback->at.seq + 1) {
		struct backlog_cursor after = { resume, resume == frame->end_seq ? frame->accounted_after
										 : HISTORY_UNKNOWN };

		return gap_report(playback, after) < 0 ? PLAYBACK_FAILED : PLAYBACK_MORE;
	}
	end = text.size;
	if (frame->flags & HISTORY_HAS_END) {
		const char *newline = memrchr(text.lines, '\n', text.size - 1),
			   *last = newline ? newline + 1 : text.lines;

		if (strncmp(last, END_OPENING, strlen(END_OPENING)) == 0)
			end = MAX((size_t)(last - text.lines), start);
	}
	selection.since = frame->earliest < since_for(playback) ? selection.since : MOMENT_MIN;
	outcome = lines_send(run, text.lines + start,
			     selection_apply(&selection, text.lines + start, end - start));
	if (outcome != PLAYBACK_MORE)
		return outcome;
	playback->has_frame = false;
	frame_pass(playback, frame);
	if (!(frame->flags & HISTORY_HAS_END))
		return PLAYBACK_MORE;
	if (end < text.size)
		return end_report(playback, text.lines + end, text.size - end);
	/* The `end` line is among the lost ones, and its totals are gone with it. */
	snprintf(stand_in, sizeof(stand_in),
		 END_OPENING ",\"seq\":%" PRIu64 ",\"damaged\":true,\"reason\":\"eof\"}\n", playback->at.seq);
	return end_report(playback, stand_in, strlen(stand_in));
}

void playback_mark_header(const struct playback *playback, struct json_object *header)
{
	const struct selection *selection = &playback->selection;

	if (selection->glob_count)
		json_object_object_add(header, "selected", json_object_new_array());
	for (size_t i = 0; i < selection->glob_count; i++)
		json_object_array_add(member(header, "selected"),
				      json_object_new_string(selection->globs[i]));
	if (selection->since != MOMENT_MIN)
		member_set_string(header, "since", moment_text(selection->since).text);
}

int playback_introduce(struct playback *playback, struct json_object *header)
{
	/* Nothing was traced between two sessions. One that was restarted says so itself. */
	const char *gap = member_bool(header, "restarted")
				  ? ""
				  : "{\"type\":\"lost\",\"where\":\"restart\",\"count\":null}\n";
	char *line;
	int result;

	if (!header)
		return -ENOMEM;
	playback_mark_header(playback, header);
	line = rpc_line(header);
	result = line && evbuffer_add_printf(playback->pending, "%s%s", line, gap) >= 0 ? 0 : -ENOMEM;
	playback->introduced = true;
	json_object_put(header);
	free(line);
	return result;
}

/* At the `session` line that begins each file. */
static enum playback_outcome file_begin(const struct run *run)
{
	struct playback *playback = run->playback;
	struct history_frame summary;
	struct history_text text;

	playback->has_frame = playback->files_missing = false;
	if (!playback->introduced &&
	    (history_unpack(run->unpacker, playback->fd, &playback->frame, &text) < 0 ||
	     playback_introduce(playback, json_parse_trusted(text.lines, text.size)) < 0))
		return PLAYBACK_FAILED;
	if (history_walk_summary(playback->walk, &summary) && !gap_precedes(playback, &summary) &&
	    frame_is_unwanted(playback, &summary)) {
		history_walk_skip(playback->walk);
		frame_pass(playback, &summary);
	}
	return PLAYBACK_MORE;
}

static enum playback_outcome other_session_meet(struct playback *playback)
{
	if (playback->at.id == playback->last.id) {
		file_leave(playback);
		playback->has_frame = false;
		return PLAYBACK_MORE;
	}
	playback->next_id = playback->frame.id;
	if (playback->files_missing &&
	    evbuffer_add_printf(playback->pending,
				"{\"type\":\"lost\",\"where\":\"history\",\"count\":null,"
				"\"reason\":\"files of the history went before they were read\"}\n") < 0)
		return PLAYBACK_FAILED;
	playback->files_missing = false;
	return PLAYBACK_DRY;
}

static enum playback_outcome playback_step(const struct run *run)
{
	struct playback *playback = run->playback;
	const struct history_frame *frame = &playback->frame;
	struct backlog_cursor next;

	if (!playback->has_frame) {
		int result = frame_next(playback);

		if (result <= 0)
			return result < 0 ? PLAYBACK_FAILED : PLAYBACK_DRY;
		playback->has_frame = true;
	}
	if (playback->sent)
		return frame_send(run);
	if (frame->id && frame->id != playback->at.id)
		return other_session_meet(playback);
	if (frame->flags & HISTORY_HAS_SESSION)
		return file_begin(run);
	if (playback->introduced && gap_precedes(playback, frame)) {
		next = (struct backlog_cursor){ frame->first_seq, frame->accounted_before };
		if (playback->held.seq && playback->held.seq < next.seq)
			next = playback->held;
		return gap_report(playback, next) < 0 ? PLAYBACK_FAILED : PLAYBACK_MORE;
	}
	if (playback->introduced && !frame_is_unwanted(playback, frame))
		return frame_send(run);
	playback->has_frame = false;
	if (playback->introduced)
		frame_pass(playback, frame);
	return PLAYBACK_MORE;
}

enum playback_outcome playback_run(struct playback *playback, int socket_fd)
{
	struct run run = { playback, history_unpacker_new(), socket_fd, clock_now() + RUN_NS };
	enum playback_outcome outcome = PLAYBACK_FAILED;

	playback->next_id = 0;
	if (!playback->walk)
		playback->walk = history_walk_new();
	if (run.unpacker && playback->walk)
		do
			outcome = playback_step(&run);
		while (outcome == PLAYBACK_MORE && !evbuffer_get_length(playback->pending) &&
		       clock_now() < run.deadline &&
		       (!playback->held.seq || playback->at.seq + 1 < playback->held.seq));
	history_unpacker_free(run.unpacker);
	return outcome;
}
