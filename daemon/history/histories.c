#include "history/histories.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/thread_pool.h"
#include "history/repair.h"
#include "stream/backlog.h"

#include <errno.h>
#include <event2/event.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

/* A line is on the disk within 5 s: it waits this long for a frame, and that frame this long for a sync. */
#define FRAME_WAIT (3 * NS_PER_SECOND)
#define SYNC_WAIT NS_PER_SECOND
#define RETRY_WAIT NS_PER_SECOND
#define CHORES_WAIT_MAX (60 * NS_PER_SECOND)
#define NEVER UINT64_MAX

struct history {
	struct histories *histories;
	char name[SPEC_NAME_MAX + 1];
	TAILQ_ENTRY(history) link;
	TAILQ_HEAD(feed_list, history_feed) feeds; /* the first is being written */
	struct event *timer;
	void (*forgotten)(void *context, int result); /* set while it is being deleted */
	void *forgotten_context;

	/* Unrecorded sessions that are not in the settings yet, oldest first. A job reads the first `noting`.
	 */
	struct unrecorded {
		uint64_t id;
		const struct history_feed *after; /* which must be done first, or NULL */
	} unrecorded[HISTORY_UNRECORDED_MAX];
	size_t unrecorded_count;

	/* As of the last job. */
	struct history_settings settings;
	struct history_status status;
	uint64_t position;
	bool surveyed, vanished;
	uint64_t frame_at, chores_at, retry_at;

	/* While `busy`, the job has all of these to itself. */
	struct job job;
	bool busy;
	struct history_files files;
	struct history_writer *writer;
	const struct history_source *source; /* or NULL */
	size_t noting;
	bool repaired, all, ending, noted;
	int result;

	/* Syncs run beside that job, because one can take longer than the backlog lasts. */
	struct job sync_job;
	uint64_t sync_at, unsynced, syncing; /* the last two are numbers of files, or 0 */
	int sync_result, sync_error;
};

struct histories {
	struct event_base *base;
	struct thread_pool *jobs;
	int state_fd;
	TAILQ_HEAD(, history) list;
};

/* Steps are only ever taken from the timer, so that no job begins while the pool is being freed. */
static void history_wake(struct history *history)
{
	event_active(history->timer, 0, 0);
}

static bool open_file_is_deleted(const struct history_files *files)
{
	struct stat status;

	return files->fd >= 0 && fstat(files->fd, &status) == 0 && !status.st_nlink;
}

static int unrecorded_store(struct history *history)
{
	struct history_files *files = &history->files;
	int result;

	for (size_t i = 0; i < history->noting; i++)
		history_settings_add_unrecorded(&files->settings, history->unrecorded[i].id,
						files->next_number);
	result = history->noting ? history_settings_write(files->folder_fd, &files->settings) : 0;
	history->noted = result == 0;
	return result;
}

/* How many of the unrecorded sessions no longer wait for a feed. */
static size_t unrecorded_ready(const struct history *history)
{
	size_t count = 0;

	while (count < history->unrecorded_count && !history->unrecorded[count].after)
		count++;
	return count;
}

static int files_tend(struct history *history)
{
	struct history_files *files = &history->files;
	int result = 0, stored, pruned;

	if (!history->repaired || open_file_is_deleted(files))
		result = history_repair(files);
	history->repaired = result == 0;
	if (result < 0)
		return result;
	stored = unrecorded_store(history);
	if (!history->source)
		result = files->fd >= 0 ? history_files_abandon(files) : 0;
	else if (!history->writer && !(history->writer = history_writer_new(files, history->source)))
		result = -ENOMEM;
	else if (history->ending)
		result = history_writer_finish(history->writer);
	else
		result = history_writer_run(history->writer, history->all);
	if (history->ending && result < 0 && files->fd >= 0)
		history_files_abandon(files);
	/* A file that failed was left without its summary. */
	if ((history->ending || !history->source) && result < 0 && files->fd < 0)
		history->repaired = false;
	pruned = history_files_prune(files, 0);
	return result ?: pruned ?: stored;
}

