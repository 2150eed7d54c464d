/* The whole terminal, for `top`: standard input gives single keys, and standard output shows one page. */
#pragma once

#include <stddef.h>
#include <termios.h>

struct screen {
	struct termios saved;
	size_t rows, columns;
};

void screen_enter(struct screen *screen);
/* Puts the terminal back as it was. */
void screen_leave(const struct screen *screen);

/* Updates `rows` and `columns`. */
void screen_measure(struct screen *screen);

/* Shows as much of the lines as fits, with the one at index `highlight` in reverse. */
void screen_show(const struct screen *screen, const char *lines, size_t size, size_t highlight);
