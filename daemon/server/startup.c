#include "server/startup.h"

#include "proto/member.h"
#include "server/session_files.h"
#include "session/saved.h"
#include "state/log.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A session that is starting, with nobody to answer to. */
struct launch {
	struct watcher watcher;
	struct startup *startup;
	const struct session_file *file; /* or NULL for a saved session */
	SLIST_ENTRY(launch) link;
};

struct startup {
	struct registry *registry;
	const char *dir;
	struct session_files files;
	struct json_object *errors;
	struct json_object *handled; /* the names of file sessions that restoring has seen to */
	SLIST_HEAD(, launch) launches;
};

struct startup *startup_new(struct registry *registry, const char *config_dir)
{
	struct startup *startup = calloc(1, sizeof(*startup));

	if (startup)
		*startup = (struct startup){ registry, config_dir, .errors = json_object_new_array(),
					     .handled = json_object_new_object() };
	return startup;
}

void startup_free(struct startup *startup)
{
	if (!startup)
		return;
	for (struct launch *launch = SLIST_FIRST(&startup->launches), *next; launch; launch = next) {
		next = SLIST_NEXT(launch, link);
		entry_unwatch(&launch->watcher);
		free(launch);
	}
	session_files_release(&startup->files);
	json_object_put(startup->errors);
	json_object_put(startup->handled);
	free(startup);
}

bool startup_is_pending(const struct startup *startup)
{
	struct launch *launch;

	SLIST_FOREACH(launch, &startup->launches, link)
		if (launch->watcher.entry)
			return true;
	return false;
}

struct json_object *startup_errors(const struct startup *startup)
{
	return json_object_get(startup->errors);
}

size_t startup_error_count(const struct startup *startup)
{
	return array_length(startup->errors);
}

static void startup_complain(struct startup *startup, const char *session, const struct error *error)
{
	log_session(LOG_ERR, session, "%s", error->message);
	json_object_array_add(startup->errors, json_object_new_string(error->message));
}

static void launch_failed(struct startup *startup, const struct session_file *file, const char *name,
			  const struct error *cause)
{
	struct error error = *cause;

	if (file)
		session_file_blame(file, &error);
	else
		error_set(
			&error, cause->code,
			"the saved session \"%s\" cannot start, and stays in the state directory's data/sessions for the next restart: %s",
			name, cause->message);
	startup_complain(startup, name, &error);
}

static void launch_changed(struct watcher *watcher, struct entry *entry)
{
	struct launch *launch = watcher->context;

	if (!session_is_settled(entry->session))
		return;
	if (session_phase(entry->session) == SESSION_FAILED)
		launch_failed(launch->startup, launch->file, entry->name, session_failure(entry->session));
	else
		log_session(LOG_INFO, entry->name, "started from %s",
			    launch->file ? launch->file->path : "saved state");
	entry_unwatch(watcher);
}

static void startup_launch(struct startup *startup, const struct session_file *file,
			   struct json_object *given, struct engine_request request, bool replacing)
{
	struct launch *launch = calloc(1, sizeof(*launch));
	struct entry *entry = NULL;
	struct error error;

	request.origin = file ? ORIGIN_FILE : ORIGIN_API;
	snprintf(request.file, sizeof(request.file), "%s", file ? file->name : "");
	if (launch)
		entry = registry_start(startup->registry, given, request, replacing, &error);
	else
		error_no_memory(&error);
	if (!entry) {
		launch_failed(startup, file, member_string(given, "name"), &error);
		free(launch);
		return;
	}
	*launch = (struct launch){ { launch_changed, launch }, startup, file };
	SLIST_INSERT_HEAD(&startup->launches, launch, link);
	entry_watch(entry, &launch->watcher);
}

static const struct session_file *file_defining(const struct startup *startup, const char *name)
{
	for (size_t i = 0; i < startup->files.count; i++)
		if (startup->files.files[i].spec && strcmp(startup->files.files[i].spec->name, name) == 0)
			return &startup->files.files[i];
	return NULL;
}

