/* Writes to a descriptor that may be non-blocking, as an inherited standard output can be. */
#pragma once

#include <errno.h>
#include <poll.h>
#include <unistd.h>

/* Returns how many bytes were written. If that is less than `size`, errno says why. */
static inline size_t write_all(int fd, const char *bytes, size_t size)
{
	size_t done = 0;

	while (done < size) {
		ssize_t written = write(fd, bytes + done, size - done);

		if (written >= 0)
			done += (size_t)written;
		else if (errno == EAGAIN)
			poll(&(struct pollfd){ fd, POLLOUT }, 1, -1);
		else if (errno != EINTR)
			break;
	}
	return done;
}
