#include "server/subscriber.h"

#include <errno.h>
#include <event2/buffer.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/socket.h>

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

		subscriber->earlier[kind] = (struct earlier_loss){
			.due = losses->lasting || (cumulative && (losses->samples || losses->uncounted)),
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

static enum subscriber_state lines_send(struct subscriber *subscriber, int fd, struct evbuffer *pending)
{
	struct backlog_read read;
	struct iovec rest;
	ssize_t sent = 0;

	backlog_peek(subscriber->backlog, &subscriber->cursor, subscriber->wanted, &read);
	if (read.count)
		sent = sendmsg(fd, &(struct msghdr){ .msg_iov = read.spans, .msg_iovlen = read.count },
			       MSG_DONTWAIT | MSG_NOSIGNAL);
	if (sent < 0)
		return errno == EAGAIN || errno == ENOBUFS || errno == ENOMEM ? SUBSCRIBER_BLOCKED
									      : SUBSCRIBER_GONE;
	rest = backlog_consume(subscriber->backlog, &subscriber->cursor, &read, (size_t)sent);
	if (rest.iov_len && evbuffer_add(pending, rest.iov_base, rest.iov_len) < 0)
		return SUBSCRIBER_GONE;
	if ((size_t)sent < read.bytes)
		return SUBSCRIBER_BLOCKED;
	return read.more ? SUBSCRIBER_BEHIND : SUBSCRIBER_CURRENT;
}

enum subscriber_state subscriber_send(struct subscriber *subscriber, int fd, struct evbuffer *pending)
{
	enum subscriber_state state;
	struct backlog_miss miss;
	int earlier = earlier_report(subscriber, pending);

	if (earlier)
		return earlier < 0 ? SUBSCRIBER_GONE : SUBSCRIBER_BEHIND;
	backlog_lock(subscriber->backlog);
	/* With a filter, the cursor may be far behind without a loss: it is one only if the backlog has
	 * dropped a line that the filter wants. */
	if (backlog_catch_up(subscriber->backlog, &subscriber->cursor, &miss) &&
	    (!subscriber->wanted || backlog_dropped_any(subscriber->backlog, miss.from_seq,
							subscriber->wanted, subscriber->event_count))) {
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
