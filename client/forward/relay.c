#include "client/forward/relay.h"

#include "client/forward/positions.h"
#include "client/forward/queue.h"
#include "client/lib/read/times.h"
#include "proto/util/json_get.h"
#include "proto/util/quantity.h"
#include "proto/util/text.h"

#include <inttypes.h>
#include <poll.h>
#include <sys/param.h>
#include <time.h>

/* While one message is on its way the next one gathers, so messages grow with the rate, up to this. */
#define MESSAGE_BYTES (512U << 10)
#define REMINDER_MS 60000
/* A cluster's new leader may answer before it has caught up. */
#define STALE_ANSWERS_MAX 6
/* By how much the clocks of the traced host and the server may differ. */
#define CLOCK_SKEW_SECONDS 60

struct relay {
	struct jetstream *store;
	struct positions positions;
	struct queue queue;
	const char *session, *host_option;

	/* Of the session that is being forwarded. */
	uint64_t id;
	int64_t started; /* of the session, in nanoseconds since 1970, or 0 */
	char host[JETSTREAM_NAME_MAX + 1];
	struct subject subject;
	struct log_end end;
	bool located;	  /* the queue's first line is the one that belongs after `end` */
	bool gap_checked; /* whether an earlier session was left unfinished is known, or said in the stream */

	int failures;
	bool announced;
	struct error complaint;
	uint64_t complained_ms;
	uint64_t oversized;
};

/* The lines at the queue's front that make one message. */
struct cut {
	size_t size;
	struct log_end end;
};

static enum outcome fatal_if(int result)
{
	return result < 0 ? OUTCOME_FATAL : OUTCOME_DONE;
}

/* Turns to the session whose `session` line is the queue's first. */
static void relay_begin(struct relay *relay, uint64_t id)
{
	struct json_object *line = json_parse_trusted(
		relay->queue.lines, stream_line_size(relay->queue.lines, relay->queue.size));

	relay->started = 0;
	member_time(line, "started", &relay->started);
	snprintf(relay->host, sizeof(relay->host), "%s", relay->host_option ?: member_string(line, "host"));
	/* When a session is replaced under a subscription, the subscription tells of the gap. */
	relay->gap_checked = relay->id || member_bool(line, "restarted");
	relay->id = id;
	relay->end = (struct log_end){ 0 };
	relay->located = relay->announced = false;
	json_object_put(line);
}

/* An earlier session of this name may have vanished, with its last lines, while no forwarder ran. */
static enum outcome relay_check_gap(struct relay *relay, struct error *error)
{
	struct subject any = jetstream_subject(relay->store, relay->host, relay->session, "*");
	struct log_end earlier;
	enum outcome outcome = jetstream_find_end(relay->store, any.text, &earlier, error);

	if (outcome == OUTCOME_DONE && !earlier.sequence)
		outcome = positions_find_any(&relay->positions, relay->host, relay->session, &earlier, error);
	if (outcome != OUTCOME_DONE)
		return outcome;
	relay->gap_checked = true;
	if (!earlier.sequence || earlier.ended || earlier.cursor.id == relay->id)
		return OUTCOME_DONE;
	return fatal_if(queue_insert_second(
		&relay->queue,
		"{\"type\":\"lost\",\"where\":\"restart\",\"count\":null,"
		"\"reason\":\"an earlier session of this name was not forwarded to its end\"}\n",
		error));
}

static void relay_progress(struct relay *relay)
{
	relay->failures = 0;
	if (relay->announced)
		return;
	text_complain("forwarding \"%s\" to %s in the stream %s, which holds it up to line %" PRIu64,
		      relay->session, relay->subject.text, relay->store->options.stream,
		      relay->end.cursor.seq);
	relay->announced = true;
	relay->complaint.message[0] = '\0';
}

static int64_t end_line(const struct log_end *end)
{
	return end->cursor.id ? (int64_t)end->cursor.seq : POSITION_NONE;
}

/* The position to record once the lines up to `end` are stored. It never goes back, because what another
 * forwarder has sent may still arrive. */
