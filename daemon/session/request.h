/* What a session is started with: the things that all sessions of a worker share, and the request for one. */
#pragma once

#include "base/budget.h"
#include "proto/spec.h"

#include <limits.h>

struct event_base;
struct thread_pool;

enum session_origin {
	ORIGIN_API,
	ORIGIN_FILE,
	ORIGIN_EPHEMERAL,
};

struct session_host {
	struct budget *budget;
	uint64_t locked_limit; /* the keeper's RLIMIT_MEMLOCK, for messages */
	pid_t keeper_pid;
	int state_fd;	  /* the state directory, or -1 */
	bool after_crash; /* the previous worker crashed */
	bool rehearsal;	  /* sessions are opened only to see whether they can be, and never run */
	struct event_base *base;
	struct thread_pool *jobs;
	/* New lines were published, or the session's state changed. It must not free the session. */
	void (*changed)(void *owner);
};

/* It owns `spec` and `given`. */
struct session_request {
	/* With its recipe filled in. Other threads use and free it, and json-c's reference counts are not
	 * atomic, so it shares no JSON with anything else. */
	struct spec *spec;
	char *given; /* the spec as the user wrote it, as JSON text */
	enum session_origin origin;
	char file[NAME_MAX + 1]; /* in sessions.d, for a session from there */
	uint64_t id;
	pid_t client_pid; /* the process that a trace of whole CPUs leaves out, or 0 */
	/* The process in whose pid namespace the spec's pids are meant: 0 for the daemon, and -1 for a client
	 * outside the daemon's namespace. */
	pid_t asker;
	bool restarted, paused; /* for a saved session that comes back */
	uint64_t duration_ns;	/* what is left of it, or 0 for the spec's */
};
