/* Reads the times that lines and replies have, such as "2026-12-31T02:37:59.032835121Z", as nanoseconds since
 * 1970. Each call returns false, and leaves `*time` alone, for a text that is absent or is no time. */
#pragma once

#include "client/lib/containers.h"

struct json_object;

bool time_parse(struct text text, int64_t *time);
bool member_time(struct json_object *object, const char *key, int64_t *time);

#define SECOND_TEXT_SIZE (sizeof("2026-12-31T02:37:59") - 1)

/* For every line of a stream. Neighbouring lines share their second, so it reads only the nine digits behind
 * that anew. A zeroed reader is ready. */
struct time_reader {
	char second_text[SECOND_TEXT_SIZE + 2];
	int64_t second;
};

bool time_read(struct time_reader *reader, struct text text, int64_t *time);