static struct position position_reach(struct position position, const struct log_end *end)
{
	position.stored = MAX(position.stored, end_line(end));
	if (position.sent < position.stored) {
		position.sent = position.stored;
		position.ended = end->ended;
	}
	return position;
}

static enum outcome relay_confirm(struct relay *relay, const struct log_end *end, struct error *error)
{
	return positions_write(&relay->positions, position_reach(relay->positions.known, end),
			       relay->failures, error);
}

/* Records in the positions stream that a message is about to be sent, and then appends it. */
static enum outcome relay_append(struct relay *relay, const char *lines, size_t size, struct log_end *next,
				 struct error *error)
{
	struct position before = position_reach(relay->positions.known, &relay->end), announced = before;
	enum outcome outcome;
	struct error ignored;

	if (before.sent == before.stored)
		announced.after = MAX(relay->store->state.LastSeq, relay->end.sequence);
	if (end_line(next) > before.sent) {
		announced.sent = end_line(next);
		announced.ended = next->ended;
	}
	outcome = positions_write(&relay->positions, announced, relay->failures, error);
	if (outcome != OUTCOME_DONE)
		return outcome;
	outcome = jetstream_append(relay->store, relay->subject.text, lines, size, &relay->end, next,
				   relay->failures, error);
	if (outcome == OUTCOME_DONE)
		relay->end = *next;
	else if (relay->store->refused)
		positions_write(&relay->positions, before, relay->failures, &ignored);
	return outcome;
}

/* Finds where to go on when the stream holds no message of the session: either the session is new, or the
 * stream's limits have removed its messages. */
static enum outcome relay_recall(struct relay *relay, struct log_end *end, bool *in_doubt,
				 struct error *error)
{
	struct position position = position_reach(relay->positions.known, &relay->end);
	enum outcome outcome = OUTCOME_DONE;

	if (position.stored != POSITION_NONE)
		*end = (struct log_end){ .cursor = { relay->id, (uint64_t)position.stored },
					 .ended = position.ended && position.stored == position.sent };
	if (position.sent > MAX(position.stored, 0)) {
		/* The stream's state is read again, so that it includes whatever was removed up to the moment
		 * when the subject was found empty. */
		outcome = jetstream_prepare(relay->store, error);
		*in_doubt = jetstream_lost_after(relay->store, position.after);
	}
	if (outcome != OUTCOME_DONE || position.stored != POSITION_NONE || *in_doubt)
		return outcome;
	if (relay->positions.unusable &&
	    jetstream_lost_since(relay->store,
				 relay->started - CLOCK_SKEW_SECONDS * (int64_t)NS_PER_SECOND)) {
		error_set(
			error, ERROR_STATE,
			"the server may have stored and removed lines of \"%s\", and they must not be sent again; "
			"allow the stream %s, which remembers that: %s",
			relay->session, relay->positions.stream, relay->positions.cause.message);
		return OUTCOME_FATAL;
	}
	return relay->gap_checked ? OUTCOME_DONE : relay_check_gap(relay, error);
}

static enum outcome relay_seek(struct relay *relay, struct error *error)
{
	relay_progress(relay);
	return relay->end.ended ? OUTCOME_DONE
				: fatal_if(queue_seek(&relay->queue, relay->end.cursor, error));
}

/* Lines were sent, no acknowledgement is known, and the server has removed messages since. They may have been
 * among those, so a `lost` line takes their place. */
static enum outcome relay_pass_over(struct relay *relay, struct error *error)
{
	const struct position *position = &relay->positions.known;
	struct log_end next = { .cursor = { relay->id, (uint64_t)position->sent }, .ended = position->ended };
	char line[320];
	int size = snprintf(line, sizeof(line),
			    "{\"type\":\"lost\",\"where\":\"subscriber\",\"count\":null,\"from_seq\":%" PRIu64
			    ",\"to_seq\":%" PRIu64
			    ",\"reason\":\"these lines were sent without an answer, and the "
			    "NATS server may have stored and removed them\"}\n",
			    relay->end.cursor.seq + 1, next.cursor.seq);
	enum outcome outcome = relay_append(relay, line, (size_t)size, &next, error);

