#include "client/cli/output.h"

#include "client/cli/asking.h"
#include "client/cli/exporter.h"
#include "client/cli/view/amount.h"
#include "client/cli/view/answer.h"
#include "client/cli/view/renderer.h"
#include "client/lib/output_mode.h"
#include "client/lib/stream_reader.h"
#include "client/lib/write_all.h"
#include "proto/util/quantity.h"
#include "proto/util/text.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#define PIPE_SIZE (1 << 20)

static int file_open(struct output_sink *sink, struct error *error)
{
	int flags = O_WRONLY | O_CREAT | O_CLOEXEC | O_NOCTTY | (sink->append ? O_APPEND : 0);
	int fd = open(sink->path, flags | O_EXCL, OUTPUT_FILE_MODE);

	sink->created = fd >= 0;
	if (fd < 0 && errno == EEXIST)
		fd = open(sink->path, flags, OUTPUT_FILE_MODE);
	if (fd < 0)
		return error_set(error, ERROR_SYSTEM, "cannot write %s: %s", sink->path, strerror(errno));
	if (sink->fd >= 0)
		close(sink->fd);
	sink->fd = fd;
	return 0;
}

int output_ask(struct output_sink *sink, const char *from)
{
	const struct options *options = sink->options;
	struct error error;

	return asking_new(options, from, &sink->asking, &error) < 0
		       ? options_misuse(options, "%s", error.message)
		       : EXIT_SUCCESS;
}

static bool options_ask_question(const struct options *options)
{
	return options_get(options, OPTION_BY) || options_get(options, OPTION_SUM) ||
	       options_get(options, OPTION_HIST) || options_get(options, OPTION_EVERY);
}

int output_open(struct output_sink *sink, const struct options *options, bool append, struct error *error)
{
	const char *path = options_get(options, OPTION_OUTPUT);

	if (path && (strcmp(path, "-") == 0 || strcmp(path, "/dev/stdout") == 0))
		path = NULL;
	*sink = (struct output_sink){ .path = path,
				      .fd = path ? -1 : STDOUT_FILENO,
				      .answers = options_ask_question(options),
				      .options = options,
				      .append = append };
	sink->exports = path && exporter_is_implied(path) && !options_get(options, OPTION_JSON) &&
			!options_get(options, OPTION_TABLE);
	if (sink->exports && sink->answers)
		return error_set(
			error, ERROR_PARAMS,
			"%s would be an export, which is made of a stream and not of rows; choose its lines "
			"with --where alone",
			path);
	if (sink->exports && append)
		return error_set(error, ERROR_PARAMS, "%s would be an export, which cannot be appended to",
				 path);
	if (path && file_open(sink, error) < 0)
		return -1;
	sink->table = options_get(options, OPTION_TABLE) ||
		      (!options_get(options, OPTION_JSON) && isatty(sink->fd));
	return 0;
}

int output_reopen(struct output_sink *sink, struct error *error)
{
	if (sink->exports)
		return 0;
	sink->append = sink->written = true;
	return sink->path ? file_open(sink, error) : 0;
}

static int export_finish(struct output_sink *sink, struct error *error)
{
	int result;

	if (!sink->exporter)
		return 0;
	close(sink->fd);
	result = exporter_wait(sink->exporter, sink->path, error);
	sink->fd = -1;
	sink->exporter = 0;
	sink->written = result == 0;
	return result;
}

void output_close(struct output_sink *sink)
{
	struct error ignored;

	export_finish(sink, &ignored);
	/* JSON in a pipe most likely goes to an export, which says it. */
	if (sink->table || !sink->piped)
		unnamed_report(&sink->unnamed);
	if (sink->created && !sink->written)
		unlink(sink->path);
	if (sink->path && sink->fd >= 0)
		close(sink->fd);
	asking_free(sink->asking);
	renderer_free(sink->renderer);
}

/* SIGPIPE and SIGXFSZ are ignored only from here on, so that the traced command, which was forked earlier,
 * does not inherit that. A larger pipe saves context switches between us and the reader; if the kernel
 * refuses it, we are only slower. */
static int first_write_prepare(struct output_sink *sink)
{
	struct stat status;

	sink->written = true;
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	if (fstat(sink->fd, &status) < 0)
		return -1;
	sink->piped = S_ISFIFO(status.st_mode);
	if (sink->piped)
		fcntl(sink->fd, F_SETPIPE_SZ, PIPE_SIZE);
	return sink->path && !sink->append && S_ISREG(status.st_mode) ? ftruncate(sink->fd, 0) : 0;
}

/* The file was opened only to fail early. The exporter replaces it when it has all lines. */
static int export_begin(struct output_sink *sink, struct error *error)
{
	int fd = exporter_start(sink->path, &sink->exporter, error);

	if (fd < 0)
		return -1;
	close(sink->fd);
	sink->fd = fd;
	return 0;
}

static int output_write(struct output_sink *sink, const char *text, size_t size, struct error *error)
{
	int result;

	if (sink->exports && !sink->written && export_begin(sink, error) < 0)
		return -1;
	result = sink->written ? 0 : first_write_prepare(sink);
	if (result == 0 && !sink->closed && write_all(sink->fd, text, size) < size) {
		sink->closed = errno == EPIPE;
		result = sink->closed ? 0 : -1;
	}
	if (result < 0)
		return error_set(error, ERROR_SYSTEM, "cannot write %s: %s",
				 sink->path ? sink->path : "the output", strerror(errno));
	return 0;
}

