#include "client/export/outfile.h"

#include "client/lib/containers.h"
#include "client/lib/output_mode.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static int outfile_fail(const struct outfile *output, struct error *error)
{
	return error_set(error, ERROR_SYSTEM, "cannot write %s: %s", output->name, strerror(errno));
}

static int outfile_open_temporary(struct outfile *output, const struct stat *old, struct error *error)
{
	mode_t mask = umask(0);
	const char *slash;
	char *temporary;
	int fd;

	umask(mask);
	/* A symbolic link stays, and its target is replaced. */
	output->path = old ? realpath(output->name, NULL) : strdup(output->name);
	if (!output->path || (old && access(output->path, W_OK) < 0))
		return outfile_fail(output, error);
	slash = strrchr(output->path, '/');
	temporary = memory_format("%.*s.perfstream-export-XXXXXX",
				  slash ? (int)(slash + 1 - output->path) : 0, output->path);
	fd = mkostemp(temporary, O_CLOEXEC);
	if (fd < 0) {
		outfile_fail(output, error);
		free(temporary);
		return -1;
	}
	output->temporary = temporary;
	/* Some file systems have no modes, and then the file is no worse for it. */
	(void)fchmod(fd, old ? old->st_mode & 0777 : OUTPUT_FILE_MODE & ~mask);
	output->file = fdopen(fd, "w");
	return output->file ? 0 : outfile_fail(output, error);
}

static bool is_standard_output(const struct stat *file)
{
	struct stat out;

	return fstat(STDOUT_FILENO, &out) == 0 && out.st_dev == file->st_dev && out.st_ino == file->st_ino;
}

int outfile_open(struct outfile *output, const char *path, struct error *error)
{
	struct stat old;

	*output = (struct outfile){ .name = path };
	if (path && strcmp(path, "-") != 0) {
		if (stat(path, &old) < 0)
			return errno == ENOENT ? outfile_open_temporary(output, NULL, error)
					       : outfile_fail(output, error);
		if (!is_standard_output(&old)) {
			if (S_ISREG(old.st_mode))
				return outfile_open_temporary(output, &old, error);
			output->file = fopen(path, "we");
			return output->file ? 0 : outfile_fail(output, error);
		}
	}
	output->name = "standard output";
	output->file = stdout;
	return 0;
}

int outfile_commit(struct outfile *output, struct error *error)
{
	if (fflush(output->file) != 0 || ferror(output->file))
		return outfile_fail(output, error);
	if (!output->temporary)
		return 0;
	if (fsync(fileno(output->file)) < 0 || rename(output->temporary, output->path) < 0)
		return outfile_fail(output, error);
	free(output->temporary);
	output->temporary = NULL;
	return 0;
}

void outfile_release(struct outfile *output)
{
	if (output->file && output->file != stdout)
		fclose(output->file);
	if (output->temporary)
		unlink(output->temporary);
	free(output->temporary);
	free(output->path);
	*output = (struct outfile){ 0 };
}
