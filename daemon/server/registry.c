#include "server/registry.h"

#include "base/clock.h"
#include "base/log.h"
#include "host/cpus.h"
#include "proto/cursor.h"
#include "proto/json_get.h"
#include "recipes/recipe.h"
#include "server/peer.h"
#include "session/status_json.h"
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

bool entry_is_listed(const struct entry *entry)
{
	return !entry->replacing && !session_is_stopped(entry->session) &&
	       session_phase(entry->session) != SESSION_FAILED;
}

struct entry *registry_find(const struct registry *registry, const char *name)
{
	struct entry *entry;

	TAILQ_FOREACH(entry, &registry->entries, link)
		if (entry_is_listed(entry) && strcmp(entry->name, name) == 0)
			break;
	return entry;
}

struct entry *registry_find_id(const struct registry *registry, uint64_t id)
{
	struct entry *entry;

	TAILQ_FOREACH(entry, &registry->entries, link)
		if (entry->id == id && !entry->evicted && session_engine(entry->session))
			break;
	return entry;
}

size_t registry_count(const struct registry *registry)
{
	struct entry *entry;
	size_t count = 0;

	TAILQ_FOREACH(entry, &registry->entries, link)
		count += entry_is_listed(entry);
	return count;
}

bool registry_runs_file(const struct registry *registry, struct json_object *given, bool *has_version)
{
	struct entry *entry = registry_find(registry, member_string(given, "name"));
	const struct engine *engine = entry ? session_engine(entry->session) : NULL;
	struct json_object *running;
	bool same;

	*has_version = engine && engine->state->origin == ORIGIN_FILE;
	running = *has_version ? json_tokener_parse(engine->given) : NULL;
	same = json_object_equal(running, given);
	json_object_put(running);
	return same;
}

bool registry_has_reader(const struct registry *registry, const struct peer *peer)
{
	struct entry *entry;

	TAILQ_FOREACH(entry, &registry->entries, link)
		if (peer_may_read(peer, session_engine(entry->session)))
			return true;
	return false;
}

bool registry_is_settled(const struct registry *registry)
{
	struct entry *entry;

	TAILQ_FOREACH(entry, &registry->entries, link)
		if (!session_is_settled(entry->session))
			return false;
	return true;
}

