/* perfstream-query, which `perfstream query` runs with options that it has checked. It prints JSON lines.
 * query.h says how its parts fit together. */
#include "client/lib/exit_status.h"
#include "client/query/answer/calendar.h"
#include "client/query/scan.h"
#include "proto/util/array.h"
#include "proto/util/standard_streams.h"
#include "proto/util/text.h"

#include <getopt.h>
#include <stdlib.h>
#include <unistd.h>

struct request {
	struct endpoint endpoint;
	const char *since, *until, *where, *progress;
	struct question_text question;
	bool has_files;
	char **arguments;
	size_t argument_count;
};

static int request_parse(struct request *request, struct query *query, int argc, char **argv,
			 struct error *error)
{
	static const struct option options[] = {
		{ "socket", required_argument },    { "since", required_argument },
		{ "until", required_argument },	    { "where", required_argument },
		{ "by", required_argument },	    { "sum", required_argument },
		{ "hist", required_argument },	    { "every", required_argument },
		{ "top", required_argument },	    { "progress", required_argument },
		{ "file", no_argument, NULL, 'f' }, { 0 },
	};
	static char *standard_input[] = { "-" };
	const char **values[] = {
		&request->endpoint.socket, &request->since,	     &request->until,
		&request->where,	   &request->question.by,    &request->question.sum,
		&request->question.hist,   &request->question.every, &request->question.top,
		&request->progress,
	};

	for (int option, index; (option = getopt_long(argc, argv, "e:H:", options, &index)) != -1;) {
		if (option == 0)
			*values[index] = optarg;
		else if (option == 'H')
			request->endpoint.host = optarg;
		else if (option == 'f')
			request->has_files = true;
		else if (option == 'e')
			globs_add(&query->globs, optarg);
		else
			return error_set(error, ERROR_PARAMS, "run this program as `perfstream query`");
	}
	request->arguments = argv + optind;
	request->argument_count = (size_t)(argc - optind);
	if (!request->argument_count && !request->has_files)
		return error_set(error, ERROR_PARAMS, "run this program as `perfstream query`");
	if (!request->argument_count) {
		request->arguments = standard_input;
		request->argument_count = 1;
	}
	return 0;
}

static int query_compile(struct query *query, const struct request *request, struct error *error)
{
	query->picks = picks_new();
	query->pick_seq = picks_add_key(query->picks, "seq");
	query->pick_ts = picks_add_key(query->picks, "ts");
	if (query->globs.count)
		query->pick_name = picks_add_key(query->picks, "name");
	if (time_window_parse(request->since, request->until, moment_now(), &query->window, error) < 0 ||
	    (request->where && where_new(request->where, query->picks, &query->where, error) < 0))
		return -1;
	if (!question_is_asked(&request->question))
		return 0;
	return question_new(&request->question, query->picks, &query->question, error);
}

/* Returns only if it fails. */
static int query_send(const struct query *query, const struct request *request, struct error *error)
{
	const struct question_text *question = &request->question;
	const char *options[][2] = {
		{ "--since", *query->window.portable_since.text ? query->window.portable_since.text : NULL },
		{ "--until", *query->window.portable_until.text ? query->window.portable_until.text : NULL },
		{ "--where", request->where },
		{ "--by", question->by },
		{ "--sum", question->sum },
		{ "--hist", question->hist },
		{ "--every", question->every },
		{ "--top", question->top },
		{ "--progress", request->progress },
	};
	const char **words = memory_zeroed(
		(2 * (ARRAY_LENGTH(options) + query->globs.count) + request->argument_count + 4) *
		sizeof(*words));
	const char **word = words;
	char *zone = query->question && calendar_is_local(query->question->every) ? calendar_zone() : NULL;

	*word++ = "query";
	for (size_t i = 0; i < ARRAY_LENGTH(options); i++)
		if (options[i][1])
			word = mempcpy(word, options[i], sizeof(options[i]));
	for (size_t i = 0; i < query->globs.count; i++) {
		*word++ = "-e";
		*word++ = query->globs.items[i];
	}
	if (request->has_files)
		*word++ = "--file";
	*word++ = "--";
	memcpy(word, request->arguments, request->argument_count * sizeof(*words));
	connection_become_remote(&request->endpoint, zone, words, error);
	free(zone);
	free(words);
	return -1;
}

static int source_open(struct source *source, struct files *files, const struct request *request,
		       struct error *error)
{
	if (!request->has_files)
		return past_open(&(struct past_options){ .socket = request->endpoint.socket,
							 .name = request->arguments[0] },
				 &source->past, error);
	source->files = files;
	if (files_list(files, (const char *const *)request->arguments, request->argument_count, true, error) <
	    0)
		return -1;
	/* Ctrl-C ends the program at once, unless it ends a pipe's writer too, whose lines deserve an answer.
	 */
	return files->has_pipes ? input_catch_signals(&source->input, error) : 0;
}

static int query_run(const struct query *query, const struct request *request, struct error *error)
{
	struct source source = { .input.signal_fd = -1 };
	struct files files = { 0 };
	struct screen screen = { 0 };
	int result = source_open(&source, &files, request, error);

	if (result == 0) {
		if (request->progress && !files.has_pipes)
			screen.progress =
				strcmp(request->progress, "always") == 0 ? PROGRESS_ALWAYS : PROGRESS_IDLE;
		screen_open(&screen);
		result = scan_run(query, &source, &screen, error);
		screen_close(&screen);
	}
	source_release(&source);
	if (source.past)
		past_close(source.past);
	files_release(&files);
	return result;
}

int main(int argc, char **argv)
{
	struct request request = { 0 };
	struct query query = { 0 };
	struct error error;
	int status = EXIT_SUCCESS;

	standard_streams_guard();
	if (request_parse(&request, &query, argc, argv, &error) < 0 ||
	    query_compile(&query, &request, &error) < 0 ||
	    (request.endpoint.host ? query_send : query_run)(&query, &request, &error) < 0) {
		fail_with(&error);
		status = error.code == ERROR_PARAMS ? EXIT_USAGE : EXIT_FAILURE;
	}
	picks_free(query.picks);
	where_free(query.where);
	if (query.question)
		question_free(query.question);
	free(query.globs.items);
	return status;
}
