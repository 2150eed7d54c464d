/* The daemon's health and its sessions' metrics in Prometheus's text format, a piece at a time, so that no
 * scrape holds the loop for long or needs much memory. Sessions may come and go between the pieces. */
#pragma once

#include "server/prometheus/http.h"

struct evbuffer;

/* Where the next piece begins; zero for the first. Series go by metric name, session name and index. */
struct metrics_cursor {
	bool begun;
	char metric[128], session[128];
	uint64_t analysis;
	uint64_t births; /* later series wait for the next scrape: their labels may have been in this one */
	uint32_t series;
};

/* Appends about `size` bytes. Returns 1 if there is more to come, 0 at the end, or -ENOMEM. */
int metrics_text_write(const struct metrics_view *view, struct metrics_cursor *cursor, size_t size,
		       struct evbuffer *out);
