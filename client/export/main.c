/* perfstream-export, which `perfstream export` runs. export.h says how to add a format. */
#include "client/export/export.h"
#include "client/lib/exit_status.h"
#include "client/lib/export_names.h"
#include "proto/util/array.h"
#include "proto/util/quantity.h"
#include "proto/util/standard_streams.h"

#include <errno.h>
#include <getopt.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static const char usage[] =
	"Usage: perfstream export --format FORMAT [-o OUT] [OPTIONS] [FILE...]\n"
	"\n"
	"Turns streams, from the files or standard input, into a page or another format.\n"
	"Pieces of a stream may overlap and come in any order; each line counts once.\n"
	"A FILE may be in zstd or gzip, or the folder of a history.\n"
	"\n"
	"  -f, --format FORMAT  html    one page that shows an incident\n"
	"                       folded  one line per stack, with its count\n"
	"                       svg     a flame graph with hover, zoom and search\n"
	"                       pprof   a profile for pprof\n"
	"                       chrome  a timeline for Perfetto\n"
	"                       sqlite  a database with perf's tables\n"
	"                       The default follows from OUT: .html, .folded, .svg,\n"
	"                       .pprof or .pb.gz, .json, .db or .sqlite.\n"
	"  -o, --output OUT     the file to write, instead of standard output\n"
	"  -e, --event GLOB     only these events; repeatable\n"
	"      --weight WHAT    what a profile adds up: samples, period or duration. By\n"
	"                       default samples are counted, and spans and system calls\n"
	"                       weigh their duration.\n"
	"      --base FILE      an earlier stream: svg and folded show what grew and\n"
	"                       shrank since\n"
	"      --scale          scale the base to the input's total, for runs of\n"
	"                       different lengths\n"
	"      --title TEXT     the heading of the page or the flame graph\n"
	"  -h, --help           show this text\n";

static const struct format *const formats[] = {
	&format_html,	&format_folded, &format_svg, &format_pprof, &format_chrome,
#ifdef HAVE_SQLITE
	&format_sqlite,
#endif
};

/* Static, so that every way out of the program removes an unfinished file. */
static struct export export;

static void release(void)
{
	export_release(&export);
}

static const struct format *choose_format(const char *name, const char *path, struct error *error)
{
	if (!name && path)
		name = export_format_of(path);
	for (size_t i = 0; name && i < ARRAY_LENGTH(formats); i++)
		if (strcmp(name, formats[i]->name) == 0)
			return formats[i];
	if (!name)
		error_set(error, ERROR_PARAMS,
			  "export needs --format: html, folded, svg, pprof, chrome or sqlite");
	else if (strcmp(name, "sqlite") == 0)
		error_set(error, ERROR_UNSUPPORTED, "this perfstream was built without SQLite");
	else
		error_set(error, ERROR_PARAMS,
			  "no format \"%s\"; there are html, folded, svg, pprof, chrome and sqlite", name);
	return NULL;
}

static int parse_weight(const char *word, struct error *error)
{
	static const char *const words[] = {
		[WEIGHT_SAMPLES] = "samples", [WEIGHT_PERIOD] = "period", [WEIGHT_DURATION] = "duration"
	};

	for (enum profile_weight weight = WEIGHT_SAMPLES; weight <= WEIGHT_DURATION; weight++) {
		export.profile.weight = weight;
		if (strcmp(word, words[weight]) == 0)
			return 0;
	}
	return error_set(error, ERROR_PARAMS, "--weight is samples, period or duration, not \"%s\"", word);
}

static int parse_options(int argc, char **argv, const char **format, const char **output, struct error *error)
{
	static const struct option options[] = {
		{ "format", required_argument, NULL, 'f' },
		{ "output", required_argument, NULL, 'o' },
		{ "event", required_argument, NULL, 'e' },
		{ "weight", required_argument, NULL, 'w' },
		{ "base", required_argument, NULL, 'b' },
		{ "title", required_argument, NULL, 't' },
		{ "scale", no_argument, NULL, 's' },
		{ "help", no_argument, NULL, 'h' },
		{ 0 },
	};
	static char *const standard_input[] = { "-" };

	for (int option; (option = getopt_long(argc, argv, ":f:o:e:h", options, NULL)) != -1;) {
		switch (option) {
		case 's':
			export.profile.scales = true;
			break;
		case 'f':
			*format = optarg;
			break;
		case 'o':
			*output = optarg;
			break;
		case 'e':
			globs_add(&export.globs, optarg);
			break;
		case 'w':
			if (parse_weight(optarg, error) < 0)
				return -1;
			break;
		case 'b':
			if (export.base)
				return error_set(error, ERROR_PARAMS,
						 "there is one --base; join its pieces with cat");
			export.base = optarg;
			break;
		case 't':
			export.title = optarg;
			break;
		case 'h':
			fputs(usage, stdout);
			exit(EXIT_SUCCESS);
		case ':':
			return error_set(error, ERROR_PARAMS, "%s needs a value", argv[optind - 1]);
		default:
			return error_set(error, ERROR_PARAMS,
					 "export has no option %s; see `perfstream export --help`",
					 argv[optind - 1]);
		}
	}
	if (optind == argc && isatty(STDIN_FILENO))
		return error_set(error, ERROR_PARAMS, "export needs a stream: name a file, or pipe one in");
	export.paths = optind < argc ? argv + optind : standard_input;
	export.path_count = optind < argc ? (size_t)(argc - optind) : 1;
	return 0;
}

