#include "client/cli/probe_paths.h"

#include "proto/util/array.h"
#include "proto/util/file_names.h"

#include <dirent.h>
#include <fcntl.h>
#include <json.h>
#include <limits.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static bool file_find(const char *path, char resolved[PATH_MAX])
{
	struct stat file;

	return stat(path, &file) == 0 && S_ISREG(file.st_mode) && realpath(path, resolved);
}

static bool folder_find(const char *folder, const char *name, bool any_version, char resolved[PATH_MAX])
{
	char path[PATH_MAX];
	bool found = snprintf(path, sizeof(path), "%s/%s", folder, name) < (int)sizeof(path) &&
		     file_find(path, resolved);
	DIR *entries = any_version && !found ? opendir(folder) : NULL;

	for (struct dirent *entry; entries && !found && (entry = readdir(entries));)
		found = file_is_named(entry->d_name, name) &&
			snprintf(path, sizeof(path), "%s/%s", folder, entry->d_name) < (int)sizeof(path) &&
			file_find(path, resolved);
	if (entries)
		closedir(entries);
	return found;
}

/* Looks in the folders that an environment variable lists. An empty entry is the working directory. */
static bool folders_find(const char *variable, const char *name, bool any_version, char resolved[PATH_MAX])
{
	const char *value = getenv(variable);
	char *list = value && *value ? strdup(value) : NULL, *rest = list;
	bool found = false;

	for (const char *folder; !found && (folder = strsep(&rest, ":"));)
		found = folder_find(*folder ? folder : ".", name, any_version, resolved);
	free(list);
	return found;
}

/* Starts ldd on `program`, and returns its output or NULL. Only the loader knows all places where it looks.
 */
static FILE *loader_ask(char *program, pid_t *pid)
{
	posix_spawn_file_actions_t actions;
	int ends[2], code;

	if (pipe2(ends, O_CLOEXEC) < 0)
		return NULL;
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
	posix_spawn_file_actions_adddup2(&actions, ends[1], STDERR_FILENO);
	code = posix_spawnp(pid, "ldd", &actions, NULL, (char *[]){ "ldd", program, NULL }, environ);
	posix_spawn_file_actions_destroy(&actions);
	close(ends[1]);
	if (code)
		close(ends[0]);
	return code ? NULL : fdopen(ends[0], "r");
}

/* The lines that matter look like "\tlibc.so.6 => /lib/libc.so.6 (0x7f2c4e600000)". */
static bool library_find(char *program, const char *name, char resolved[PATH_MAX])
{
	char *line = NULL, *path, *address;
	bool found = false;
	size_t size = 0;
	pid_t pid;
	FILE *output = loader_ask(program, &pid);

	if (!output)
		return false;
	while (getline(&line, &size, output) > 0) {
		if (found || !(path = strstr(line, " => ")) || !(address = strrchr(path, '(')))
			continue;
		address[-1] = '\0';
		found = file_is_named(path + 4, name) && file_find(path + 4, resolved);
	}
	free(line);
	fclose(output);
	waitpid(pid, NULL, 0);
	return found;
}

static bool name_find(const char *name, const char *command, char resolved[PATH_MAX])
{
	char program[PATH_MAX];

	if (command &&
	    (strchr(command, '/') ? file_find(command, program)
				  : folders_find("PATH", command, false, program)) &&
	    ((file_is_named(command, name) && file_find(program, resolved)) ||
	     library_find(program, name, resolved)))
		return true;
	return file_find(name, resolved) || folders_find("PATH", name, false, resolved) ||
	       folders_find("LD_LIBRARY_PATH", name, true, resolved);
}

static bool names_running_target(const struct options *options)
{
	static const char *const keys[] = { "pids", "tids", "cgroup", "unit" };

	for (size_t i = 0; i < options->use_count; i++)
		for (size_t k = 0; k < ARRAY_LENGTH(keys); k++)
			if (options->uses[i].entry->key && !strcmp(options->uses[i].entry->key, keys[k]))
				return true;
	return false;
}

static bool path_find(const char *path, const struct options *options, const char *command,
		      char resolved[PATH_MAX])
{
	if (!path[0] || path[0] == '/' || options->endpoint.host)
		return false;
	if (strchr(path, '/'))
		return realpath(path, resolved) != NULL;
	return !names_running_target(options) && name_find(path, command, resolved);
}

struct json_object *probe_paths_resolve(const char *text, const struct options *options, const char *command)
{
	char *names = NULL, path[PATH_MAX], resolved[PATH_MAX];
	struct json_object *json;
	size_t size;
	FILE *out = open_memstream(&names, &size);

	if (!out)
		return NULL;
	for (const char *at = text; *at;) {
		size_t length = strcspn(at, ":,{! ");
		bool probe = !strncmp(at, "uprobe:", 7) || !strncmp(at, "uretprobe:", 10) ||
			     !strncmp(at, "usdt:", 5);

		length += at[length] != '\0';
		fwrite(at, 1, length, out);
		at += length;
		length = strcspn(at, ":");
		if (probe && snprintf(path, sizeof(path), "%.*s", (int)length, at) < (int)sizeof(path) &&
		    path_find(path, options, command, resolved)) {
			fputs(resolved, out);
			at += length;
		}
	}
	fclose(out);
	json = json_object_new_string(names);
	free(names);
	return json;
}
