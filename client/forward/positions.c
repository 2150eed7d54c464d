#include "client/forward/positions.h"

#include "client/lib/stream_reader.h"
#include "proto/util/json_get.h"
#include "proto/util/text.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/param.h>

/* Room for some 50,000 sessions. Those that have been quiet longest go first. */
#define POSITIONS_BYTES (16 << 20)

/* An account may be allowed the stream of lines and nothing else. Its lines must still get through. */
static enum outcome positions_check(struct positions *positions, enum outcome outcome,
				    const struct error *error)
{
	if (outcome != OUTCOME_FATAL)
		return outcome;
	positions->unusable = true;
	positions->cause = *error;
	text_complain("%s; without that stream, a later run cannot resume once the server has removed this "
		      "session's messages",
		      error->message);
	/* libnats would blame every later failure of this connection on a refused permission. */
	nats_link_disconnect(positions->store.link);
	return OUTCOME_RETRY;
}

enum outcome positions_read(struct positions *positions, const struct jetstream *lines, const char *host,
			    const char *session, uint64_t id, struct error *error)
{
	struct jetstream *store = &positions->store;
	struct json_object *body;
	enum outcome outcome;

	positions->known = (struct position){ POSITION_NONE, POSITION_NONE };
	if (positions->unusable)
		return OUTCOME_DONE;
	snprintf(positions->stream, sizeof(positions->stream), "%s-positions", lines->options.stream);
	store->link = lines->link;
	store->options =
		(struct jetstream_options){ positions->stream, POSITIONS_BYTES, lines->replicas, true };
	outcome = jetstream_prepare(store, error);
	if (outcome == OUTCOME_DONE) {
		positions->id = id;
		positions->subject = jetstream_subject(store, host, session, cursor_id_text(id).text);
		outcome = jetstream_find_end(store, positions->subject.text, &positions->end, error);
	}
	if (outcome != OUTCOME_DONE || !positions->end.sequence)
		return positions_check(positions, outcome, error);
	body = json_parse_trusted(positions->end.body, strlen(positions->end.body));
	positions->known = (struct position){ json_object_get_int64(member(body, "stored")),
					      json_object_get_int64(member(body, "sent")),
					      member_unsigned(body, "after"), positions->end.ended };
	json_object_put(body);
	return OUTCOME_DONE;
}

enum outcome positions_find_any(struct positions *positions, const char *host, const char *session,
				struct log_end *end, struct error *error)
{
	struct subject any = jetstream_subject(&positions->store, host, session, "*");

	*end = (struct log_end){ 0 };
	if (positions->unusable)
		return OUTCOME_DONE;
	return positions_check(positions, jetstream_find_end(&positions->store, any.text, end, error), error);
}

enum outcome positions_write(struct positions *positions, struct position position, int failures,
			     struct error *error)
{
	struct log_end next = { .cursor = { positions->id, (uint64_t)MAX(position.sent, 0) },
				.ended = position.ended };
	const struct position *known = &positions->known;
	enum outcome outcome;
	int size;

	if (positions->unusable || (position.stored == known->stored && position.sent == known->sent))
		return OUTCOME_DONE;
	size = snprintf(next.body, sizeof(next.body),
			"{\"stored\":%" PRId64 ",\"sent\":%" PRId64 ",\"after\":%" PRIu64 "}\n",
			position.stored, position.sent, position.after);
	outcome = jetstream_append(&positions->store, positions->subject.text, next.body, (size_t)size,
				   &positions->end, &next, failures, error);
	if (outcome != OUTCOME_DONE)
		return positions_check(positions, outcome, error);
	positions->end = next;
	positions->known = position;
	return OUTCOME_DONE;
}
