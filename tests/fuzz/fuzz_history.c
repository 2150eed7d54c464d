/* A file of a history: its indexes, and the frames that they point to. */
#include "proto/history/unpack.h"
#include "proto/history/walk.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Chance never gets a checksum right, and the numbers behind a right one are what is interesting. */
static void checksums_mend(unsigned char *bytes, size_t size)
{
	for (size_t at = 0; at + HISTORY_INDEX_MIN <= size; at++) {
		size_t whole = 8U + bytes[at + 4] + 256U * bytes[at + 5];
		uint32_t hash = 2166136261U;

		if (!history_index_begins(bytes + at, size - at) || whole > size - at)
			continue;
		for (size_t i = 0; i < whole - 4; i++)
			hash = (hash ^ bytes[at + i]) * 16777619U;
		memcpy(bytes + at + whole - 4, &hash, sizeof(hash));
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct history_unpacker *unpacker = history_unpacker_new();
	struct history_walk *walk = history_walk_new();
	int fd = memfd_create("input", MFD_CLOEXEC);
	unsigned char *bytes = malloc(size + 1);
	struct history_frame frame;
	struct history_text text;

	if (!unpacker || !walk || !bytes)
		abort();
	checksums_mend(memcpy(bytes, data, size), size);
	if (write(fd, bytes, size) != (ssize_t)size)
		abort();
	for (int round = 0; round < 2; round++) {
		history_walk_enter(walk, fd, size);
		history_walk_summary(walk, &frame);
		for (size_t frames = 0; history_walk_next(walk, &frame) > 0; frames++) {
			for (const char *name = NULL; (name = history_frame_next_event(&frame, name));)
				continue;
			if (frames > size || history_unpack(unpacker, fd, &frame, &text) < 0 ||
			    text.lines[text.size - 1] != '\n')
				abort();
		}
	}
	history_unpacker_free(unpacker);
	history_walk_free(walk);
	free(bytes);
	close(fd);
	return 0;
}
