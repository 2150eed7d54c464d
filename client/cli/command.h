/* The commands of `perfstream`. Each has a file in client/commands/ and an entry in main.c's table. */
#pragma once

#include "client/cli/options.h"

struct command {
	const char *name;
	const char *synopsis; /* what follows the name */
	const char *summary;  /* NULL keeps it out of the list */
	const char *help;     /* a paragraph and examples */
	unsigned option_groups;
	size_t min_arguments, max_arguments;
	int (*run)(struct options *options); /* returns the exit status */
};

extern const struct command command_bridge, command_describe, command_doctor, command_events, command_export,
	command_follow, command_forward, command_pause, command_recipes, command_replay, command_resume,
	command_sessions, command_snapshot, command_start, command_stat, command_status, command_stop,
	command_top, command_trace;

/* An object with one string in it, or an empty one if `value` is NULL. */
struct json_object *command_params(const char *key, const char *value);

/* One call on a connection of its own. Takes over `params`. Returns the result, or NULL after a message. */
struct json_object *command_call(const struct options *options, const char *method,
				 struct json_object *params);
/* The same for a question about the host, which a private daemon can answer where no service runs. */
struct json_object *command_look_up(const struct options *options, const char *method,
				    struct json_object *params);

/* Calls a method that changes the session named by the first argument, and reports what it has become. */
int command_change_session(const struct options *options, const char *method, const char *outcome);
