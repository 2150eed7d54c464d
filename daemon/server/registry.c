#include "server/registry.h"

#include "base/clock.h"
#include "host/cpus.h"
#include "host/keeper_client.h"
#include "proto/rpc.h"
#include "proto/stream/cursor.h"
#include "proto/util/json_get.h"
#include "recipes/recipe.h"
#include "server/history_status.h"
#include "server/peer.h"
#include "stream/backlog.h"

#include <errno.h>
#include <event2/event.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/random.h>

#define HOST_LOOK_INTERVAL (450 * NS_PER_MS)

bool entry_is_listed(const struct registry_entry *entry)
{
	return !entry->replacing && !session_is_stopped(entry->session) &&
	       session_phase(entry->session) != SESSION_FAILED;
}

bool entry_is_settled(const struct registry_entry *entry)
{
	const struct history_feed *feed = &entry->feed;

	return session_is_settled(entry->session) &&
	       (!feed->history ||
		(session_phase(entry->session) == SESSION_ENDED ? feed->done : feed->begun));
}

struct registry_entry *registry_find(const struct registry *registry, const char *name)
{
	struct registry_entry *entry;

	TAILQ_FOREACH(entry, &registry->entries, link)
		if (entry_is_listed(entry) && strcmp(entry->name, name) == 0)
			break;
	return entry;
}

struct registry_entry *registry_find_id(const struct registry *registry, uint64_t id)
{
	struct registry_entry *entry;

	TAILQ_FOREACH(entry, &registry->entries, link)
		if (entry->id == id && !entry->evicted && session_info(entry->session))
			break;
	return entry;
}

size_t registry_count(const struct registry *registry)
{
	struct registry_entry *entry;
	size_t count = 0;

	TAILQ_FOREACH(entry, &registry->entries, link)
		count += entry_is_listed(entry);
	return count;
}

bool registry_runs_file(const struct registry *registry, struct json_object *given, bool *has_version)
{
	struct registry_entry *entry = registry_find(registry, member_string(given, "name"));
	const struct session_info *info = entry ? session_info(entry->session) : NULL;
	struct json_object *running;
	bool same;

	*has_version = info && info->origin == ORIGIN_FILE;
	running = *has_version ? json_tokener_parse(info->given) : NULL;
	same = json_object_equal(running, given);
	json_object_put(running);
	return same;
}

bool registry_has_reader(const struct registry *registry, const struct peer *peer)
{
	struct registry_entry *entry;

	TAILQ_FOREACH(entry, &registry->entries, link)
		if (peer_may_read(peer, session_info(entry->session)))
			return true;
	for (struct history *history = NULL; (history = histories_next(registry->histories, history));)
		if (peer_first_history_file(peer, history))
			return true;
	return false;
}

bool registry_is_settled(const struct registry *registry)
{
	struct registry_entry *entry;

	TAILQ_FOREACH(entry, &registry->entries, link)
		if (!entry_is_settled(entry))
			return false;
	return true;
}

/* The tick runs only as fast as some session needs, and not at all without one. */
static void registry_retime(struct registry *registry)
{
	uint64_t interval = TAILQ_EMPTY(&registry->entries) ? 0 : UINT64_MAX;
	struct registry_entry *entry;

	TAILQ_FOREACH(entry, &registry->entries, link)
		interval = MIN(interval, session_tick_interval(entry->session, entry->subscribers));
	if (interval == registry->tick_interval)
		return;
	registry->tick_interval = interval;
	if (interval)
		event_add(registry->ticker, &(struct timeval){ 0, (suseconds_t)(interval / 1000) });
	else
		event_del(registry->ticker);
}

static bool entry_is_finished(const struct registry_entry *entry)
{
	enum session_phase phase = session_phase(entry->session);

	return LIST_EMPTY(&entry->watchers) && entry_is_settled(entry) &&
	       (phase == SESSION_FAILED || (phase == SESSION_ENDED && session_is_stopped(entry->session) &&
					    clock_now() >= entry->lingers_until));
}

