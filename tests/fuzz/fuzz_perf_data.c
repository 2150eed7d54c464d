/* A whole replay, from a file and from a pipe. The seeds were built with tests/system/recording.py. */
#include "decode/record.h"
#include "replay/replay.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define PIPE_BYTES 65536

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void replay(int fd)
{
	struct replay_options options = { .name = "input", .records = record_types_named("all") };
	int null = open("/dev/null", O_WRONLY | O_CLOEXEC);
	struct error error = { 0 };

	if (replay_run(fd, null, &options, &error) < 0 && !error.message[0])
		abort();
	close(null);
	close(fd);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	int fds[2];

	if (size / 8 % 2 && size <= PIPE_BYTES) {
		if (pipe2(fds, O_CLOEXEC | O_NONBLOCK) < 0 || write(fds[1], data, size) < 0)
			abort();
		close(fds[1]);
	} else {
		fds[0] = memfd_create("input", MFD_CLOEXEC);
		if (pwrite(fds[0], data, size, 0) != (ssize_t)size)
			abort();
	}
	replay(fds[0]);
	return 0;
}
