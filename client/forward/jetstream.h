/* The "store": a JetStream stream seen as a set of logs, one per subject, to which a message can be appended
 * exactly once.
 *
 * Each message carries the cursor after its last line, so the server alone knows how far a session has come.
 * An append names the message that it must follow, and the server refuses it if another is last. A cluster of
 * nats-server 2.9 checks that before it replicates, so two messages in flight can both pass. Therefore the
 * message id is made from the position in the log, not from the content: the server drops the second as a
 * duplicate. */
#pragma once

#include "client/forward/nats_link.h"
#include "proto/stream/cursor.h"

#define JETSTREAM_NAME_MAX 255
/* Room for a prefix, a host and a session, all escaped, and an id. */
#define JETSTREAM_SUBJECT_MAX 2048

struct jetstream_options {
	const char *stream;
	int64_t max_bytes;
	int replicas;	  /* 0 for three on a cluster, and else one */
	bool latest_only; /* it keeps one message of each subject */
};

/* Set the first two members, and zero the rest. */
struct jetstream {
	struct nats_link *link;
	struct jetstream_options options;
	char prefix[JETSTREAM_NAME_MAX + 1];
	int64_t message_max, stream_max; /* from the stream's configuration; not positive for none */
	bool answered;			 /* JetStream has been seen to work */
	int replicas;
	jsStreamState state;	/* when it was last prepared; only its numbers may be used */
	bool refused;		/* the last append has certainly stored nothing */
	uint64_t outlived;	/* a log's first message, if removed while the server remembers its id */
	int silences, refusals; /* in a row: requests that nobody took, and refused creations */
};

/* The end of a log. */
struct log_end {
	uint64_t sequence; /* the server's number of the last message, or 0 for none */
	struct cursor cursor;
	bool ended;    /* that message holds the `end` line */
	char body[96]; /* its start, where the store is `latest_only` */
};

struct subject {
	char text[JETSTREAM_SUBJECT_MAX];
};

/* Connects, and finds or makes the stream. Call it first, and again after any other call has failed. */
enum outcome jetstream_prepare(struct jetstream *store, struct error *error);

/* PREFIX.HOST.SESSION.ID. The names have at most JETSTREAM_NAME_MAX bytes; `id` is used as it is, and may be
 * "*".
 */
struct subject jetstream_subject(const struct jetstream *store, const char *host, const char *session,
				 const char *id);

/* The most bytes of lines that a message to `subject` can have. */
size_t jetstream_capacity(const struct jetstream *store, const char *subject);

/* Whether the stream, when it was last prepared, may have lost a message with a higher number than
 * `sequence`, or one that was stored after the wall time `ns`. */
bool jetstream_lost_after(const struct jetstream *store, uint64_t sequence);
bool jetstream_lost_since(const struct jetstream *store, int64_t ns);

enum outcome jetstream_find_end(struct jetstream *store, const char *subject, struct log_end *end,
				struct error *error);

/* Appends after `last`, and sets `next->sequence`. After a failure the message may be stored all the same.
 * More `failures` in a row give the server more time. */
enum outcome jetstream_append(struct jetstream *store, const char *subject, const char *lines, size_t size,
			      const struct log_end *last, struct log_end *next, int failures,
			      struct error *error);
