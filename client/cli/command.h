/* The commands of `perfstream`, and the calls to the daemon that they share.
 *
 * To add a command:
 * 1. Define a `struct command` in a new file of commands/ (stop.c is the smallest), and list the file in
 *    client/local.am.
 * 2. Declare it below, and put it in the table in main.c, whose order is that of --help.
 * 3. Put any new option in the table in options.c.
 * 4. Add the command to perfstream.bash and to the man page in docs/man. */
#pragma once

#include "client/cli/options.h"

struct command {
	const char *name;
	const char *synopsis; /* what follows the name */
	const char *summary;  /* NULL hides the command from the overview */
	const char *help;     /* a paragraph and examples */
	unsigned option_groups;
	size_t min_arguments, max_arguments;
	int (*run)(struct options *options); /* returns the exit status */
};

extern const struct command command_bridge, command_describe, command_doctor, command_events, command_export,
	command_follow, command_forget, command_forward, command_pause, command_query, command_recipes,
	command_replay, command_resume, command_sessions, command_snapshot, command_start, command_stat,
	command_status, command_stop, command_top, command_trace;

/* An object with one string in it, or an empty one if `value` is NULL. */
struct json_object *command_params(const char *key, const char *value);

/* One call on a connection of its own. Takes over `params`. Returns the result, or NULL after a message. */
struct json_object *command_call(const struct options *options, const char *method,
				 struct json_object *params);
/* The same, but where no service runs it starts a private daemon. For questions about the host, such as which
 * events it has. */
struct json_object *command_look_up(const struct options *options, const char *method,
				    struct json_object *params);

/* Calls a method that changes the session named by the first argument, and reports what it has become. */
int command_change_session(const struct options *options, const char *method, const char *outcome);