static void entry_free(struct registry_entry *entry, bool release)
{
	TAILQ_REMOVE(&entry->registry->entries, entry, link);
	session_free(entry->session, release);
	free(entry->feed.source.header);
	free(entry);
}

static void registry_reap(evutil_socket_t fd, short what, void *context)
{
	struct registry *registry = context;

	(void)fd, (void)what;
	for (struct registry_entry *entry = TAILQ_FIRST(&registry->entries), *next; entry; entry = next) {
		next = TAILQ_NEXT(entry, link);
		if (entry_is_finished(entry))
			entry_free(entry, true);
	}
	registry_retime(registry);
}

/* A finished entry is freed in a later turn of the loop, because callers up the stack may still hold it. */
static void entry_reap_if_finished(struct registry_entry *entry)
{
	if (entry_is_finished(entry))
		event_active(entry->registry->reaper, 0, 0);
}

static void entry_take_name(struct registry_entry *entry)
{
	struct registry_entry *old = registry_find(entry->registry, entry->name);

	if (old)
		session_stop(old->session);
	entry->replacing = false;
}

static void watchers_notify(struct registry_entry *entry)
{
	for (struct watcher *watcher = LIST_FIRST(&entry->watchers), *next; watcher; watcher = next) {
		next = LIST_NEXT(watcher, link);
		watcher->changed(watcher, entry);
	}
	entry_reap_if_finished(entry);
}

static bool entry_is_evictable(const struct registry_entry *entry)
{
	return !entry->evicted && session_phase(entry->session) == SESSION_ENDED &&
	       session_is_stopped(entry->session) && entry_is_settled(entry);
}

uint64_t registry_evictable_memory(const struct registry *registry)
{
	struct registry_entry *entry;
	uint64_t held = 0;

	TAILQ_FOREACH(entry, &registry->entries, link)
		held += entry_is_evictable(entry) ? session_memory(entry->session) : 0;
	return held;
}

/* A stopped session stays in memory while slow subscribers read its backlog. When a new session needs that
 * memory, the oldest stopped ones are evicted, but only if that frees at least `bytes`. */
static bool stopped_evict(struct registry *registry, uint64_t bytes)
{
	uint64_t held = registry_evictable_memory(registry), freed = 0;
	struct registry_entry *entry;

	TAILQ_FOREACH(entry, &registry->entries, link) {
		if (held < bytes || freed >= bytes || !entry_is_evictable(entry))
			continue;
		freed += session_memory(entry->session);
		entry->evicted = true;
		entry->lingers_until = 0;
		session_give_up_charge(entry->session);
		watchers_notify(entry);
	}
	return freed > 0;
}

static void feed_changed(void *owner)
{
	struct registry_entry *entry = owner;

	if (entry->feed.done)
		session_note_history_done(entry->session);
	watchers_notify(entry);
}

static void entry_note_unrecorded(struct registry_entry *entry)
{
	struct history *history = histories_find(entry->registry->histories, entry->name);

	/* A stopped one was noted by an earlier worker, and the history may have begun since. */
	if (history && !session_is_stopped(entry->session))
		history_note_unrecorded(history, entry->id);
	entry->noted_unrecorded = true;
}

/* Attaches a session that has its name to its history, and tells that of new lines. If memory is short, the
 * next call tries again. */
static void entry_feed_history(struct registry_entry *entry)
{
	const struct session_info *info = session_info(entry->session);
	struct history_feed *feed = &entry->feed;
	struct json_object *header;

	if (!info || entry->replacing)
		return;
	if (!info->spec->history_bytes && !entry->noted_unrecorded)
		entry_note_unrecorded(entry);
	if (!session_owes_history(entry->session))
		return;
	if (!feed->source.header) {
		header = session_header(entry->session);
		*feed = (struct history_feed){
			.source = { info->spec, info->id, (int64_t)info->started_wall, info->restarted,
				    rpc_line(header), info->backlog, info->events, info->event_count,
				    info->readers, info->reader_count },
			.changed = feed_changed,
			.owner = entry,
		};
		json_object_put(header);
	}
	if (feed->history || (feed->source.header && histories_attach(entry->registry->histories, feed) == 0))
		history_feed_advance(feed, session_phase(entry->session) == SESSION_ENDED);
}