	if (outcome != OUTCOME_DONE)
		return outcome;
	text_complain("the lines up to %" PRIu64 " may have been stored and removed; a `lost` line says so",
		      next.cursor.seq);
	return relay_seek(relay, error);
}

/* Asks the server which line it stored last, and moves the queue to the line after it. */
static enum outcome relay_locate(struct relay *relay, struct error *error)
{
	enum outcome outcome = jetstream_prepare(relay->store, error);
	bool moved, in_doubt = false;
	struct log_end end;

	if (outcome == OUTCOME_DONE)
		outcome = positions_read(&relay->positions, relay->store, relay->host, relay->session,
					 relay->id, error);
	if (outcome != OUTCOME_DONE)
		return outcome;
	relay->subject =
		jetstream_subject(relay->store, relay->host, relay->session, cursor_id_text(relay->id).text);
	outcome = jetstream_find_end(relay->store, relay->subject.text, &end, error);
	if (outcome == OUTCOME_DONE && !end.sequence)
		outcome = relay_recall(relay, &end, &in_doubt, error);
	if (outcome != OUTCOME_DONE)
		return outcome;
	if (end.sequence && end.sequence < relay->end.sequence && relay->failures < STALE_ANSWERS_MAX) {
		error_set(error, ERROR_STATE, "the server lacks messages that it has acknowledged");
		return OUTCOME_RETRY;
	}
	/* Record the position now: the session may stay quiet until the stream's limits have removed its
	 * messages. */
	outcome = relay_confirm(relay, &end, error);
	if (outcome != OUTCOME_DONE)
		return outcome;
	moved = end.sequence ? end.sequence != relay->end.sequence : end_line(&end) != end_line(&relay->end);
	relay->end = end;
	relay->located = relay->gap_checked = true;
	outcome = moved ? relay_seek(relay, error) : OUTCOME_DONE;
	return outcome == OUTCOME_DONE && in_doubt ? relay_pass_over(relay, error) : outcome;
}

/* A message has at least one line, whatever its size, and lines of one session only. */
static struct cut relay_cut(const struct relay *relay, size_t limit)
{
	const struct queue *queue = &relay->queue;
	struct cut cut = { .end.cursor = queue->cursor };

	while (cut.size < queue->size) {
		const char *line = queue->lines + cut.size;
		size_t size = stream_line_size(line, queue->size - cut.size);

		if (cut.size && (cut.size + size > limit || stream_line_is(line, size, "session")))
			break;
		cursor_advance(&cut.end.cursor, line, size);
		cut.end.ended = stream_line_is(line, size, "end");
		cut.size += size;
	}
	return cut;
}

/* Writes the `lost` line that stands for a line that no message can hold. Returns its size, or 0. */
static size_t relay_stand_in(const struct relay *relay, const struct cut *cut, size_t capacity, char *text,
			     size_t size)
{
	const char *line = relay->queue.lines;
	bool sample = stream_line_is(line, cut->size, "sample") || stream_line_is(line, cut->size, "branch");

	if (stream_line_is(line, cut->size, "session") || stream_line_is(line, cut->size, "lost") ||
	    cut->end.ended)
		return 0;
	size = (size_t)snprintf(
		text, size,
		"{\"type\":\"lost\",\"where\":\"subscriber\",\"count\":%d,\"from_seq\":%" PRIu64
		",\"to_seq\":%" PRIu64 ",\"reason\":\"a line of %zu bytes exceeds the NATS server's "
		"message size limit\"}\n",
		sample, cut->end.cursor.seq, cut->end.cursor.seq, cut->size);
	return size <= capacity ? size : 0;
}

