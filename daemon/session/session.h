/* A session's life on the loop: starting, draining, pausing, ending. Whatever can block runs as a job.
 *
 * A request only says what is wanted. The session works towards it, and calls `changed` as it goes; whoever
 * waits looks at `session_is_settled` then. */
#pragma once

#include "session/engine.h"

struct event_base;
struct thread_pool;
struct reading;
struct session;

struct session_host {
	struct engine_host engine;
	struct event_base *base;
	struct thread_pool *jobs;
	/* New lines were published, or the session's phase or state changed. It must not free the session. */
	void (*changed)(void *owner);
};

enum session_phase {
	SESSION_STARTING,
	SESSION_FAILED, /* to start */
	SESSION_RUNNING,
	SESSION_ENDED, /* its last line is published, and its events are closed */
};

/* Both return NULL for lack of memory. The first copies what it needs, and the second takes over `engine`. */
struct session *session_start(const struct session_host *host, uint32_t number,
			      const struct engine_request *request, void *owner);
struct session *session_adopt(const struct session_host *host, struct engine *engine, void *owner);

/* For a session that failed to start: how much more memory would have let it, or 0. */
uint64_t session_lacks_memory(const struct session *session);
void session_try_again(struct session *session);

/* For one that is about to be freed: the next may count on its room at once. */
void session_give_up_charge(struct session *session);

/* Only when it is settled, or no job can be running. With `release`, the session is gone for good. */
void session_free(struct session *session, bool release);

enum session_phase session_phase(const struct session *session);
const struct error *session_failure(const struct session *session);

/* NULL before it has started. Only what never changes may be read, and the backlog's readers' side. */
const struct engine *session_engine(const struct session *session);

/* As of the last pass. */
const struct output_totals *session_totals(const struct session *session);
uint64_t session_totals_seq(const struct session *session); /* the last line that they cover */
bool session_is_paused(const struct session *session);
bool session_is_stopped(const struct session *session);

/* Adds a warning to its status if a restart would not bring it back as it is. */
void session_describe_saving(const struct session *session, struct json_object *info);

/* Whether all that was asked for is done. */
bool session_is_settled(const struct session *session);

void session_set_paused(struct session *session, bool paused);

/* Drains it, ends its stream and marks it as stopped. */
void session_stop(struct session *session);

/* Drains it because the daemon ends. A session that is saved gets no `end` line, since it has not ended. */
void session_shut_down(struct session *session);

/* Whether everything that happened up to `time` is published. If not, it hurries, and stops there once. */
bool session_has_reached(struct session *session, uint64_t time);

/* Names the process of a new owner, which a trace of whole CPUs leaves out. */
void session_leave_out(struct session *session, pid_t pid);

/* Fails unless it has a recorder that can be read. */
int session_check_snapshot(const struct session *session, struct error *error);

/* The making of one piece of a snapshot; see session/recorder.h. The caller owns it, and keeps it and the
 * session until `done` is called, on the loop. */
struct snapshot_job {
	struct reading *reading; /* NULL before the first piece. The caller closes it. */
	int result;
	struct error error;
	void (*done)(void *context);
	void *context;
	struct snapshot_job *next;
};

/* Pieces take turns with each other and with the session's own work. */
void session_snapshot(struct session *session, struct snapshot_job *job);

/* A ring that fills wakes the loop by itself. The tick is for the rest, and bounds the latency of a quiet
 * one. It must come at least as often as the interval says, which is under a second. */
void session_tick(struct session *session, uint64_t now);
uint64_t session_tick_interval(const struct session *session, bool has_subscribers);

/* Events are expected soon, because a subscriber has come. */
void session_stir(struct session *session);

/* A CPU may have gone offline or come back. */
void session_host_changed(struct session *session);

/* Counts CPU time that was spent on its subscribers, if `session_has_cpu_budget`. */
bool session_has_cpu_budget(const struct session *session);
void session_spend(struct session *session, uint64_t ns);
