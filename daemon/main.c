/* perfstreamd, which is the keeper. It starts perfstream-worker for all that needs no privilege. */
#include "keeper/keeper.h"
#include "keeper/options.h"
#include "privsep/wire.h"
#include "proto/util/standard_streams.h"

#include <string.h>

int main(int argc, char **argv)
{
	struct keeper_options options;
	int status;

	/* The keeper of the first release runs this program as its worker. On this status it restarts in
	 * full, which completes the upgrade. */
	if (argc == 2 && strncmp(argv[1], WIRE_WORKER_OPTION, strlen(WIRE_WORKER_OPTION)) == 0)
		return WIRE_EXIT_OTHER_VERSION;

	standard_streams_guard();
	status = options_parse(argc, argv, &options);
	if (status != OPTIONS_GO_ON)
		return status;
	return options.check ? keeper_check(&options) : keeper_run(&options);
}
