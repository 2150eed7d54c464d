/* The methods that take, list and fetch a flight recorder's snapshots. */
#include "server/methods/methods.h"

#include "base/clock.h"
#include "base/log.h"
#include "proto/stream/cursor.h"
#include "proto/util/json_get.h"
#include "session/snapshot_store.h"

#include <errno.h>
#include <event2/event.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define READERS_SHARE 8 /* so that readers who never read cannot use up the budget */
#define STALLED_AFTER (2 * NS_PER_SECOND)
#define RETRY_MICROSECONDS 20000

/* A snapshot on its way to a client, a piece at a time.
 *
 * A recorder's share of the memory budget includes one snapshot: its reserve. Further snapshots at the same
 * time are charged to the budget. If the budget is full they wait for the reserve, and a client that holds
 * the reserve but has stopped reading is cut off.
 */
struct download {
	struct methods *methods;
	struct connection *connection;
	struct call *call; /* until the first piece answers it */
	bool controls, has_reserve;
	struct charge charge;
	struct watcher watcher;
	struct event *retry;
	struct snapshot_job job;
	uint64_t offered; /* when the client got the piece that it is reading, or 0 */
};

static struct budget *download_budget(const struct download *download)
{
	return download->methods->registry->host.budget;
}

/* With NULL for `error`, it cannot fail. */
static int download_charge(struct download *download, struct error *error)
{
	uint64_t bytes = session_snapshot_memory(download->watcher.entry->session);
	uint64_t *readers_bytes = &download->methods->readers_snapshot_bytes;
	struct budget *budget = download_budget(download);

	if (error && !download->controls && *readers_bytes + bytes > budget->limit.memory / READERS_SHARE)
		return -1;
	if (budget_charge(budget, &download->charge, (struct charge){ bytes, 1 }, error) < 0)
		return -1;
	if (!download->controls)
		*readers_bytes += bytes;
	return 0;
}

static void download_free(void *context)
{
	struct download *download = context;

	session_snapshot_release(&download->job);
	if (!download->controls)
		download->methods->readers_snapshot_bytes -= download->charge.memory;
	budget_release(download_budget(download), &download->charge);
	entry_unwatch(&download->watcher);
	event_free(download->retry);
	free(download);
}

static void download_changed(struct watcher *watcher, struct registry_entry *entry)
{
	struct download *download = watcher->context;

	if (entry->evicted && !download->call) {
		connection_kill(download->connection);
	} else if (download->has_reserve && session_is_stopped(entry->session)) {
		/* The session gives its reserve back with its rings. */
		download->has_reserve = false;
		download_charge(download, NULL);
	}
}

static bool download_refill(void *context)
{
	struct download *download = context;

	if (download->job.last)
		return false;
	download->offered = 0;
	session_snapshot(download->watcher.entry->session, &download->job);
	return true;
}

static void download_refuse(struct download *download, const struct error *error)
{
	download->call->error = *error;
	call_fail(download->call);
	download_free(download);
}

static void download_reply(struct download *download)
{
	int fd = fcntl(download->job.fd, F_DUPFD_CLOEXEC, 0);
	struct json_object *result;

	if (fd < 0) {
		error_set(&download->job.error, ERROR_SYSTEM, "cannot take the snapshot: %s",
			  strerror(errno));
		download_refuse(download, &download->job.error);
		return;
	}
	result = json_object_new_object();
	member_set_string(result, "name", download->watcher.entry->name);
	member_set_string(result, "id", cursor_id_text(download->watcher.entry->id).text);
	connection_reply_file(download->connection, result, fd,
			      (struct file_source){ download_refill, download_free, download });
	call_free(download->call);
	download->call = NULL;
}

static void piece_done(void *context)
{
	struct download *download = context;

	download->offered = clock_now();
	if (download->call && download->job.result < 0) {
		download_refuse(download, &download->job.error);
	} else if (download->call) {
		download_reply(download);
	} else {
		connection_refilled(download->connection);
		if (download->job.result < 0) {
			log_session(LOG_ERR, download->watcher.entry->name, "%s",
				    download->job.error.message);
			connection_kill(download->connection);
		}
	}
}

static struct download *reserve_holder(const struct registry_entry *entry)
{
	struct watcher *watcher;

	LIST_FOREACH(watcher, &entry->watchers, link)
		if (watcher->changed == download_changed &&
		    ((struct download *)watcher->context)->has_reserve)
			return watcher->context;
	return NULL;
}

/* A reader must not keep those who control the session from its recording, even by reading slowly. */
static bool download_gives_way(const struct download *holder, const struct download *newcomer)
{
	return holder->offered &&
	       (clock_now() - holder->offered > STALLED_AFTER || (newcomer->controls && !holder->controls));
}

static void download_try(evutil_socket_t fd, short what, void *context)
{
	struct download *download = context;
	struct registry_entry *entry = download->watcher.entry;
	struct download *holder = reserve_holder(entry);
	struct error error;

	(void)fd, (void)what;
	if (session_check_snapshot(entry->session, &error) < 0) {
		download_refuse(download, &error);
	} else if (!holder || download_charge(download, &error) == 0) {
		download->has_reserve = !holder;
		session_snapshot(entry->session, &download->job);
	} else if (download->methods->registry->closing) {
		error_set(&error, ERROR_STATE, "the daemon is shutting down");
		download_refuse(download, &error);
	} else {
		if (download_gives_way(holder, download)) {
			log_session(
				LOG_NOTICE, entry->name,
				"cut off the slow reader of a snapshot: the memory budget has no room for another");
			holder->offered = 0;
			connection_kill(holder->connection);
		}
		event_add(download->retry, &(struct timeval){ 0, RETRY_MICROSECONDS });
	}
}

static void snapshot_resume(struct call *call, struct registry_entry *entry)
{
	struct download *download = calloc(1, sizeof(*download));
	struct event *retry =
		download ? evtimer_new(call->methods->registry->host.base, download_try, download) : NULL;

	if (!retry) {
		free(download);
		error_no_memory(&call->error);
		call_fail(call);
		return;
	}
	*download = (struct download){
		.methods = call->methods,
		.connection = call->connection,
		.call = call,
		.controls = call->peer->controls,
		.watcher = { download_changed, download },
		.retry = retry,
		.job = { .done = piece_done, .context = download },
	};
	entry_watch(entry, &download->watcher);
	download_try(-1, 0, download);
}

void method_snapshot(struct call *call)
{
	call_with_session(call, call_session_has_started, snapshot_resume);
}

/* A reader's rights come from a session, so they reach only the snapshots of one that still exists. */
static bool snapshot_is_visible(const struct call *call, struct json_object *about)
{
	const struct registry_entry *entry = NULL;
	uint64_t id;

	if (cursor_parse_id(member_string(about, "id"), &id) == 0)
		entry = registry_find_id(call->methods->registry, id);
	return peer_may_read(call->peer, entry ? session_info(entry->session) : NULL);
}

static void list_work(void *context)
{
	struct call *call = context;

	call->result = snapshot_store_list(call->methods->registry->host.state_fd);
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
		snapshot_store_open(call->methods->registry->host.state_fd, call->argument, &call->result);
}

static void fetch_done(void *context)
{
	struct call *call = context;

	if (call->status >= 0 && snapshot_is_visible(call, call->result)) {
		connection_reply_file(call->connection, call->result, call->status,
				      (struct file_source){ 0 });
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
