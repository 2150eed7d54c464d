#include "server/call.h"

#include "proto/cursor.h"
#include "proto/member.h"
#include "session/snapshots.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define READERS_SHARE 8 /* so that readers who never read cannot use up the budget */

/* A snapshot lies in memory until its reader has taken it, and counts against the budget for that long. */
struct download {
	struct budget *budget;
	struct charge charge;
	uint64_t *readers_bytes; /* or NULL */
};

static void download_end(void *context)
{
	struct download *download = context;

	if (download->readers_bytes)
		*download->readers_bytes -= download->charge.memory;
	budget_release(download->budget, &download->charge);
	free(download);
}

static void snapshot_taken(void *context, int fd, const struct error *error)
{
	struct call *call = context;
	struct download *download = fd < 0 ? NULL : calloc(1, sizeof(*download));
	struct json_object *result;

	if (fd < 0)
		call->error = *error;
	else if (!download)
		error_no_memory(&call->error);
	else
		download->budget = call->methods->registry->host.engine.budget;
	if (!download ||
	    budget_charge(download->budget, &download->charge,
			  (struct charge){ (uint64_t)lseek(fd, 0, SEEK_END), 1 }, &call->error) < 0) {
		if (fd >= 0)
			close(fd);
		free(download);
		call_fail(call);
		return;
	}
	if (!call->peer->controls) {
		download->readers_bytes = &call->methods->readers_snapshot_bytes;
		*download->readers_bytes += download->charge.memory;
	}
	result = json_object_new_object();
	member_set_string(result, "name", call->watcher.entry->name);
	member_set_string(result, "id", cursor_id_text(call->watcher.entry->id).text);
	connection_reply_file(call->connection, result, fd, download_end, download);
	call_free(call);
}

static bool snapshot_can_begin(struct call *call, struct entry *entry)
{
	return call_session_has_started(call, entry) && !session_is_taking_snapshot(entry->session);
}

static void snapshot_resume(struct call *call, struct entry *entry)
{
	uint64_t limit = call->methods->registry->host.engine.budget->limit.memory / READERS_SHARE;

	if (!call->peer->controls && call->methods->readers_snapshot_bytes > limit)
		call->status = error_set(
			&call->error, ERROR_LIMIT,
			"readers have over %s of snapshots that they have not read yet; read or close those first",
			size_text(limit).text);
	if (call->status < 0 || session_snapshot(entry->session, snapshot_taken, call, &call->error) < 0)
		call_fail(call);
}

void method_snapshot(struct call *call)
{
	struct entry *entry = call_find_session(call);

	if (entry)
		call_wait(call, entry, snapshot_can_begin, snapshot_resume);
	else
		call_fail(call);
}

/* A reader's rights come from a session, so they reach only the snapshots of one that still exists. */
static bool snapshot_is_visible(const struct call *call, struct json_object *about)
{
	const struct entry *entry = NULL;
	uint64_t id;

	if (cursor_parse_id(member_string(about, "id"), &id) == 0)
		entry = registry_find_id(call->methods->registry, id);
	return peer_may_read(call->peer, entry ? session_engine(entry->session) : NULL);
}

static void list_work(void *context)
{
	struct call *call = context;

	call->result = snapshots_list(call->methods->registry->host.engine.state_fd);
}

static void list_done(void *context)
{
	struct call *call = context;
	struct json_object *result = json_object_new_object();

	for (size_t i = array_length(call->result); i-- > 0;) {
		struct json_object *about = json_object_array_get_idx(call->result, i);

		if (!snapshot_is_visible(call, about) ||
		    (call->argument && strcmp(call->argument, member_string(about, "session")) != 0))
			json_object_array_del_idx(call->result, i, 1);
	}
	json_object_object_add(result, "snapshots", call->result);
	call_reply(call, result);
}

void method_snapshot_list(struct call *call)
{
	if (value_string(&call->params, "name", &call->argument) < 0)
		call_fail(call);
	else
		call_run(call, list_work, list_done);
}

static void fetch_work(void *context)
{
	struct call *call = context;

	call->status =
		snapshots_open(call->methods->registry->host.engine.state_fd, call->argument, &call->result);
}

static void fetch_done(void *context)
{
	struct call *call = context;

	if (call->status >= 0 && snapshot_is_visible(call, call->result)) {
		connection_reply_file(call->connection, call->result, call->status, NULL, NULL);
		call_free(call);
		return;
	}
	if (call->status >= 0)
		close(call->status);
	json_object_put(call->result);
	if (call->status >= 0 || call->status == -ENOENT)
		error_set(&call->error, ERROR_NO_SESSION,
			  "no snapshot \"%.100s\"; perfstream snapshot NAME --list shows them",
			  call->argument);
	else
		error_set(&call->error, ERROR_SYSTEM, "cannot read the snapshot: %s",
			  strerror(-call->status));
	call_fail(call);
}

void method_snapshot_fetch(struct call *call)
{
	if (value_require(&call->params, "snapshot") < 0 ||
	    value_string(&call->params, "snapshot", &call->argument) < 0)
		call_fail(call);
	else
		call_run(call, fetch_work, fetch_done);
}
