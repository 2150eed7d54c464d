/* Decompresses frames of a history. Only a program that calls this needs libzstd. */
#pragma once

#include "proto/history/index.h"

/* One for each thread. It holds the largest frame that it has seen, packed and as text. */
struct history_unpacker;

/* This many bytes may be read past the end of the text. */
#define HISTORY_TEXT_SLACK 64U

struct history_text {
	char *lines; /* whole lines; the unpacker's, until its next call */
	size_t size;
	bool damaged; /* they are one `lost` line, which stands for the frame */
};

/* Returns NULL for lack of memory. */
struct history_unpacker *history_unpacker_new(void);
void history_unpacker_free(struct history_unpacker *unpacker);

/* Returns 0 or -ENOMEM. A frame that is damaged or cannot be read gives its `lost` line. A damaged `session`
 * line gives one with nothing but its `version` and `id`. */
int history_unpack(struct history_unpacker *unpacker, int fd, const struct history_frame *frame,
		   struct history_text *text);