static void history_work(void *context)
{
	struct history *history = context;
	struct history_files *files = &history->files;
	int state_fd = history->histories->state_fd;

	files->folder_fd = history_folder_open(state_fd, history->name, history->source != NULL);
	history->result = files->folder_fd < 0 ? files->folder_fd : files_tend(history);
	if (files->folder_fd >= 0)
		close(files->folder_fd);
	if (history->ending && files->unsynced) {
		history->result =
			history->result ?: history_folder_sync(state_fd, history->name, files->unsynced);
		files->unsynced = history->result ? files->unsynced : 0;
	}
	if (history->ending || !history->source)
		history_files_rest(files);
	if (!history->source && (files->folder_fd == -ENOENT || (history->result == 0 && !files->count))) {
		history->result = history_folder_remove(state_fd, history->name);
		history_files_release(files);
		history->repaired = false;
		files->settings = (struct history_settings){ 0 };
	}
}

static void error_note(struct history *history, int error)
{
	if (error && error != history->status.error)
		log_session(LOG_ERR, history->name, "cannot write the history, and will keep trying: %s",
			    strerror(-error));
	else if (!error && history->status.error)
		log_session(LOG_INFO, history->name, "the history is written again");
	history->status.error = error;
}

static void status_update(struct history *history)
{
	const struct history_files *files = &history->files;

	if (files->short_of_room && !history->status.short_of_room)
		log_session(LOG_WARNING, history->name,
			    "the disk is nearly full, so the history gives up its oldest files early");
	history->surveyed = true;
	history->settings = files->settings;
	history->status.short_of_room = files->short_of_room;
	history->status.extent = history_files_extent(files);
	history->status.last_id = files->summary.id;
	history->vanished = !history->source && !history->result && !files->count;
	error_note(history, history->result ?: history->sync_error);
}

static void feed_report(struct history *history, uint64_t now)
{
	struct history_feed *feed = TAILQ_FIRST(&history->feeds);
	bool is_news = !feed->begun || history->ending;

	if (history->writer) {
		if (history->position != history_writer_position(history->writer) && !history->result)
			history->frame_at = NEVER;
		history->position = history_writer_position(history->writer);
		history->status.lost += history_writer_take_lost(history->writer);
	}
	feed->begun = true;
	if (history->ending) {
		history_writer_free(history->writer);
		history->writer = NULL;
		history->frame_at = NEVER;
		history->retry_at = 0;
		history->chores_at = history->result ? now + RETRY_WAIT : history->chores_at;
		TAILQ_REMOVE(&history->feeds, feed, link);
		for (size_t i = 0; i < history->unrecorded_count; i++)
			if (history->unrecorded[i].after == feed)
				history->unrecorded[i].after = NULL;
		feed->done = true;
	}
	if (is_news)
		feed->changed(feed->owner);
}

static void history_done(void *context)
{
	struct history *history = context;
	uint64_t now = clock_now(), age = history->files.settings.age_ns;

	history->busy = false;
	history->retry_at = history->result ? now + RETRY_WAIT : 0;
	if (history->result)
		history->chores_at = now;
	else if (history->all)
		history->chores_at =
			now + (age ? MIN(MAX(age / 16, RETRY_WAIT), CHORES_WAIT_MAX) : CHORES_WAIT_MAX);
	if (history->files.unsynced) {
		history->unsynced = history->unsynced ?: history->files.unsynced;
		history->sync_at = MIN(history->sync_at, history->all ? now : now + SYNC_WAIT);
		history->files.unsynced = 0;
	}
	if (history->noted) {
		history->unrecorded_count -= history->noting;
		memmove(history->unrecorded, history->unrecorded + history->noting,
			history->unrecorded_count * sizeof(*history->unrecorded));
	}
	status_update(history);
	if (history->source)
		feed_report(history, now);
	history_wake(history);
}

static void sync_work(void *context)
{
	struct history *history = context;

	history->sync_result =
		history_folder_sync(history->histories->state_fd, history->name, history->syncing);
}

static void sync_done(void *context)
{
	struct history *history = context;

	history->sync_error = history->sync_result == -ENOENT ? 0 : history->sync_result;
	if (history->sync_error) {
		history->unsynced = history->syncing;
		history->sync_at = clock_now() + RETRY_WAIT;
	}
	history->syncing = 0;
	if (!history->retry_at)
		error_note(history, history->sync_error);
	history_wake(history);
}

static void forget_work(void *context)
{
	struct history *history = context;

	history_files_release(&history->files);
	history->repaired = false;
	history->result = history_folder_remove(history->histories->state_fd, history->name);
	if (history->result == 0)
		history->files = HISTORY_FILES_EMPTY;
}

