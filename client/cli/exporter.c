#include "client/cli/exporter.h"

#include "client/lib/export_names.h"
#include "proto/util/program_path.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

bool exporter_is_implied(const char *path)
{
	return export_format_of(path) && !text_ends_with(path, ".json");
}

int exporter_start(const char *path, pid_t *pid, struct error *error)
{
	char program[PATH_MAX];
	const char *words[] = { program, "-o", path, NULL };
	posix_spawn_file_actions_t actions;
	posix_spawnattr_t attributes;
	int fds[2], cause;

	if (program_find(PKGLIBEXECDIR, "perfstream-export", program, error) < 0)
		return -1;
	if (pipe2(fds, O_CLOEXEC) < 0)
		return error_set(error, ERROR_SYSTEM, "cannot run %s: %s", program, strerror(errno));
	posix_spawn_file_actions_init(&actions);
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);
	cause = posix_spawn_file_actions_adddup2(&actions, fds[0], STDIN_FILENO)
			?: posix_spawn(pid, program, &actions, &attributes, (char **)words, environ);
	posix_spawn_file_actions_destroy(&actions);
	posix_spawnattr_destroy(&attributes);
	close(fds[0]);
	if (!cause)
		return fds[1];
	close(fds[1]);
	return error_set(error, ERROR_SYSTEM, "cannot run %s: %s", program, strerror(cause));
}

int exporter_wait(pid_t pid, const char *path, struct error *error)
{
	int status = 0;

	TEMP_FAILURE_RETRY(waitpid(pid, &status, 0));
	return status ? error_set(error, ERROR_SYSTEM, "%s was not written", path) : 0;
}
