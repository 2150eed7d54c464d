#include "server/subscriber.h"

#include "decode/event.h"
#include "proto/util/moment.h"
#include "session/session.h"

#include <errno.h>
#include <event2/buffer.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>

int subscriber_attach(struct subscriber *subscriber, const struct session_info *session,
		      const struct selection *selection, uint64_t seq)
{
	if (selection->glob_count && !subscriber->wanted) {
		subscriber->wanted = calloc(session->event_count, sizeof(bool));
		if (!subscriber->wanted)
			return -ENOMEM;
		for (size_t i = 0; i < session->event_count; i++)
			subscriber->wanted[i] = selection_takes_event(selection, session->events[i]->name);
	}
	subscriber->backlog = session->backlog;
	subscriber->event_count = session->event_count;
	subscriber->cursor = backlog_seek(session->backlog, seq);
	return 0;
}

static enum subscriber_state miss_report(struct subscriber *subscriber, const struct backlog_miss *miss,
					 struct evbuffer *pending)
{
	const char *reason = "";
	char count[24] = "null";

	if (miss->count != LOST_UNKNOWN) {
		snprintf(count, sizeof(count), "%" PRIu64, miss->count);
		subscriber->missed += miss->count;
	}
	if (miss->hid_unknown)
		reason =
			",\"uncounted\":true,\"reason\":\"the missed lines also told of gaps of unknown size\"";
	if (evbuffer_add_printf(
		    pending,
		    "{\"type\":\"lost\",\"where\":\"subscriber\",\"count\":%s,\"from_seq\":%" PRIu64
		    ",\"to_seq\":%" PRIu64 "%s}\n",
		    count, miss->from_seq, miss->to_seq, reason) < 0)
		return SUBSCRIBER_GONE;
	return SUBSCRIBER_BEHIND;
}

void subscriber_note_earlier(struct subscriber *subscriber, const struct output_totals *totals,
			     bool cumulative, bool counted)
{
	for (enum loss_kind kind = LOSS_KERNEL; kind < LOSS_SUBSCRIBER; kind++) {
		const struct loss_totals *losses = &totals->losses[kind];
		/* Metrics count what is thinned out, so that matters only to make up the `end` line's total.
		 */
		bool affects_totals = cumulative && (kind != LOSS_THINNED || counted);

		subscriber->earlier[kind] = (struct earlier_loss){
			.due = losses->lasting || (affects_totals && (losses->samples || losses->uncounted)),
			.lasts = losses->lasting,
			.uncounted = losses->uncounted,
			.count = counted ? losses->samples : 0,
		};
	}
}

/* Returns how many lines it added, or -1. */
static int earlier_report(struct subscriber *subscriber, struct evbuffer *pending)
{
	int lines = 0;

	for (enum loss_kind kind = LOSS_KERNEL; kind < LOSS_SUBSCRIBER; kind++) {
		struct earlier_loss *loss = &subscriber->earlier[kind];
		char count[48] = "null";

		if (!loss->due)
			continue;
		if (loss->count)
			snprintf(count, sizeof(count), "%" PRIu64 "%s", loss->count,
				 loss->uncounted ? ",\"uncounted\":true" : "");
		if (evbuffer_add_printf(
			    pending, "{\"type\":\"lost\",\"where\":\"%s\",\"count\":%s,\"reason\":\"%s\"}\n",
			    loss_kind_names[kind], count,
			    loss->lasts
				    ? "part of the target has been untraced since before this subscription"
				    : "before this subscription, and missing from the session's totals") < 0)
			return -1;
		loss->due = false;
		lines++;
	}
	return lines;
}

static bool selects_by_time(const struct subscriber *subscriber)
{
	return subscriber->since != MOMENT_MIN && subscriber->cursor.seq < subscriber->since_end;
}

/* Cuts a read down to its first run of lines that are all too old, or all recent, and returns which. */
static bool read_cut_by_time(struct backlog_read *read, int64_t since, size_t *bytes)
{
	bool old = read->count && lines_too_old(read->spans[0].iov_base, read->spans[0].iov_len, since);

	*bytes = 0;
	for (size_t i = 0; i < read->count; i++) {
		const struct iovec *span = &read->spans[i];
		size_t size = (old ? lines_too_old : lines_recent)(span->iov_base, span->iov_len, since);

		*bytes += size;
		if (size < span->iov_len)
			break;
	}
	return old;
}

