#include "proto/util/standard_streams.h"

#include "proto/util/text.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void output_check(int status, void *unused)
{
	(void)unused;
	errno = EIO; /* reported if an earlier write failed, since stdio keeps no errno */
	if (status != EXIT_SUCCESS || (fflush(stdout) == 0 && !ferror(stdout)) || errno == EPIPE)
		return;
	text_complain("cannot write standard output: %s", strerror(errno));
	_exit(EXIT_FAILURE);
}

void standard_streams_guard(void)
{
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
		if (fcntl(fd, F_GETFD) >= 0)
			continue;
		/* Read-only, so writes fail with EBADF. /dev/full also fails when reopened as /dev/stdout. */
		if ((fd == STDOUT_FILENO ? open("/dev/full", O_RDONLY) : open("/dev/null", O_RDWR)) < 0)
			exit(EXIT_FAILURE);
	}
	on_exit(output_check, NULL);
}