static void startup_restore(void *context, const struct saved_session *saved)
{
	struct startup *startup = context;
	const struct session_file *file =
		saved->origin == ORIGIN_FILE ? file_defining(startup, saved->name) : NULL;
	struct engine_request request = { .restarted = true };
	struct error error;

	if (file) {
		/* The file says what runs. Only the pids in one that has not changed are known to be old. */
		bool same = json_object_equal(file->given, saved->given);

		member_set_bool(startup->handled, saved->name, true);
		if (same && saved->over && (file->spec->pid_count || file->spec->tid_count)) {
			error_set(&error, ERROR_NO_TARGET, "%s: not started again, because %s", file->path,
				  saved->over);
			startup_complain(startup, saved->name, &error);
			return;
		}
		request.paused = same && saved->paused;
		startup_launch(startup, file, same && !saved->over ? saved->spec : file->given, request,
			       false);
	} else if (saved->origin == ORIGIN_FILE || saved->over) {
		if (saved->over)
			log_session(LOG_INFO, saved->name, "not started again, because %s", saved->over);
		saved_remove(startup->registry->host.engine.state_fd, saved->name, saved->id);
	} else {
		request.paused = saved->paused;
		request.duration_ns = saved->duration_ns;
		startup_launch(startup, NULL, saved->spec, request, false);
	}
}

/* A broken file does not say which session it means. It is the one that came from it; and where that
 * session's file is gone, a broken one that mentions the session is it under a new name. */
static bool file_is_broken(const struct startup *startup, const char *name, const char *session)
{
	bool any = false;

	for (size_t i = 0; i < startup->files.count; i++) {
		const struct session_file *file = &startup->files.files[i];

		if (strcmp(file->name, name) == 0)
			return !file->spec;
		any |= !file->spec && file->text && strstr(file->text, session);
	}
	return any;
}

static void removed_stop(struct startup *startup)
{
	struct entry *entry;

	TAILQ_FOREACH(entry, &startup->registry->entries, link) {
		const struct engine *engine = session_engine(entry->session);

		if (!engine || !entry_is_listed(entry) || engine->state->origin != ORIGIN_FILE ||
		    file_defining(startup, entry->name) ||
		    file_is_broken(startup, engine->state->file, entry->name))
			continue;
		log_session(LOG_INFO, entry->name, "stopped, because no session file defines it any more");
		session_stop(entry->session);
	}
}

/* `*has_version` says whether some version of it runs. */
static bool file_is_in_effect(const struct startup *startup, const struct session_file *file,
			      bool *has_version)
{
	struct entry *entry = registry_find(startup->registry, file->spec->name);
	const struct engine *engine = entry ? session_engine(entry->session) : NULL;
	struct json_object *running;
	bool same;

	*has_version = engine && engine->state->origin == ORIGIN_FILE;
	running = *has_version ? json_tokener_parse(engine->given) : NULL;
	same = json_object_equal(running, file->given);
	json_object_put(running);
	return same;
}

static void file_apply(struct startup *startup, const struct session_file *file)
{
	bool replacing;

	if (file_is_in_effect(startup, file, &replacing)) {
		/* The file may have been renamed. */
		struct engine_state *state =
			session_engine(registry_find(startup->registry, file->spec->name)->session)->state;

		snprintf(state->file, sizeof(state->file), "%s", file->name);
	} else if (!member(startup->handled, file->spec->name)) {
		startup_launch(startup, file, file->given, (struct engine_request){ 0 }, replacing);
	}
}

void startup_review(struct startup *startup)
{
	struct error error;
	bool has_version;

	if (startup->dir && session_files_read(startup->dir, &startup->files, &error) < 0)
		json_object_array_add(startup->errors, json_object_new_string(error.message));
	for (size_t i = 0; i < startup->files.count; i++) {
		const struct session_file *file = &startup->files.files[i];

		if (file->spec && file_is_in_effect(startup, file, &has_version))
			continue;
		error = file->error;
		if (file->spec)
			error_set(&error, ERROR_STATE,
				  "%s: not running as it is written; a reload starts it or says why",
				  file->path);
		json_object_array_add(startup->errors, json_object_new_string(error.message));
	}
}

void startup_apply(struct startup *startup, bool restore)
{
	int state_fd = startup->registry->host.engine.state_fd;
	struct error error;
	bool read = startup->dir && session_files_read(startup->dir, &startup->files, &error) == 0;

	if (startup->dir && !read)
		startup_complain(startup, NULL, &error);
	if (restore && state_fd >= 0)
		saved_list(state_fd, startup_restore, startup);
	if (read)
		removed_stop(startup);
	for (size_t i = 0; i < startup->files.count; i++) {
		if (startup->files.files[i].spec)
			file_apply(startup, &startup->files.files[i]);
		else
			startup_complain(startup, NULL, &startup->files.files[i].error);
	}
}
