#include "client/query/screen.h"

#include "client/lib/containers.h"
#include "client/lib/write_all.h"
#include "proto/util/quantity.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#define PROGRESS_DELAY_MS 500
#define PROGRESS_STEP_MS 200

void screen_clear(struct screen *screen)
{
	if (screen->is_shown)
		fputs("\r\033[K", stderr);
	screen->is_shown = false;
}

/* Another thread may be waiting for its input, so nothing is taken down. */
static void reader_gone(struct screen *screen)
{
	screen_clear(screen);
	_exit(EXIT_SUCCESS);
}

static ssize_t screen_write(void *cookie, const char *bytes, size_t size)
{
	struct screen *screen = cookie;
	size_t done;

	if (screen->progress == PROGRESS_IDLE)
		screen_clear(screen);
	done = write_all(STDOUT_FILENO, bytes, size);
	if (done < size && errno == EPIPE)
		reader_gone(screen);
	if (screen->progress == PROGRESS_IDLE)
		screen->due_ms = monotonic_ms() + PROGRESS_DELAY_MS;
	return (ssize_t)done;
}

void screen_open(struct screen *screen)
{
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	screen->out =
		memory_check(fopencookie(screen, "w", (cookie_io_functions_t){ .write = screen_write }));
	screen->due_ms = monotonic_ms() + PROGRESS_DELAY_MS;
}

void screen_close(struct screen *screen)
{
	screen_clear(screen);
	fclose(screen->out);
}

void screen_advance(struct screen *screen, unsigned percent)
{
	if (poll(&(struct pollfd){ STDOUT_FILENO, 0 }, 1, 0) > 0)
		reader_gone(screen);
	if (screen->progress == PROGRESS_NEVER || monotonic_ms() < screen->due_ms)
		return;
	fprintf(stderr, "\rperfstream: read %u%%", percent);
	screen->is_shown = true;
	screen->due_ms = monotonic_ms() + PROGRESS_STEP_MS;
}
