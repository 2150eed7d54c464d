#include "client/lib/read/input.h"

#include "client/lib/read/decompress.h"
#include "proto/history/unpack.h"
#include "proto/history/walk.h"
#include "proto/util/quantity.h"
#include "proto/util/text.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <unistd.h>

#define INPUT_CHUNK (256U << 10)
#define INPUT_GRACE_MS 3000

int input_catch_signals(struct input *input, struct error *error)
{
	struct sigaction hangup;
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, SIGINT);
	sigaddset(&signals, SIGTERM);
	/* A blocked signal is queued even where nohup has it ignored. */
	if (sigaction(SIGHUP, NULL, &hangup) == 0 && hangup.sa_handler != SIG_IGN)
		sigaddset(&signals, SIGHUP);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	input->signal_fd = signalfd(-1, &signals, SFD_CLOEXEC);
	if (input->signal_fd < 0)
		return error_set(error, ERROR_SYSTEM, "cannot watch for signals: %s", strerror(errno));
	return 0;
}

static void input_close(struct input *input)
{
	if (input->fd > STDERR_FILENO)
		close(input->fd);
	decompressor_free(input->decompressor);
	free(input->packed_buffer);
	free(input->buffer);
}

static void input_turn(struct input *input, const char *name, int fd)
{
	input_close(input);
	*input = (struct input){ .name = name,
				 .fd = fd,
				 .signal_fd = input->signal_fd,
				 .deadline = input->deadline,
				 .walk = input->walk,
				 .unpacker = input->unpacker };
}

static void input_enter_history(struct input *input, uint64_t size)
{
	input->is_history = true;
	input->walk = input->walk ?: memory_check(history_walk_new());
	history_walk_enter(input->walk, input->fd, size);
}

void input_adopt_history(struct input *input, const char *name, int fd, uint64_t size)
{
	input_turn(input, name, fd);
	input_enter_history(input, size);
}

/* If the first index is damaged, only the file's name shows that it is a history's. But a user may have saved
 * a stream under such a name. */
static bool file_is_history(const struct input *input)
{
	unsigned char start[HISTORY_MARK_SIZE] = { 0 };
	ssize_t size = pread(input->fd, start, sizeof(start), 0);

	return size >= 0 &&
	       (history_index_begins(start, (size_t)size) ||
		(text_ends_with(input->name, HISTORY_SUFFIX) && start[0] != '{' &&
		 memcmp(start, "\x28\xb5\x2f\xfd", 4) != 0 && memcmp(start, "\x50\x2a\x4d\x18", 4) != 0));
}

/* O_NONBLOCK leaves the wait for a FIFO's writer to input_wait, which hears interrupts. */
int input_open(struct input *input, const char *path, struct error *error)
{
	bool standard = strcmp(path, "-") == 0;
	struct stat status;

	input_turn(input, standard ? "standard input" : path, -1);
	input->fd = standard ? STDIN_FILENO : open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	if (input->fd < 0 || fstat(input->fd, &status) < 0)
		return error_set(error, ERROR_SYSTEM, "cannot read %s: %s", path, strerror(errno));
	if (S_ISREG(status.st_mode) && file_is_history(input))
		input_enter_history(input, (uint64_t)status.st_size);
	return 0;
}

bool input_is_file(const struct input *input)
{
	struct stat status;

	return fstat(input->fd, &status) == 0 && S_ISREG(status.st_mode);
}

/* False where an interrupt ends the reading. */
static bool input_wait(struct input *input)
{
	for (;;) {
		struct pollfd fds[] = { { input->fd, POLLIN }, { input->signal_fd, POLLIN } };
		int64_t left = input->deadline ? (int64_t)(input->deadline - monotonic_ms()) : -1;
		struct signalfd_siginfo signal;

		if (input->deadline && left <= 0)
			return false;
		if (poll(fds, 2, (int)left) <= 0)
			continue;
		if (!fds[1].revents)
			return true;
		if (read(input->signal_fd, &signal, sizeof(signal)) < 0 || input->deadline ||
		    input_is_file(input))
			return false;
		input->deadline = monotonic_ms() + INPUT_GRACE_MS;
	}
}

/* Returns how many bytes it read, which may be none, or -1. */
static ssize_t input_read(struct input *input, char *into, struct error *error)
{
	ssize_t got;

	if (!input_wait(input)) {
		input->ended = input->interrupted = true;
		return 0;
	}
	got = read(input->fd, into, INPUT_CHUNK);
	if (got < 0 && errno != EINTR && errno != EAGAIN)
		return error_set(error, ERROR_SYSTEM, "cannot read %s: %s", input->name, strerror(errno));
	input->ended = got == 0;
	input->position += (uint64_t)MAX(got, 0);
	return MAX(got, 0);
}

static int fill_plain(struct input *input, struct error *error)
{
	ssize_t got = input_read(input, input->buffer + input->size, error);

	if (got < 0)
		return -1;
	input->size += (size_t)got;
	if (input->sniffed || input->size < DECOMPRESS_MARK_SIZE)
		return 0;
	input->sniffed = true;
	input->decompressor = decompressor_new((struct text){ input->buffer, input->size });
	if (input->decompressor) {
		input->packed_buffer = memory_zeroed(MAX(input->size, INPUT_CHUNK));
		input->packed = (struct text){ memcpy(input->packed_buffer, input->buffer, input->size),
					       input->size };
		input->searched = input->size = 0;
	}
	return 0;
}

