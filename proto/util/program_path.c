#include "proto/util/program_path.h"

#include <libgen.h>
#include <stdbool.h>
#include <stdio.h>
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
