#include "client/cli/options.h"

#include "proto/rpc.h"
#include "proto/util/array.h"
#include "proto/util/suggest.h"

#include <getopt.h>
#include <string.h>

#define LONG_BASE 256 /* getopt_long returns this plus the index in the table */

/* clang-format off */
static const struct option_entry table[] = {
	{ OPTIONS_TARGET, OPTION_EVENT, 'e', "event", "EVENT,...", "events",
	  "events to open; repeatable, with globs and !GLOB" },
	{ OPTIONS_TARGET, OPTION_FILTER, 0, "filter", "EXPR", NULL, "a kernel filter for the -e before it" },
	{ OPTIONS_TARGET | OPTIONS_ARGS, OPTION_ARGS, 0, "args", "LIST|auto", NULL,
	  "a probe's arguments: 'path:str,_,size:u32'" },
	{ OPTIONS_SAMPLING, OPTION_KEY_LIST, 0, "recipe", "NAME,...", "recipe", "ready-made sessions; repeatable" },
	{ OPTIONS_TARGET, OPTION_SPEC, 0, "spec", "FILE", NULL, "a session file; options override its keys" },
	{ OPTIONS_TARGET, OPTION_TASKS, 'p', "pid", "PID,...", "pids",
	  "these processes, with new threads and children" },
	{ OPTIONS_TARGET, OPTION_TASKS, 't', "tid", "TID,...", "tids", "these threads" },
	{ OPTIONS_TARGET, OPTION_KEY_TEXT, 'C', "cpu", "LIST", "cpus", "these CPUs, such as 0-3,8" },
	{ OPTIONS_TARGET, OPTION_ALL, 'a', "all-cpus", NULL, NULL, "the whole system, also with a command" },
	{ OPTIONS_TARGET, OPTION_KEY_TEXT, 0, "cgroup", "PATH", "cgroup", "a cgroup and those below it" },
	{ OPTIONS_TARGET, OPTION_KEY_TEXT, 0, "unit", "NAME", "unit", "a systemd unit, across its restarts" },
	{ OPTIONS_SAMPLING, OPTION_KEY_NUMBER, 'F', "freq", "HZ", "frequency", "sample this often per second" },
	{ OPTIONS_SAMPLING, OPTION_KEY_NUMBER, 'c', "count", "N", "period", "sample every Nth event" },
	{ OPTIONS_SAMPLING, OPTION_CALL_GRAPH, 'g', NULL, NULL, "call_graph", "call stacks, unwound as suits each event" },
	{ OPTIONS_SAMPLING, OPTION_CALL_GRAPH, 0, "call-graph", "MODE", "call_graph",
	  "stacks: auto[,SIZE], dwarf[,SIZE], fp or none" },
	{ OPTIONS_SAMPLING, OPTION_EVENT_CALL_GRAPH, 0, "event-call-graph", "MODE", NULL,
	  "the same for the -e before it" },
	{ OPTIONS_SAMPLING, OPTION_KEY_TRUE, 0, "idle", NULL, "idle", "sample idle CPUs too" },
	{ OPTIONS_SAMPLING, OPTION_KEY_LIST, 0, "sample", "LIST", "sample", "further sample fields, such as addr" },
	{ OPTIONS_SAMPLING, OPTION_KEY_LIST, 0, "records", "LIST|all", "records",
	  "further records, such as comm,fork,exit" },
	{ OPTIONS_SAMPLING, OPTION_PAGES, 'm', "mmap-pages", "PAGES|SIZE", "ring",
	  "each CPU's ring; after a comma, its AUX area" },
	{ OPTIONS_TARGET, OPTION_KEY_TEXT, 0, "backlog", "SIZE", "backlog", "lines kept for slow and late readers" },
	{ OPTIONS_TARGET, OPTION_KEY_TEXT, 0, "duration", "TIME", "duration", "end after this long: 30s, 5m" },
	{ OPTIONS_TARGET, OPTION_KEY_TEXT, 0, "interval", "TIME", "interval", "between counter or metric lines" },
	{ OPTIONS_TARGET, OPTION_MILLISECONDS, 'I', NULL, "MS", "interval", "the same in milliseconds" },
	{ OPTIONS_SAMPLING, OPTION_KEY_TRUE, 0, "recorder", NULL, "recorder", "overwrite the rings until a snapshot" },
	{ OPTIONS_SAMPLING, OPTION_KEY_NUMBER, 0, "cpu-budget", "PERCENT", "cpu_budget",
	  "pause while it costs more of a core than this" },
	{ OPTIONS_SAMPLING, OPTION_KEY_NUMBER, 0, "thin", "RATE", "thin",
	  "lines a second for each event and unit; 0 for all" },
	{ OPTIONS_SAMPLING, OPTION_KEY_LIST, 0, "mask", "GLOB,...", "mask", "further names of secrets in argv" },
	{ OPTIONS_SAMPLING, OPTION_NO_MASK, 0, "no-mask", NULL, NULL, "show the passwords and tokens in argv" },
	{ OPTIONS_WAITING, OPTION_WAIT_ALL, 0, "wait-all", NULL, NULL, "go on until the command's children end too" },
	{ OPTIONS_START, OPTION_KEY_TRUE, 0, "counting", NULL, "count", "count as stat does, without sampling" },
	{ OPTIONS_START, OPTION_KEY_TEXT, 0, "history", "SIZE", "history", "keep this much of the stream on disk" },
	{ OPTIONS_START, OPTION_KEY_TEXT, 0, "history-age", "AGE", "history_age", "and nothing older: 12h, 7d" },
	{ OPTIONS_START, OPTION_KEY_LIST, 0, "readers", "GROUP,...", "readers", "groups that may read the session" },
	{ OPTIONS_START, OPTION_KEY_TRUE, 0, "kernel-addresses", NULL, "kernel_addresses",
	  "show them although the session has readers" },

	{ OPTIONS_FOLLOW, OPTION_FROM, 0, "from", "WHERE", NULL, "now (the default), start, or a cursor ID:SEQ" },
	{ OPTIONS_FOLLOW, OPTION_SINCE, 0, "since", "TIME", NULL, "from then on: -10m, 02:00, yesterday" },
	{ OPTIONS_FOLLOW, OPTION_EVENT, 'e', "event", "GLOB", NULL, "only these events; repeatable" },
	{ OPTIONS_FOLLOW, OPTION_CURSOR_FILE, 0, "cursor-file", "FILE", NULL,
	  "go on where the last run ended; append to -o" },
	{ OPTIONS_FOLLOW, OPTION_WAIT, 0, "wait", NULL, NULL, "wait for the daemon and the session" },
	{ OPTIONS_SNAPSHOT, OPTION_LIST, 0, "list", NULL, NULL, "list the snapshots that triggers took" },
	{ OPTIONS_SNAPSHOT, OPTION_FETCH, 0, "fetch", "ID", NULL, "print one of those" },
	{ OPTIONS_TOP, OPTION_VIEW, 0, "view", "VIEW", NULL, "symbols, tasks, units, events or metrics" },
	{ OPTIONS_REPLAY, OPTION_PASSED_ON, 'e', "event", "GLOB", NULL, "only these events; repeatable" },
	{ OPTIONS_REPLAY, OPTION_PASSED_ON, 0, "records", "LIST|all", NULL, "further records, such as comm,fork,exit" },

	{ OPTIONS_QUERY, OPTION_FILE, 0, "file", NULL, NULL, "the arguments are files or a history's folder" },
	{ OPTIONS_QUERY, OPTION_PASSED_ON, 0, "since", "TIME", NULL, "from then on: -10m, 02:00, yesterday" },
	{ OPTIONS_QUERY, OPTION_PASSED_ON, 0, "until", "TIME", NULL, "up to then" },
	{ OPTIONS_QUERY, OPTION_PASSED_ON, 'e', "event", "GLOB", NULL, "only these events; repeatable" },
	{ OPTIONS_QUERY, OPTION_PASSED_ON, 0, "progress", "idle|always", NULL, NULL },
	{ OPTIONS_QUESTION, OPTION_WHERE, 0, "where", "CONDITION", NULL, "only such lines: 'ret == ENOENT'" },
	{ OPTIONS_QUESTION, OPTION_BY, 0, "by", "VALUE,...", NULL, "count the lines by these values" },
	{ OPTIONS_QUESTION, OPTION_SUM, 0, "sum", "VALUE", NULL, "add up this value" },
	{ OPTIONS_QUESTION, OPTION_HIST, 0, "hist", "VALUE", NULL, "its distribution and percentiles" },
	{ OPTIONS_QUESTION, OPTION_EVERY, 0, "every", "INTERVAL", NULL, "an answer for each interval: 1s, 5m" },
	{ OPTIONS_QUESTION, OPTION_TOP, 0, "top", "N", NULL, "only the N largest rows" },

	{ OPTIONS_OUTPUT, OPTION_OUTPUT, 'o', "output", "FILE", NULL, "write to FILE" },
	{ OPTIONS_OUTPUT, OPTION_JSON, 0, "json", NULL, NULL, "JSON lines, also on a terminal" },
	{ OPTIONS_OUTPUT, OPTION_TABLE, 0, "table", NULL, NULL, "a table, also into a pipe or a file" },
	{ OPTIONS_GLOBAL, OPTION_SOCKET, 0, "socket", "PATH", NULL, "instead of " RPC_DEFAULT_SOCKET },
	{ OPTIONS_GLOBAL, OPTION_HOST, 'H', "host", "[USER@]HOST", NULL, "the daemon on HOST, through ssh" },
	{ OPTIONS_GLOBAL, OPTION_HELP, 'h', "help", NULL, NULL, "show this help" },
	{ OPTIONS_GLOBAL, OPTION_VERSION, 0, "version", NULL, NULL, "show the version" },
};
/* clang-format on */

