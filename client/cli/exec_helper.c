#include "client/cli/exec_helper.h"

#include "proto/util/program_path.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A query's options have ids of their own, because the client looks at them too. */
static bool option_is_passed_on(const struct options *options, const struct option_entry *entry)
{
	return entry->id == OPTION_PASSED_ON ||
	       (options->groups & OPTIONS_QUERY && entry->groups & (OPTIONS_QUERY | OPTIONS_QUESTION));
}

int exec_helper(const struct options *options, const char *name, bool with_endpoint, const char *extra)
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
			if (!option_is_passed_on(options, options->uses[i].entry))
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
