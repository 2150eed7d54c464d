#include "client/cli/traced_command.h"

#include "proto/util/text.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define EXIT_NOT_EXECUTABLE 126
#define EXIT_NOT_FOUND 127
#define EXIT_SIGNAL_BASE 128

/* Ends this process in the way that `status` of waitpid() describes. Only SIGTERM is raised again, because
 * `traced_command_runs` tells it from an exit status. */
static _Noreturn void exit_like(int status)
{
	if (WIFSIGNALED(status) && WTERMSIG(status) == SIGTERM) {
		sigset_t none;

		sigemptyset(&none);
		signal(SIGTERM, SIG_DFL);
		sigprocmask(SIG_SETMASK, &none, NULL);
		raise(SIGTERM);
	}
	_exit(WIFEXITED(status) ? WEXITSTATUS(status) : EXIT_SIGNAL_BASE + WTERMSIG(status));
}

/* After a request to quit, it waits only for the command itself. */
static _Noreturn void adopter_main(pid_t command, const sigset_t *signals)
{
	bool quitting = false;
	int status = 0;

	for (;;) {
		siginfo_t info;
		int number = sigwaitinfo(signals, &info), child_status;
		pid_t ended;

		if (number > 0 && number != SIGCHLD) {
			quitting = true;
			/* The terminal sends Ctrl-C to the command too. */
			if (command && info.si_code != SI_KERNEL)
				kill(command, number);
		}
		while ((ended = waitpid(-1, &child_status, WNOHANG)) > 0) {
			status = ended == command ? child_status : status;
			command = ended == command ? 0 : command;
		}
		if (ended < 0 || (quitting && !command))
			exit_like(status);
	}
}

/* Returns in a new child, or -1 without one. This process stays behind as the adopter. */
static int adopter_fork(int gate)
{
	struct sigaction inherited, by_default = { .sa_handler = SIG_DFL };
	sigset_t signals, before;
	pid_t pid;

	sigemptyset(&signals);
	sigaddset(&signals, SIGCHLD);
	sigaddset(&signals, SIGINT);
	sigaddset(&signals, SIGTERM);
	/* A blocked signal arrives even if it is ignored, as this one is under nohup. */
	if (sigaction(SIGHUP, NULL, &inherited) == 0 && inherited.sa_handler != SIG_IGN)
		sigaddset(&signals, SIGHUP);
	sigprocmask(SIG_BLOCK, &signals, &before);
	/* Where SIGCHLD is ignored, the kernel discards the children's statuses. */
	sigaction(SIGCHLD, &by_default, &inherited);
	pid = prctl(PR_SET_CHILD_SUBREAPER, 1) < 0 ? -1 : fork();
	if (pid > 0) {
		close(gate);
		adopter_main(pid, &signals);
	}
	sigaction(SIGCHLD, &inherited, NULL);
	sigprocmask(SIG_SETMASK, &before, NULL);
	return pid;
}

/* The child waits on `gate` and executes when a byte arrives. It writes a byte back if the exec fails; a
 * successful exec closes the gate instead. */
static void child_main(const struct command_setup *setup, int gate)
{
	char **words = setup->words;
	char byte;
	int cause;

	if (TEMP_FAILURE_RETRY(read(gate, &byte, 1)) != 1)
		_exit(1);
	if ((!setup->output_to_stderr || dup2(STDERR_FILENO, STDOUT_FILENO) >= 0) &&
	    (!setup->adopts_orphans || adopter_fork(gate) == 0))
		execvp(words[0], words);
	cause = errno;
	text_complain("cannot run \"%s\": %s", words[0],
		      cause == ENOENT && !strchr(words[0], '/') ? "there is no such command"
								: strerror(cause));
	send(gate, &byte, 1, MSG_NOSIGNAL);
	_exit(cause == ENOENT ? EXIT_NOT_FOUND : EXIT_NOT_EXECUTABLE);
}

int traced_command_fork(struct traced_command *child, const struct command_setup *setup, struct error *error)
{
	char **words = setup->words;
	int gate[2];
	pid_t pid;

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, gate) < 0)
		return error_set(error, ERROR_SYSTEM, "cannot start \"%s\": %s", words[0], strerror(errno));
	pid = fork();
	if (pid == 0) {
		close(gate[0]);
		child_main(setup, gate[1]);
	}
	if (pid < 0) {
		error_set(error, ERROR_SYSTEM, "cannot start \"%s\": %s", words[0], strerror(errno));
		close(gate[0]);
	}
	close(gate[1]);
	if (pid > 0)
		*child = (struct traced_command){ .pid = pid, .gate = gate[0] };
	return pid > 0 ? 0 : -1;
}

bool traced_command_release(struct traced_command *child, bool run)
{
	char byte = 0;

	run = run && send(child->gate, &byte, 1, MSG_NOSIGNAL) == 1 &&
	      TEMP_FAILURE_RETRY(read(child->gate, &byte, 1)) == 0;
	close(child->gate);
	return run;
}

void traced_command_signal(struct traced_command *child, int number)
{
	if (child->pid)
		kill(child->pid, number);
}

void traced_command_terminate(struct traced_command *child)
{
	child->terminated = traced_command_runs(child);
	traced_command_signal(child, SIGTERM);
}

bool traced_command_runs(struct traced_command *child)
{
	int status = 0;

	if (child->pid && waitpid(child->pid, &status, WNOHANG) != 0) {
		child->pid = 0;
		if (WIFEXITED(status))
			child->status = WEXITSTATUS(status);
		else if (!child->terminated || WTERMSIG(status) != SIGTERM)
			child->status = EXIT_SIGNAL_BASE + WTERMSIG(status);
	}
	return child->pid != 0;
}
