/* The worker's sessions: by name, with their waiters and readers, and the tick that drives them. */
#pragma once

#include "history/histories.h"
#include "proto/util/quantity.h"
#include "server/refusals.h"
#include "session/session.h"

#include <sys/queue.h>

#define REGISTRY_SESSIONS_MAX 256

/* How long a client whose connection the daemon ended has to come back. */
#define REGISTRY_RETURN_PATIENCE (10 * NS_PER_SECOND)

struct backlog_cursor;
struct registry_entry;
struct peer;
struct registry;

/* Keeps an entry alive, and hears of each change to its session. It may unwatch itself when it does. */
struct watcher {
	void (*changed)(struct watcher *watcher, struct registry_entry *entry);
	void *context;
	const struct backlog_cursor *cursor; /* of a subscriber; NULL for any other watcher */
	struct registry_entry *entry;
	LIST_ENTRY(watcher) link;
};

/* One session, and what the server keeps about it. */
struct registry_entry {
	struct registry *registry;
	struct session *session;
	char name[SPEC_NAME_MAX + 1];
	uint64_t id;
	bool replacing;	    /* it gets its name once it has started */
	bool evicted;	    /* it is stopped, and another needs its memory: subscribers must let go */
	uint64_t published; /* the seq after its last line when watchers were last notified, or 0 */
	uint64_t subscribers, subscriber_lost;
	struct history_feed feed; /* its `history` is NULL until it is attached */
	bool noted_unrecorded;	  /* it writes no history, and any that its name had was told so */

	/* An ephemeral session stops when its last owner goes, or when none has come back by this time. */
	unsigned int owners;
	uint64_t orphaned_until;
	/* The owner from before a worker restart. While that process lives, it has longer to reconnect. */
	pid_t awaited;
	uint64_t lingers_until; /* after a worker restart, it stays until then for its readers to reconnect */
	LIST_HEAD(, watcher) watchers;
	TAILQ_ENTRY(registry_entry) link;
};

struct registry {
	struct session_host host;
	TAILQ_HEAD(, registry_entry) entries; /* oldest first */
	struct refusals *refusals;
	struct histories *histories;
	uint32_t last_number;
	struct event *ticker, *reaper;
	uint64_t tick_interval, host_looked, host_changes;
	bool closing;
};

/* Fills in `host->changed`. Returns NULL for lack of memory. */
struct registry *registry_new(const struct session_host *host);

/* No job may be running. The keeper keeps what it holds. */
void registry_free(struct registry *registry);

/* Takes up the sessions that the last worker left with the keeper. It blocks. */
int registry_recover(struct registry *registry);

/* Checks a spec, and gives it with its recipe filled in. The caller frees it. */
int registry_check_spec(struct json_object *given, struct spec **spec, struct error *error);

/* Checks all that can be without opening anything, as if `planned` more sessions ran. On success it gives
 * `request` its id and its spec, which the caller hands to a session or releases. */
int registry_admit(const struct registry *registry, struct json_object *given, bool replacing, size_t planned,
		   struct session_request *request, struct error *error);

/* The keeper's name for the next session. */
uint32_t registry_take_number(struct registry *registry);

/* The memory of stopped sessions that can be evicted for a new one. */
uint64_t registry_evictable_memory(const struct registry *registry);

/* Whether a file's session of that name runs with this very spec. `*has_version` says whether it runs with
 * any. */
bool registry_runs_file(const struct registry *registry, struct json_object *given, bool *has_version);

/* Begins to start a session; `request` lacks the spec and the id. With `replacing`, a session of that
 * name runs on until this one has started, and stays if it fails. */
struct registry_entry *registry_start(struct registry *registry, struct json_object *given,
				      struct session_request request, bool replacing, struct error *error);

/* The session of that name that is not stopped, or NULL. */
struct registry_entry *registry_find(const struct registry *registry, const char *name);
/* Also finds one that is stopped and still has readers. */
struct registry_entry *registry_find_id(const struct registry *registry, uint64_t id);

/* Whether its name finds it: it is not stopped, has not failed, and is not waiting to replace another. */
bool entry_is_listed(const struct registry_entry *entry);

/* Its session is settled, and its history has begun or, once the session has ended, is complete. */
bool entry_is_settled(const struct registry_entry *entry);

bool registry_has_reader(const struct registry *registry, const struct peer *peer);
size_t registry_count(const struct registry *registry);
bool registry_is_settled(const struct registry *registry);

/* Drains every session, and lets no more start. */
void registry_shut_down(struct registry *registry);

void entry_watch(struct registry_entry *entry, struct watcher *watcher);
/* Accepts a watcher that watches nothing. */
void entry_unwatch(struct watcher *watcher);

/* The result of `session.status`. `warning` may be NULL. */
struct json_object *entry_describe(const struct registry_entry *entry, const char *warning);
