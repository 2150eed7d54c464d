/* perfstreamd is the keeper when a person or systemd runs it, and the worker when the keeper does. */
#include "keeper/keeper.h"
#include "keeper/options.h"
#include "keeper/privileges.h"
#include "proto/standard_streams.h"
#include "worker/worker.h"

#include <stdlib.h>
#include <string.h>

#define TEXT(number) #number
#define VERSIONS(wire, state) TEXT(wire) "." TEXT(state)
#define WORKER_ARGUMENT WIRE_WORKER_OPTION VERSIONS(WIRE_VERSION, WORKER_STATE_VERSION)

static int run_as_worker(void)
{
	struct worker_options options;
	struct wire_setup setup;
	int listen_fd, metrics_fd;

	if (privileges_enter_worker(&setup, &listen_fd, &metrics_fd) < 0)
		return EXIT_FAILURE;
	options = (struct worker_options){
		.listen_fd = listen_fd,
		.metrics_fd = metrics_fd,
		.keeper_pid = setup.keeper_pid,
		.keeper_program = &setup.keeper_program,
		.owner = setup.owner,
		.control_group = setup.control_group,
		.config_dir = setup.config_dir[0] ? setup.config_dir : NULL,
		.memory_budget = setup.memory_budget,
		.descriptor_limit = setup.descriptor_limit,
		.locked_limit = setup.locked_limit,
		.restarts = setup.restarts,
		.after_crash = setup.after_crash,
		.reloaded = setup.reloaded,
	};
	return setup.check ? worker_check(&options, setup.has_state_dir) : worker_run(&options);
}

int main(int argc, char **argv)
{
	struct options options;
	int status;

	if (argc == 2 && strncmp(argv[1], WIRE_WORKER_OPTION, strlen(WIRE_WORKER_OPTION)) == 0)
		return strcmp(argv[1], WORKER_ARGUMENT) == 0 ? run_as_worker() : WIRE_EXIT_MISMATCH;

	standard_streams_guard();
	status = options_parse(argc, argv, &options);
	if (status != OPTIONS_GO_ON)
		return status;
	return options.check ? keeper_check(&options, WORKER_ARGUMENT)
			     : keeper_run(&options, WORKER_ARGUMENT);
}
