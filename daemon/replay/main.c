/* perfstream-replay, which `perfstream replay` runs. */
#include "base/log.h"
#include "catalog/attrs.h"
#include "elf/source/reader.h"
#include "proto/spec.h"
#include "proto/util/quantity.h"
#include "proto/util/standard_streams.h"
#include "proto/util/text.h"
#include "replay/replay.h"

#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define EXIT_USAGE 2
#define WORDS_MAX 256
#define PIPE_BYTES (1 << 20)
#define PROGRESS_INTERVAL_MS 200
/* The reader of a pipe may be writing to the same terminal, so only a long replay shows progress there. */
#define PROGRESS_PIPE_DELAY_MS 1000

static const char usage[] =
	"usage: perfstream replay [--records LIST|all] [-e GLOB]... [--[no-]progress] FILE\n"
	"\n"
	"Decodes a perf.data file, or standard input for -, into JSON lines.\n";

struct progress {
	int wanted; /* 1, 0, or -1 to decide by where the output goes */
	uint64_t due_ms;
	bool visible;
};

static void progress_clear(struct progress *progress)
{
	if (progress->visible)
		fputs("\r\033[K", stderr);
	progress->visible = false;
}

static void progress_show(void *context, uint64_t bytes, uint64_t total, uint64_t samples)
{
	struct progress *progress = context;
	uint64_t now = (uint64_t)monotonic_ms();
	char share[32] = "";

	if (!progress->wanted || now < progress->due_ms)
		return;
	progress->due_ms = now + PROGRESS_INTERVAL_MS;
	progress->visible = true;
	if (total)
		snprintf(share, sizeof(share), "%.0f%%, ", 100 * (double)bytes / (double)total);
	fprintf(stderr, "\rreplaying: %s%.1f MB, %llu samples\033[K\r", share, (double)bytes / 1e6,
		(unsigned long long)samples);
}

static void progress_begin(struct progress *progress)
{
	struct stat status;

	if (progress->wanted < 0 && !fstat(STDOUT_FILENO, &status) && S_ISFIFO(status.st_mode))
		progress->due_ms = (uint64_t)monotonic_ms() + PROGRESS_PIPE_DELAY_MS;
	progress->wanted = progress->wanted && isatty(STDERR_FILENO) && !isatty(STDOUT_FILENO);
}

static void notice_show(void *context, const char *message)
{
	progress_clear(context);
	text_complain("%s", message);
}

static bool words_add(char *list, char **words, size_t *count, const char *separators)
{
	for (char *word; (word = strsep(&list, separators));) {
		if (*count == WORDS_MAX) {
			text_complain("a list has at most %d entries", WORDS_MAX);
			return false;
		}
		words[(*count)++] = word;
	}
	return true;
}

/* Returns -1 to go on, or else the exit status. */
static int arguments_parse(int argc, char **argv, struct replay_options *options, char **globs,
			   struct progress *progress)
{
	const struct option known[] = {
		{ "records", required_argument, NULL, 'r' },
		{ "event", required_argument, NULL, 'e' },
		{ "progress", no_argument, &progress->wanted, 1 },
		{ "no-progress", no_argument, &progress->wanted, 0 },
		{ "help", no_argument, NULL, 'h' },
		{ 0 },
	};
	char *words[WORDS_MAX];
	struct spec_words records = { (const char **)words };
	struct error error;
	bool valid = true;

	for (int option; valid && (option = getopt_long(argc, argv, "e:h", known, NULL)) >= 0;) {
		if (option == 'h')
			return fputs(usage, stdout) < 0;
		if (option == 'r')
			valid = words_add(optarg, words, &records.count, ",");
		else if (option == 'e')
			valid = words_add(optarg, globs, &options->glob_count,
					  strchr(optarg, '/') ? "" : ",");
		else
			valid = !option;
	}
	if (!valid || optind != argc - 1) {
		fputs(usage, stderr);
		return EXIT_USAGE;
	}
	if (sampling_parse_records(&records, &options->records, &error) < 0) {
		text_complain("%s", error.message);
		return EXIT_USAGE;
	}
	options->name = argv[optind];
	return -1;
}

int main(int argc, char **argv)
{
	char *globs[WORDS_MAX];
	struct progress progress = { .wanted = -1 };
	struct replay_options options = {
		.globs = globs, .progress = progress_show, .notice = notice_show, .context = &progress
	};
	int status, fd = STDIN_FILENO;
	struct error error;

	source_reader_main(argc, argv);
	standard_streams_guard();
	log_redirect(notice_show, &progress);
	status = arguments_parse(argc, argv, &options, globs, &progress);
	if (status >= 0)
		return status;
	if (strcmp(options.name, "-") != 0)
		fd = open(options.name, O_RDONLY | O_CLOEXEC);
	else
		options.name = "standard input";
	if (fd < 0) {
		text_complain("cannot open %s: %s", options.name, strerror(errno));
		return EXIT_FAILURE;
	}
	if (isatty(fd)) {
		text_complain("%s is a terminal; name a perf.data file, or pipe one in", options.name);
		return EXIT_USAGE;
	}
	/* Where either end is a pipe, a larger one saves most of the task switches. */
	fcntl(fd, F_SETPIPE_SZ, PIPE_BYTES);
	fcntl(STDOUT_FILENO, F_SETPIPE_SZ, PIPE_BYTES);
	progress_begin(&progress);
	status = replay_run(fd, STDOUT_FILENO, &options, &error) < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
	progress_clear(&progress);
	if (status)
		text_complain("%s", error.message);
	close(fd);
	return status;
}
