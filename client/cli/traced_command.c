#include "client/cli/traced_command.h"

#include "proto/text.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define EXIT_NOT_EXECUTABLE 126
#define EXIT_NOT_FOUND 127
#define EXIT_SIGNAL_BASE 128

/* The child waits on `gate` and executes when a byte arrives. It writes a byte back if the exec fails; a
 * successful exec closes the gate instead. */
static void child_main(char **words, int gate, bool output_to_stderr)
{
	char byte;
	int cause;

	if (TEMP_FAILURE_RETRY(read(gate, &byte, 1)) != 1)
		_exit(1);
	if (!output_to_stderr || dup2(STDERR_FILENO, STDOUT_FILENO) >= 0)
		execvp(words[0], words);
	cause = errno;
	text_complain("cannot run \"%s\": %s", words[0],
		      cause == ENOENT && !strchr(words[0], '/') ? "there is no such command"
								: strerror(cause));
	send(gate, &byte, 1, MSG_NOSIGNAL);
	_exit(cause == ENOENT ? EXIT_NOT_FOUND : EXIT_NOT_EXECUTABLE);
}

int traced_command_fork(struct traced_command *child, char **words, bool output_to_stderr,
			struct error *error)
{
	int gate[2];
	pid_t pid;

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, gate) < 0)
		return error_set(error, ERROR_SYSTEM, "cannot start \"%s\": %s", words[0], strerror(errno));
	pid = fork();
	if (pid == 0) {
		close(gate[0]);
		child_main(words, gate[1], output_to_stderr);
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
