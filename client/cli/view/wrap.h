/* Fits finished text to a terminal, by going on below where a line is too wide. Nothing is left out. */
#pragma once

#include <stddef.h>
#include <stdio.h>

enum wrap_indent {
	WRAP_UNDER_START, /* a little further in than the line itself, which leaves the most room */
	WRAP_UNDER_VALUE, /* in a line such as "name   value", under the value */
};

/* Takes lines that went through `text_print`. Breaks at a space, and within a word only if that is too long
 * for a line of its own. What follows a break is always indented, so that no name can pose as a row. */
void wrap_print(FILE *out, const char *lines, size_t size, size_t columns, enum wrap_indent indent);
