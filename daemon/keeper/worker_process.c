#include "keeper/worker_process.h"

#include "keeper/requests.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <signal.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

/* The rest of root's environment is none of the worker's business. */
#define VARIABLES_PASSED "@(PERFSTREAM_*|JOURNAL_STREAM|TZ|LD_*|*SAN_OPTIONS|GCOV_*)=*"
#define VARIABLES_MAX 64

/* setsid keeps the terminal's signals from the worker, and the worker from the terminal. */
static int spawn(const struct worker_process_plan *plan, int control_fd, pid_t *pid)
{
	char *arguments[] = { (char *)plan->program, WIRE_WORKER_ARGUMENT, NULL };
	char *variables[VARIABLES_MAX + 1] = { NULL };
	posix_spawn_file_actions_t actions;
	posix_spawnattr_t attributes;
	size_t count = 0;
	sigset_t none;
	int code;

	for (char **variable = environ; *variable && count < VARIABLES_MAX; variable++)
		if (fnmatch(VARIABLES_PASSED, *variable, FNM_EXTMATCH) == 0)
			variables[count++] = *variable;

	sigemptyset(&none);
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setsigmask(&attributes, &none);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSID);
	posix_spawn_file_actions_init(&actions);
	code = posix_spawn_file_actions_adddup2(&actions, control_fd, WIRE_CONTROL_FD);
	if (!code)
		code = posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
	if (!code)
		code = posix_spawn(pid, plan->program, &actions, &attributes, arguments, variables);
	posix_spawn_file_actions_destroy(&actions);
	posix_spawnattr_destroy(&attributes);
	return -code;
}

static void control_close(struct worker_process *worker)
{
	if (worker->control_fd >= 0)
		close(worker->control_fd);
	worker->control_fd = -1;
}

static void worker_process_clear(struct worker_process *worker)
{
	control_close(worker);
	requests_free(worker->requests);
	*worker = WORKER_PROCESS_NONE;
}

int worker_process_start(const struct worker_process_plan *plan, struct worker_process *worker)
{
	struct wire_fds channel_fds = { 0 };
	int control[2], result;

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, control) < 0)
		return -errno;
	worker->control_fd = control[0];

	result = requests_new(plan->held, plan->state_fd, &channel_fds, &worker->requests);
	if (result >= 0) {
		struct wire_fds all = channel_fds;

		if (plan->listen_fd >= 0)
			all.fds[all.count++] = plan->listen_fd;
		if (plan->metrics_fd >= 0)
			all.fds[all.count++] = plan->metrics_fd;
		result = wire_send(control[0], &plan->setup, sizeof(plan->setup), &all);
	}
	wire_fds_close(&channel_fds);
	if (result >= 0)
		result = spawn(plan, control[1], &worker->pid);
	close(control[1]);
	if (result < 0)
		worker_process_clear(worker);
	return result;
}

bool worker_process_read_report(struct worker_process *worker, struct wire_report *report)
{
	ssize_t size;

	if (worker->control_fd < 0)
		return false;
	size = recv(worker->control_fd, report, sizeof(*report), MSG_DONTWAIT);
	if (size == 0)
		control_close(worker);
	if (size != sizeof(*report))
		return false;

	/* The status goes into a message to systemd, where a new line would begin another assignment. */
	report->status[sizeof(report->status) - 1] = '\0';
	for (char *at = report->status; *at; at++)
		if ((unsigned char)*at < ' ')
			*at = ' ';
	return true;
}

bool worker_process_is_stopped(const struct worker_process *worker)
{
	siginfo_t info = { 0 };

	return waitid(P_PID, (id_t)worker->pid, &info, WSTOPPED | WNOHANG | WNOWAIT) == 0 && info.si_pid;
}

bool worker_process_reap(struct worker_process *worker, int *status)
{
	if (!worker->pid || waitpid(worker->pid, status, WNOHANG) <= 0)
		return false;
	worker_process_clear(worker);
	return true;
}
