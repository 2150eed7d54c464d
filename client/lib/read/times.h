/* Reads the times that lines have, such as "2026-12-31T02:37:59.032835121Z". Neighbouring lines share their
 * second, so only the nine digits behind it are read anew. */
#pragma once

#include "client/lib/containers.h"

#define SECOND_TEXT_SIZE (sizeof("2026-12-31T02:37:59") - 1)

/* A zeroed reader is ready. */
struct time_reader {
	char second_text[SECOND_TEXT_SIZE + 2];
	int64_t second;
};

/* In nanoseconds since 1970. False for an absent text, and for one that is no time. */
bool time_read(struct time_reader *reader, struct text text, int64_t *time);
