#include "worker/autostart.h"

#include "base/log.h"
#include "proto/util/json_get.h"
#include "server/audit.h"
#include "session/state_file.h"
#include "worker/session_files.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A session that is starting, with nobody to answer to. */
struct launch {
	struct watcher watcher;
	struct autostart *self;
	const struct session_file *file; /* or NULL for a saved session */
	uint64_t saved_id;
	SLIST_ENTRY(launch) link;
};

struct autostart {
	struct registry *registry;
	const char *dir;
	struct session_files files;
	bool first;		    /* this is the daemon's first worker */
	struct json_object *errors; /* about the files */
	struct json_object
		*handled; /* the names of file sessions that were restored or refused from saved state */
	struct json_object *tried; /* the names of the sessions that were launched or refused */
	SLIST_HEAD(, launch) launches;
};

struct autostart *autostart_new(struct registry *registry, const char *config_dir)
{
	struct autostart *self = calloc(1, sizeof(*self));

	if (self)
		*self = (struct autostart){ registry, config_dir, .errors = json_object_new_array(),
					    .handled = json_object_new_object(),
					    .tried = json_object_new_object() };
	return self;
}

void autostart_free(struct autostart *self)
{
	if (!self)
		return;
	for (struct launch *launch = SLIST_FIRST(&self->launches), *next; launch; launch = next) {
		next = SLIST_NEXT(launch, link);
		entry_unwatch(&launch->watcher);
		free(launch);
	}
	session_files_release(&self->files);
	json_object_put(self->errors);
	json_object_put(self->handled);
	json_object_put(self->tried);
	free(self);
}

bool autostart_is_pending(const struct autostart *self)
{
	struct launch *launch;

	SLIST_FOREACH(launch, &self->launches, link)
		if (launch->watcher.entry)
			return true;
	return false;
}

struct json_object *autostart_errors(const struct autostart *self)
{
	struct json_object *errors = json_object_new_array();

	for (size_t i = 0; i < array_length(self->errors); i++)
		json_object_array_add(errors, json_object_get(json_object_array_get_idx(self->errors, i)));
	for (struct refusal *refusal = NULL; (refusal = refusals_next(self->registry->refusals, refusal));)
		if (refusal->origin != ORIGIN_FILE)
			json_object_array_add(errors, json_object_new_string(refusal->reason));
	return errors;
}

size_t autostart_error_count(const struct autostart *self)
{
	struct json_object *errors = autostart_errors(self);
	size_t count = array_length(errors);

	json_object_put(errors);
	return count;
}

static void autostart_refuse(struct autostart *self, const char *session, enum session_origin origin,
			     uint64_t id, const char *reason)
{
	log_session(LOG_ERR, session, "%s", reason);
	if (origin == ORIGIN_FILE)
		json_object_array_add(self->errors, json_object_new_string(reason));
	if (!session)
		return;
	member_set_bool(self->tried, session, true);
	refusals_add(&self->registry->refusals, session, origin, id, reason);
}

/* `session` is NULL where the fault is no one session's. */
static void file_refuse(struct autostart *self, const char *session, const struct error *error)
{
	autostart_refuse(self, session, ORIGIN_FILE, 0, error->message);
}

static void launch_failed(const struct launch *launch, const char *name, const struct error *cause)
{
	struct error error = *cause;

	if (launch->file) {
		session_file_blame(launch->file, &error);
		file_refuse(launch->self, name, &error);
		return;
	}
	error_set(
		&error, cause->code,
		"the saved session \"%s\" is tried again at each reload and restart, until it is stopped: %s",
		name, cause->message);
	autostart_refuse(launch->self, name, ORIGIN_API, launch->saved_id, error.message);
}

static void launch_changed(struct watcher *watcher, struct registry_entry *entry)
{
	struct launch *launch = watcher->context;

	/* From here on it cannot fail, and its status must not have the old reason. */
	if (session_info(entry->session))
		refusals_note_start(entry->registry->refusals, entry->name,
				    launch->file ? ORIGIN_FILE : ORIGIN_API);
	if (!entry_is_settled(entry))
		return;
	if (session_phase(entry->session) == SESSION_FAILED)
		launch_failed(launch, entry->name, session_failure(entry->session));
	else
		audit_start_from(entry, launch->file ? launch->file->path : "saved state");
	entry_unwatch(watcher);
}

/* For a saved session, `file` is NULL and `request` has the id that it was saved with. */
static void autostart_launch(struct autostart *self, const struct session_file *file,
			     struct json_object *given, struct session_request request, bool replacing)
{
	struct launch wanted = { .self = self, .file = file, .saved_id = request.id };
	struct launch *launch = malloc(sizeof(*launch));
	struct registry_entry *entry = NULL;
	struct error error;

	member_set_bool(self->tried, member_string(given, "name"), true);
	request.origin = file ? ORIGIN_FILE : ORIGIN_API;
	snprintf(request.file, sizeof(request.file), "%s", file ? file->name : "");
	if (launch)
		entry = registry_start(self->registry, given, request, replacing, &error);
	else
		error_no_memory(&error);
	if (!entry) {
		launch_failed(&wanted, member_string(given, "name"), &error);
		free(launch);
		return;
	}
	*launch = wanted;
	launch->watcher = (struct watcher){ launch_changed, launch };
	SLIST_INSERT_HEAD(&self->launches, launch, link);
	entry_watch(entry, &launch->watcher);
}

static const struct session_file *file_defining(const struct autostart *self, const char *name)
{
	for (size_t i = 0; i < self->files.count; i++)
		if (self->files.files[i].spec && strcmp(self->files.files[i].spec->name, name) == 0)
			return &self->files.files[i];
	return NULL;
}

