#include "client/cli/exec_helper.h"

#include <errno.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool candidate_fits(char path[static PATH_MAX], const char *directory, const char *below,
			   const char *name)
{
	return snprintf(path, PATH_MAX, "%s%s/%s", directory, below, name) < PATH_MAX &&
	       access(path, X_OK) == 0;
}

int program_find(const char *directory, const char *name, char path[static PATH_MAX], struct error *error)
{
	size_t prefix_size = (size_t)(strrchr(SBINDIR, '/') - SBINDIR);
	char self[PATH_MAX];

	if (realpath("/proc/self/exe", self)) {
		char *beside = dirname(self);

		if (candidate_fits(path, beside, "", name) ||
		    (strncmp(directory, SBINDIR, prefix_size) == 0 &&
		     candidate_fits(path, dirname(beside), directory + prefix_size, name)))
			return 0;
	}
	if (candidate_fits(path, directory, "", name))
		return 0;
	return error_set(error, ERROR_UNSUPPORTED, "%s is not installed in %s, or this build leaves it out",
			 name, directory);
}

int program_exec_helper(const struct options *options, const char *name, bool with_endpoint,
			const char *extra)
{
	const char **words = calloc(2 * options->use_count + options->argument_count + 8, sizeof(*words));
	struct option_name *names = calloc(options->use_count + 1, sizeof(*names));
	char path[PATH_MAX];
	struct error error;
	size_t count = 0;

	if (!words || !names) {
		error_no_memory(&error);
	} else if (program_find(PKGLIBEXECDIR, name, path, &error) == 0) {
		words[count++] = path;
		if (with_endpoint && options->endpoint.socket) {
			words[count++] = "--socket";
			words[count++] = options->endpoint.socket;
		}
		if (with_endpoint && options->endpoint.host) {
			words[count++] = "-H";
			words[count++] = options->endpoint.host;
		}
		for (size_t i = 0; i < options->use_count; i++) {
			if (options->uses[i].entry->id != OPTION_PASSED_ON)
				continue;
			names[i] = option_name(options->uses[i].entry);
			words[count++] = names[i].text;
			if (options->uses[i].entry->argument)
				words[count++] = options->uses[i].value;
		}
		if (extra)
			words[count++] = extra;
		if (!(options->groups & OPTIONS_FOREIGN))
			words[count++] = "--";
		memcpy(words + count, options->arguments, options->argument_count * sizeof(*words));
		execv(path, (char **)words);
		error_set(&error, ERROR_SYSTEM, "cannot run %s: %s", path, strerror(errno));
	}
	free(words);
	free(names);
	return fail_with(&error);
}