static void forget_done(void *context)
{
	struct history *history = context;
	void (*forgotten)(void *context, int result) = history->forgotten;

	history->busy = false;
	history->forgotten = NULL;
	history->chores_at = history->retry_at = 0;
	history->unrecorded_count = 0;
	history->surveyed = true;
	history->vanished = history->result == 0;
	history->settings = history->files.settings;
	history->status = (struct history_status){ 0 };
	history_wake(history);
	forgotten(history->forgotten_context, history->result);
}

static void history_free(struct history *history)
{
	TAILQ_REMOVE(&history->histories->list, history, link);
	history_writer_free(history->writer);
	history_files_release(&history->files);
	event_free(history->timer);
	free(history);
}

static void job_begin(struct history *history, void (*work)(void *context), void (*done)(void *context))
{
	history->busy = true;
	history->job = (struct job){ work, done, history };
	thread_pool_run(history->histories->jobs, &history->job);
}

/* When the next job is due. It starts the wait of the lines that have come since the last. */
static uint64_t work_due(struct history *history, uint64_t now)
{
	const struct history_feed *feed = TAILQ_FIRST(&history->feeds);
	uint64_t waiting =
		feed && feed->begun ? backlog_bytes_from(feed->source.backlog, history->position) : 0;

	if (feed && (feed->ended || !feed->begun))
		return 0;
	if (waiting && history->frame_at == NEVER)
		history->frame_at = now + FRAME_WAIT;
	if (unrecorded_ready(history) || (waiting && waiting >= history_frame_size(&feed->source)))
		return history->retry_at;
	return MAX(MIN(history->frame_at, history->chores_at), history->retry_at);
}

static void work_begin(struct history *history, uint64_t now)
{
	struct history_feed *feed = TAILQ_FIRST(&history->feeds);

	history->source = feed ? &feed->source : NULL;
	history->ending = feed && feed->ended;
	history->noting = unrecorded_ready(history);
	history->noted = false;
	history->all = !feed || !feed->begun || now >= MIN(history->frame_at, history->chores_at);
	if (history->all)
		history->frame_at = NEVER;
	job_begin(history, history_work, history_done);
}

static void history_step(evutil_socket_t fd, short what, void *context)
{
	struct history *history = context;
	uint64_t now = clock_now(), next;
	bool idle = !history->busy && !history->syncing;

	(void)fd, (void)what;
	if (history->forgotten || (history->vanished && TAILQ_EMPTY(&history->feeds))) {
		if (idle && history->forgotten)
			job_begin(history, forget_work, forget_done);
		else if (idle)
			history_free(history);
		return;
	}
	if (!history->syncing && now >= history->sync_at) {
		history->syncing = history->unsynced;
		history->unsynced = 0;
		history->sync_at = NEVER;
		history->sync_job = (struct job){ sync_work, sync_done, history };
		thread_pool_run(history->histories->jobs, &history->sync_job);
	}
	if (!history->busy && now >= work_due(history, now))
		work_begin(history, now);
	next = MIN(history->busy ? NEVER : work_due(history, now),
		   history->syncing ? NEVER : history->sync_at);
	if (next != NEVER) {
		struct timeval wait = timeval_of(next - MIN(next, now) + NS_PER_MS);

		event_add(history->timer, &wait);
	}
}

static struct history *history_new(struct histories *histories, const char *name)
{
	struct history *history = calloc(1, sizeof(*history));

	if (history)
		history->timer = event_new(histories->base, -1, 0, history_step, history);
	if (!history || !history->timer) {
		free(history);
		return NULL;
	}
	history->histories = histories;
	snprintf(history->name, sizeof(history->name), "%s", name);
	TAILQ_INIT(&history->feeds);
	history->files = HISTORY_FILES_EMPTY;
	history->frame_at = history->sync_at = NEVER;
	TAILQ_INSERT_TAIL(&histories->list, history, link);
	history_wake(history);
	return history;
}

static void folder_found(void *context, const char *name)
{
	struct histories *histories = context;
	struct history *history = history_new(histories, name);
	int folder_fd = history ? history_folder_open(histories->state_fd, name, false) : -1;

	if (folder_fd < 0)
		return;
	history_settings_read(folder_fd, &history->settings);
	history->files.settings = history->settings;
	close(folder_fd);
}

struct histories *histories_new(struct event_base *base, struct thread_pool *jobs, int state_fd)
{
	struct histories *histories = calloc(1, sizeof(*histories));

	if (!histories)
		return NULL;
	*histories = (struct histories){ base, jobs, state_fd };
	TAILQ_INIT(&histories->list);
	if (state_fd >= 0)
		history_folders_visit(state_fd, folder_found, histories);
	return histories;
}

