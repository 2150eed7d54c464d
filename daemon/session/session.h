/* A tracing session, as the server and the worker see it. Call everything here on the event loop unless it
 * says otherwise; whatever can block runs as a job on the thread pool.
 *
 * Calls such as `session_stop` only record a wish. The session works towards it, and calls `changed` in its
 * `struct session_host` as it goes. A caller that waits for the result checks `session_is_settled` then. */
#pragma once

#include "session/request.h"
#include "stream/output.h"

struct keeper_item;
struct session;

enum session_phase {
	SESSION_STARTING,
	SESSION_FAILED, /* to start */
	SESSION_RUNNING,
	SESSION_ENDED, /* its last line is published, and its events are closed */
};

/* What others may know of a session that has started. All of it stays the session's, and only the totals
 * change. */
struct session_info {
	const struct spec *spec;
	const char *given; /* the spec as the user wrote it, as JSON text */
	const char *file;  /* in sessions.d, or empty; see `session_set_file` */
	enum session_origin origin;
	uint64_t id, started, started_wall;
	bool restarted;
	pid_t client_pid;     /* an ephemeral session's owner when this worker got it, or 0 */
	const gid_t *readers; /* the groups that may read it */
	size_t reader_count;
	struct traced_event *const *events;
	size_t event_count;
	struct backlog *backlog;   /* its stream, for reading only */
	struct analysis *analysis; /* or NULL; only for the calls that any thread may make */
	bool has_totals;	   /* it writes `counter` or `metric` lines, which add up since its start */
	bool has_samples;	   /* it writes `sample` lines */

	struct output_totals totals; /* as of the last time that its rings were read */
	uint64_t totals_seq;	     /* the last line that they cover */
};

void session_request_release(struct session_request *request);

/* Begins to open a session, and takes over what `request` owns. `number` is the keeper's name for the
 * session. Returns NULL for lack of memory. */
struct session *session_start(const struct session_host *host, uint32_t number,
			      struct session_request *request, void *owner);

/* Carries on with a session that the previous worker left with the keeper, and takes over the descriptors in
 * `items`. It blocks. Returns NULL if that worker had not finished opening it, or after logging a failure. */
struct session *session_adopt(const struct session_host *host, struct keeper_item *items, size_t count,
			      void *owner);

/* Opens a session without enabling its events, and closes it again. Gives what it took of the host's budget,
 * and its status for the caller to own. It blocks, and any thread may call it. */
int session_rehearse(const struct session_host *host, uint32_t number, struct session_request *request,
		     struct charge *charge, struct json_object **status, struct error *error);

/* For a session that failed to start: how much more memory would have let it, or 0. */
uint64_t session_lacks_memory(const struct session *session);
void session_try_again(struct session *session);

/* Returns its memory to the budget ahead of `session_free`, so that another session can start at once. */
void session_give_up_charge(struct session *session);

/* Only when it is settled, or the thread pool has ended. With `release` the keeper closes its events too;
 * without, they stay for the next worker. */
void session_free(struct session *session, bool release);

enum session_phase session_phase(const struct session *session);
const struct error *session_failure(const struct session *session);

/* NULL unless it has started. The calls from here to `session_header` need a started one. */
const struct session_info *session_info(const struct session *session);

/* What it takes of the memory budget, and what one snapshot of its recorder takes. */
uint64_t session_memory(const struct session *session);
uint64_t session_snapshot_memory(const struct session *session);

/* Its session file was renamed. */
void session_set_file(struct session *session, const char *file);

/* Whether its history still needs its lines. Once it does not, a later worker knows that too. */
bool session_owes_history(const struct session *session);
void session_note_history_done(struct session *session);

/* The result of `session.status`, and the `session` line that begins its stream. The caller owns them.
 * `warning`, unless NULL, joins the session's own warnings. */
struct json_object *session_status(const struct session *session, uint64_t subscribers, const char *warning);
struct json_object *session_header(const struct session *session);

/* Makes the next `metric` lines show every series, changed or not. */
void session_repeat_metrics(struct session *session);

bool session_is_paused(const struct session *session);
bool session_is_stopped(const struct session *session);

/* Whether all that was asked for is done. */
bool session_is_settled(const struct session *session);

void session_set_paused(struct session *session, bool paused);

/* Drains it, ends its stream and marks it as stopped. */
void session_stop(struct session *session);

/* Drains it because the daemon ends. A session that is saved gets no `end` line, since it has not ended.
 * A recorder stores a snapshot. */
void session_shut_down(struct session *session);

/* Whether everything that happened up to `time` is published. If not, it reads its rings soon, and one read
 * stops at `time`, so that the totals are those of that moment. */
bool session_has_reached(struct session *session, uint64_t time);

/* Names the process of a new owner, which a trace of whole CPUs leaves out. */
void session_leave_out(struct session *session, pid_t pid);

/* Fails unless it has a recorder that can be read. */
int session_check_snapshot(const struct session *session, struct error *error);

/* Asks for a recorder's snapshot, one piece of whole lines at a time. The caller owns the job, and keeps it
 * and the session until `done` is called, on the loop. */
struct snapshot_job {
	struct reading *reading; /* the session's; NULL before the first piece */
	int fd;			 /* a file that holds the piece; it stays the job's */
	bool last;		 /* no piece follows this one */
	int result;
	struct error error;
	void (*done)(void *context);
	void *context;
	struct snapshot_job *next;
};

/* Pieces take turns with each other and with the session's own work. */
void session_snapshot(struct session *session, struct snapshot_job *job);
void session_snapshot_release(struct snapshot_job *job);

/* A ring that fills up wakes the loop by itself. The tick reads the rings that fill slowly, and does whatever
 * goes by the clock. Call it at least as often as the interval says, which is at most a second. */
void session_tick(struct session *session, uint64_t now);
uint64_t session_tick_interval(const struct session *session, bool has_subscribers);

/* A subscriber has come, so the session ticks at the faster rate for a while. */
void session_expect_events(struct session *session);

/* A CPU may have gone offline or come back. */
void session_host_changed(struct session *session);

/* Counts CPU time that was spent on its subscribers, if its spec has a `cpu_budget`. */
void session_spend(struct session *session, uint64_t ns);
