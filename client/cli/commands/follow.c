#include "client/cli/command.h"
#include "client/cli/cursor_file.h"
#include "client/cli/interrupts.h"
#include "client/cli/output.h"
#include "client/lib/subscription.h"
#include "proto/util/moment.h"
#include "proto/util/text.h"

#include <stdlib.h>
#include <unistd.h>

struct follower {
	struct output_sink sink;
	struct cursor_file position; /* its path is NULL without --cursor-file */
	struct cursor_text resumed;
	struct time_window window;
	const char **globs;
	struct subscription *subscription;
	bool interrupted, finished, told_of_totals;
};

static int follower_open(struct follower *follower, const struct options *options, struct error *error)
{
	const char *cursor_path = options_get(options, OPTION_CURSOR_FILE);
	struct subscription_options wanted = {
		.endpoint = options->endpoint,
		.name = options->arguments[0],
		.from = options_get(options, OPTION_FROM),
		.patient = options_get(options, OPTION_WAIT),
		.notice = text_complain,
	};

	wanted.wake_fd = interrupts_start(
		follower->sink.path ? INTERRUPT_QUIT | INTERRUPT_REOPEN : INTERRUPT_QUIT, 1, error);
	if (wanted.wake_fd < 0 ||
	    (cursor_path && cursor_file_open(&follower->position, cursor_path, &follower->sink, error) < 0))
		return -1;
	follower->resumed = cursor_text(follower->position.cursor);
	wanted.resumed = follower->position.cursor.id != 0;
	if (wanted.resumed)
		wanted.from = follower->resumed.text;
	else if (follower->window.portable_since.text[0])
		wanted.since = follower->window.portable_since.text;
	else if (cursor_path && !wanted.from)
		wanted.from = "start";

	wanted.events = follower->globs = calloc(options->use_count + 1, sizeof(*follower->globs));
	if (!follower->globs)
		return error_no_memory(error);
	for (size_t i = 0; i < options->use_count; i++)
		if (options->uses[i].entry->id == OPTION_EVENT)
			follower->globs[wanted.event_count++] = options->uses[i].value;
	return subscription_open(&wanted, NULL, &follower->subscription, error);
}

/* With a question, the cursor is saved only after the answer is written. Saved earlier, a kill would lose the
 * lines that were counted but not yet reported. */
static int position_save(struct follower *follower, struct error *error)
{
	return follower->position.path && (!follower->sink.answers || follower->finished)
		       ? cursor_file_save(&follower->position, &follower->sink, error)
		       : 0;
}

static int interrupts_apply(struct follower *follower, struct error *error)
{
	unsigned causes = interrupts_take(0).causes;

	follower->interrupted = causes & INTERRUPT_QUIT;
	follower->sink.closed |= (causes & INTERRUPT_OUTPUT_CLOSED) != 0;
	if (!(causes & INTERRUPT_REOPEN))
		return 0;
	return output_reopen(&follower->sink, error) < 0 ? -1 : position_save(follower, error);
}

/* A session that has only metrics would look stuck. */
static void totals_announce(struct follower *follower)
{
	const struct stream_totals *totals = subscription_totals(follower->subscription);

	if (!totals->has_metrics || totals->ended || follower->told_of_totals || !follower->sink.table ||
	    follower->sink.answers || !isatty(STDERR_FILENO))
		return;
	text_complain("the metrics' totals come at the end, or at Ctrl-C; top shows them live");
	follower->told_of_totals = true;
}

static int chunk_write(struct follower *follower, const struct stream_chunk *chunk, struct error *error)
{
	if (output_write_lines(&follower->sink, chunk->lines, chunk->size, error) < 0)
		return -1;
	if (follower->sink.closed)
		return 0;
	totals_announce(follower);
	follower->position.cursor = chunk->cursor;
	return position_save(follower, error);
}

static int stream_copy(struct follower *follower, struct error *error)
{
	const struct stream_totals *totals = subscription_totals(follower->subscription);
	struct error later;
	int result = 0;

	interrupts_watch_output(follower->sink.fd);
	while (result == 0 && !totals->ended && !follower->interrupted && !follower->sink.closed) {
		struct stream_chunk chunk;

		result = subscription_read(follower->subscription, output_patience_ms(&follower->sink),
					   &chunk, error);
		if (result > 0)
			result = chunk_write(follower, &chunk, error);
		else if (result == 0)
			result = output_idle(&follower->sink, error) ?: interrupts_apply(follower, error);
	}
	follower->finished = output_finish(&follower->sink, result < 0 ? &later : error) == 0;
	if (!follower->finished ||
	    (follower->sink.answers && !follower->sink.closed && position_save(follower, error) < 0))
		result = -1;
	output_sum_up(&follower->sink, totals, follower->interrupted || follower->sink.table);
	if (follower->interrupted && !follower->position.path && follower->position.cursor.id)
		text_complain("to go on from here: --from %s", cursor_text(follower->position.cursor).text);
	if (result == 0 && strcmp(totals->end_reason, "error") == 0)
		return error_set(error, ERROR_STATE, "the session failed; the daemon's log says why");
	return result;
}

static int follow_run(struct options *options)
{
	const char *from = options_get(options, OPTION_FROM), *since = options_get(options, OPTION_SINCE);
	struct follower follower = { 0 };
	struct cursor cursor;
	struct error error;
	int status = EXIT_SUCCESS;

	if (from && strcmp(from, "now") != 0 && strcmp(from, "start") != 0 && cursor_parse(from, &cursor) < 0)
		return options_misuse(
			options,
			"--from: expected now, start or a cursor such as 9f2c41d07a6be318:41, not \"%s\"",
			from);
	if (from && since)
		return options_misuse(options, "give --from or --since, not both");
	if (time_window_parse(since, NULL, moment_now(), &follower.window, &error) < 0)
		return options_misuse(options, "%s", error.message);
	if (output_open(&follower.sink, options, options_get(options, OPTION_CURSOR_FILE), &error) < 0)
		status = output_fail(&error);
	else
		status = output_ask(&follower.sink, options_get(options, OPTION_CURSOR_FILE) ? "cursor" : from ?: since ? "since" : "now");
	if (status == EXIT_SUCCESS &&
	    (follower_open(&follower, options, &error) < 0 || stream_copy(&follower, &error) < 0))
		status = follower.subscription ? output_fail(&error) : fail_with(&error);
	subscription_close(follower.subscription);
	cursor_file_close(&follower.position);
	output_close(&follower.sink);
	free(follower.globs);
	return status;
}

const struct command command_follow = {
	.name = "follow",
	.synopsis = "NAME [OPTIONS]",
	.summary = "stream a named session",
	.help = "Streams a session until it ends, and reconnects by itself without a gap or a\n"
		"repeat. With --cursor-file that also holds across its own restarts, and the\n"
		"first run begins with the oldest line on record. --since and --from reach back\n"
		"through the session's history. SIGHUP reopens the file of -o.\n\n"
		"Examples:\n"
		"  perfstream follow web --from start -e 'syscall:open*'\n"
		"  perfstream follow web --since '10 min ago'\n"
		"  perfstream follow web --cursor-file web.cursor -o web.json\n"
		"  perfstream follow web --where 'ret < 0' --by ret --every 10s\n"
		"  perfstream -H db1 follow web | jq .comm\n",
	.option_groups = OPTIONS_FOLLOW | OPTIONS_QUESTION | OPTIONS_OUTPUT,
	.min_arguments = 1,
	.max_arguments = 1,
	.run = follow_run,
};
