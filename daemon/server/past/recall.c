#include "server/past/recall.h"

#include "base/clock.h"
#include "base/thread_pool.h"
#include "history/histories.h"
#include "proto/util/moment.h"

#include <event2/buffer.h>
#include <stdlib.h>

/* Longer than a line takes to reach a disk that works. */
#define WRITER_PATIENCE (6 * NS_PER_SECOND)

struct recall {
	struct registry *registry;
	struct playback playback;
	struct recall_client client;
	struct charge charge;
	struct job job;
	enum playback_outcome outcome;
	bool running;
	bool in_backlog; /* the subscriber has the position, and not the playback */
	bool dry;	 /* the last run found nothing more */
	/* The first line that the writer had yet to store when the last run began, and since when that is so.
	 */
	uint64_t unwritten, unwritten_since;
};

struct recall *recall_new(struct registry *registry, struct playback *playback)
{
	struct recall *recall = calloc(1, sizeof(*recall));
	struct evbuffer *pending = recall ? evbuffer_new() : NULL;

	if (!pending) {
		free(recall);
		return NULL;
	}
	recall->registry = registry;
	recall->playback = *playback;
	recall->playback.pending = pending;
	playback->selection = (struct selection){ .since = MOMENT_MIN };
	return recall;
}

static void recall_rest(struct recall *recall)
{
	playback_rest(&recall->playback);
	budget_release(recall->registry->host.budget, &recall->charge);
}

void recall_free(struct recall *recall)
{
	if (!recall)
		return;
	recall_rest(recall);
	selection_release(&recall->playback.selection);
	evbuffer_free(recall->playback.pending);
	free(recall);
}

bool recall_is_running(const struct recall *recall)
{
	return recall && recall->running;
}

static bool entry_has_history(const struct registry_entry *entry)
{
	return session_info(entry->session)->spec->history_bytes;
}

static uint64_t entry_unwritten(const struct registry_entry *entry)
{
	return history_unwritten(histories_find(entry->registry->histories, entry->name), entry->id);
}

static void backlog_leave(struct recall *recall, const struct subscriber *subscriber)
{
	recall->playback.at.seq = subscriber->cursor.seq - 1;
	recall->playback.accounted = subscriber->cursor.accounted;
	recall->in_backlog = recall->dry = false;
}

bool recall_let_go(struct recall *recall, const struct subscriber *subscriber, struct watcher *watcher)
{
	if (recall->in_backlog && !entry_has_history(watcher->entry))
		return false;
	if (recall->in_backlog)
		backlog_leave(recall, subscriber);
	entry_unwatch(watcher);
	return true;
}

static enum subscriber_state backlog_send(struct recall *recall)
{
	const struct recall_client *client = &recall->client;
	enum subscriber_state state = subscriber_send(client->subscriber, client->fd, client->output);

	client->subscriber->has_history = entry_has_history(client->watcher->entry);
	if (state != SUBSCRIBER_FELL_OUT)
		return state;
	backlog_leave(recall, client->subscriber);
	return SUBSCRIBER_BEHIND;
}

/* With `accept_loss`, what the backlog no longer holds is reported as lost. */
static enum subscriber_state backlog_enter(struct recall *recall, struct registry_entry *entry,
					   bool accept_loss)
{
	const struct session_info *info = session_info(entry->session);
	struct subscriber *subscriber = recall->client.subscriber;
	const struct playback *playback = &recall->playback;

	if (subscriber_attach(subscriber, info, &playback->selection, playback->at.seq + 1) < 0)
		return SUBSCRIBER_GONE;
	if (subscriber->cursor.accounted == LOST_UNKNOWN)
		subscriber->cursor.accounted = playback->accounted;
	subscriber->since = playback->selection.since;
	subscriber->since_end = playback->at.id == playback->last.id ? playback->last.seq + 1 : UINT64_MAX;
	subscriber->has_history = !accept_loss && entry_has_history(entry);
	recall->in_backlog = true;
	recall_rest(recall);
	return backlog_send(recall);
}

static void run_work(void *context)
{
	struct recall *recall = context;
	struct budget *budget = recall->registry->host.budget;
	struct charge frames = { 0 };

	/* A full budget must not cost a subscriber its lines, so these charges are never refused. */
	budget_charge(budget, &recall->charge, (struct charge){ PLAYBACK_MEMORY, 1 }, NULL);
	budget_charge(budget, &frames, (struct charge){ PLAYBACK_RUN_MEMORY, 2 }, NULL);
	recall->outcome = playback_run(&recall->playback, recall->client.fd);
	budget_release(budget, &frames);
}

