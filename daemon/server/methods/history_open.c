/* The method `history.open`, which lends a client the files of a history, a page at a time. */
#include "server/methods/methods.h"

#include "proto/util/json_get.h"
#include "proto/util/moment.h"
#include "server/audit.h"
#include "server/past/survey.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#define PAGE_FILES 32U
/* The newest file may have no frame yet, so the last page also has the one before it. */
#define LAST_PAGE_FILES_MIN 2U

struct page {
	const char *name;
	struct history_reach reach;
	uint64_t from;	  /* the number of its first file */
	int64_t watched;  /* the wall clock when the call came */
	struct cursor at; /* the running session, and its last line in the files */
	struct history_file_name names[PAGE_FILES];
	uint64_t sizes[PAGE_FILES];
	int fds[PAGE_FILES];
	size_t count;
	uint64_t next; /* the number that the next page begins with, or 0 */
};

static void page_free(void *context)
{
	struct page *page = context;

	while (page->count)
		close(page->fds[--page->count]);
	free(page);
}

/* The running session's newest file may end in a frame that is being written. It is cut back to whole frames,
 * after which the subscription goes on. */
static int page_end(struct page *page)
{
	for (size_t i = page->count; i-- > 0;) {
		struct file_survey survey = { 0 };

		if (file_survey(page->fds[i], page->sizes[i], &survey) < 0)
			return -ENOMEM;
		if (!survey.id && i + 1 == page->count) {
			close(page->fds[--page->count]);
			continue;
		}
		if (survey.id == page->at.id) {
			page->sizes[i] = survey.size;
			page->at.seq = survey.end_seq - 1;
		}
		if (survey.id)
			break;
	}
	return 0;
}

static void page_work(void *context)
{
	struct call *call = context;
	struct page *page = call->context;
	struct history_reach reach = page->reach;
	struct history_file_name *names;
	size_t count, taken;
	int folder_fd;

	reach.first = reach.first ? MAX(reach.first, page->from) : 0;
	folder_fd = reach_list(&reach, &names, &count);
	call->status = folder_fd == -ENOENT ? 0 : MIN(folder_fd, 0);
	taken = count <= PAGE_FILES ? count : MIN(PAGE_FILES, count - LAST_PAGE_FILES_MIN);
	page->next = taken < count ? names[taken].number : 0;
	for (size_t i = 0; i < taken && call->status == 0; i++) {
		int fd = file_open(folder_fd, &names[i], &page->sizes[page->count]);

		if (fd >= 0) {
			page->names[page->count] = names[i];
			page->fds[page->count++] = fd;
		} else if (fd != -ENOENT) {
			call->status = fd;
		}
	}
	if (call->status == 0 && !page->next && page->at.id)
		call->status = page_end(page);
	if (folder_fd >= 0)
		close(folder_fd);
	free(names);
}

static void session_describe(const struct page *page, const struct registry_entry *entry,
			     struct json_object *result)
{
	const struct session_info *info = session_info(entry->session);
	uint64_t first, end;

	backlog_range(info->backlog, &first, &end);
	member_set_string(result, "from", cursor_text(page->at).text);
	member_set_string(result, "last", cursor_text((struct cursor){ entry->id, end - 1 }).text);
	if (session_phase(entry->session) == SESSION_RUNNING)
		member_set_string(result, "time", moment_text(page->watched).text);
	if (info->spec->recorder)
		member_set_bool(result, "recorder", true);
}

static void page_done(void *context)
{
	struct call *call = context;
	struct registry_entry *entry = call->watcher.entry;
	struct page *page = call->context;
	struct json_object *result, *files;

	if (call->status == 0 && ((entry && entry->evicted) || !call_reach_holds(call, &page->reach))) {
		entry_unwatch(&call->watcher);
		method_history_open(call);
		return;
	}
	if (call->status < 0)
		error_set(&call->error, ERROR_SYSTEM, "cannot read the history of \"%s\": %s", page->name,
			  strerror(-call->status));
	if (call->status < 0 || (!entry && !page->count && !page->next)) {
		call_fail(call);
		return;
	}
	result = json_object_new_object();
	files = json_object_new_array();
	member_set_string(result, "name", page->name);
	json_object_object_add(result, "files", files);
	for (size_t i = 0; i < page->count; i++) {
		struct json_object *file = json_object_new_object();

		member_set_string(file, "name", page->names[i].text);
		member_set_unsigned(file, "bytes", page->sizes[i]);
		json_object_array_add(files, file);
	}
	if (page->next)
		member_set_unsigned(result, "next", page->next);
	else if (entry)
		session_describe(page, entry, result);
	if (page->count && !page->from)
		audit_change(page->name, "history opened", call->peer);
	connection_reply_descriptors(call->connection, result, page->fds, page->count);
	call_free(call);
}

/* `entry` is the session of that name, or NULL with the error that says why there is none. */
static void page_begin(struct call *call, struct registry_entry *entry)
{
	struct page *page = call->context;

	page->reach = call_history_reach(call, page->name);
	page->at.id = entry ? entry->id : 0;
	call_run(call, page_work, page_done);
}

static bool session_is_on_record(struct call *call, struct registry_entry *entry)
{
	return call_session_has_history(call, entry) && call_session_is_current(call, entry);
}

/* A session that was stopped a moment ago may have lines that are not in its history yet. */
static struct registry_entry *stopping_session(const struct call *call, const char *name)
{
	struct registry_entry *entry;

	TAILQ_FOREACH(entry, &call->methods->registry->entries, link)
		if (entry->feed.history && !entry->feed.done && strcmp(entry->name, name) == 0 &&
		    peer_may_read(call->peer, session_info(entry->session)))
			break;
	return entry;
}

void method_history_open(struct call *call)
{
	struct page *page = calloc(1, sizeof(*page));
	struct registry_entry *entry;

	call_keep(call, page, page_free);
	if (!page)
		error_no_memory(&call->error);
	if (!page || value_require(&call->params, "name") < 0 ||
	    value_string(&call->params, "name", &page->name) < 0 ||
	    value_unsigned(&call->params, "next", 1, INT64_MAX, &page->from) < 0) {
		call_fail(call);
		return;
	}
	page->watched = moment_now();
	entry = call_find_session(call) ?: stopping_session(call, page->name);
	if (entry)
		call_wait(call, entry, session_is_on_record, page_begin);
	else
		page_begin(call, NULL);
}
