/* perfstreamd's command line. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define OPTIONS_GO_ON (-1)

struct keeper_options {
	char **argv;
	const char *socket;
	const char *config_dir, *state_dir, *metrics_listen; /* each may be NULL */
	uint64_t memory_budget;				     /* or 0 for the default */
	bool private, check, no_bpf;
};

/* Returns OPTIONS_GO_ON, or an exit status after printing the help, the version or a usage error. */
int options_parse(int argc, char **argv, struct keeper_options *options);