/* Before any work is done or any output written. */
static int check_input(const char *path, const char *output, struct error *error)
{
	struct stat in, out;

	if ((strcmp(path, "-") == 0 ? fstat(STDIN_FILENO, &in) : stat(path, &in)) < 0)
		return error_set(error, ERROR_SYSTEM, "cannot read %s: %s", path, strerror(errno));
	if (output && stat(output, &out) == 0 && S_ISREG(in.st_mode) && in.st_dev == out.st_dev &&
	    in.st_ino == out.st_ino)
		return error_set(error, ERROR_PARAMS, "%s is the input; give -o another name", output);
	return 0;
}

static int check_base(const struct format *format, const char *output, struct error *error)
{
	if (!format->compares)
		return error_set(
			error, ERROR_PARAMS, "--base is for svg and folded, not for %s%s", format->name,
			format == &format_pprof ? "; export both streams, and pass one to pprof's -diff_base"
						: "");
	for (size_t i = 0; i < export.path_count; i++)
		if (strcmp(export.base, "-") == 0 && strcmp(export.paths[i], "-") == 0)
			return error_set(error, ERROR_PARAMS,
					 "standard input cannot be both the base and the input");
	return check_input(export.base, output, error);
}

static int open_files(const struct format *format, const char *output, struct error *error)
{
	if (export.profile.scales && !export.base)
		return error_set(error, ERROR_PARAMS, "--scale needs a --base");
	if (export.base && check_base(format, output, error) < 0)
		return -1;
	for (size_t i = 0; i < export.path_count; i++)
		if (check_input(export.paths[i], output, error) < 0)
			return -1;
	if (outfile_open(&export.output, output, error) < 0)
		return -1;
	if (format->database && !export.output.temporary)
		return error_set(error, ERROR_PARAMS, "a database needs a regular file; name one with -o");
	if (format->binary && isatty(fileno(export.output.file)))
		return error_set(error, ERROR_PARAMS, "%s is not for a terminal; name a file with -o",
				 format->name);
	return 0;
}

static void report_nothing(const char *wanted)
{
	text_complain("%s has no %s%s", export.path_count > 1 ? "the input" : export.input.name, wanted,
		      export.globs.count ? " that match -e" : "");
}

static void report_profile(const struct profile *profile)
{
	static const char *const kinds[] = {
		[PROFILE_SAMPLES] = "samples", [PROFILE_WAITS] = "spans or system calls"
	};
	const struct profile_part *shown = &profile->parts[profile->kind];

	if (!shown->totals[PROFILE_INPUT].count)
		report_nothing(kinds[profile->kind]);
	else if (!shown->has_stacks)
		text_complain("the %s have no stacks; trace with -g to see functions", kinds[profile->kind]);
	if (profile->has_base && !profile->scales && profile_lengths_differ(profile))
		text_complain(
			"the base covers %s and the input %s; unless they did the same work, pass --scale",
			duration_text(profile_length(profile, PROFILE_BASE)).text,
			duration_text(profile_length(profile, PROFILE_INPUT)).text);
	/* pprof has both kinds, and with --weight duration the user has picked one. */
	if (profile->parts[!profile->kind].subjects.count && profile->weight != WEIGHT_DURATION &&
	    export.format != &format_pprof)
		text_complain("samples and waits make no sum, so the %s are left out; --weight %s shows them",
			      kinds[!profile->kind], profile->kind == PROFILE_WAITS ? "samples" : "duration");
}

static void report(const struct format *format)
{
	unsigned long long number = export.input.number;

	if (export.input.interrupted)
		text_complain("interrupted; the export holds the first %llu lines of %s", number,
			      export.input.name);
	if (export.repeats)
		text_complain("the pieces overlap; %llu repeated line%s counted once",
			      (unsigned long long)export.repeats, export.repeats == 1 ? " is" : "s are");
	if (export.loss)
		text_complain("the stream is incomplete: %s", export.loss);
	if (format->is_profile)
		report_profile(&export.profile);
	else if (!export.used)
		report_nothing(format->takes);
	unnamed_report(&export.unnamed);
}

static int run(int argc, char **argv, struct error *error)
{
	const char *name = NULL, *output = NULL;
	const struct format *format;

	if (parse_options(argc, argv, &name, &output, error) < 0)
		return -1;
	export.format = format = choose_format(name, output, error);
	if (!format || open_files(format, output, error) < 0 ||
	    input_catch_signals(&export.input, error) < 0 || export_run(&export, error) < 0 ||
	    outfile_commit(&export.output, error) < 0)
		return -1;
	report(format);
	return 0;
}

int main(int argc, char **argv)
{
	struct error error = { 0 };

	standard_streams_guard();
	signal(SIGXFSZ, SIG_IGN);
	atexit(release);
	if (run(argc, argv, &error) == 0)
		return EXIT_SUCCESS;
	fail_with(&error);
	return error.code == ERROR_PARAMS ? EXIT_USAGE : EXIT_FAILURE;
}
