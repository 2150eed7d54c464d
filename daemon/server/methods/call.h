/* One request on its way to an answer, and what the methods that answer it share. */
#pragma once

#include "base/thread_pool.h"
#include "proto/value_check.h"
#include "server/connection.h"
#include "server/past/survey.h"

struct rehearsal;

/* What all calls share. Everything is borrowed. */
struct methods {
	struct registry *registry;
	struct connections *connections;
	size_t connection_limit;
	uint64_t readers_snapshot_bytes; /* what snapshots for clients without control take of the budget */
	/* Adds what only the worker knows to the result of `daemon.status`. */
	void (*describe_worker)(void *worker, struct json_object *status, bool peer_controls);
	void *worker;
};

/* One request. `call_reply` and `call_fail` answer it and free it. */
struct call {
	struct methods *methods;
	struct connection *connection;
	const struct peer *peer;
	struct value_source params; /* its `error` is the one below */
	struct error error;
	uint64_t time; /* when the request came */

	struct watcher watcher;
	void (*again)(struct call *call); /* its method, rerun if the session fails to start; NULL in
					     session.start */
	bool (*is_ready)(struct call *call, struct registry_entry *entry);
	void (*resume)(struct call *call, struct registry_entry *entry);

	void *context; /* see `call_keep` */
	void (*context_free)(void *context);

	/* For a job. */
	struct job job;
	const char *argument, *second_argument;
	struct rehearsal *rehearsal;
	struct json_object *result;
	int status;
};

void call_reply(struct call *call, struct json_object *result);
/* With `call->error`. */
void call_fail(struct call *call);
/* For a method that has answered through the connection. */
void call_free(struct call *call);

/* Gives the call a `context` of its method's own, which is freed with it or when another takes its place. */
void call_keep(struct call *call, void *context, void (*context_free)(void *context));

/* The files of a history that the caller may read. A job that opens them runs off the loop, while a session
 * with other readers may begin; so check afterwards that the reach still holds. */
struct history_reach call_history_reach(const struct call *call, const char *name);
bool call_reach_holds(const struct call *call, const struct history_reach *reach);

/* The session that the parameter "name" names, if the peer may see it. Otherwise it sets the error. */
struct registry_entry *call_find_session(struct call *call);

/* The failed session of that name, if no other runs under it and the peer may see it. Otherwise NULL. */
struct refusal *call_find_failed(const struct call *call, const char *name);

/* Calls `resume` as soon as `is_ready`, which may be at once; if the session fails to start, the call fails
 * with the cause. But if it is then listed as failed, the method runs again and answers for that. */
void call_wait(struct call *call, struct registry_entry *entry,
	       bool (*is_ready)(struct call *call, struct registry_entry *entry),
	       void (*resume)(struct call *call, struct registry_entry *entry));

bool call_session_has_started(struct call *call, struct registry_entry *entry);
/* It has started, and the session before it has written all of its history. */
bool call_session_has_history(struct call *call, struct registry_entry *entry);
/* It has started, and has published what happened before the call came. */
bool call_session_is_current(struct call *call, struct registry_entry *entry);

/* Runs `work` off the loop and then `done` on it, both with the call as their context. Without `done`, the
 * answer is `result`, or the error where `status` is negative. */
void call_run(struct call *call, void (*work)(void *context), void (*done)(void *context));

/* Finds the session that the parameter "name" names and goes on as `call_wait`, or fails the call. */
void call_with_session(struct call *call, bool (*is_ready)(struct call *call, struct registry_entry *entry),
		       void (*resume)(struct call *call, struct registry_entry *entry));

/* Whether the caller sees this session in a list. */
bool call_may_list(const struct call *call, const struct registry_entry *entry);
