/* The daemon's health and its sessions' metrics in Prometheus's text format, a piece at a time, so that no
 * scrape holds the loop for long or needs much memory. Sessions may come and go between the pieces. */
#pragma once

#include "stream/output.h"

struct analysis;
struct evbuffer;
struct histories;

struct metrics_session {
	const char *name;
	struct analysis *analysis; /* or NULL */
	bool paused;
	uint64_t age_ns;
	uint64_t samples, late, subscriber_lost, subscribers;
	struct loss_totals losses[LOSS_KINDS];
};

struct metrics_view {
	uint64_t worker_restarts, connections, memory_used, memory_budget;
	struct metrics_session *sessions;
	size_t session_count;
	const char **failed; /* the names of the sessions that could not start */
	size_t failed_count;
	const struct histories *histories; /* or NULL */
};

/* Where the next piece begins; zero for the first. Series go by metric name, session name and index. */
struct metrics_cursor {
	bool begun;
	char metric[128], session[128];
	uint64_t analysis;
	uint64_t births; /* series made after this count are left for the next scrape, or their labels could
			    appear twice */
	uint32_t series;
};

/* Appends about `size` bytes. Returns 1 if there is more to come, 0 at the end, or -ENOMEM. */
int metrics_text_write(const struct metrics_view *view, struct metrics_cursor *cursor, size_t size,
		       struct evbuffer *out);
