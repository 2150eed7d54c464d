/* Writes names so that they stay text. */
#pragma once

#include "client/lib/containers.h"

#include <stdio.h>

enum escape_syntax {
	ESCAPE_FOLDED, /* also turns ";" into ":" */
	ESCAPE_XML,
};

/* Characters that steer a terminal, end a line or are illegal in XML come out as "\x1b" or "\u2028". */
void escape_write(FILE *file, struct text text, enum escape_syntax syntax);
/* The same for no particular syntax, as a string that the caller frees. */
char *escape_plain(struct text text);
/* A JSON string's content, without the quotes. The text must be UTF-8, as a scanned one is. */
void escape_json(FILE *file, struct text text);
