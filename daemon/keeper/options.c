#include "keeper/options.h"

#include "base/log.h"
#include "proto/rpc.h"
#include "proto/util/quantity.h"

#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

#define DEFAULT_CONFIG_DIR "/etc/perfstream"
#define DEFAULT_STATE_DIR "/var/lib/perfstream"
#define MEMORY_BUDGET_MIN (1 << 20)
#define EXIT_USAGE 2

static const char help[] = "Usage: perfstreamd [OPTIONS]\n"
			   "\n"
			   "Traces perf events and streams them as JSON lines over a Unix socket. It stays\n"
			   "in the foreground.\n"
			   "\n"
			   "  --socket PATH          listen here (default " RPC_DEFAULT_SOCKET ")\n"
			   "  --config-dir DIR       run the sessions in DIR/sessions.d\n"
			   "                         (default " DEFAULT_CONFIG_DIR ")\n"
			   "  --state-dir DIR        keep named sessions, snapshots and histories here\n"
			   "                         (default " DEFAULT_STATE_DIR ")\n"
			   "  --metrics-listen ADDR  serve /metrics at HOST:PORT, or at PORT on 127.0.0.1\n"
			   "  --memory-budget SIZE   limit all rings, backlogs and tables (default: a\n"
			   "                         quarter of the RAM, or half of it up to 256M; at most\n"
			   "                         8G, and half of the cgroup's memory limit)\n"
			   "  --no-bpf               load no BPF program, and so refuse syscall: events\n"
			   "  --check                say which session files would be refused, and exit\n"
			   "  --private              serve the socket on descriptor 3 until standard input\n"
			   "                         closes; this is how `perfstream trace` runs a daemon\n"
			   "                         of its own\n"
			   "  -h, --help             show this help\n"
			   "  -V, --version          show the version\n"
			   "\n"
			   "With --socket, the two directories have no default, so that two daemons do not\n"
			   "share them. SIGHUP replaces the worker and reads the session files again.\n"
			   "SIGTERM and SIGINT stop the daemon.\n"
			   "\n"
			   "Example:\n"
			   "  perfstreamd --socket /tmp/trace.sock --metrics-listen 9464\n";

static const struct option known[] = {
	{ "socket", required_argument, NULL, 's' },
	{ "config-dir", required_argument, NULL, 'c' },
	{ "state-dir", required_argument, NULL, 'd' },
	{ "metrics-listen", required_argument, NULL, 'm' },
	{ "memory-budget", required_argument, NULL, 'b' },
	{ "no-bpf", no_argument, NULL, 'n' },
	{ "check", no_argument, NULL, 'k' },
	{ "private", no_argument, NULL, 'p' },
	{ "help", no_argument, NULL, 'h' },
	{ "version", no_argument, NULL, 'V' },
	{ 0 },
};

static int option_take(int letter, struct keeper_options *options)
{
	switch (letter) {
	case 's':
		options->socket = optarg;
		return OPTIONS_GO_ON;
	case 'c':
		options->config_dir = optarg;
		return OPTIONS_GO_ON;
	case 'd':
		options->state_dir = optarg;
		return OPTIONS_GO_ON;
	case 'm':
		options->metrics_listen = optarg;
		return OPTIONS_GO_ON;
	case 'b':
		if (size_parse(optarg, &options->memory_budget) == 0 &&
		    options->memory_budget >= MEMORY_BUDGET_MIN)
			return OPTIONS_GO_ON;
		log_error("--memory-budget needs a size of at least 1M, such as 512M or 2G, not \"%s\"",
			  optarg);
		return EXIT_USAGE;
	case 'n':
		options->no_bpf = true;
		return OPTIONS_GO_ON;
	case 'k':
		options->check = true;
		return OPTIONS_GO_ON;
	case 'p':
		options->private = true;
		return OPTIONS_GO_ON;
	case 'h':
		fputs(help, stdout);
		return EXIT_SUCCESS;
	case 'V':
		puts("perfstreamd " PACKAGE_VERSION);
		return EXIT_SUCCESS;
	default:
		log_error("see perfstreamd --help");
		return EXIT_USAGE;
	}
}

int options_parse(int argc, char **argv, struct keeper_options *options)
{
	struct keeper_options parsed = { .argv = argv };
	int letter, index = 0;

	while ((letter = getopt_long(argc, argv, "hV", known, &index)) != -1) {
		int status;

		if (optarg && !*optarg) {
			log_error("--%s needs a value, but it is empty", known[index].name);
			return EXIT_USAGE;
		}
		status = option_take(letter, &parsed);
		if (status != OPTIONS_GO_ON)
			return status;
	}
	if (optind < argc) {
		log_error("unexpected argument \"%s\"; see perfstreamd --help", argv[optind]);
		return EXIT_USAGE;
	}
	if (parsed.private && (parsed.socket || parsed.config_dir || parsed.state_dir || parsed.check)) {
		log_error("--private cannot be combined with --socket, --config-dir, --state-dir or --check");
		return EXIT_USAGE;
	}

	if (!parsed.config_dir && (parsed.check || !(parsed.socket || parsed.private)))
		parsed.config_dir = DEFAULT_CONFIG_DIR;
	if (!parsed.socket && !parsed.private) {
		parsed.socket = RPC_DEFAULT_SOCKET;
		if (!parsed.state_dir)
			parsed.state_dir = DEFAULT_STATE_DIR;
	}
	*options = parsed;
	return OPTIONS_GO_ON;
}