#define TABLE_SIZE (ARRAY_LENGTH(table))

struct getopt_tables {
	struct option names[TABLE_SIZE + 1];
	char letters[2 * TABLE_SIZE + 3];
	const struct option_entry *by_letter[LONG_BASE];
};

/* "-" makes getopt return the arguments in order, and ":" keeps it quiet. */
static void getopt_tables_fill(struct getopt_tables *tables, unsigned groups)
{
	struct option *name = tables->names;
	char *letter = stpcpy(tables->letters, "-:");

	for (size_t i = 0; i < TABLE_SIZE; i++) {
		const struct option_entry *entry = &table[i];

		if (!(entry->groups & groups))
			continue;
		if (entry->name)
			*name++ = (struct option){ entry->name,
						   entry->argument ? required_argument : no_argument, NULL,
						   LONG_BASE + (int)i };
		if (entry->letter) {
			tables->by_letter[(unsigned char)entry->letter] = entry;
			*letter++ = entry->letter;
			letter = stpcpy(letter, entry->argument ? ":" : "");
		}
	}
}

int options_misuse(const struct options *options, const char *format, ...)
{
	char message[ERROR_MESSAGE_MAX];

	FORMAT_INTO(message, format);
	text_complain("%s", message);
	fprintf(stderr, "Try \"perfstream %s%s--help\".\n", options->command_name ?: "",
		options->command_name ? " " : "");
	return EXIT_USAGE;
}

