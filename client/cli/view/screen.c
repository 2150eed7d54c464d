#include "client/cli/view/screen.h"

#include "client/lib/stream_reader.h"
#include "proto/util/text.h"

#include <sys/ioctl.h>
#include <unistd.h>

/* The alternate screen, and no cursor. */
#define ENTER "\033[?1049h\033[?25l"
#define LEAVE "\033[?25h\033[?1049l"
#define REVERSE "\033[7m"
#define PLAIN "\033[m"
#define GO_TO_ROW "\033[%zuH"
#define ERASE_ROW "\033[2K"

void screen_enter(struct screen *screen)
{
	struct termios keys;

	tcgetattr(STDIN_FILENO, &screen->saved);
	keys = screen->saved;
	keys.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
	keys.c_cc[VMIN] = 1;
	keys.c_cc[VTIME] = 0;
	tcsetattr(STDIN_FILENO, TCSANOW, &keys);
	fputs(ENTER, stdout);
	fflush(stdout);
}

void screen_leave(const struct screen *screen)
{
	fputs(LEAVE, stdout);
	fflush(stdout);
	tcsetattr(STDIN_FILENO, TCSANOW, &screen->saved);
}

void screen_measure(struct screen *screen)
{
	struct winsize size = { 0 };

	ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
	screen->rows = size.ws_row ? size.ws_row : 24;
	screen->columns = size.ws_col ? size.ws_col : 80;
}

/* No newline is written, so a terminal's line buffering lets the page out in few writes. */
void screen_show(const struct screen *screen, const char *lines, size_t size, size_t highlight)
{
	for (size_t row = 0; row < screen->rows; row++) {
		size_t length = stream_line_size(lines, size), used;

		printf(GO_TO_ROW ERASE_ROW "%s", row + 1, row == highlight ? REVERSE : "");
		used = text_print(stdout, lines, length ? length - 1 : 0, screen->columns);
		if (row == highlight)
			printf("%*s" PLAIN, (int)(screen->columns - used), "");
		lines += length;
		size -= length;
	}
	fflush(stdout);
}