/* Sends the first `bytes` of a read, which end with a line. */
static ssize_t read_send(struct backlog_read *read, size_t bytes, int fd)
{
	struct iovec *last = read->spans, whole;
	ssize_t sent;

	for (; bytes > last->iov_len; last++)
		bytes -= last->iov_len;
	whole = *last;
	last->iov_len = bytes;
	sent = sendmsg(
		fd,
		&(struct msghdr){ .msg_iov = read->spans, .msg_iovlen = (size_t)(last + 1 - read->spans) },
		MSG_DONTWAIT | MSG_NOSIGNAL);
	*last = whole;
	return sent;
}

/* Whether the lines that were just missed are, by the one that follows them, too old to be wanted. */
static bool miss_is_too_old(struct subscriber *subscriber)
{
	struct backlog_read read;

	if (!selects_by_time(subscriber))
		return false;
	backlog_peek(subscriber->backlog, &subscriber->cursor, NULL, &read);
	return read.count && lines_too_old(read.spans[0].iov_base, read.spans[0].iov_len, subscriber->since);
}

static enum subscriber_state lines_send(struct subscriber *subscriber, int fd, struct evbuffer *pending)
{
	struct backlog_read read;
	struct iovec rest;
	ssize_t sent = 0;
	size_t bytes;

	backlog_peek(subscriber->backlog, &subscriber->cursor, subscriber->wanted, &read);
	bytes = read.bytes;
	if (selects_by_time(subscriber) && read_cut_by_time(&read, subscriber->since, &bytes))
		sent = (ssize_t)bytes;
	else if (bytes)
		sent = read_send(&read, bytes, fd);
	if (sent < 0)
		return errno == EAGAIN || errno == ENOBUFS || errno == ENOMEM ? SUBSCRIBER_BLOCKED
									      : SUBSCRIBER_GONE;
	rest = backlog_consume(subscriber->backlog, &subscriber->cursor, &read, (size_t)sent);
	if (rest.iov_len && evbuffer_add(pending, rest.iov_base, rest.iov_len) < 0)
		return SUBSCRIBER_GONE;
	if ((size_t)sent < bytes)
		return SUBSCRIBER_BLOCKED;
	return read.more || bytes < read.bytes ? SUBSCRIBER_BEHIND : SUBSCRIBER_CURRENT;
}

enum subscriber_state subscriber_send(struct subscriber *subscriber, int fd, struct evbuffer *pending)
{
	enum subscriber_state state;
	struct backlog_cursor before = subscriber->cursor;
	struct backlog_miss miss;
	int earlier = earlier_report(subscriber, pending);
	bool missed;

	if (earlier)
		return earlier < 0 ? SUBSCRIBER_GONE : SUBSCRIBER_BEHIND;
	backlog_lock(subscriber->backlog);
	/* With a filter, the cursor may be far behind without a loss: it is one only if the backlog has
	 * dropped a line that the filter wants. */
	missed = backlog_catch_up(subscriber->backlog, &subscriber->cursor, &miss) &&
		 (!subscriber->wanted || backlog_dropped_any(subscriber->backlog, miss.from_seq,
							     subscriber->wanted, subscriber->event_count));
	if (missed && subscriber->has_history) {
		subscriber->cursor = before;
		state = SUBSCRIBER_FELL_OUT;
	} else if (missed && !miss_is_too_old(subscriber)) {
		state = miss_report(subscriber, &miss, pending);
		/* Lines follow at once. If they waited for another turn, a flood could have dropped them too,
		 * and the subscriber would get nothing but `lost` lines. */
		if (state != SUBSCRIBER_GONE && evbuffer_write(pending, fd) > 0 &&
		    !evbuffer_get_length(pending))
			state = lines_send(subscriber, fd, pending);
	} else {
		state = lines_send(subscriber, fd, pending);
	}
	backlog_unlock(subscriber->backlog);
	return state;
}

void subscriber_cut_short(struct subscriber *subscriber, struct evbuffer *pending)
{
	struct backlog_miss miss;
	struct backlog_read read;
	uint64_t first, end;

	earlier_report(subscriber, pending);
	backlog_range(subscriber->backlog, &first, &end);
	backlog_lock(subscriber->backlog);
	if (backlog_skip(subscriber->backlog, &subscriber->cursor, end - 1, &miss))
		miss_report(subscriber, &miss, pending);
	backlog_peek(subscriber->backlog, &subscriber->cursor, NULL, &read);
	if (read.count)
		evbuffer_add(pending, read.spans[0].iov_base, read.spans[0].iov_len);
	backlog_unlock(subscriber->backlog);
}
