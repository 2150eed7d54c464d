#include "session/state_file.h"

#include "base/atomic_file.h"
#include "base/clock.h"
#include "base/log.h"
#include "host/cpus.h"
#include "host/threads.h"
#include "proto/stream/cursor.h"
#include "proto/util/json_get.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define FOLDER "sessions"
#define SUFFIX ".json"
#define DEPTH_MAX 64

/* A session that replaces another of its name writes the file that the other removes. */
static pthread_mutex_t files_lock = PTHREAD_MUTEX_INITIALIZER;

struct file_name {
	char text[3 * SPEC_NAME_MAX + sizeof(SUFFIX)];
};

static struct file_name file_name(const char *name)
{
	static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_";
	struct file_name result;
	size_t size = 0;

	for (size_t i = 0; name[i] && i < SPEC_NAME_MAX; i++)
		size += (size_t)snprintf(result.text + size, sizeof(result.text) - size,
					 strchr(plain, name[i]) ? "%c" : "%%%02x", (unsigned char)name[i]);
	memcpy(result.text + size, SUFFIX, sizeof(SUFFIX));
	return result;
}

static struct json_object *file_read(int folder_fd, const char *file)
{
	int fd = openat(folder_fd, file, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	struct json_object *json = fd < 0 ? NULL : json_object_from_fd_ex(fd, DEPTH_MAX);

	if (fd >= 0)
		close(fd);
	return json;
}

static bool file_is_of(struct json_object *json, uint64_t id)
{
	return !strcmp(member_string(json, "id"), cursor_id_text(id).text);
}

static int file_set_time(int folder_fd, const char *file, uint64_t wall)
{
	struct timespec times[2] = { { .tv_nsec = UTIME_OMIT },
				     { (time_t)(wall / NS_PER_SECOND), (long)(wall % NS_PER_SECOND) } };

	return utimensat(folder_fd, file, times, 0) < 0 ? -errno : 0;
}

static int file_write(int folder_fd, const char *file, struct json_object *json)
{
	struct draft draft;
	int result = draft_open(folder_fd, &draft);

	if (result < 0)
		return result;
	if (dprintf(draft.fd, "%s\n", json_object_to_json_string_ext(json, JSON_C_TO_STRING_PRETTY)) < 0) {
		result = -errno;
		draft_discard(&draft);
		return result;
	}
	return draft_commit(&draft, file);
}

static void start_times_add(struct json_object *times, const pid_t *ids, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		char key[16];
		uint64_t ticks;

		snprintf(key, sizeof(key), "%d", ids[i]);
		if (thread_start_time(ids[i], &ticks))
			member_set_unsigned(times, key, ticks);
	}
}

static struct json_object *saved_describe(const struct state_file_record *record)
{
	struct json_object *json = json_object_new_object(), *times = json_object_new_object();
	char boot_id[HOST_BOOT_ID_BYTES];

	host_boot_id(boot_id);
	member_set_unsigned(json, "version", STATE_FILE_VERSION);
	member_set_string(json, "id", cursor_id_text(record->id).text);
	member_set_string(json, "origin", record->origin == ORIGIN_FILE ? "file" : "api");
	member_set_string(json, "boot_id", boot_id);
	member_set_bool(json, "mtime_is_traced_until", true);
	if (record->ends)
		member_set_unsigned(json, "ends_ms", record->ends / NS_PER_MS);
	start_times_add(times, record->spec->pids, record->spec->pid_count);
	start_times_add(times, record->spec->tids, record->spec->tid_count);
	json_object_object_add(json, "start_times", times);
	json_object_object_add(json, "spec", json_tokener_parse(record->given));
	return json;
}

int state_file_write(int state_fd, const struct state_file_record *record, bool *found)
{
	struct file_name file = file_name(record->spec->name);
	int folder_fd = folder_open(state_fd, FOLDER), result = 0;
	struct json_object *json;

	*found = false;
	if (folder_fd < 0)
		return folder_fd;
	pthread_mutex_lock(&files_lock);
	json = file_read(folder_fd, file.text);
	*found = file_is_of(json, record->id) || file_is_of(json, record->earlier_id);
	if (!file_is_of(json, record->id)) {
		json_object_put(json);
		json = saved_describe(record);
	}
	if (!member(json, "paused") || member_bool(json, "paused") != record->paused) {
		member_set_bool(json, "paused", record->paused);
		result = file_write(folder_fd, file.text, json);
	}
	*found |= result == 0;
	if (*found)
		file_set_time(folder_fd, file.text, record->traced_until);
	pthread_mutex_unlock(&files_lock);
	json_object_put(json);
	close(folder_fd);
	return result;
}

int state_file_note_time(int state_fd, const struct state_file_record *record)
{
	int folder_fd = folder_open(state_fd, FOLDER), result;

	if (folder_fd < 0)
		return folder_fd;
	result = file_set_time(folder_fd, file_name(record->spec->name).text, record->traced_until);
	close(folder_fd);
	return result;
}