static int option_unknown(const struct options *options, const struct getopt_tables *tables, const char *word)
{
	char typed[64];
	struct suggestion suggestion = { .typed = typed };

	if (optopt >= LONG_BASE)
		return options_misuse(options, "--%s takes no value", table[optopt - LONG_BASE].name);
	if (optopt)
		return options_misuse(options, "unknown option -%c", optopt);
	snprintf(typed, sizeof(typed), "%.*s", (int)strcspn(word + 2, "="), word + 2);
	for (const struct option *name = tables->names; name->name; name++)
		suggestion_offer(&suggestion, name->name);
	if (suggestion.best[0])
		return options_misuse(options, "unknown option --%s; did you mean --%s?", typed,
				      suggestion.best);
	return options_misuse(options, "unknown option --%s", typed);
}

static int words_read(struct options *options, int argc, char **argv)
{
	unsigned groups =
		OPTIONS_GLOBAL | (options->command_name ? options->groups : OPTIONS_OUTPUT | OPTIONS_PROGRAM);
	struct getopt_tables tables = { 0 };
	int code, next = 1;

	getopt_tables_fill(&tables, groups);
	optind = 0;
	while (!(groups & OPTIONS_FOREIGN)) {
		const struct option_entry *entry;

		code = getopt_long(argc, argv, tables.letters, tables.names, NULL);
		next = optind;
		if (code == '?')
			return option_unknown(options, &tables, argv[optind - 1]);
		if (code == 1)
			options->arguments[options->argument_count++] = optarg;
		if (code == -1 || (code == 1 && (groups & OPTIONS_PROGRAM)))
			break;
		if (code == 1)
			continue;
		entry = code >= LONG_BASE ? &table[code - LONG_BASE] : tables.by_letter[code];
		if (code == ':' || (entry->argument && !*optarg))
			return options_misuse(options, "%s needs a value",
					      entry ? option_name(entry).text : argv[optind - 1]);
		options->uses[options->use_count++] =
			(struct option_use){ entry, entry->argument ? optarg : "" };
	}
	while (next < argc)
		options->arguments[options->argument_count++] = argv[next++];
	return EXIT_SUCCESS;
}

