#include "keeper/keeper.h"

#include "base/log.h"
#include "keeper/bpf_load.h"
#include "keeper/closer.h"
#include "keeper/held_fds.h"
#include "keeper/limits.h"
#include "keeper/listener.h"
#include "keeper/state_dir.h"
#include "keeper/supervisor.h"
#include "keeper/worker_process.h"
#include "privsep/file_policy.h"
#include "proto/util/program_path.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <inttypes.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <systemd/sd-daemon.h>
#include <systemd/sd-login.h>
#include <unistd.h>

/* For sockets, channels and the files that are on their way to the worker. */
#define OWN_DESCRIPTORS 32
#define ACCOUNT "perfstream"
#define NOBODY_ID 65534

struct keeper {
	struct worker_process_plan plan;
	struct listener listener;
	struct state_dir state;
	struct closer *closer;
};

/* Chooses the account that workers run as, and the group whose members may control the daemon. */
static void accounts_choose(struct wire_setup *setup)
{
	const struct group *group = getgrnam(ACCOUNT);
	const struct passwd *user;

	setup->control_group = group ? group->gr_gid : (gid_t)-1;
	setup->owner = setup->user = geteuid();
	setup->group = getegid();
	if (setup->owner != 0)
		return;

	user = getpwnam(ACCOUNT);
	if (!user || user->pw_uid == 0)
		user = getpwnam("nobody");
	setup->user = user ? user->pw_uid : NOBODY_ID;
	setup->group = user ? user->pw_gid : NOBODY_ID;
}

static int setup_fill(const struct keeper_options *options, struct wire_setup *setup)
{
	setup->keeper_pid = getpid();
	setup->descriptor_limit = limits_raise_limit(RLIMIT_NOFILE);
	setup->locked_limit = limits_raise_limit(RLIMIT_MEMLOCK);
	setup->memory_budget = options->memory_budget ?: limits_default_budget();
	snprintf(setup->config_dir, sizeof(setup->config_dir), "%s", options->config_dir ?: "");
	accounts_choose(setup);
	if (setup->descriptor_limit <= OWN_DESCRIPTORS)
		return log_failure("a limit of %" PRIu64
				   " descriptors leaves none for events; raise ulimit -n or LimitNOFILE",
				   setup->descriptor_limit);
	return 0;
}

/* What any worker needs, whether it serves or checks. */
static int plan_complete(struct keeper *keeper, const struct keeper_options *options)
{
	struct worker_process_plan *plan = &keeper->plan;
	struct error error;
	int result;

	/* Both programs are kept by path, so that a reload runs what an upgrade has put there. */
	if (!realpath("/proc/self/exe", plan->setup.keeper_program.path))
		return log_failure("cannot find this program through /proc/self/exe: %m");
	if (program_find(PKGLIBEXECDIR, "perfstream-worker", plan->program, &error) < 0)
		return log_failure("cannot start: %s; install the whole package", error.message);
	file_policy_set_config_dir(options->config_dir);
	probes_init();
	if (options->no_bpf)
		bpf_programs_forbid();

	result = closer_new(&keeper->closer);
	if (result >= 0)
		result = held_fds_new(keeper->closer, plan->setup.descriptor_limit - OWN_DESCRIPTORS,
				      &plan->held);
	if (result < 0)
		log_error("cannot start: %s", strerror(-result));
	return result;
}

static int keeper_start(struct keeper *keeper, const struct keeper_options *options)
{
	struct worker_process_plan *plan = &keeper->plan;

	if (listener_open(options, &keeper->listener) < 0 || setup_fill(options, &plan->setup) < 0)
		return -1;
	plan->listen_fd = keeper->listener.fd;
	if (options->metrics_listen) {
		plan->metrics_fd = listener_open_metrics(options->metrics_listen);
		if (plan->metrics_fd < 0)
			return -1;
	}
	keeper->state = state_dir_open(options->state_dir, plan->setup.user, plan->setup.group);
	plan->state_fd = keeper->state.data_fd;
	return plan_complete(keeper, options);
}