/* The tick runs only as fast as some session needs, and not at all without one. */
static void registry_retime(struct registry *registry)
{
	uint64_t interval = TAILQ_EMPTY(&registry->entries) ? 0 : UINT64_MAX;
	struct entry *entry;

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

static bool entry_is_finished(const struct entry *entry)
{
	enum session_phase phase = session_phase(entry->session);

	return LIST_EMPTY(&entry->watchers) && session_is_settled(entry->session) &&
	       (phase == SESSION_FAILED || (phase == SESSION_ENDED && session_is_stopped(entry->session) &&
					    clock_now() >= entry->lingers_until));
}

static void entry_free(struct entry *entry, bool release)
{
	TAILQ_REMOVE(&entry->registry->entries, entry, link);
	session_free(entry->session, release);
	free(entry);
}

static void registry_reap(evutil_socket_t fd, short what, void *context)
{
	struct registry *registry = context;

	(void)fd, (void)what;
	for (struct entry *entry = TAILQ_FIRST(&registry->entries), *next; entry; entry = next) {
		next = TAILQ_NEXT(entry, link);
		if (entry_is_finished(entry))
			entry_free(entry, true);
	}
	registry_retime(registry);
}

/* Entries are freed from the loop, never under a caller. */
static void entry_consider(struct entry *entry)
{
	if (entry_is_finished(entry))
		event_active(entry->registry->reaper, 0, 0);
}

static void entry_take_name(struct entry *entry)
{
	struct entry *old = registry_find(entry->registry, entry->name);

	if (old)
		session_stop(old->session);
	entry->replacing = false;
}

static void watchers_tell(struct entry *entry)
{
	for (struct watcher *watcher = LIST_FIRST(&entry->watchers), *next; watcher; watcher = next) {
		next = LIST_NEXT(watcher, link);
		watcher->changed(watcher, entry);
	}
	entry_consider(entry);
}

static bool entry_can_give_way(const struct entry *entry)
{
	return !entry->evicted && session_phase(entry->session) == SESSION_ENDED &&
	       session_is_stopped(entry->session) && session_is_settled(entry->session);
}

uint64_t registry_evictable_memory(const struct registry *registry)
{
	struct entry *entry;
	uint64_t held = 0;

	TAILQ_FOREACH(entry, &registry->entries, link)
		held += entry_can_give_way(entry) ? session_engine(entry->session)->charge.memory : 0;
	return held;
}

/* Stopped sessions stay while slow subscribers read on, but not at the cost of a new one. The oldest give
 * way, if that frees `bytes`. */
static bool stopped_evict(struct registry *registry, uint64_t bytes)
{
	uint64_t held = registry_evictable_memory(registry), freed = 0;
	struct entry *entry;

	TAILQ_FOREACH(entry, &registry->entries, link) {
		if (held < bytes || freed >= bytes || !entry_can_give_way(entry))
			continue;
		freed += session_engine(entry->session)->charge.memory;
		entry->evicted = true;
		entry->lingers_until = 0;
		session_give_up_charge(entry->session);
		watchers_tell(entry);
	}
	return freed > 0;
}

static void entry_changed(void *owner)
{
	struct entry *entry = owner;
	uint64_t first;

	if (session_lacks_memory(entry->session) && !LIST_EMPTY(&entry->watchers) &&
	    stopped_evict(entry->registry, session_lacks_memory(entry->session))) {
		session_try_again(entry->session);
		return;
	}

	if (!entry->has_started && session_engine(entry->session)) {
		entry->has_started = true;
		registry_retime(entry->registry);
	}
	if (entry->has_started)
		backlog_range(session_engine(entry->session)->backlog, &first, &entry->published);

	if (session_engine(entry->session) && session_is_settled(entry->session))
		entry->enabling = false;
	if (entry->replacing && session_engine(entry->session) && session_is_settled(entry->session))
		entry_take_name(entry);
	watchers_tell(entry);
}

void entry_watch(struct entry *entry, struct watcher *watcher)
{
	watcher->entry = entry;
	/* Whoever started the session stays first, so the others find a failure already recorded. */
	if (LIST_EMPTY(&entry->watchers))
		LIST_INSERT_HEAD(&entry->watchers, watcher, link);
	else
		LIST_INSERT_AFTER(LIST_FIRST(&entry->watchers), watcher, link);
	entry->subscribers += watcher->subscribes;
	if (watcher->subscribes) {
		session_stir(entry->session);
		registry_retime(entry->registry);
	}
}

void entry_unwatch(struct watcher *watcher)
{
	struct entry *entry = watcher->entry;

	if (!entry)
		return;
	LIST_REMOVE(watcher, link);
	watcher->entry = NULL;
	entry->subscribers -= watcher->subscribes;
	entry_consider(entry);
}

static void registry_tick(evutil_socket_t fd, short what, void *context)
{
	struct registry *registry = context;
	uint64_t now = clock_now(), changes = registry->host_changes;
	struct entry *entry;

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
			entry_consider(entry);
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
	if (registry->ticker && registry->reaper)
		return registry;
	registry_free(registry);
	return NULL;
}

void registry_free(struct registry *registry)
{
	if (!registry)
		return;
	for (struct entry *entry = TAILQ_FIRST(&registry->entries), *next; entry; entry = next) {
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

static struct entry *entry_new(struct registry *registry, const char *name, uint64_t id)
{
	struct entry *entry = calloc(1, sizeof(*entry));

	if (entry) {
		*entry = (struct entry){ .registry = registry, .id = id };
		snprintf(entry->name, sizeof(entry->name), "%s", name);
	}
	return entry;
}

/* Frees an entry that got no session. */
static struct entry *entry_enter(struct entry *entry)
{
	if (!entry || !entry->session) {
		free(entry);
		return NULL;
	}
	TAILQ_INSERT_TAIL(&entry->registry->entries, entry, link);
	registry_retime(entry->registry);
	return entry;
}

static void entry_recover(struct registry *registry, struct keeper_item *items, size_t count)
{
	struct engine *engine;
	struct entry *entry;
	struct error error;

	if (engine_recover(&registry->host.engine, items, count, &engine, &error) < 0)
		log_error("a session could not be taken over, and is closed: %s", error.message);
	if (!engine)
		return;
	entry = entry_new(registry, engine->spec->name, engine->state->id);
	if (!entry) {
		engine_free(engine, true);
		return;
	}
	entry->lingers_until = clock_now() + REGISTRY_RETURN_PATIENCE;
	entry->orphaned_until = engine->state->origin == ORIGIN_EPHEMERAL ? entry->lingers_until : 0;
	entry->awaited = engine->state->control.client_pid;
	/* The last worker may have died before this one replaced an older one. */
	entry->replacing = !engine->state->control.stopped && registry_find(registry, entry->name);
	entry->session = session_adopt(&registry->host, engine, entry);
	entry_enter(entry);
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
	for (size_t first = 0, end = 0; first < count; first = end) {
		while (end < count && items[end].session == items[first].session)
			end++;
		if (items[first].session < REFUSALS_SESSION)
			registry->last_number = items[first].session;
		if (items[first].session == REFUSALS_SESSION)
			registry->refusals = refusals_adopt(items[first].fd);
		else
			entry_recover(registry, items + first, end - first);
		keeper_heartbeat();
	}
	free(items);
	return 0;
}

int registry_check_spec(struct json_object *given, struct spec **spec, struct error *error)
{
	struct json_object *expanded;
	int result;

	if (spec_parse(given, spec, error) < 0)
		return -1;
	spec_free(*spec);
	if (recipe_expand(given, &expanded, error) < 0)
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
		   struct engine_request *request, struct spec **spec, struct error *error)
{
	struct spec *parsed;
	char name[32];

	if (getrandom(&request->id, sizeof(request->id), GRND_INSECURE) != sizeof(request->id))
		return error_set(error, ERROR_SYSTEM, "cannot make a session id: %s", strerror(errno));
	if (member_bool(given, "ephemeral") && !member(given, "name")) {
		snprintf(name, sizeof(name), "trace-%.8s", cursor_id_text(request->id).text);
		member_set_string(given, "name", name);
	}
	if (registry_check_spec(given, &parsed, error) < 0)
		return -1;
	if (start_check(registry, parsed, replacing, planned, error) < 0) {
		spec_free(parsed);
		return -1;
	}
	request->given = json_object_to_json_string(given);
	request->expanded = parsed->json == given ? request->given : json_object_to_json_string(parsed->json);
	if (parsed->ephemeral)
		request->origin = ORIGIN_EPHEMERAL;
	else
		request->client_pid = 0;
	*spec = parsed;
	return 0;
}

uint32_t registry_take_number(struct registry *registry)
{
	registry->last_number = registry->last_number % (REFUSALS_SESSION - 1) + 1;
	return registry->last_number;
}

struct entry *registry_start(struct registry *registry, struct json_object *given,
			     struct engine_request request, bool replacing, struct error *error)
{
	struct entry *entry;
	struct spec *spec;

	if (registry_admit(registry, given, replacing, 0, &request, &spec, error) < 0)
		return NULL;
	entry = entry_new(registry, spec->name, request.id);
	if (entry) {
		entry->replacing = replacing;
		entry->enabling = true;
		entry->session =
			session_start(&registry->host, registry_take_number(registry), &request, entry);
	}
	spec_free(spec);
	entry = entry_enter(entry);
	if (!entry)
		error_no_memory(error);
	return entry;
}

void registry_shut_down(struct registry *registry)
{
	struct entry *entry;

	registry->closing = true;
	TAILQ_FOREACH(entry, &registry->entries, link)
		session_shut_down(entry->session);
}

struct json_object *entry_describe(const struct entry *entry)
{
	const struct engine *engine = session_engine(entry->session);
	const struct output_totals *totals = session_totals(entry->session);
	struct json_object *info = json_object_new_object();
	uint64_t first, end;

	if (!engine) {
		member_set_string(info, "name", entry->name);
		member_set_string(info, "id", cursor_id_text(entry->id).text);
		member_set_string(info, "state", "starting");
		return info;
	}
	describe_fixed(engine, info);
	if (session_phase(entry->session) != SESSION_ENDED)
		describe_waiting(engine, info);
	member_set_string(info, "state",
			  session_phase(entry->session) == SESSION_ENDED ? "ended"
			  : entry->enabling				 ? "starting"
			  : session_is_paused(entry->session)		 ? "paused"
									 : "running");
	member_set_unsigned(info, "samples", totals->samples);
	member_set_unsigned(info, "lost", totals->lost);
	member_set_unsigned(info, "uncounted", totals->uncounted);
	member_set_unsigned(info, "late", totals->late);
	member_set_unsigned(info, "unknown_records", totals->unknown_records);
	member_set_unsigned(info, "subscribers", entry->subscribers);
	backlog_range(engine->backlog, &first, &end);
	member_set_unsigned(info, "first_seq", first);
	member_set_unsigned(info, "last_seq", end - 1);
	session_describe_saving(entry->session, info);
	return info;
}
