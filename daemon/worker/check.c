#include "worker/check.h"

#include "base/log.h"
#include "proto/rpc.h"
#include "proto/util/json_get.h"
#include "proto/util/text.h"
#include "server/methods/rehearsal.h"
#include "worker/session_files.h"

#include <stdlib.h>
#include <string.h>

struct check {
	FILE *daemon; /* the socket of the running daemon, or NULL */
	struct registry *registry;
	struct json_object *planned; /* as the last good verdict gave it */
};

static int daemon_ask(FILE *daemon, struct json_object *params, struct json_object **verdict,
		      struct error *error)
{
	char *line = NULL;
	size_t capacity = 0;
	ssize_t size;
	int result;

	if (rpc_request_send(fileno(daemon), 1, "session.check", json_object_get(params), error) < 0)
		return -1;
	size = getline(&line, &capacity, daemon);
	if (size > 0 && line[size - 1] == '\n')
		result = rpc_reply_parse(line, (size_t)size, 1, false, verdict, NULL, error);
	else
		result = error_set(error, ERROR_SYSTEM, "the daemon closed the connection");
	free(line);
	return result;
}

static int verdict_get(struct check *check, struct json_object *params, struct json_object **verdict,
		       struct error *error)
{
	struct rehearsal *rehearsal;

	if (check->daemon) {
		if (daemon_ask(check->daemon, params, verdict, error) == 0)
			return 0;
		/* Between an upgrade and its reload, the files are meant for this version and not the one
		 * that runs. */
		if (error->code != ERROR_METHOD)
			return -1;
	}
	rehearsal = rehearsal_new(check->registry, &(struct value_source){ params, "", error });
	return rehearsal ? rehearsal_run(rehearsal, verdict, error) : -1;
}

static void line_print(FILE *out, const char *first, const char *second)
{
	bool failed_before = ferror(out);

	text_print(out, first, strlen(first), SIZE_MAX);
	text_print(out, second, strlen(second), SIZE_MAX);
	fputc('\n', out);
	if (out == stdout && ferror(out) && !failed_before)
		log_error("cannot write standard output: %m");
}

static bool file_rehearse(struct check *check, struct session_file *file)
{
	struct json_object *params = json_object_new_object(), *verdict = NULL, *warnings;
	int result;

	json_object_object_add(params, "spec", json_object_get(file->given));
	if (check->planned)
		json_object_object_add(params, "planned", json_object_get(check->planned));
	result = verdict_get(check, params, &verdict, &file->error);
	json_object_put(params);
	if (result < 0) {
		session_file_blame(file, &file->error);
		return false;
	}
	json_object_put(check->planned);
	check->planned = json_object_get(member(verdict, "planned"));
	line_print(stdout, file->path, ": ok");
	warnings = member(verdict, "warnings");
	for (size_t i = 0; i < array_length(warnings); i++)
		line_print(stdout,
			   "  warning: ", json_object_get_string(json_object_array_get_idx(warnings, i)));
	json_object_put(verdict);
	return true;
}

int check_run(const char *config_dir, int daemon_fd, struct registry *registry)
{
	struct check check = { .daemon = daemon_fd < 0 ? NULL : fdopen(daemon_fd, "r"),
			       .registry = registry };
	struct session_files files = { 0 };
	struct error error;
	bool good = (daemon_fd < 0 || check.daemon || error_no_memory(&error) == 0) &&
		    session_files_read(config_dir, &files, &error) == 0;

	setlinebuf(stdout);
	if (!good)
		line_print(stderr, error.message, "");
	else if (!files.count)
		line_print(stdout, config_dir, "/sessions.d has no session files");
	for (size_t i = 0; i < files.count; i++) {
		if (files.files[i].spec && file_rehearse(&check, &files.files[i]))
			continue;
		line_print(stderr, files.files[i].error.message, "");
		good = false;
	}
	good &= !ferror(stdout);
	session_files_release(&files);
	json_object_put(check.planned);
	if (check.daemon)
		fclose(check.daemon);
	return good ? EXIT_SUCCESS : EXIT_FAILURE;
}
