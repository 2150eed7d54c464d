/* perfstream, the command-line client. command.h says how to add a command. */
#include "client/cli/command.h"
#include "proto/util/standard_streams.h"
#include "proto/util/suggest.h"

#include <locale.h>
#include <stdlib.h>
#include <string.h>

static const struct command *const commands[] = {
	&command_trace,	   &command_stat,
	&command_top,	   &command_start,
	&command_stop,	   &command_forget,
	&command_pause,	   &command_resume,
	&command_follow,   &command_query,
	&command_snapshot, &command_forward,
	&command_replay,   &command_export,
	&command_sessions, &command_status,
	&command_events,   &command_describe,
	&command_recipes,  &command_doctor,
	&command_bridge,   NULL,
};

static void overview_print(FILE *out)
{
	fputs("Usage: perfstream [--socket PATH | -H [USER@]HOST] COMMAND [OPTIONS]\n\n"
	      "Streams kernel and program events: a table on a terminal, JSON lines otherwise.\n\nCommands:\n",
	      out);
	for (const struct command *const *command = commands; *command; command++)
		if ((*command)->summary)
			fprintf(out, "  %-10s %s\n", (*command)->name, (*command)->summary);
	fputs("\nOptions:\n", out);
	options_print_help(out, OPTIONS_GLOBAL);
	fputs("\nExamples:\n"
	      "  perfstream trace -e 'syscall:*' -- ls\n"
	      "  perfstream trace --recipe signals\n"
	      "  perfstream start cpu -e cpu-clock -F 99 -g && perfstream top cpu\n\n"
	      "\"perfstream COMMAND --help\" describes a command.\n",
	      out);
}

static int help_print(const struct command *command)
{
	if (!command) {
		overview_print(stdout);
		return EXIT_SUCCESS;
	}
	printf("Usage: perfstream %s %s\n\n%s\nOptions:\n", command->name, command->synopsis, command->help);
	options_print_help(stdout, command->option_groups | OPTIONS_GLOBAL);
	return EXIT_SUCCESS;
}

static int command_find(struct options *options, const char *name, const struct command **found)
{
	struct suggestion suggestion = { .typed = name };

	for (const struct command *const *command = commands; *command; command++) {
		if (strcmp(name, (*command)->name) == 0) {
			*found = *command;
			options->command_name = (*command)->name;
			options->groups = (*command)->option_groups;
			return EXIT_SUCCESS;
		}
		if ((*command)->summary)
			suggestion_offer(&suggestion, (*command)->name);
	}
	if (suggestion.best[0])
		return options_misuse(options, "no command \"%s\"; did you mean \"%s\"?", name,
				      suggestion.best);
	return options_misuse(options, "no command \"%s\"", name);
}

/* Finds the command that the first argument names, and parses its options. "help COMMAND" becomes "COMMAND
 * --help". */
static int command_choose(struct options *options, const struct command **command)
{
	char **words = options->arguments;
	int status;

	if (strcmp(words[0], "help") == 0 && words[1]) {
		words[0] = words[1];
		words[1] = "--help";
	}
	status = command_find(options, words[0], command);
	return status ? status : options_parse(options, (int)options->argument_count, words);
}

static int run(struct options *options, int argc, char **argv)
{
	const struct command *command = NULL;
	int status = options_parse(options, argc, argv);

	if (status == EXIT_SUCCESS && options->argument_count == 1 &&
	    strcmp(options->arguments[0], "help") == 0)
		return help_print(NULL);
	if (status == EXIT_SUCCESS && options->argument_count)
		status = command_choose(options, &command);
	if (status != EXIT_SUCCESS)
		return status;
	if (options_get(options, OPTION_HELP))
		return help_print(command && command->help ? command : NULL);
	if (options_get(options, OPTION_VERSION)) {
		puts(PACKAGE_STRING);
		return EXIT_SUCCESS;
	}
	if (!command) {
		overview_print(stderr);
		return EXIT_USAGE;
	}
	if (options_get(options, OPTION_JSON) && options_get(options, OPTION_TABLE))
		return options_misuse(options, "give --json or --table, not both");
	if (options->argument_count < command->min_arguments)
		return options_misuse(options, "an argument is missing: perfstream %s %s", command->name,
				      command->synopsis);
	if (options->argument_count > command->max_arguments)
		return options_misuse(options, "unexpected argument \"%s\": perfstream %s %s",
				      options->arguments[command->max_arguments], command->name,
				      command->synopsis);
	return command->run(options);
}

int main(int argc, char **argv)
{
	struct options options = { 0 };
	int status;

	standard_streams_guard();
	/* For the widths of characters. All output is UTF-8, whatever the locale. */
	setlocale(LC_CTYPE, "C.UTF-8");
	status = run(&options, argc, argv);
	options_clear(&options);
	return status;
}
