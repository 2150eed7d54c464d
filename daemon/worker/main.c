/* perfstream-worker, the daemon's unprivileged program. Only the keeper runs it; see privsep/wire.h. */
#include "base/log.h"
#include "durable/layout.h"
#include "elf/source/reader.h"
#include "host/keeper_client.h"
#include "privsep/wire.h"
#include "worker/drop_privileges.h"
#include "worker/worker.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Takes the setup from the control socket, gives up every privilege and ties this process's life to the
 * keeper's. */
static bool keeper_join(struct wire_setup *setup, struct wire_fds *fds)
{
	/* Whatever started the daemon may have left descriptors open. */
	syscall(SYS_close_range, WIRE_CONTROL_FD + 1, ~0U, 0);
	if (wire_receive(WIRE_CONTROL_FD, setup, sizeof(*setup), fds, WIRE_CHANNELS + 2) != sizeof(*setup) ||
	    fds->count < WIRE_CHANNELS + (setup->check ? 0U : 1U)) {
		log_error("only the daemon itself may start a worker; run perfstreamd");
		return false;
	}
	if (drop_privileges(setup) < 0) {
		log_error("the worker cannot give up its privileges and become user %u: %m", setup->user);
		return false;
	}
	/* A change of user clears the parent-death signal, so it is set afterwards. */
	if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != setup->keeper_pid || chdir("/") < 0)
		return false;

	/* A SIGHUP that is sent to all of the service's processes concerns only the keeper. */
	signal(SIGHUP, SIG_IGN);
	fcntl(WIRE_CONTROL_FD, F_SETFD, FD_CLOEXEC);
	keeper_attach(WIRE_CONTROL_FD, fds->fds);
	return true;
}

int main(int argc, char **argv)
{
	struct wire_report first = { 0 };
	struct wire_setup setup;
	struct wire_fds fds;

	source_reader_main(argc, argv);
	if (argc == 2 && strncmp(argv[1], WIRE_WORKER_OPTION, strlen(WIRE_WORKER_OPTION)) == 0 &&
	    strcmp(argv[1], WIRE_WORKER_ARGUMENT) != 0)
		return WIRE_EXIT_OTHER_VERSION;
	if (!keeper_join(&setup, &fds))
		return EXIT_FAILURE;

	/* Before any shared memory is read or made. */
	snprintf(first.layout, sizeof(first.layout), "state layout %d", WORKER_STATE_VERSION);
	if (setup.layout[0] && memcmp(setup.layout, first.layout, sizeof(first.layout)) != 0)
		return WIRE_EXIT_OTHER_LAYOUT;
	if (wire_send(WIRE_CONTROL_FD, &first, sizeof(first), NULL) < 0)
		return EXIT_FAILURE;
	return worker_run(&setup, fds.count > WIRE_CHANNELS ? fds.fds[WIRE_CHANNELS] : -1,
			  fds.count > WIRE_CHANNELS + 1 ? fds.fds[WIRE_CHANNELS + 1] : -1);
}
