/* Has one image's source table read at a time, and decides how long a session waits for it.
 *
 * Most tables are ready in a fraction of a second. Waiting for those gives a file's first frame the same
 * lines as its last. A live session goes on without a table that takes longer; a replay always waits. */
#pragma once

#include "elf/image.h"
#include "elf/source/reader.h"

/* A zeroed one is that of a replay. */
struct source_loader {
	bool live;
	/* Whether waiting any longer could lose events. May be NULL. */
	bool (*must_hurry)(const void *context);
	const void *context;

	/* While it reads: */
	struct source_reader *reader;
	struct image *image;
	const char *path;
	uint64_t memory; /* the most that this takes */

	uint64_t rested_at; /* when its past waits no longer count */
};

/* For an idle loader. It borrows `image` and `path` until it is idle again. */
int source_loader_start(struct source_loader *loader, struct image *image, const char *path,
			struct source_files files, uint64_t memory);

/* Returns true if an image has now got its table, or never will. The loader is then idle. */
bool source_loader_finish(struct source_loader *loader, bool wait);

/* Makes it idle. The image still wants its table. */
void source_loader_cancel(struct source_loader *loader);
