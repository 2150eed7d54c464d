/* `perfstreamd --check`. */
#include "server/worker.h"

#include "analyze/analysis.h"
#include "proto/text.h"
#include "server/session_files.h"
#include "session/readers.h"
#include "source/filter.h"
#include "source/sampling.h"
#include "state/log.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int fields_check(const struct spec *spec, const struct event_def *defs, size_t count,
			struct error *error)
{
	struct traced_event **events = calloc(count, sizeof(struct traced_event *));
	struct analysis *analysis = NULL;
	int result = events ? 0 : error_no_memory(error);

	for (uint32_t i = 0; events && i < count && result == 0; i++) {
		const char *typed = spec->events[defs[i].origin].filter;
		char filter[FILTER_MAX];

		result = catalog_load(&defs[i], i, &events[i], error);
		if (result == 0 && typed && events[i]->plan)
			result = filter_translate(events[i], typed, filter, error);
	}
	if (result == 0)
		result = analysis_new(spec, events, count, false, &analysis, error);
	analysis_free(analysis);
	for (size_t i = 0; events && i < count; i++)
		event_destroy(events[i]);
	free(events);
	return result;
}

/* Holds the spec against this host's groups, events and fields. */
static int host_check(const struct spec *spec, struct error *error)
{
	gid_t groups[SPEC_WORDS_MAX];
	struct event_def *defs = NULL;
	struct sampling sampling;
	uint32_t group_count;
	size_t count;
	int result = -1;

	if (readers_resolve(&spec->readers, groups, SPEC_WORDS_MAX, &group_count, error) == 0 &&
	    catalog_resolve(spec, 1, &defs, &count, error) == 0 &&
	    sampling_configure(spec, defs, count, &sampling, error) == 0)
		result = fields_check(spec, defs, count, error);
	free(defs);
	return result;
}

static void line_print(FILE *out, const char *first, const char *second)
{
	text_print(out, first, strlen(first), SIZE_MAX);
	text_print(out, second, strlen(second), SIZE_MAX);
	fputc('\n', out);
}

static bool file_report(struct session_file *file)
{
	if (file->spec && host_check(file->spec, &file->error) == 0) {
		line_print(stdout, file->path, ": ok");
		return true;
	}
	/* Tracepoints take root to read, and probes a running daemon to make. */
	if (file->spec && (file->error.code == ERROR_DENIED || file->error.code == ERROR_SYSTEM)) {
		line_print(stdout, file->path, ": ok, but its events were not checked");
		line_print(stdout, "  ", file->error.message);
		return true;
	}
	if (file->spec)
		session_file_blame(file, &file->error);
	line_print(stderr, file->error.message, "");
	return false;
}

int worker_check(const char *config_dir)
{
	struct session_files files;
	struct error error;
	bool good;

	if (access(config_dir, F_OK) < 0) {
		log_error("cannot check %s: %s", config_dir, strerror(errno));
		return EXIT_FAILURE;
	}
	good = session_files_read(config_dir, &files, &error) == 0;
	if (!good)
		line_print(stderr, error.message, "");
	else if (!files.count)
		line_print(stdout, config_dir, "/sessions.d has no session files");
	for (size_t i = 0; i < files.count; i++)
		good &= file_report(&files.files[i]);
	session_files_release(&files);
	return good ? EXIT_SUCCESS : EXIT_FAILURE;
}