/* The first line that the backlog must keep for readers that are yet to come. They find earlier ones in a
 * history that is no smaller than the backlog. An ephemeral session expects none once its owner reads,
 * except those that return after a worker's restart. A backlog of a size that was asked for keeps all. */
static uint64_t entry_first_promised(const struct registry_entry *entry, const struct session_info *info)
{
	uint64_t unwritten;

	if (info->spec->backlog_bytes)
		return 0;
	if (info->origin == ORIGIN_EPHEMERAL)
		return entry->subscribers && clock_now() >= entry->lingers_until ? UINT64_MAX : 0;
	if (!entry->feed.history || entry->feed.done ||
	    info->spec->history_bytes < backlog_size(info->backlog))
		return 0;
	unwritten = history_unwritten(entry->feed.history, entry->id);
	return unwritten == UINT64_MAX ? 0 : unwritten;
}

static void entry_release_lines(const struct registry_entry *entry)
{
	const struct session_info *info = session_info(entry->session);
	const struct watcher *watcher;
	uint64_t seq;

	if (!info || entry->evicted)
		return;
	seq = entry_first_promised(entry, info);
	LIST_FOREACH(watcher, &entry->watchers, link)
		if (watcher->cursor)
			seq = MIN(seq, watcher->cursor->seq);
	backlog_release(info->backlog, seq);
}

static void entry_changed(void *owner)
{
	struct registry_entry *entry = owner;
	uint64_t first;

	if (session_lacks_memory(entry->session) && !LIST_EMPTY(&entry->watchers) &&
	    stopped_evict(entry->registry, session_lacks_memory(entry->session))) {
		session_try_again(entry->session);
		return;
	}

	if (session_info(entry->session) && !entry->published)
		registry_retime(entry->registry);
	if (session_info(entry->session))
		backlog_range(session_info(entry->session)->backlog, &first, &entry->published);

	if (entry->replacing && session_info(entry->session) && session_is_settled(entry->session))
		entry_take_name(entry);
	entry_feed_history(entry);
	entry_release_lines(entry);
	watchers_notify(entry);
}

void entry_watch(struct registry_entry *entry, struct watcher *watcher)
{
	watcher->entry = entry;
	/* The watcher that started the session stays first in the list. If the start fails, it records the
	 * refusal before the others look for one. */
	if (LIST_EMPTY(&entry->watchers))
		LIST_INSERT_HEAD(&entry->watchers, watcher, link);
	else
		LIST_INSERT_AFTER(LIST_FIRST(&entry->watchers), watcher, link);
	entry->subscribers += watcher->cursor != NULL;
	if (watcher->cursor) {
		entry_release_lines(entry);
		session_expect_events(entry->session);
		registry_retime(entry->registry);
	}
}

void entry_unwatch(struct watcher *watcher)
{
	struct registry_entry *entry = watcher->entry;

	if (!entry)
		return;
	LIST_REMOVE(watcher, link);
	watcher->entry = NULL;
	entry->subscribers -= watcher->cursor != NULL;
	entry_reap_if_finished(entry);
}

static void registry_tick(evutil_socket_t fd, short what, void *context)
{
	struct registry *registry = context;
	uint64_t now = clock_now(), changes = registry->host_changes;
	struct registry_entry *entry;

	(void)fd, (void)what;
	if (now - registry->host_looked >= HOST_LOOK_INTERVAL) {
		registry->host_looked = now;
		registry->host_changes = host_change_count();
	}
	TAILQ_FOREACH(entry, &registry->entries, link) {
		if (changes != registry->host_changes)
			session_host_changed(entry->session);
		if (entry->awaited && !entry->evicted && (kill(entry->awaited, 0) == 0 || errno != ESRCH))
			entry->orphaned_until = entry->lingers_until = now + REGISTRY_RETURN_PATIENCE;
		else
			entry->awaited = 0;
		if (entry->orphaned_until && now >= entry->orphaned_until) {
			entry->orphaned_until = 0;
			if (!entry->owners)
				session_stop(entry->session);
		}
		session_tick(entry->session, now);
		if (entry->lingers_until)
			entry_reap_if_finished(entry);
	}
	registry_retime(registry);
}

