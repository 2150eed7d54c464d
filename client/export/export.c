#include "client/export/export.h"

#include "client/lib/read/pieces.h"
#include "proto/util/text.h"

#include <stdlib.h>

struct run {
	struct export *export;
	void *state;
	struct scanner scanner;
	struct line_reader reader;
	struct pieces pieces;
	struct table events; /* whether each passes the globs */
	uint64_t lines;
	bool gap_due; /* -e dropped the line after a gap; the next line that is kept is marked instead */
};

static bool run_wants(struct run *run, const struct line *line)
{
	const struct export *export = run->export;
	/* A profile treats a span's name as its event. */
	struct text event = export->format->is_profile && line->type == LINE_SPAN ? line_string(line, "name")
										  : line->event;

	return !event.at || line->type == LINE_LOST || globs_select(&export->globs, &run->events, event);
}

static int run_line(struct run *run, struct text text, struct error *error)
{
	struct export *export = run->export;
	const struct token *root = scanner_run(&run->scanner, text);
	struct line line;
	int used;

	if (!root && export->input.unterminated && run->lines) {
		text_complain("%s:%llu: the last line is cut off, and is left out", export->input.name,
			      (unsigned long long)export->input.number);
		return 0;
	}
	if (!root || line_read(&run->reader, root, &line, error) < 0) {
		struct error cause;

		if (root)
			cause = *error;
		else
			line_refuse_syntax(&run->scanner, text, &cause);
		return error_set(error, cause.code, "%s:%llu: %s", export->input.name,
				 (unsigned long long)export->input.number, cause.message);
	}
	run->lines++;
	if (!pieces_take(&run->pieces, &line))
		return 0;
	run->gap_due |= line.after_gap;
	if (!run_wants(run, &line))
		return 0;
	line.after_gap = run->gap_due;
	run->gap_due = false;
	used = export->format->add(run->state, &line, error);
	if (used < 0)
		return -1;
	for (size_t i = 0; i < line.depth; i++)
		unnamed_add_frame(&export->unnamed, line.stack[i].symbol.size, line.stack[i].dso);
	if (line.depth)
		unnamed_end_stack(&export->unnamed);
	if (export->format->is_profile)
		profile_count(&export->profile, &line);
	if (line.event.at || !export->globs.count)
		export->used += (uint64_t)used;
	/* A pipe may never end, so a full disk must be noticed on the way. */
	return ferror_unlocked(export->output.file) ? outfile_commit(&export->output, error) : 0;
}

static int run_file(struct run *run, const char *path, struct error *error)
{
	struct input *input = &run->export->input;
	struct text text;
	int result;

	if (input_open(input, path, error) < 0)
		return -1;
	pieces_begin_file(&run->pieces);
	while ((result = input_next(input, &text, error)) > 0)
		if (run_line(run, text, error) < 0)
			return -1;
	return result;
}

static int run_files(struct run *run, const char *const *paths, size_t count, struct error *error)
{
	struct export *export = run->export;

	files_release(&export->files);
	if (files_list(&export->files, paths, count, false, error) < 0)
		return -1;
	for (size_t i = 0; i < export->files.count && !export->input.interrupted; i++)
		if (run_file(run, export->files.items[i].path, error) < 0)
			return -1;
	if (export->input.interrupted && export->format->database && input_is_file(&export->input))
		return error_set(error, ERROR_STATE, "interrupted; %s was not written", export->output.name);
	/* Most likely the command before this one in the pipeline has failed. */
	if (!run->lines)
		return error_set(error, ERROR_PARSE, "%s is empty, so there is nothing to export",
				 export->input.name);
	export->repeats += run->pieces.repeats;
	return 0;
}

static char *run_describe_loss(struct run *run)
{
	char *sentence = pieces_describe(&run->pieces);
	unsigned long long thinned = run->pieces.loss.thinned;

	if (thinned && !run->export->format->shows_thinning)
		memory_append(&sentence,
			      memory_format("%sthinned %llu line%s out of floods", sentence ? ", and " : "",
					    thinned, thinned == 1 ? "" : "s"));
	return sentence;
}

/* The base has pieces of its own, because it may well be an earlier part of the input's session. */
static int run_base(struct run *run, struct error *error)
{
	struct export *export = run->export;
	char *loss;

	export->profile.has_base = true;
	export->profile.side = PROFILE_BASE;
	if (run_files(run, &export->base, 1, error) < 0)
		return -1;
	if (export->input.interrupted)
		return error_set(error, ERROR_STATE, "interrupted in the base; nothing was compared");
	loss = run_describe_loss(run);
	if (loss)
		export->loss = memory_format("in the base, %s", loss);
	free(loss);
	pieces_release(&run->pieces);
	run->pieces = (struct pieces){ 0 };
	run->lines = 0;
	export->profile.side = PROFILE_INPUT;
	return 0;
}

static int run_all(struct run *run, struct error *error)
{
	struct export *export = run->export;
	char *loss;

	if ((export->base && run_base(run, error) < 0) ||
	    run_files(run, (const char *const *)export->paths, export->path_count, error) < 0)
		return -1;
	if (export->format->is_profile && profile_choose(&export->profile, error) < 0)
		return -1;
	loss = run_describe_loss(run);
	if (loss && export->loss)
		memory_append(&export->loss, memory_format("; in the input, "));
	if (loss)
		memory_append(&export->loss, loss);
	/* The streams that were read may be whole, while further ones were not reached. */
	if (export->input.interrupted && !export->loss)
		export->loss = memory_format("the export was interrupted");
	return export->format->finish(run->state, error);
}

int export_run(struct export *export, struct error *error)
{
	struct run run = { .export = export };
	int result;

	run.state = export->format->open(export);
	result = run_all(&run, error);
	export->format->free(run.state);
	scanner_release(&run.scanner);
	line_reader_release(&run.reader);
	pieces_release(&run.pieces);
	table_release(&run.events);
	return result;
}

void export_release(struct export *export)
{
	input_release(&export->input);
	outfile_release(&export->output);
	profile_release(&export->profile);
	free(export->loss);
	free(export->globs.items);
	files_release(&export->files);
}