int options_parse(struct options *options, int argc, char **argv)
{
	char **previous = options->arguments; /* which `argv` may point into */
	const char *socket = getenv("PERFSTREAM_SOCKET");
	size_t letters = options->use_count + 1;
	struct option_use *uses;
	int status;

	for (int i = 0; i < argc; i++)
		letters += strlen(argv[i]);
	uses = reallocarray(options->uses, letters, sizeof(*uses));
	options->uses = uses ? uses : options->uses;
	options->arguments = calloc((size_t)argc + 1, sizeof(*options->arguments));
	options->argument_count = 0;
	status = uses && options->arguments ? words_read(options, argc, argv) : fail_saying("out of memory");
	free(previous);

	options->endpoint =
		(struct endpoint){ options_get(options, OPTION_SOCKET), options_get(options, OPTION_HOST) };
	if (!options->endpoint.socket && !options->endpoint.host && socket && *socket)
		options->endpoint.socket = socket;
	return status;
}

void options_clear(struct options *options)
{
	free(options->uses);
	free(options->arguments);
}

const char *options_get(const struct options *options, enum option_id id)
{
	for (size_t i = options->use_count; i-- > 0;)
		if (options->uses[i].entry->id == id)
			return options->uses[i].value;
	return NULL;
}

struct option_name option_name(const struct option_entry *entry)
{
	struct option_name name;

	if (entry->letter)
		snprintf(name.text, sizeof(name.text), "-%c", entry->letter);
	else
		snprintf(name.text, sizeof(name.text), "--%s", entry->name);
	return name;
}

void options_print_help(FILE *out, unsigned groups)
{
	for (const struct option_entry *entry = table; entry < table + TABLE_SIZE; entry++) {
		bool both = entry->letter && entry->name;
		char form[96];

		if (!(entry->groups & groups) || !entry->help)
			continue;
		snprintf(form, sizeof(form), "%s%s%s%s %s", entry->letter ? "" : "    ",
			 option_name(entry).text, both ? ", --" : "", both ? entry->name : "",
			 entry->argument ? entry->argument : "");
		fprintf(out, "  %-28s %s\n", form, entry->help);
	}
}
