/* Where a command's output goes, and whether as JSON, as a table, or in the format of `export` that the
 * file's name implies. */
#pragma once

#include "client/cli/options.h"
#include "client/cli/view/wrap.h"
#include "client/lib/unnamed.h"

#include <sys/types.h>

struct asking;
struct renderer;
struct stream_totals;

struct output_sink {
	const char *path; /* NULL for standard output */
	int fd;
	bool table;
	bool closed; /* the reader has gone, which is no failure; what follows is dropped */

	bool answers; /* the lines are the answer to a question */

	const struct options *options;
	bool append, created, written, exports, piped;
	pid_t exporter;
	struct asking *asking;
	struct renderer *renderer;
	struct unnamed unnamed;
};

/* An existing file keeps its content until the first write, so a command that fails to start destroys
 * nothing. Call `output_close` also after a failure. */
int output_open(struct output_sink *sink, const struct options *options, bool append, struct error *error);
/* Has the sink itself apply --where and the question to the lines that it is given. `from` is as for
 * `asking_new`. Returns an exit status, after a message unless it is 0. */
int output_ask(struct output_sink *sink, const char *from);
/* For log rotation: appends to whatever file has the name now. */
int output_reopen(struct output_sink *sink, struct error *error);
/* Also says why many stacks lacked names, if they did. */
void output_close(struct output_sink *sink);

/* The width of the terminal that a table goes to, or 0. */
size_t output_columns(const struct output_sink *sink);
/* Writes text. On a terminal no line is wider than that. */
int output_write_wrapped(struct output_sink *sink, const char *text, size_t size, enum wrap_indent indent,
			 struct error *error);
/* Writes whole stream lines, as they are or rendered. */
int output_write_lines(struct output_sink *sink, const char *lines, size_t size, struct error *error);

/* How long to wait for lines before calling `output_idle`, in milliseconds; -1 for ever. */
int output_patience_ms(const struct output_sink *sink);
int output_idle(struct output_sink *sink, struct error *error);
/* After the last lines, also if the stream broke off: writes the answer, the metrics' totals or the export.
 */
int output_finish(struct output_sink *sink, struct error *error);

/* Prints a failure of `output_open` or `output_finish`, and gives the status to exit with. */
static inline int output_fail(const struct error *error)
{
	fail_with(error);
	return error->code == ERROR_PARAMS ? EXIT_USAGE : EXIT_FAILURE;
}

/* Sums up a stream on standard error: always where something was lost, and otherwise if `wanted`. An
 * answer on a terminal has said it all. */
void output_sum_up(const struct output_sink *sink, const struct stream_totals *totals, bool wanted);
