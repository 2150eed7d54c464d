#include "proto/history/unpack.h"

#include "proto/stream/cursor.h"
#include "proto/stream/stream_version.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>
#include <zstd.h>

struct buffer {
	char *bytes;
	size_t size;
};

struct history_unpacker {
	ZSTD_DCtx *zstd;
	struct buffer packed, text;
};

struct history_unpacker *history_unpacker_new(void)
{
	struct history_unpacker *unpacker = calloc(1, sizeof(*unpacker));

	if (unpacker && (unpacker->zstd = ZSTD_createDCtx()))
		return unpacker;
	free(unpacker);
	return NULL;
}

void history_unpacker_free(struct history_unpacker *unpacker)
{
	if (!unpacker)
		return;
	ZSTD_freeDCtx(unpacker->zstd);
	free(unpacker->packed.bytes);
	free(unpacker->text.bytes);
	free(unpacker);
}

static bool buffer_fit(struct buffer *buffer, size_t size)
{
	if (size > buffer->size) {
		free(buffer->bytes);
		size = roundup(size, (size_t)64 << 10);
		buffer->bytes = malloc(size);
		buffer->size = buffer->bytes ? size : 0;
	}
	return size <= buffer->size;
}

static bool frame_decompress(struct history_unpacker *unpacker, int fd, const struct history_frame *frame)
{
	char *packed = unpacker->packed.bytes, *lines = unpacker->text.bytes;

	return frame->text_size &&
	       pread(fd, packed, frame->packed_size, (off_t)frame->offset) == (ssize_t)frame->packed_size &&
	       ZSTD_decompressDCtx(unpacker->zstd, lines, frame->text_size, packed, frame->packed_size) ==
		       frame->text_size &&
	       lines[frame->text_size - 1] == '\n';
}

int history_unpack(struct history_unpacker *unpacker, int fd, const struct history_frame *frame,
		   struct history_text *text)
{
	if (!buffer_fit(&unpacker->packed, frame->packed_size) ||
	    !buffer_fit(&unpacker->text, MAX(frame->text_size, HISTORY_LOST_MAX) + HISTORY_TEXT_SLACK))
		return -ENOMEM;
	*text = (struct history_text){ unpacker->text.bytes, frame->text_size };
	text->damaged = frame->flags & HISTORY_DAMAGED || !frame_decompress(unpacker, fd, frame);
	if (text->damaged && frame->flags & HISTORY_HAS_SESSION)
		text->size =
			(size_t)sprintf(text->lines, "{\"type\":\"session\",\"version\":%d,\"id\":\"%s\"}\n",
					STREAM_VERSION, cursor_id_text(frame->id).text);
	else if (text->damaged)
		text->size = history_lost_line(frame,
					       frame->flags & HISTORY_TORN
						       ? "a file of the history is cut short"
						       : "a part of the history is damaged or missing",
					       text->lines);
	memset(text->lines + text->size, 0, HISTORY_TEXT_SLACK);
	return 0;
}
