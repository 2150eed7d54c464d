#include "client/lib/read/input.h"

#include "proto/quantity.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <unistd.h>

#define INPUT_CHUNK (128U << 10)
#define INPUT_GRACE_MS 3000

/* O_NONBLOCK leaves the wait for a FIFO's writer to input_wait, which hears interrupts. */
int input_open(struct input *input, const char *path, struct error *error)
{
	bool standard = strcmp(path, "-") == 0;

	input_release(input);
	*input =
		(struct input){ .name = standard ? "standard input" : path,
				.fd = standard ? STDIN_FILENO : open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK),
				.signal_fd = input->signal_fd,
				.deadline = input->deadline };
	return input->fd < 0 ? error_set(error, ERROR_SYSTEM, "cannot read %s: %s", path, strerror(errno))
			     : 0;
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

static int input_fill(struct input *input, struct error *error)
{
	ssize_t got;

	if (input->start) {
		input->size -= input->start;
		memmove(input->buffer, input->buffer + input->start, input->size);
		input->start = 0;
	}
	input->searched = input->size;
	if (!input_wait(input)) {
		input->ended = input->interrupted = true;
		input->searched = input->size = 0;
		return 0;
	}
	memory_reserve(input->buffer, input->capacity, input->size + INPUT_CHUNK + 1);
	got = read(input->fd, input->buffer + input->size, INPUT_CHUNK);
	if (got < 0 && errno != EINTR && errno != EAGAIN)
		return error_set(error, ERROR_SYSTEM, "cannot read %s: %s", input->name, strerror(errno));
	input->size += got > 0 ? (size_t)got : 0;
	input->ended = got == 0;
	return 0;
}

int input_next(struct input *input, struct text *line, struct error *error)
{
	while (!input->ended || input->start < input->size) {
		size_t unsearched = input->size - input->searched;
		char *newline = unsearched ? memchr(input->buffer + input->searched, '\n', unsearched) : NULL;
		size_t end = newline ? (size_t)(newline - input->buffer) : input->size;
		const char *at;

		if (end - input->start > INPUT_LINE_MAX)
			return error_set(
				error, ERROR_LIMIT,
				"%s:%llu: the line is longer than %u MiB, which no line of a stream is",
				input->name, (unsigned long long)input->number + 1, INPUT_LINE_MAX >> 20);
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

void input_release(struct input *input)
{
	if (input->fd > STDERR_FILENO)
		close(input->fd);
	free(input->buffer);
}