struct registry *registry_new(const struct session_host *host)
{
	struct registry *registry = calloc(1, sizeof(*registry));

	if (!registry)
		return NULL;
	TAILQ_INIT(&registry->entries);
	registry->host = *host;
	registry->host.changed = entry_changed;
	registry->host_changes = host_change_count();
	registry->ticker = event_new(host->base, -1, EV_PERSIST, registry_tick, registry);
	registry->reaper = event_new(host->base, -1, 0, registry_reap, registry);
	registry->histories = histories_new(host->base, host->jobs, host->state_fd);
	if (registry->ticker && registry->reaper && registry->histories)
		return registry;
	registry_free(registry);
	return NULL;
}

void registry_free(struct registry *registry)
{
	if (!registry)
		return;
	histories_free(registry->histories);
	for (struct registry_entry *entry = TAILQ_FIRST(&registry->entries), *next; entry; entry = next) {
		next = TAILQ_NEXT(entry, link);
		entry_free(entry, false);
	}
	if (registry->ticker)
		event_free(registry->ticker);
	if (registry->reaper)
		event_free(registry->reaper);
	refusals_free(registry->refusals);
	free(registry);
}

static void entry_insert(struct registry *registry, struct registry_entry *entry, const char *name,
			 uint64_t id)
{
	entry->registry = registry;
	entry->id = id;
	snprintf(entry->name, sizeof(entry->name), "%s", name);
	TAILQ_INSERT_TAIL(&registry->entries, entry, link);
	registry_retime(registry);
}

static int entry_recover(struct registry *registry, struct keeper_item *items, size_t count)
{
	struct registry_entry *entry = calloc(1, sizeof(*entry));
	const struct session_info *info;

	if (!entry)
		return -ENOMEM;
	entry->session = session_adopt(&registry->host, items, count, entry);
	if (!entry->session) {
		free(entry);
		return 0;
	}
	info = session_info(entry->session);
	entry->lingers_until = clock_now() + REGISTRY_RETURN_PATIENCE;
	entry->orphaned_until = info->origin == ORIGIN_EPHEMERAL ? entry->lingers_until : 0;
	entry->awaited = info->client_pid;
	/* Two sessions have one name if the previous worker died while the newer was replacing the older. */
	entry->replacing = !session_is_stopped(entry->session) && registry_find(registry, info->spec->name);
	entry_insert(registry, entry, info->spec->name, info->id);
	entry_feed_history(entry);
	return 0;
}

static int item_compare(const void *a, const void *b)
{
	const struct keeper_item *x = a, *y = b;

	if (x->session != y->session)
		return x->session < y->session ? -1 : 1;
	return x->handle < y->handle ? -1 : x->handle > y->handle;
}

int registry_recover(struct registry *registry)
{
	struct keeper_item *items;
	size_t count;
	int result = keeper_list(&items, &count);

	if (result < 0)
		return result;
	if (count)
		qsort(items, count, sizeof(*items), item_compare);
	for (size_t first = 0, end = 0; first < count && result >= 0; first = end) {
		while (end < count && items[end].session == items[first].session)
			end++;
		if (items[first].session < REFUSALS_SESSION)
			registry->last_number = items[first].session;
		if (items[first].session == REFUSALS_SESSION)
			registry->refusals = refusals_adopt(items[first].fd);
		else
			result = entry_recover(registry, items + first, end - first);
		keeper_heartbeat();
	}
	free(items);
	return MIN(result, 0);
}