static int fill_compressed(struct input *input, struct error *error)
{
	const char *fault;
	ssize_t got = decompressor_run(input->decompressor, &input->packed, input->buffer + input->size,
				       INPUT_CHUNK, &fault);

	if (got < 0)
		return error_set(error, ERROR_PARSE, "cannot decompress %s: %s", input->name, fault);
	input->size += (size_t)got;
	if (got || input->packed.size)
		return 0;
	got = input_read(input, input->packed_buffer, error);
	if (got < 0)
		return -1;
	input->packed = (struct text){ input->packed_buffer, (size_t)got };
	if (input->ended && !input->interrupted && !decompressor_is_whole(input->decompressor))
		text_complain("%s is cut short; it is read as far as it goes", input->name);
	return 0;
}

int input_next_frame(struct input *input, struct history_frame *frame, struct error *error)
{
	int result = history_walk_next(input->walk, frame);

	if (result < 0)
		return error_set(
			error, ERROR_UNSUPPORTED,
			"%s is a history of another version than %d; read it with the release that wrote it, or through zstdcat",
			input->name, HISTORY_VERSION);
	if (result)
		input->position = MAX(input->position, frame->offset);
	return result;
}

static int fill_history(struct input *input, struct error *error)
{
	struct history_frame frame;
	struct history_text text;
	int result;

	input->interrupted = !input_wait(input);
	result = input->interrupted ? 0 : input_next_frame(input, &frame, error);
	input->ended = result == 0;
	if (result <= 0)
		return result;
	input->unpacker = input->unpacker ?: memory_check(history_unpacker_new());
	if (history_unpack(input->unpacker, input->fd, &frame, &text) < 0)
		return error_no_memory(error);
	memory_reserve(input->buffer, input->capacity, input->size + text.size + 1);
	memcpy(input->buffer + input->size, text.lines, text.size);
	input->size += text.size;
	return 0;
}

/* What the buffer still holds has no newline. */
static int input_fill(struct input *input, struct error *error)
{
	int result;

	if (input->start) {
		input->size -= input->start;
		memmove(input->buffer, input->buffer + input->start, input->size);
		input->start = 0;
	}
	input->searched = input->size;
	memory_reserve(input->buffer, input->capacity, input->size + INPUT_CHUNK + 1);
	result = input->is_history     ? fill_history(input, error)
		 : input->decompressor ? fill_compressed(input, error)
				       : fill_plain(input, error);
	if (input->interrupted)
		input->searched = input->size = 0;
	return result;
}

static int line_refuse(const struct input *input, struct error *error)
{
	return error_set(error, ERROR_LIMIT,
			 "%s:%llu: the line is longer than %u MiB, which no line of a stream is", input->name,
			 (unsigned long long)input->number + 1, INPUT_LINE_MAX >> 20);
}

int input_next(struct input *input, struct text *line, struct error *error)
{
	while (!input->ended || input->start < input->size) {
		size_t unsearched = input->size - input->searched;
		char *newline = unsearched ? memchr(input->buffer + input->searched, '\n', unsearched) : NULL;
		size_t end = newline ? (size_t)(newline - input->buffer) : input->size;
		const char *at;

		if (end - input->start > INPUT_LINE_MAX)
			return line_refuse(input, error);
		if (!newline && !input->ended) {
			if (input_fill(input, error) < 0)
				return -1;
			continue;
		}
		input->number++;
		input->unterminated = !newline;
		input->buffer[end] = '\0';
		at = input->buffer + input->start;
		input->searched = input->start = end + !input->unterminated;
		/* Joined files have their byte-order marks in the middle. */
		if (strncmp(at, "\xef\xbb\xbf", 3) == 0)
			at += 3;
		*line = (struct text){ at, (size_t)(input->buffer + end - at) };
		if (*at == '{' || strspn(at, " \t\r") < line->size)
			return 1;
	}
	return 0;
}

int input_next_lines(struct input *input, struct text *lines, struct error *error)
{
	while (!input->ended || input->start < input->size) {
		size_t unsearched = input->size - input->searched;
		char *newline =
			unsearched ? memrchr(input->buffer + input->searched, '\n', unsearched) : NULL;

		if (!newline && input->size - input->start > INPUT_LINE_MAX)
			return line_refuse(input, error);
		if (!newline && !input->ended) {
			if (input_fill(input, error) < 0)
				return -1;
			continue;
		}
		input->unterminated = !newline;
		if (!newline) {
			newline = &input->buffer[input->size++];
			*newline = '\n';
		}
		*lines = (struct text){ input->buffer + input->start,
					(size_t)(newline + 1 - input->buffer) - input->start };
		input->searched = input->start += lines->size;
		return 1;
	}
	return 0;
}

void input_release(struct input *input)
{
	input_close(input);
	history_walk_free(input->walk);
	history_unpacker_free(input->unpacker);
}