/* This can take many seconds. */
static void keeper_close_events(struct keeper *keeper)
{
	held_fds_free(keeper->plan.held);
	while (keeper->closer && !closer_wait(keeper->closer))
		sd_notify(false, "WATCHDOG=1\nEXTEND_TIMEOUT_USEC=10000000\nSTATUS=Closing events");
	closer_free(keeper->closer);
}

/* Replaces this process with the keeper that is now installed. A socket that came from systemd or from a
 * client stays open, so that clients queue up at it meanwhile. */
static void keeper_restart(struct keeper *keeper, const struct keeper_options *options)
{
	const char *path = keeper->plan.setup.keeper_program.path;

	log_info("%s cannot take over the running sessions; restarting in full", keeper->plan.program);
	keeper_close_events(keeper);
	if (keeper->listener.path)
		listener_close(&keeper->listener);
	else
		fcntl(keeper->listener.fd, F_SETFD, 0);
	execv(path, options->argv);
	log_error("cannot run %s: %m", path);
}

int keeper_run(const struct keeper_options *options)
{
	struct keeper keeper = { .plan = { .metrics_fd = -1 },
				 .listener = { .fd = -1 },
				 .state = { -1, -1 } };
	enum supervisor_outcome outcome = SUPERVISOR_FAILED;

	umask(0077);
	supervisor_block_signals();
	if (keeper_start(&keeper, options) >= 0)
		outcome = supervisor_run(&keeper.plan, options->private ? STDIN_FILENO : -1);
	if (outcome == SUPERVISOR_RESTART) {
		keeper_restart(&keeper, options);
		return EXIT_FAILURE;
	}

	/* The next daemon need not wait for our events to close. */
	state_dir_close(&keeper.state);
	if (keeper.plan.metrics_fd >= 0)
		close(keeper.plan.metrics_fd);
	listener_close(&keeper.listener);
	keeper_close_events(&keeper);
	return outcome == SUPERVISOR_STOPPED ? EXIT_SUCCESS : EXIT_FAILURE;
}

/* In the service's own ExecStartPre=, its socket accepts connections that nobody answers until the check is
 * over. */
static bool is_part_of_service(void)
{
	char *unit = NULL;
	bool is_part = sd_pid_get_unit(0, &unit) >= 0 && strcmp(unit, "perfstream.service") == 0;

	free(unit);
	return is_part;
}

/* For --check, connects to the running daemon if there is one. Only that knows its budget and its sessions,
 * and it has rights that the caller may lack. The daemon goes by the credentials of the process that
 * connected, so the keeper does this and not its unprivileged worker. */
static int daemon_connect(const struct keeper_options *options, int *fd)
{
	int result;

	if (options->memory_budget || is_part_of_service())
		return 0;
	result = listener_connect(options->socket, 0);
	if (result >= 0)
		*fd = result;
	if (result >= 0 || result == -ENOENT || result == -ECONNREFUSED)
		return 0;
	return log_failure("cannot ask the daemon at %s: %s", options->socket, strerror(-result));
}

int keeper_check(const struct keeper_options *options)
{
	struct keeper keeper = { .plan = {
					 .listen_fd = -1,
					 .metrics_fd = -1,
					 .state_fd = -1,
					 .setup = { .check = true, .has_state_dir = options->state_dir } } };
	int status = EXIT_FAILURE;

	if (access(options->config_dir, F_OK) < 0) {
		log_error("cannot check %s: %m", options->config_dir);
		return EXIT_FAILURE;
	}
	if (daemon_connect(options, &keeper.plan.listen_fd) < 0)
		return EXIT_FAILURE;
	supervisor_block_signals();
	if (setup_fill(options, &keeper.plan.setup) >= 0 && plan_complete(&keeper, options) >= 0)
		status = supervisor_run_once(&keeper.plan);
	if (keeper.plan.listen_fd >= 0)
		close(keeper.plan.listen_fd);
	keeper_close_events(&keeper);
	return status;
}