int registry_check_spec(struct json_object *given, struct spec **spec, struct error *error)
{
	struct json_object *expanded;
	int result;

	/* With a recipe, the user's part is checked alone first, so that messages have the user's list
	 * indexes. */
	if (spec_parse(given, spec, error) < 0)
		return -1;
	if (!(*spec)->has_recipe && !member(given, "targets"))
		return 0;
	spec_free(*spec);
	*spec = NULL;
	if (recipe_expand(given, NULL, &expanded, error) < 0)
		return -1;
	result = spec_parse(expanded, spec, error);
	json_object_put(expanded);
	return result;
}

static int start_check(const struct registry *registry, const struct spec *spec, bool replacing,
		       size_t planned, struct error *error)
{
	if (registry->closing)
		return error_set(error, ERROR_STATE, "the daemon is shutting down");
	if (!spec->name)
		return error_set(error, ERROR_PARAMS, "name: a session needs one, unless it is ephemeral");
	if (replacing)
		return 0;
	if (registry_find(registry, spec->name))
		return error_set(error, ERROR_EXISTS,
				 "a session \"%s\" exists; stop it, or choose another name", spec->name);
	if (registry_count(registry) + planned >= REGISTRY_SESSIONS_MAX)
		return error_set(error, ERROR_LIMIT,
				 "the daemon has reached its limit of %d sessions; stop one",
				 REGISTRY_SESSIONS_MAX);
	return 0;
}

int registry_admit(const struct registry *registry, struct json_object *given, bool replacing, size_t planned,
		   struct session_request *request, struct error *error)
{
	struct json_object *copy = NULL;
	struct spec *spec = NULL;
	char name[32];
	int result;

	if (getrandom(&request->id, sizeof(request->id), GRND_INSECURE) != sizeof(request->id))
		return error_set(error, ERROR_SYSTEM, "cannot make a session id: %s", strerror(errno));
	if (member_bool(given, "ephemeral") && !member(given, "name")) {
		snprintf(name, sizeof(name), "trace-%.8s", cursor_id_text(request->id).text);
		member_set_string(given, "name", name);
	}
	if (given && json_object_deep_copy(given, &copy, NULL) < 0)
		return error_no_memory(error);
	result = registry_check_spec(copy, &spec, error);
	json_object_put(copy);
	if (result == 0)
		result = start_check(registry, spec, replacing, planned, error);
	if (result == 0 && !(request->given = strdup(json_object_to_json_string(given))))
		result = error_no_memory(error);
	if (result < 0) {
		spec_free(spec);
		return -1;
	}
	request->spec = spec;
	if (spec->ephemeral)
		request->origin = ORIGIN_EPHEMERAL;
	else
		request->client_pid = 0;
	return 0;
}

uint32_t registry_take_number(struct registry *registry)
{
	registry->last_number = registry->last_number % (REFUSALS_SESSION - 1) + 1;
	return registry->last_number;
}

struct registry_entry *registry_start(struct registry *registry, struct json_object *given,
				      struct session_request request, bool replacing, struct error *error)
{
	struct registry_entry *entry;

	if (registry_admit(registry, given, replacing, 0, &request, error) < 0)
		return NULL;
	entry = calloc(1, sizeof(*entry));
	if (entry)
		entry->session =
			session_start(&registry->host, registry_take_number(registry), &request, entry);
	else
		session_request_release(&request);
	if (!entry || !entry->session) {
		free(entry);
		error_no_memory(error);
		return NULL;
	}
	entry->replacing = replacing;
	entry_insert(registry, entry, member_string(given, "name"), request.id);
	return entry;
}

void registry_shut_down(struct registry *registry)
{
	struct registry_entry *entry;

	registry->closing = true;
	TAILQ_FOREACH(entry, &registry->entries, link)
		session_shut_down(entry->session);
}

struct json_object *entry_describe(const struct registry_entry *entry, const char *warning)
{
	struct json_object *status;

	if (session_info(entry->session))
		return session_status(entry->session, entry->subscribers, warning);
	status = json_object_new_object();
	member_set_string(status, "name", entry->name);
	member_set_string(status, "id", cursor_id_text(entry->id).text);
	member_set_string(status, "state", "starting");
	return status;
}