size_t output_columns(const struct output_sink *sink)
{
	struct winsize size = { 0 };

	if (sink->table)
		ioctl(sink->fd, TIOCGWINSZ, &size);
	return size.ws_col;
}

int output_write_wrapped(struct output_sink *sink, const char *text, size_t size, enum wrap_indent indent,
			 struct error *error)
{
	size_t columns = output_columns(sink), wrapped_size = 0;
	char *wrapped = NULL;
	FILE *out;
	int result;

	if (!columns)
		return output_write(sink, text, size, error);
	out = memory_check(open_memstream(&wrapped, &wrapped_size));
	wrap_print(out, text, size, columns, indent);
	result = fclose(out) == 0 ? output_write(sink, wrapped, wrapped_size, error) : error_no_memory(error);
	free(wrapped);
	return result;
}

static struct answer_view *answer_view_open(const struct output_sink *sink)
{
	const struct options *options = sink->options;
	struct answer_layout layout = { .by = options_get(options, OPTION_BY),
					.sum = options_get(options, OPTION_SUM),
					.hist = options_get(options, OPTION_HIST),
					.has_top = options_get(options, OPTION_TOP),
					.columns = output_columns(sink) };

	duration_parse(options_get(options, OPTION_EVERY) ?: "", &layout.every);
	return answer_view_new(&layout);
}

/* Writes lines as they are, or rendered. With `flush`, the renderer holds nothing back. */
static int lines_show(struct output_sink *sink, struct text lines, bool flush, struct error *error)
{
	char *text = NULL;
	size_t text_size = 0;
	FILE *out;
	int result;

	if (!sink->table)
		return lines.size ? output_write(sink, lines.at, lines.size, error) : 0;
	if (!sink->renderer)
		sink->renderer = memory_check(renderer_new(sink->answers ? answer_view_open(sink) : NULL));
	out = memory_check(open_memstream(&text, &text_size));
	renderer_set_columns(sink->renderer, output_columns(sink));
	renderer_print(sink->renderer, out, lines.at, lines.size);
	if (flush)
		renderer_flush(sink->renderer, out);
	result = fclose(out) == 0 ? output_write_wrapped(sink, text, text_size, WRAP_UNDER_START, error)
				  : error_no_memory(error);
	free(text);
	return result;
}

int output_write_lines(struct output_sink *sink, const char *lines, size_t size, struct error *error)
{
	struct text text = { lines, size };

	if (!sink->answers)
		unnamed_add_lines(&sink->unnamed, lines, size);
	if (!sink->asking && !sink->table)
		return output_write(sink, lines, size, error);
	if (!sink->asking)
		return lines_show(sink, text, false, error);
	text = asking_take(sink->asking, text);
	return lines_show(sink, text, sink->answers && asking_is_current(sink->asking), error);
}

int output_patience_ms(const struct output_sink *sink)
{
	return sink->asking ? asking_patience_ms(sink->asking) : -1;
}

int output_idle(struct output_sink *sink, struct error *error)
{
	return output_patience_ms(sink) < 0 ? 0 : lines_show(sink, asking_idle(sink->asking), true, error);
}

int output_finish(struct output_sink *sink, struct error *error)
{
	struct text lines = { "", 0 };

	if (sink->asking && !sink->closed && asking_finish(sink->asking, &lines, error) < 0)
		return -1;
	if ((lines.size || sink->renderer) && lines_show(sink, lines, true, error) < 0)
		return -1;
	return export_finish(sink, error);
}

void output_sum_up(const struct output_sink *sink, const struct stream_totals *totals, bool wanted)
{
	char places[LOSS_KINDS * 128] = "", samples[48] = "", lost[24];
	uint64_t count = sink->asking ? asking_samples(sink->asking) : totals->samples;
	size_t used = 0;

	if (sink->answers)
		wanted = false;
	if (sink->closed || (sink->answers && sink->table) || !(wanted || totals->loss_count))
		return;
	for (enum loss_kind kind = 0; kind < LOSS_KINDS; kind++) {
		const struct stream_loss *loss = &totals->losses[kind];
		const char *remedy = kind == LOSS_KERNEL && totals->ring_was_full ? "; a larger -m may help"
				     : kind == LOSS_SUBSCRIBER ? "; read faster or raise --backlog"
							       : "";

		if (!loss->seen)
			continue;
		used += (size_t)snprintf(places + used, sizeof(places) - used, "%s%s: ", used ? ", " : " (",
					 loss_kind_names[kind]);
		if (loss->count)
			used += (size_t)snprintf(places + used, sizeof(places) - used, "%" PRIu64 "%s",
						 loss->count, loss->gaps ? " and " : "");
		used += (size_t)snprintf(places + used, sizeof(places) - used, "%s%s",
					 loss->gaps    ? "an unknown number"
					 : loss->count ? ""
						       : "only other records than samples",
					 remedy);
	}
	if (!sink->answers && stream_totals_count_samples(totals))
		snprintf(samples, sizeof(samples), "%" PRIu64 " sample%s, ", count, count == 1 ? "" : "s");
	snprintf(lost, sizeof(lost), "%" PRIu64, totals->lost);
	text_complain("%s%s%s%s", samples, amount_lost(lost, totals->gaps).text, places, used ? ")" : "");
}
