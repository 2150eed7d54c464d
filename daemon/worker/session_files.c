#include "worker/session_files.h"

#include "base/fd.h"
#include "host/keeper_client.h"
#include "proto/util/json_get.h"
#include "proto/util/json_parse.h"
#include "server/registry.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define FOLDER "sessions.d"
#define SUFFIX ".json"
#define FILES_MAX 1024
/* What editors, package managers and people who want a file ignored leave behind. */
#define LEFTOVERS "@(.*|#*#|*~|*.json.*|*.@(bak|disabled|md|txt)|README*)"

void session_file_blame(const struct session_file *file, struct error *error)
{
	spec_locate_error(file->text, file->size, file->path, error);
}

static int file_check(struct session_file *file, const struct session_files *earlier, struct error *error)
{
	struct spec *spec;

	if (json_object_is_type(file->given, json_type_object) && !member(file->given, "name"))
		member_set_string(file->given, "name", file->stem);
	if (registry_check_spec(file->given, &spec, error) < 0)
		return -1;
	file->spec = spec;
	if (spec->ephemeral || spec->on_exec)
		return error_set(error, ERROR_PARAMS, "%s: only a client's session can have this",
				 spec->ephemeral ? "ephemeral" : "on_exec");
	for (size_t i = 0; i < earlier->count; i++)
		if (earlier->files[i].spec && strcmp(earlier->files[i].spec->name, spec->name) == 0)
			return error_set(error, ERROR_EXISTS, "name: %s defines a session \"%s\" already",
					 earlier->files[i].name, spec->name);
	return 0;
}

static void file_read(const char *config_dir, const char *name, struct session_files *files)
{
	struct session_file *file = &files->files[files->count];
	char path[sizeof(FOLDER) + NAME_MAX + 1];
	int result;

	snprintf(file->name, sizeof(file->name), "%s", name);
	snprintf(path, sizeof(path), FOLDER "/%s", file->name);
	snprintf(file->path, sizeof(file->path), "%s/%s", config_dir, path);
	if (fnmatch("*" SUFFIX, name, 0) == 0)
		snprintf(file->stem, sizeof(file->stem), "%.*s", (int)(strlen(name) - strlen(SUFFIX)), name);
	if (!file->stem[0]) {
		error_set(&file->error, ERROR_PARAMS, "%s: a session file's name must end in " SUFFIX,
			  file->path);
	} else if ((result = keeper_read(KEEPER_ROOT_CONFIG, path, JSON_PARSE_SIZE_MAX, &file->text,
					 &file->size)) < 0) {
		error_set(&file->error, ERROR_SYSTEM, "%s: %s", file->path,
			  result == -EFBIG    ? "a session file may be at most 1 MiB long"
			  : result == -EINVAL ? "not a regular file"
					      : strerror(-result));
	} else if (spec_read_text(file->text, file->size, file->path, &file->given, &file->error) == 0 &&
		   file_check(file, files, &file->error) < 0) {
		session_file_blame(file, &file->error);
		spec_free(file->spec);
		file->spec = NULL;
	}
	files->count++;
}

static int name_compare(const void *a, const void *b)
{
	return strcmp(a, b);
}

int session_files_read(const char *config_dir, struct session_files *files, struct error *error)
{
	int fd = keeper_open(KEEPER_ROOT_CONFIG, FOLDER), result = 0;
	char(*names)[NAME_MAX + 1] = NULL;
	DIR *folder = fd_to_folder(fd);
	size_t count = 0;

	*files = (struct session_files){ 0 };
	if (fd == -ENOENT)
		return 0;
	if (!folder)
		return error_set(error, ERROR_SYSTEM, "cannot read %s/" FOLDER ": %s", config_dir,
				 strerror(fd < 0 ? -fd : errno));
	names = calloc(FILES_MAX + 1, sizeof(*names));
	for (struct dirent *entry; names && count <= FILES_MAX && (entry = readdir(folder));)
		if (entry->d_type != DT_DIR && (fnmatch(LEFTOVERS, entry->d_name, FNM_EXTMATCH) != 0))
			snprintf(names[count++], sizeof(*names), "%s", entry->d_name);
	closedir(folder);
	if (count > FILES_MAX)
		result = error_set(error, ERROR_LIMIT, "%s/" FOLDER " may hold at most %d files", config_dir,
				   FILES_MAX);
	else if (!names || !(files->files = calloc(count + 1, sizeof(*files->files))))
		result = error_no_memory(error);
	else
		qsort(names, count, sizeof(*names), name_compare);
	for (size_t i = 0; files->files && i < count; i++)
		file_read(config_dir, names[i], files);
	free(names);
	return result;
}

void session_files_release(struct session_files *files)
{
	for (size_t i = 0; i < files->count; i++) {
		spec_free(files->files[i].spec);
		json_object_put(files->files[i].given);
		free(files->files[i].text);
	}
	free(files->files);
	*files = (struct session_files){ 0 };
}
