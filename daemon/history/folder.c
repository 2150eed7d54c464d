#include "history/folder.h"

#include "base/atomic_file.h"
#include "base/fd.h"
#include "history/settings.h"
#include "proto/history/index.h"
#include "proto/spec.h"
#include "proto/util/quantity.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define HISTORIES "history"
#define NUMBER_DIGITS 10

struct folder_name {
	char text[SPEC_NAME_MAX + 3];
};

/* A name has no slash, but it may be "..". So a leading dot is written as in a URL, and so is a leading "%".
 */
static struct folder_name folder_name(const char *session)
{
	struct folder_name name;

	if (*session == '.' || *session == '%')
		snprintf(name.text, sizeof(name.text), "%%%02X%s", *session, session + 1);
	else
		snprintf(name.text, sizeof(name.text), "%s", session);
	return name;
}

struct history_file_name history_file_name(uint64_t number, int64_t wall)
{
	struct history_file_name name = { number };
	time_t seconds = wall / (int64_t)NS_PER_SECOND;
	int size = snprintf(name.text, sizeof(name.text), "%0*" PRIu64, NUMBER_DIGITS, number);
	struct tm parts;

	strftime(name.text + size, sizeof(name.text) - (size_t)size, "-%Y%m%dT%H%M%SZ" HISTORY_SUFFIX,
		 gmtime_r(&seconds, &parts));
	return name;
}

static int subfolder_open(int parent_fd, const char *name, bool create)
{
	bool made = create && mkdirat(parent_fd, name, 0700) == 0;
	int fd;

	if (create && (made ? fsync(parent_fd) < 0 : errno != EEXIST))
		return -errno;
	fd = openat(parent_fd, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	return fd < 0 ? -errno : fd;
}

int history_folder_open(int state_fd, const char *session, bool create)
{
	struct error error;
	int parent_fd, fd;

	if (spec_check_name(session, &error) < 0)
		return -EINVAL;
	parent_fd = subfolder_open(state_fd, HISTORIES, create);
	if (parent_fd < 0)
		return parent_fd;
	fd = subfolder_open(parent_fd, folder_name(session).text, create);
	close(parent_fd);
	return fd;
}

static bool file_name_parse(const char *text, struct history_file_name *name)
{
	if (strspn(text, "0123456789") != NUMBER_DIGITS || strlen(text) >= sizeof(name->text))
		return false;
	name->number = strtoull(text, NULL, 10);
	memcpy(name->text, text, strlen(text) + 1);
	return name->number > 0;
}

int history_folder_list(int folder_fd, uint64_t first, struct history_file_name **names, size_t *count)
{
	struct dirent **entries;
	int found = folder_list(folder_fd, HISTORY_SUFFIX, &entries);
	struct history_file_name *list;
	size_t kept = 0;

	if (found < 0)
		return found;
	list = calloc((size_t)found + 1, sizeof(*list));
	for (int i = 0; i < found; i++) {
		if (list && file_name_parse(entries[i]->d_name, &list[kept]) && list[kept].number >= first)
			kept++;
		free(entries[i]);
	}
	free(entries);
	if (!list)
		return -ENOMEM;
	*names = list;
	*count = kept;
	return 0;
}

/* Calls `act` for each file from `first` on. One that has vanished meanwhile is no failure. */
static int files_visit(int folder_fd, uint64_t first, int (*act)(int folder_fd, const char *name))
{
	struct history_file_name *names = NULL;
	size_t count = 0;
	int result = history_folder_list(folder_fd, first, &names, &count);

	for (size_t i = 0; i < count && (result == 0 || result == -ENOENT); i++)
		result = act(folder_fd, names[i].text);
	free(names);
	return result == -ENOENT ? 0 : result;
}

static int file_sync(int folder_fd, const char *name)
{
	int fd = openat(folder_fd, name, O_RDONLY | O_CLOEXEC);
	int result = fd < 0 || fdatasync(fd) < 0 ? -errno : 0;

	if (fd >= 0)
		close(fd);
	return result;
}

int history_folder_sync(int state_fd, const char *session, uint64_t first)
{
	int folder_fd = history_folder_open(state_fd, session, false), result;

	if (folder_fd < 0)
		return folder_fd;
	result = files_visit(folder_fd, first, file_sync);
	if (result == 0 && fsync(folder_fd) < 0)
		result = -errno;
	close(folder_fd);
	return result;
}

static int file_remove(int folder_fd, const char *name)
{
	return unlinkat(folder_fd, name, 0) < 0 ? -errno : 0;
}

int history_folder_remove(int state_fd, const char *session)
{
	int folder_fd = history_folder_open(state_fd, session, false), result;
	char path[sizeof(HISTORIES "/") + sizeof(struct folder_name)];

	if (folder_fd < 0)
		return folder_fd == -ENOENT ? 0 : folder_fd;
	result = files_visit(folder_fd, 0, file_remove);
	if (result == 0) {
		folder_sweep(folder_fd);
		file_remove(folder_fd, HISTORY_SETTINGS_FILE);
		result = fsync(folder_fd) < 0 ? -errno : 0;
		snprintf(path, sizeof(path), HISTORIES "/%s", folder_name(session).text);
		unlinkat(state_fd, path, AT_REMOVEDIR);
	}
	close(folder_fd);
	return result;
}

void history_folders_visit(int state_fd, void (*found)(void *context, const char *session), void *context)
{
	DIR *folder = fd_to_folder(subfolder_open(state_fd, HISTORIES, false));

	for (struct dirent *entry; (entry = folder_next_subfolder(folder));) {
		const char *name = entry->d_name;
		char session[sizeof(entry->d_name) + 1];
		struct error error;

		if (!strncmp(name, "%2E", 3) || !strncmp(name, "%25", 3))
			snprintf(session, sizeof(session), "%c%s", name[2] == 'E' ? '.' : '%', name + 3);
		else
			snprintf(session, sizeof(session), "%s", name);
		if (spec_check_name(session, &error) == 0 && !strcmp(folder_name(session).text, name))
			found(context, session);
	}
	if (folder)
		closedir(folder);
}
