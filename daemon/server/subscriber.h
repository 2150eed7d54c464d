/* One reader of a session's stream: a cursor into its backlog, and an event filter. */
#pragma once

#include "stream/backlog.h"
#include "stream/output.h"
#include "stream/selection.h"

struct evbuffer;
struct session_info;

struct subscriber {
	struct backlog *backlog;
	struct backlog_cursor cursor;
	bool *wanted; /* by event, or NULL for all; its own */
	size_t event_count;
	/* Of the lines before `since_end`, it gets only those from the wall clock `since` on. */
	int64_t since;
	uint64_t since_end;
	bool has_history; /* where the lines that the backlog has dropped can be found */
	uint64_t missed;  /* samples, since the caller last cleared it */
	struct earlier_loss {
		bool due, lasts, uncounted;
		uint64_t count;
	} earlier[LOSS_KINDS];
};

/* Puts the cursor before line `seq` of a session's backlog. Returns 0 or -ENOMEM. */
int subscriber_attach(struct subscriber *subscriber, const struct session_info *session,
		      const struct selection *selection, uint64_t seq);

/* For a subscriber that starts at "now": its stream begins with `lost` lines for the earlier losses that
 * still affect it. A loss that is still going on always does. With `cumulative` lines, such as metrics, every
 * earlier loss does. Those lines get a count only with `counted`, which is for streams without samples:
 * elsewhere the count would read as samples missing from this stream. */
void subscriber_note_earlier(struct subscriber *subscriber, const struct output_totals *totals,
			     bool cumulative, bool counted);

enum subscriber_state {
	SUBSCRIBER_CURRENT, /* it has every published line */
	SUBSCRIBER_BEHIND,
	SUBSCRIBER_BLOCKED, /* its socket is full */
	SUBSCRIBER_GONE,
	SUBSCRIBER_FELL_OUT, /* with `has_history`: its next line has left the backlog */
	/* These come from server/past/recall.h. */
	SUBSCRIBER_RUNNING,
	SUBSCRIBER_WAITING,
	SUBSCRIBER_FINISHED, /* nothing follows what is pending */
};

/* Sends one bounded piece, straight from the backlog. What is the subscriber's alone goes into `pending`: the
 * rest of a line that the socket cut, or a `lost` line. The caller sends that before it calls again. */
enum subscriber_state subscriber_send(struct subscriber *subscriber, int fd, struct evbuffer *pending);

/* Puts all that it still gets of a stream that has ended into `pending`: a `lost` line and the `end` line. */
void subscriber_cut_short(struct subscriber *subscriber, struct evbuffer *pending);