void histories_free(struct histories *histories)
{
	if (!histories)
		return;
	for (struct history *history = TAILQ_FIRST(&histories->list), *next; history; history = next) {
		next = TAILQ_NEXT(history, link);
		history_free(history);
	}
	free(histories);
}

bool histories_are_settled(const struct histories *histories)
{
	const struct history *history;

	TAILQ_FOREACH(history, &histories->list, link)
		if (!history->surveyed || history->forgotten)
			return false;
	return true;
}

static bool history_is_shown(const struct history *history)
{
	return !history->forgotten && (!history->vanished || !TAILQ_EMPTY(&history->feeds));
}

static struct history *history_named(const struct histories *histories, const char *name)
{
	struct history *history;

	TAILQ_FOREACH(history, &histories->list, link)
		if (!strcmp(history->name, name))
			break;
	return history;
}

struct history *histories_find(const struct histories *histories, const char *name)
{
	struct history *history = history_named(histories, name);

	return history && history_is_shown(history) ? history : NULL;
}

struct history *histories_next(const struct histories *histories, const struct history *history)
{
	struct history *next = history ? TAILQ_NEXT(history, link) : TAILQ_FIRST(&histories->list);

	while (next && !history_is_shown(next))
		next = TAILQ_NEXT(next, link);
	return next;
}

const char *history_name(const struct history *history)
{
	return history->name;
}

/* A session's lines can be in the files before the loop has heard of its settings. */
static bool feeds_admit(const struct history *history, gid_t group)
{
	const struct history_feed *feed;

	TAILQ_FOREACH(feed, &history->feeds, link) {
		bool admits = false;

		for (size_t i = 0; i < feed->source.reader_count; i++)
			admits |= feed->source.readers[i] == group;
		if (!admits)
			return false;
	}
	return true;
}

uint64_t history_first_readable(const struct history *history, const gid_t *groups, size_t count)
{
	uint64_t first = 0;

	for (size_t i = 0; i < count; i++) {
		uint64_t file = history_settings_first_file(&history->settings, groups[i]);

		if (file && (!first || file < first) && feeds_admit(history, groups[i]))
			first = file;
	}
	return first;
}

uint64_t history_unwritten(const struct history *history, uint64_t id)
{
	const struct history_feed *feed = history ? TAILQ_FIRST(&history->feeds) : NULL;

	if (!feed || feed->source.id != id || history->retry_at)
		return UINT64_MAX;
	return feed->begun ? history->position : 1;
}

void history_note_unrecorded(struct history *history, uint64_t id)
{
	if (history->unrecorded_count < HISTORY_UNRECORDED_MAX)
		history->unrecorded[history->unrecorded_count++] =
			(struct unrecorded){ id, TAILQ_LAST(&history->feeds, feed_list) };
	history_wake(history);
}

uint64_t history_file_after(const struct history *history, uint64_t id)
{
	uint64_t file = history_settings_file_after(&history->settings, id);

	for (size_t i = 0; i < history->unrecorded_count && !file; i++)
		if (history->unrecorded[i].id == id)
			file = UINT64_MAX;
	return file ?: history_settings_file_after(&history->settings, 0);
}

struct history_status history_status(const struct history *history)
{
	const struct history_feed *feed = TAILQ_FIRST(&history->feeds);
	struct history_status status = history->status;

	status.limit = feed ? feed->source.spec->history_bytes : history->settings.limit;
	status.age_ns = feed ? feed->source.spec->history_age_ns : history->settings.age_ns;
	status.fed = feed != NULL;
	return status;
}

int histories_attach(struct histories *histories, struct history_feed *feed)
{
	const char *name = feed->source.spec->name;

	feed->history = history_named(histories, name) ?: history_new(histories, name);
	if (!feed->history)
		return -ENOMEM;
	TAILQ_INSERT_TAIL(&feed->history->feeds, feed, link);
	history_wake(feed->history);
	return 0;
}

void history_feed_advance(struct history_feed *feed, bool ended)
{
	struct history *history = feed->history;
	uint64_t frame_at, now;

	feed->ended = ended;
	if (feed->done || history->busy)
		return;
	frame_at = history->frame_at;
	now = clock_now();
	if (work_due(history, now) <= now || history->frame_at != frame_at)
		history_wake(history);
}

void history_forget(struct history *history, void (*done)(void *context, int result), void *context)
{
	history->forgotten = done;
	history->forgotten_context = context;
	history_wake(history);
}