static enum outcome relay_send(struct relay *relay, struct error *error)
{
	size_t capacity = jetstream_capacity(relay->store, relay->subject.text);
	struct cut cut = relay_cut(relay, MIN(capacity, MESSAGE_BYTES));
	const char *lines = relay->queue.lines;
	size_t size = cut.size;
	struct error too_large;
	enum outcome outcome;
	char stand_in[256];

	if (cut.size > capacity) {
		error_set(&too_large, ERROR_LIMIT,
			  "line %" PRIu64 " has %zu bytes, and the server's limit leaves room for %zu; "
			  "raise its max_payload, or the stream's max_msg_size or max_bytes",
			  cut.end.cursor.seq, cut.size, capacity);
		lines = stand_in;
		size = relay_stand_in(relay, &cut, capacity, stand_in, sizeof(stand_in));
		if (!size) {
			*error = too_large;
			return OUTCOME_FATAL;
		}
	}
	outcome = relay_append(relay, lines, size, &cut.end, error);
	if (outcome != OUTCOME_DONE)
		return outcome;
	if (lines == stand_in && !relay->oversized++)
		text_complain("%s; such lines are stored as `lost` lines", too_large.message);
	queue_drop(&relay->queue, cut.size, cut.end.cursor);
	relay_progress(relay);
	/* If more lines wait, the position written before the next message also confirms this one. */
	return relay->queue.size ? OUTCOME_DONE : relay_confirm(relay, &relay->end, error);
}

static enum outcome relay_step(struct relay *relay, struct error *error)
{
	struct queue *queue = &relay->queue;
	struct cursor next;
	enum outcome outcome;

	/* After a failure the server is asked first, as the session may have no further line to wait for. */
	if (relay->id && !relay->located)
		return relay_locate(relay, error);
	if (queue_fill(queue, MESSAGE_BYTES, error) < 0)
		return OUTCOME_FATAL;
	next = queue->cursor;
	cursor_advance(&next, queue->lines, stream_line_size(queue->lines, queue->size));
	if (next.id != relay->id) {
		relay_begin(relay, next.id);
		return OUTCOME_DONE;
	}
	outcome = nats_link_ready(relay->store->link, error);
	return outcome == OUTCOME_DONE ? relay_send(relay, error) : outcome;
}

/* One failure is routine, as when a cluster changes its leader. A lasting one is repeated now and then. */
static void relay_back_off(struct relay *relay, const struct error *error)
{
	uint64_t now = monotonic_ms();

	if (relay->failures && (strcmp(error->message, relay->complaint.message) != 0 ||
				now - relay->complained_ms >= REMINDER_MS)) {
		text_complain("%s; retrying", error->message);
		relay->complaint = *error;
		relay->complained_ms = now;
		relay->announced = false;
	}
	poll(NULL, 0, (int)nats_link_backoff_ms(relay->failures));
	relay->failures += relay->failures < INT16_MAX;
	relay->located = false;
}

static int relay_loop(struct relay *relay, struct error *error)
{
	/* Subscribing comes before the server is reached: it keeps the lines of a session that is stopped. */
	if (queue_open(&relay->queue, NULL, error) < 0)
		return -1;
	for (;;) {
		enum outcome outcome;

		if (relay->end.ended) {
			int later = queue_pass_session(&relay->queue, relay->end.cursor, error);

			if (later <= 0)
				return later;
			relay->end.ended = false;
			relay->located = true;
		}
		outcome = relay_step(relay, error);
		if (outcome == OUTCOME_FATAL)
			return -1;
		if (outcome == OUTCOME_RETRY)
			relay_back_off(relay, error);
	}
}

int relay_run(struct jetstream *store, const struct endpoint *endpoint, const char *session, const char *host,
	      struct error *error)
{
	struct relay relay = {
		.store = store,
		.queue.options = { .endpoint = *endpoint,
				   .name = session,
				   .wake_fd = -1,
				   .notice = text_complain },
		.session = session,
		.host_option = host,
	};
	int result = relay_loop(&relay, error);

	if (relay.oversized)
		text_complain("lines too large for the server: %" PRIu64, relay.oversized);
	queue_release(&relay.queue);
	return result;
}