struct state_file_run state_file_last_run(int state_fd, const char *name)
{
	struct file_name file = file_name(name);
	int folder_fd = folder_open(state_fd, FOLDER);
	char boot_id[HOST_BOOT_ID_BYTES];
	struct state_file_run run = { 0 };
	struct json_object *json;
	struct stat status;

	if (folder_fd < 0)
		return run;
	json = file_read(folder_fd, file.text);
	host_boot_id(boot_id);
	cursor_parse_id(member_string(json, "id"), &run.id);
	run.rebooted = json && strcmp(boot_id, member_string(json, "boot_id")) != 0;
	if (member_bool(json, "mtime_is_traced_until") && fstatat(folder_fd, file.text, &status, 0) == 0)
		run.traced_until = (uint64_t)timespec_ns(status.st_mtim);
	json_object_put(json);
	close(folder_fd);
	return run;
}

void state_file_remove(int state_fd, const char *name, uint64_t id)
{
	struct file_name file = file_name(name);
	int folder_fd = folder_open(state_fd, FOLDER);
	struct json_object *json;

	if (folder_fd < 0)
		return;
	pthread_mutex_lock(&files_lock);
	json = file_read(folder_fd, file.text);
	if (file_is_of(json, id) && (unlinkat(folder_fd, file.text, 0) < 0 || fsync(folder_fd) < 0))
		log_session(LOG_WARNING, name,
			    "cannot remove the saved session, so a restart may bring it back: %m");
	pthread_mutex_unlock(&files_lock);
	json_object_put(json);
	close(folder_fd);
}

/* Leaves under `key` the ids that still name the same tasks. Returns how many that is. */
static size_t ids_filter(struct json_object *spec, const char *key, struct json_object *times)
{
	struct json_object *ids = member(spec, key);
	size_t count = array_length(ids);

	for (size_t i = count; i-- > 0;) {
		struct json_object *id = json_object_array_get_idx(ids, i);
		struct json_object *then =
			member(times, json_object_get_string(id) ? json_object_get_string(id) : "");
		uint64_t ticks;

		if (then && thread_start_time(json_object_get_int(id), &ticks) &&
		    ticks == json_object_get_uint64(then))
			continue;
		json_object_array_del_idx(ids, i, 1);
		count--;
	}
	if (!count)
		json_object_object_del(spec, key);
	return count;
}

static const char *saved_judge(struct json_object *json, struct state_file_session *saved)
{
	uint64_t ends_ms = member_unsigned(json, "ends_ms"), now_ms = clock_read(CLOCK_REALTIME) / NS_PER_MS;
	struct json_object *times = member(json, "start_times");
	char boot_id[HOST_BOOT_ID_BYTES];

	if (ends_ms && ends_ms <= now_ms)
		return "its duration is over";
	saved->duration_ns = ends_ms ? (ends_ms - now_ms) * NS_PER_MS : 0;
	if (!member(saved->spec, "pids") && !member(saved->spec, "tids"))
		return NULL;
	host_boot_id(boot_id);
	if (!boot_id[0] || strcmp(boot_id, member_string(json, "boot_id")) != 0)
		return "it traced processes from before the host booted";
	json_object_object_del(saved->spec, "on_exec");
	if (ids_filter(saved->spec, "pids", times) + ids_filter(saved->spec, "tids", times) == 0)
		return "the processes that it traced are gone";
	return NULL;
}

static void saved_load(int folder_fd, const char *file,
		       void (*found)(void *context, const struct state_file_session *saved), void *context)
{
	struct json_object *json = file_read(folder_fd, file);
	struct state_file_session saved = {
		.given = member(json, "spec"),
		.name = member_string(member(json, "spec"), "name"),
		.origin = strcmp(member_string(json, "origin"), "file") == 0 ? ORIGIN_FILE : ORIGIN_API,
		.paused = member_bool(json, "paused"),
	};

	if (member_unsigned(json, "version") > STATE_FILE_VERSION) {
		log_warning("the saved session " FOLDER
			    "/%s is from a later version of perfstream, and is left alone",
			    file);
	} else if (!member_unsigned(json, "version") || strcmp(file_name(saved.name).text, file) != 0 ||
		   cursor_parse_id(member_string(json, "id"), &saved.id) < 0 ||
		   json_object_deep_copy(saved.given, &saved.spec, NULL) < 0) {
		log_warning("the saved session " FOLDER "/%s is damaged, and is left alone; start it again",
			    file);
	} else {
		saved.over = saved_judge(json, &saved);
		found(context, &saved);
	}
	json_object_put(saved.spec);
	json_object_put(json);
}

void state_file_list(int state_fd, void (*found)(void *context, const struct state_file_session *saved),
		     void *context)
{
	struct dirent **entries = NULL;
	int folder_fd = folder_open(state_fd, FOLDER);
	int count = folder_fd < 0 ? folder_fd : folder_list(folder_fd, SUFFIX, &entries);

	if (count < 0)
		log_warning("cannot read the saved sessions: %s", strerror(-count));
	else
		folder_sweep(folder_fd);
	for (int i = 0; i < count; i++) {
		saved_load(folder_fd, entries[i]->d_name, found, context);
		free(entries[i]);
	}
	free(entries);
	if (folder_fd >= 0)
		close(folder_fd);
}
