#include "stacks/source_loader.h"

#include "base/clock.h"
#include "base/log.h"

#include <string.h>
#include <sys/param.h>

/* A session waits so long at once, and over time for no more than one part in WAIT_SHARE. */
#define WAIT_NS NS_PER_SECOND
#define WAIT_SHARE 10U
#define STEP_MS 2

int source_loader_start(struct source_loader *loader, struct image *image, const char *path,
			struct source_files files, uint64_t memory)
{
	int result = source_reader_start(files, memory, &loader->reader);

	if (result < 0) {
		log_warning("frames in %s have no source lines: cannot start a process to read them: %s",
			    path, strerror(-result));
		return result;
	}
	loader->image = image;
	loader->path = path;
	loader->memory = memory;
	return 0;
}

static bool loader_wait(struct source_loader *loader)
{
	uint64_t start = clock_now(), now = start;
	uint64_t spent = (MAX(loader->rested_at, start) - start) / WAIT_SHARE;
	bool ended = source_reader_wait(loader->reader, 0);

	while (!ended && (!loader->live || spent + now - start < WAIT_NS) &&
	       !(loader->must_hurry && loader->must_hurry(loader->context))) {
		ended = source_reader_wait(loader->reader, loader->live ? STEP_MS : -1);
		now = clock_now();
	}
	loader->rested_at = now + (spent + now - start) * WAIT_SHARE;
	return ended;
}

static struct source_table *loader_end(struct source_loader *loader, const char **problem)
{
	struct source_table *table = source_reader_finish(loader->reader, problem);

	loader->reader = NULL;
	loader->image = NULL;
	loader->memory = 0;
	return table;
}

bool source_loader_finish(struct source_loader *loader, bool wait)
{
	struct image *image = loader->image;
	const char *problem;

	if (!loader->reader || !(wait ? loader_wait(loader) : source_reader_wait(loader->reader, 0)))
		return false;
	image_set_source(image, loader_end(loader, &problem));
	if (problem)
		log_warning("frames in %s have no source lines: its debug information %s", loader->path,
			    problem);
	return true;
}

void source_loader_cancel(struct source_loader *loader)
{
	if (loader->reader)
		source_table_free(loader_end(loader, &(const char *){ NULL }));
}