static void autostart_restore(void *context, const struct state_file_session *saved)
{
	struct autostart *self = context;
	const struct session_file *file =
		saved->origin == ORIGIN_FILE ? file_defining(self, saved->name) : NULL;
	struct session_request request = { .restarted = true };
	struct error error;

	/* A reload gives those that were refused another try. */
	if (!self->first && (!refusals_find(self->registry->refusals, saved->name) ||
			     registry_find(self->registry, saved->name)))
		return;
	if (file) {
		/* The file decides what runs. If it is unchanged, its pids date from before the restart, and
		 * only those that still name the same processes are traced. */
		bool same = json_object_equal(file->given, saved->given);

		member_set_bool(self->handled, saved->name, true);
		if (same && saved->over && (file->spec->pid_count || file->spec->tid_count)) {
			error_set(&error, ERROR_NO_TARGET, "%s: not started again, because %s", file->path,
				  saved->over);
			file_refuse(self, saved->name, &error);
			return;
		}
		request.paused = same && saved->paused;
		autostart_launch(self, file, same && !saved->over ? saved->spec : file->given, request,
				 false);
	} else if (saved->origin == ORIGIN_FILE || saved->over) {
		if (saved->over)
			log_session(LOG_INFO, saved->name, "not started again, because %s", saved->over);
		state_file_remove(self->registry->host.state_fd, saved->name, saved->id);
	} else {
		request.id = saved->id;
		request.paused = saved->paused;
		request.duration_ns = saved->duration_ns;
		autostart_launch(self, NULL, saved->spec, request, false);
	}
}

/* Whether the file `name`, which `session` came from, is broken; the session then runs on. If that file is
 * gone, a broken file that mentions the session is taken to be the same file, renamed. */
static bool file_is_broken(const struct autostart *self, const char *name, const char *session)
{
	bool any = false;

	for (size_t i = 0; i < self->files.count; i++) {
		const struct session_file *file = &self->files.files[i];

		if (strcmp(file->name, name) == 0)
			return !file->spec;
		any |= !file->spec && file->text && strstr(file->text, session);
	}
	return any;
}

static void removed_stop(struct autostart *self)
{
	struct registry_entry *entry;

	TAILQ_FOREACH(entry, &self->registry->entries, link) {
		const struct session_info *info = session_info(entry->session);

		if (!info || !entry_is_listed(entry) || info->origin != ORIGIN_FILE ||
		    file_defining(self, entry->name) || file_is_broken(self, info->file, entry->name))
			continue;
		log_session(LOG_NOTICE, entry->name, "stopped, because no session file defines it any more");
		session_stop(entry->session);
	}
}

static void file_apply(struct autostart *self, const struct session_file *file)
{
	bool replacing;

	if (registry_runs_file(self->registry, file->given, &replacing)) {
		/* The file may have been renamed. */
		session_set_file(registry_find(self->registry, file->spec->name)->session, file->name);
	} else if (!member(self->handled, file->spec->name)) {
		autostart_launch(self, file, file->given, (struct session_request){ 0 }, replacing);
	}
}

/* The session that a broken file stands for: the one that came from it, the one that it names, or the one
 * that is called after it. It is never one that a good file defines. */
static void broken_refuse(struct autostart *self, const struct session_file *file)
{
	const char *name = member_string(file->given, "name");
	struct error ignored;
	struct registry_entry *entry;

	if (!*name || file_defining(self, name))
		name = file->stem;
	TAILQ_FOREACH(entry, &self->registry->entries, link)
		if (entry_is_listed(entry) && session_info(entry->session) &&
		    strcmp(session_info(entry->session)->file, file->name) == 0)
			name = entry->name;
	if (spec_check_name(name, &ignored) < 0 || file_defining(self, name))
		name = NULL;
	file_refuse(self, name, &file->error);
}

/* Forgets the refusals that this reload did not try again: their file is gone, or matches the running session
 * again. */
static void outdated_forget(struct autostart *self)
{
	for (struct refusal *refusal = NULL; (refusal = refusals_next(self->registry->refusals, refusal));)
		if (!member(self->tried, refusal->name))
			refusal_remove(refusal);
}

void autostart_review(struct autostart *self)
{
	struct error error;
	bool has_version;

	if (self->dir && session_files_read(self->dir, &self->files, &error) < 0)
		json_object_array_add(self->errors, json_object_new_string(error.message));
	for (size_t i = 0; i < self->files.count; i++) {
		const struct session_file *file = &self->files.files[i];
		const struct refusal *refusal;

		if (file->spec && registry_runs_file(self->registry, file->given, &has_version))
			continue;
		refusal = file->spec ? refusals_find(self->registry->refusals, file->spec->name) : NULL;
		error = file->error;
		if (refusal && refusal->origin == ORIGIN_FILE)
			error_set(&error, ERROR_STATE, "%s", refusal->reason);
		else if (file->spec)
			error_set(&error, ERROR_STATE,
				  "%s: not running as it is written; a reload starts it or says why",
				  file->path);
		json_object_array_add(self->errors, json_object_new_string(error.message));
	}
}

void autostart_apply(struct autostart *self, bool restore)
{
	int state_fd = self->registry->host.state_fd;
	struct error error;
	bool read = self->dir && session_files_read(self->dir, &self->files, &error) == 0;

	if (self->dir && !read)
		file_refuse(self, NULL, &error);
	self->first = restore;
	if (state_fd >= 0 && (restore || refusals_next(self->registry->refusals, NULL)))
		state_file_list(state_fd, autostart_restore, self);
	if (read)
		removed_stop(self);
	for (size_t i = 0; i < self->files.count; i++) {
		if (self->files.files[i].spec)
			file_apply(self, &self->files.files[i]);
		else
			broken_refuse(self, &self->files.files[i]);
	}
	if (read || !self->dir)
		outdated_forget(self);
}