static void run_done(void *context)
{
	static const enum subscriber_state states[] = {
		[PLAYBACK_MORE] = SUBSCRIBER_BEHIND, [PLAYBACK_BLOCKED] = SUBSCRIBER_BLOCKED,
		[PLAYBACK_DRY] = SUBSCRIBER_BEHIND,  [PLAYBACK_ENDED] = SUBSCRIBER_FINISHED,
		[PLAYBACK_FAILED] = SUBSCRIBER_GONE,
	};
	struct recall *recall = context;
	const struct recall_client *client = &recall->client;

	recall->running = false;
	recall->dry = recall->outcome == PLAYBACK_DRY;
	client->subscriber->missed += recall->playback.missed;
	recall->playback.missed = 0;
	if (evbuffer_add_buffer(client->output, recall->playback.pending) < 0)
		recall->outcome = PLAYBACK_FAILED;
	client->resume(client->context, states[recall->outcome]);
}

static enum subscriber_state run_begin(struct recall *recall, const struct registry_entry *entry,
				       uint64_t held)
{
	const struct session_info *info = entry ? session_info(entry->session) : NULL;
	uint64_t unwritten = entry ? entry_unwritten(entry) : UINT64_MAX;
	struct playback *playback = &recall->playback;

	if (unwritten != recall->unwritten)
		recall->unwritten_since = 0;
	recall->unwritten = unwritten;
	playback->held = held ? backlog_seek(info->backlog, held) : (struct backlog_cursor){ 0 };
	playback->growing = entry != NULL;
	playback->has_uncounted = info && info->totals.uncounted;
	recall->job = (struct job){ run_work, run_done, recall };
	recall->running = true;
	thread_pool_run_in_line(recall->registry->host.jobs, &recall->job);
	return SUBSCRIBER_RUNNING;
}

/* The lines after the cursor have left the backlog, and are not in the files. The writer may still have them.
 */
static enum subscriber_state writer_await(struct recall *recall, struct registry_entry *entry, uint64_t first)
{
	if (recall->unwritten >= first)
		return backlog_enter(recall, entry, true);
	if (entry_unwritten(entry) != recall->unwritten)
		return run_begin(recall, entry, first);
	if (!recall->unwritten_since)
		recall->unwritten_since = clock_now();
	return clock_now() - recall->unwritten_since < WRITER_PATIENCE ? SUBSCRIBER_WAITING
								       : backlog_enter(recall, entry, true);
}

static enum subscriber_state session_leave(struct recall *recall)
{
	struct playback *playback = &recall->playback;

	if (playback->at.id == playback->last.id)
		return SUBSCRIBER_FINISHED;
	playback->at = (struct cursor){ playback->next_id ? playback->next_id : playback->last.id, 0 };
	playback->accounted = 0;
	playback->introduced = recall->dry = false;
	return SUBSCRIBER_BEHIND;
}

/* Watching keeps a session's backlog, also once it is stopped. An earlier session is read from the files
 * alone, which tell that another follows its end. */
static struct registry_entry *session_watch(struct recall *recall)
{
	const struct playback *playback = &recall->playback;
	struct watcher *watcher = recall->client.watcher;
	struct registry_entry *entry = watcher->entry;

	if (!entry && (entry = registry_find_id(recall->registry, playback->last.id)))
		entry_watch(entry, watcher);
	return playback->at.id == playback->last.id ? entry : NULL;
}

enum subscriber_state recall_send(struct recall *recall, const struct recall_client *client)
{
	struct playback *playback = &recall->playback;
	struct registry_entry *entry;
	uint64_t first = 0, end;

	recall->client = *client;
	if (recall->in_backlog)
		return backlog_send(recall);
	entry = session_watch(recall);
	if (!entry)
		return recall->dry ? session_leave(recall) : run_begin(recall, NULL, 0);
	if (!playback->introduced)
		return playback_introduce(playback, session_header(entry->session)) < 0 ||
				       evbuffer_add_buffer(client->output, playback->pending) < 0
			       ? SUBSCRIBER_GONE
			       : SUBSCRIBER_BEHIND;
	backlog_range(session_info(entry->session)->backlog, &first, &end);
	if (!playback->sent && (playback->at.seq + 1 >= first || !entry_has_history(entry)))
		return backlog_enter(recall, entry, false);
	return recall->dry ? writer_await(recall, entry, first) : run_begin(recall, entry, first);
}
