/* The command line. One table holds every option, and a command names the groups that it takes. */
#pragma once

#include "client/lib/connection.h"
#include "client/lib/exit_status.h"

#include <stdio.h>

enum option_group {
	OPTIONS_GLOBAL = 1 << 0,
	OPTIONS_OUTPUT = 1 << 1,
	OPTIONS_TARGET = 1 << 2,   /* options that every session has */
	OPTIONS_SAMPLING = 1 << 3, /* options that `stat` lacks */
	OPTIONS_START = 1 << 4,
	OPTIONS_FOLLOW = 1 << 5,
	OPTIONS_SNAPSHOT = 1 << 6,
	OPTIONS_TOP = 1 << 7,
	OPTIONS_REPLAY = 1 << 8,
	OPTIONS_PROGRAM = 1 << 9,  /* the first argument begins a command to run */
	OPTIONS_FOREIGN = 1 << 10, /* a helper program reads everything after the command's name */
	OPTIONS_WAITING = 1 << 11, /* for how long that command is traced */
	OPTIONS_ARGS = 1 << 12,	   /* --args alone, for `describe` */
	OPTIONS_QUESTION = 1 << 16,
	OPTIONS_QUERY = 1 << 17,
};

enum option_id {
	OPTION_SOCKET,
	OPTION_HOST,
	OPTION_HELP,
	OPTION_VERSION,
	OPTION_JSON,
	OPTION_TABLE,
	OPTION_OUTPUT,
	OPTION_EVENT,
	OPTION_FILTER,
	OPTION_ARGS,
	OPTION_ALL,
	OPTION_SPEC,
	OPTION_TASKS,
	OPTION_PAGES,
	OPTION_CALL_GRAPH,
	OPTION_EVENT_CALL_GRAPH,
	OPTION_MILLISECONDS,
	OPTION_KEY_TEXT, /* these four copy their value to `key` in the spec */
	OPTION_KEY_NUMBER,
	OPTION_KEY_LIST,
	OPTION_KEY_TRUE,
	OPTION_FROM,
	OPTION_SINCE,
	OPTION_CURSOR_FILE,
	OPTION_WAIT,
	OPTION_WAIT_ALL,
	OPTION_NO_MASK,
	OPTION_LIST,
	OPTION_FETCH,
	OPTION_VIEW,
	OPTION_FILE,
	OPTION_WHERE,
	OPTION_BY,
	OPTION_SUM,
	OPTION_HIST,
	OPTION_EVERY,
	OPTION_TOP,
	OPTION_PASSED_ON, /* handed to a helper program unread */
};

struct option_entry {
	unsigned groups;
	enum option_id id;
	char letter;	      /* or 0 */
	const char *name;     /* or NULL */
	const char *argument; /* its name in the help, or NULL if it takes none */
	const char *key;      /* of the spec */
	const char *help;     /* NULL for one that only perfstream itself uses */
};

struct option_use {
	const struct option_entry *entry;
	const char *value; /* "" for an option that takes none */
};

struct options {
	const char *command_name; /* NULL until the command is known */
	unsigned groups;	  /* the option groups that the command takes */
	struct endpoint endpoint;
	struct option_use *uses; /* in the order they were typed */
	size_t use_count;
	char **arguments; /* ends with NULL */
	size_t argument_count;
};

/* Parses the words after argv[0], and returns an exit status. It is called twice. While `command_name` is
 * NULL it reads the global options and stops at the first other word, which names the command. The second
 * call reads the rest with that command's `groups`. */
int options_parse(struct options *options, int argc, char **argv);
void options_clear(struct options *options);

/* Prints a complaint about the command line and points to --help. Returns EXIT_USAGE. */
int options_misuse(const struct options *options, const char *format, ...)
	__attribute__((format(printf, 2, 3)));

/* The value of the option's last use, or NULL. */
const char *options_get(const struct options *options, enum option_id id);

struct option_name {
	char text[32];
};

/* "-m" or "--backlog". */
struct option_name option_name(const struct option_entry *entry);

void options_print_help(FILE *out, unsigned groups);
